"""Care of an SQLite store, which MLflow neither creates atomically nor expects to move."""

import contextlib
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

ARTIFACTS = "mlruns"
"""MLflow's default folder for artifacts, in the working folder."""
_SCRATCH_PREFIX = ".mlflow-partial-"
_BUSY_SECONDS = 30
_LOCATION_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def sqlite_uri(database: Path) -> str:
    return f"sqlite:///{quote(database.resolve().as_posix())}"


@contextlib.contextmanager
def _transaction(database: Path) -> Iterator[sqlite3.Connection]:
    with contextlib.closing(sqlite3.connect(database, timeout=_BUSY_SECONDS)) as connection, connection:
        yield connection


def _tables(connection: sqlite3.Connection) -> set[str]:
    return {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}


def is_unfinished(database: Path) -> bool:
    """Whether it is missing, or its making was cut short. Either way it holds nothing to lose."""
    if not database.exists():
        return True
    with _transaction(database) as connection:
        tables = _tables(connection)
        if "experiments" not in tables:
            return not tables
        # MLflow adds the default experiment once all its migrations have run.
        return connection.execute("SELECT 1 FROM experiments").fetchone() is None


def create(database: Path) -> None:
    """Make the store elsewhere and move it into place, so that a kill leaves it whole or absent."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    database.parent.mkdir(parents=True, exist_ok=True)
    for abandoned in database.parent.glob(f"{_SCRATCH_PREFIX}*"):
        shutil.rmtree(abandoned)
    with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=database.parent) as scratch:
        fresh = Path(scratch, database.name)
        SqlAlchemyStore(sqlite_uri(fresh), ARTIFACTS).engine.dispose()
        # SQLite would roll a journal that an earlier store left behind into the new one.
        Path(f"{database}-journal").unlink(missing_ok=True)
        fresh.replace(database)


def follow_move(database: Path) -> None:
    """MLflow stores absolute paths to artifacts. Point those that moved with the store at their new place."""
    from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

    root = database.parent / ARTIFACTS
    with _transaction(database) as connection:
        for old_root in _earlier_roots(connection, root):
            for table, column in _LOCATION_COLUMNS:
                _repoint(connection, table, column, old_root, root)
            _artifact_repos_cache.clear()  # A notebook's process outlives the move, and has the old paths.


def _earlier_roots(connection: sqlite3.Connection, root: Path) -> set[Path]:
    """Where the artifacts' folder was when the store was made, or when an experiment that is here was."""
    roots = set()
    for number, location in connection.execute("SELECT experiment_id, artifact_location FROM experiments"):
        is_default_location = re.fullmatch(rf"/.*/{ARTIFACTS}/{number}", location or "")
        if is_default_location and (number == 0 or (root / str(number)).is_dir()):
            roots.add(Path(location).parent)
    return roots - {root}


def _repoint(connection: sqlite3.Connection, table: str, column: str, old_root: Path, root: Path) -> None:
    for row, location in connection.execute(f"SELECT rowid, {column} FROM {table}").fetchall():
        if not (location and Path(location).is_relative_to(old_root)):
            continue
        moved = root / Path(location).relative_to(old_root)
        stayed_behind = Path(location).exists() and not moved.exists()
        if not stayed_behind:
            connection.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (str(moved), row))
