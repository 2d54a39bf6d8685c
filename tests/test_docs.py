"""The docs' examples run, and say what happens."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import sidelong
from sidelong.cli import app
from sidelong.config import reader
from sidelong.plan import spec
from support import ROOT, plan, train

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, text) for language, text in found if language in languages]


@pytest.fixture
def examples(local_ray, monkeypatch):
    shutil.copytree(ROOT / "docs/examples", ".", dirs_exist_ok=True)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_the_tutorial(examples):
    files = {path.read_text() for path in Path().glob("*.yaml")}
    for language, text in blocks(ROOT / "docs/tutorial.md", "yaml", "sh", "python"):
        if language == "yaml":
            assert text in files
        elif language == "python":
            exec(text, {})
        else:
            for line in text.splitlines():
                assert CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False).exit_code == 0
    assert "holds only their names: left, right" in CliRunner().invoke(app, ["run", "longer.yaml"]).stdout
    refusal = CliRunner().invoke(app, ["play", "agent", "corridor:Corridor", "--gif", "play.gif"]).exception
    assert "--gif: Corridor cannot be drawn" in str(refusal)
    final = sidelong.Results.load("runs/corridor").final.groupby(["method", "routing", "task"]).score.mean()
    assert final["fine-tuning", "none", "left"] < 0.5
    assert final["side-tuning", "inferred"].min() > 0.9


def test_a_users_method_in_under_40_lines(examples):
    source = Path("averaging.py").read_text()
    assert len(source.splitlines()) < 40
    (_, averaging), (_, declaring) = blocks(ROOT / "docs/own-parts.md", "python")
    assert averaging in source
    Path("declaring.py").write_text(declaring)
    assert (
        plan({"tasks": "digits", "method": "declaring:Shrinking", "shrink": 2})[1][
            0
        ].settings.method_settings["shrink"]
        == 2
    )
    forgetting = train("averaging.yaml").results.summary.query(
        "metric == 'forgetting' and routing == 'none'"
    )["mean"]
    assert forgetting.iloc[1] < forgetting.iloc[0]


def test_a_users_network_identifier_and_data_set(examples):
    trained = train("parts.yaml")
    assert trained.score("inferred") == 1
    assert type(trained.agent.agent.pool[1].identifier).__name__ == "NearestMean"


def test_pendulum_under_two_gravities(examples):
    trained = train("pendulum.yaml")
    assert min(trained.score("inferred", task) for task in (0, 1)) > -400  # Random play earns about −1,200.
    routed = trained.results.measures.query("measure == 'routed_to' and stage == 2 and task == detail")
    assert routed.value.min() > 0.8


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_yaml_is_valid_and_links_lead_somewhere(page):
    for _, text in blocks(page, "yaml"):
        assert spec.load(reader.parse(text, page.name))[1][0].variants
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_matches_the_schema():
    generator = runpy.run_path(str(ROOT / "docs/reference.py"))
    assert generator["page"]() == generator["PAGE"].read_text()
