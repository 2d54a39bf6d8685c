"""The version of everything Sidelong stores: run folders, agents and exports."""

from sidelong.errors import SidelongError

FORMAT = 2


def check_format(version: object, what: str) -> None:
    if not isinstance(version, int):
        raise SidelongError(f"{what} was not written by Sidelong: it has no format version.")
    if version > FORMAT:
        raise SidelongError(
            f"{what} has format version {version}, and this Sidelong reads up to {FORMAT}. "
            "Upgrade Sidelong to open it."
        )
