"""A key names all the code and files that a result depends on, and only those."""

import importlib
import os
import shutil
import sys
from pathlib import Path

import pytest

from sidelong import SidelongError, search_path
from sidelong.plan import libraries
from sidelong.plan.own_code import OwnCode, platform_digest
from support import EMPTY, plan


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def digests(settings, folder="study"):
    libraries.look_again()
    return OwnCode(Path(folder)).digests(settings)


@pytest.fixture
def site_packages(monkeypatch):
    folder = Path("venv/site-packages").resolve()
    folder.mkdir(parents=True)
    monkeypatch.setattr(sys, "path", [*sys.path, str(folder)])
    return folder


def install(folder, name, version, requires=""):
    metadata = f"Name: {name}\nVersion: {version}\n" + (requires and f"Requires-Dist: {requires}\n")
    write({folder / f"{name}.dist-info/METADATA": metadata, folder / name / "__init__.py": ""})


@pytest.mark.parametrize("module", ["maze", "envs.maze"])
def test_the_module_beside_the_experiment_wins_over_the_working_folders(module, monkeypatch):
    file = module.replace(".", "/") + ".py"
    write({file: "WHERE = 'here'", f"a/{file}": "WHERE = 'a'", f"b/{file}": "WHERE = 'b'"})
    monkeypatch.syspath_prepend(Path.cwd())
    search_path.import_from()
    assert importlib.import_module(module).WHERE == "here"
    for folder in ("a", "b", "a"):
        search_path.import_from(Path(folder))
        assert folder == importlib.import_module(module).WHERE


def test_what_is_imported_is_what_was_hashed_until_the_next_run():
    write({"study/maze.py": "from walls import HEIGHT", "study/walls.py": "HEIGHT = 1"})
    code = OwnCode(Path("study"))
    before = code.digests({"env": "maze:Maze"})
    write({"study/walls.py": "HEIGHT = 2"})
    with code.in_use():
        maze = importlib.import_module("maze")
    assert (maze.HEIGHT, maze.__file__) == (1, str(Path("study/maze.py").resolve()))
    assert digests({"env": "maze:Maze"}) != before
    assert importlib.import_module("maze").HEIGHT == 2


def test_a_module_beside_the_experiment_shadows_no_library(site_packages):
    install(site_packages, "physics", "1.0")
    write({"study/colorsys.py": "raise SystemExit", "study/physics.py": "raise SystemExit"})
    write({"study/maze.py": "import colorsys", "study/ball.py": "import physics"})
    digests({"env": "maze:Maze"})
    assert importlib.import_module("maze").colorsys.rgb_to_hsv
    with pytest.raises(SidelongError, match=r"physics\.py .* name of an installed package"):
        digests({"env": "ball:Ball"})


def test_libraries_that_the_code_imports_are_in_the_key_with_what_they_require(site_packages):
    write({"editable/friction/__init__.py": "MU = 1"})
    write({"study/ball.py": "import physics, friction"})
    sys.path.append(str(Path("editable").resolve()))
    install(site_packages, "physics", "1.0", requires="vectors>=1")
    install(site_packages, "vectors", "1.0")
    seen = [digests({"env": "ball:Ball"})]
    install(site_packages, "unrelated", "1.0")
    assert digests({"env": "ball:Ball"}) == seen[0]
    for change in (
        lambda: install(site_packages, "physics", "1.1", requires="vectors>=1"),
        lambda: install(site_packages, "vectors", "2.0"),
        lambda: write({site_packages / "physics/__init__.py": "G = 9"}),
        lambda: write({"editable/friction/__init__.py": "MU = 2"}),
    ):
        change()
        now = digests({"env": "ball:Ball"})
        assert now not in seen
        seen.append(now)


@pytest.mark.parametrize(
    ("source", "kwargs"),
    [
        ("", {"map": "maps/a.txt"}),
        ("", {"levels": {"all": ["maps"]}}),
        ("", {"levels": "maps/*.txt"}),
        ("from pathlib import Path\nMAP = Path(__file__).parent / 'maps' / NAME", {}),
        ("def level(name):\n    return open(f'maps/{name}.txt')", {}),
        ("import importlib\nlevels = importlib.import_module(NAME)", {}),
        ("register('Maze-v0', entry_point='levels:Maze')", {}),
    ],
)
def test_a_file_that_the_environment_reads_is_in_the_key(source, kwargs):
    write({"study/maze.py": source, "study/maps/a.txt": "#.#", "study/levels.py": "open('maps/a.txt')"})
    entry = {"env": "maze:Maze", "kwargs": kwargs}
    before = digests(entry)
    write({"maps/a.txt": "another", "study/maps/.DS_Store": "", "study/notes.txt": ""})
    os.utime("study/maps/a.txt", (0, 0))
    assert digests(entry) == before
    shutil.copytree("study", "moved")
    assert digests(entry, "moved") == before
    write({"study/maps/a.txt": "#?#"})
    assert digests(entry) != before


def test_what_a_run_writes_is_not_in_the_key():
    write({"study/maze.py": "open('seen.txt', 'a')\nLOG = 'steps.csv'"})
    settings = {"env": "maze:Maze", "kwargs": {"video_folder": "films", "root": ".", "in": "runs"}}
    before = digests(settings | {"split": "test"})
    written = ("seen.txt", "steps.csv", "films/1.mp4", "runs/a/run.json", "runs/a/steps/1.json", "test/a.txt")
    write({f"study/{name}": "new" for name in written})
    assert digests(settings | {"split": "test"}) == before


def test_a_secret_changes_the_key_in_a_way_that_no_other_machine_can_check(monkeypatch):
    def key(pin, machine):
        monkeypatch.setenv("SIDELONG_CACHE", machine)
        return digests({"options": {"password": pin}}, ".")

    assert key("1234", "mine") == key("1234", "mine") != key("1235", "mine")
    assert key("1234", "mine") != key("1234", "theirs")


def test_sidelongs_own_source_is_in_the_key_unless_it_cannot_change_a_result(monkeypatch):
    shutil.copytree(libraries.PACKAGE, "copy", ignore=shutil.ignore_patterns("__pycache__"))

    def after_editing(file):
        write({f"copy/{file}": "# edited"})
        with monkeypatch.context() as patch:
            patch.setattr(libraries, "PACKAGE", Path("copy"))
            libraries.look_again()
            found = platform_digest("rl"), platform_digest("images")
        libraries.look_again()
        return found

    rl, images = platform_digest("rl"), platform_digest("images")
    assert after_editing("report/page.py") == (rl, images)
    assert [rl in (edited := after_editing("streams/images/new.py")), images in edited] == [True, False]
    assert rl not in after_editing("learners/new.py")


def test_a_tasks_name_shows_no_secret_and_no_path():
    write({"maze.py": "import gymnasium\nMaze = lambda **_: gymnasium.make('" + EMPTY + "')"})
    tasks = [{"env": "maze:Maze", "kwargs": {"token": t, "map": "/home/ada/a.txt"}} for t in ("ab", "cd")]
    names = [task.name for task in plan({"tasks": tasks})[1][0].curriculum.tasks]
    assert names == ["Maze(token=***, map=a.txt)", "Maze(token=***, map=a.txt) #2"]
