"""Secrets and local paths stay out of what is stored or printed."""

from pathlib import Path

import pytest

from sidelong.config.environments import Environment, task_names
from sidelong.errors import SidelongError, cause
from sidelong.privacy import protect, redacted, redacted_text


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ({"token": "abc"}, {"token": "***"}),
        ({"db": {"dbPassword": 1234}}, {"db": {"dbPassword": "***"}}),
        ({"headers": {"X-Api-Key": "abc"}}, {"headers": {"X-Api-Key": "***"}}),
        ({"AWS_SECRET_ACCESS_KEY": "abc"}, {"AWS_SECRET_ACCESS_KEY": "***"}),
        ({"auth": ["ada", "abc"]}, {"auth": "***"}),
        ({"wandb_key": "0123456789abcdef0123"}, {"wandb_key": "***"}),
        (["--token", "abc", "--fast"], ["--token", "***", "--fast"]),
        ("postgresql://ada:p@ss/w0rd@db:5432/lab", "postgresql://***@db:5432/lab"),
        ("https://abc@host/x?sig=abc&page=2", "https://***@host/x?sig=***&page=2"),
        ("s3://lab/x?secret_key=abc&scheme=http", "s3://lab/x?secret_key=***&scheme=http"),
        ("host=db password=abc", "host=db password=***"),
        ("/home/ada/My maps/maze.txt", "maze.txt"),
        (Path("/home/ada/maps"), "maps"),
        ("~/maps/", "maps"),
        ("file:///home/ada/maze.txt", "maze.txt"),
        ("C:\\Users\\ada\\maze.txt", "maze.txt"),
        ("--map=/home/ada/maze.txt", "--map=maze.txt"),
    ],
)
def test_secrets_and_local_paths_are_redacted(given, shown):
    assert redacted(given) == shown
    assert redacted(shown) == shown


def test_ordinary_settings_stay_as_they_are():
    settings = {
        "key": "yellow",
        "max_tokens": 5,
        "pad_token": 0,
        "class_token": True,
        "token_dim": 32,
        "author": "Ada",
        "env": "ALE/Pong-v5",
        "map": "maps/maze.txt",
        "url": "http://host:8080/a/b@2",
        "topic": "/speed",
        "size": (3, 4),
    }
    assert redacted(settings) == settings


def test_values_that_differ_only_in_what_is_hidden_stay_distinct():
    tokens = [{"token": token} for token in ("a", "b", "a")]
    assert [each["token"] for each in redacted(tokens)] == ["***", "*** #2", "***"]
    tasks = [Environment(env="m:Maze", kwargs={"map": f"/{month}/maze"}) for month in ("jan", "feb", "jan")]
    assert task_names(tasks) == ["Maze(map=maze)", "Maze(map=maze) #2", "Maze(map=maze)"]


def test_messages_hide_passwords_in_uris_and_secrets_of_the_settings():
    assert str(SidelongError("cannot reach s3://id:se/cret@lab/run")) == "cannot reach s3://***@lab/run"
    protect({"token": "opensesame", "url": "https://ada:tr0ub%40dor@host"})
    assert cause(ValueError("opensesame and tr0ub@dor expired")) == "ValueError: *** and *** expired"


def test_a_stored_traceback_names_files_without_their_folders():
    text = 'File "/home/ada/My work/maze.py", line 3\n  login(password="abc")\nno /home/ada/a.txt, 1/2/3'
    assert redacted_text(text) == 'File "maze.py", line 3\n  login(password="***")\nno a.txt, 1/2/3'
