import shutil
import tempfile

from sidelong.cluster.start import _private_folder


def test_a_killed_drivers_ray_folder_is_removed_by_the_next_and_a_live_ones_is_not(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as parent:
        monkeypatch.setenv("RAY_TMPDIR", parent)
        with _private_folder() as live:
            abandoned = shutil.copytree(live, live.with_name("sidelong-killed"))
            unrelated = live.with_name("sidelong-notes")
            unrelated.mkdir()
            with _private_folder():
                assert [folder.exists() for folder in (live, abandoned, unrelated)] == [True, False, True]
        assert list(live.parent.iterdir()) == [unrelated]
