"""Independent random streams, each named by what it is for."""

import hashlib


def derive(*names: object) -> int:
    """A 63-bit seed that depends on every name."""
    return int.from_bytes(hashlib.sha256(repr(names).encode()).digest()[:8]) >> 1


def environment_seeds(purpose: str, count: int, *names: object) -> list[int]:
    """One seed for each copy of an environment.

    Consecutive seeds would give neighbouring trials almost the same layouts, so each is hashed.
    The purposes take separate ranges of EnvPool's 31 bits, so evaluation never meets a training seed.
    """
    block = ("train", "validation", "test").index(purpose) << 29
    return [block + derive(index, *names) % (1 << 29) for index in range(count)]
