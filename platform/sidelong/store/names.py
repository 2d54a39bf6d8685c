"""What trials and folders are called."""

import re

MANIFEST = "run.json"


def trial_name(variant: str, seed: int) -> str:
    return f"seed {seed}" if variant == "default" else f"{variant}, seed {seed}"


def folder_name(name: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", name).strip(".-")[:100] or "experiment"
