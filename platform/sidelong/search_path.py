"""Where users' own modules are imported from."""

import sys
from pathlib import Path


def import_from(folder: Path) -> None:
    """Last on the path, so that a file called random.py beside an experiment shadows nothing."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
