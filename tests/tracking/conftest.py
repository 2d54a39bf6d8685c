import shutil

import pytest

from sidelong.tracking import database, store


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Making a store takes seconds, and copying one does not."""
    folder = tmp_path_factory.mktemp("store")
    store.quiet_mlflow()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        database.create(folder / "mlflow.db")
    return folder / "mlflow.db"


@pytest.fixture
def mlflow(empty_store, tmp_path, monkeypatch):
    """A client of the store in the working folder, which is `project`."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    shutil.copy(empty_store, "mlflow.db")
    return store.client()
