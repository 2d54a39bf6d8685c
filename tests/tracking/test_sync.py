import math
import re
import traceback
from pathlib import Path

import pytest

from results.run_folders import TWO_ROOMS, flat, scored, write_run
from sidelong import SidelongError
from sidelong.report.page import build_report
from sidelong.results.tables import Results
from sidelong.tracking import store, ui
from sidelong.tracking.tracker import Tracker
from support import DOORKEY, EMPTY, UNLOCK, free_port


def tracked(run, report=None):
    """Sync a run folder as a run does, and return the parent and its children by name."""
    results = Results.of(run)
    results.write(run.folder)
    with Tracker(run, to_run=set()) as tracker:
        tracker.conclude(results, report or {"index.html": b""})
    assert tracker.problem is None
    mlflow = store.client()
    (parent,) = mlflow.search_runs(["1"], f"tags.`{store.RUN_TAG}` != ''")
    return parent, {child.info.run_name: child for child in store.children(mlflow, parent)}


def starting_with(prefix, run):
    return {key: value for key, value in run.data.metrics.items() if key.startswith(prefix)}


def test_names_that_differ_only_in_punctuation_keep_their_own_metrics(mlflow):
    def stage(trial, number):
        curve = [[number, {"x/y": 1, "x+y": 2}]]
        return {"scores": [["a/b", "none", 0.25], ["a+b", "none", 0.75]], "curve": curve}

    tasks = [{"env": EMPTY, "name": "a/b"}, {"env": UNLOCK, "name": "a+b"}]
    _, children = tracked(write_run(TWO_ROOMS | {"tasks": tasks}, stage))
    assert sorted(starting_with("score/", children["seed 0"]).values()) == [0.25, 0.75]
    assert sorted(starting_with("train/", children["seed 0"]).values()) == [1, 2]


def test_steps_to_threshold_are_by_task_with_never_last_and_no_threshold_absent(mlflow):
    stages = [{"steps_to_threshold": 0}, {}, {"threshold": None}]
    run = write_run(TWO_ROOMS | {"tasks": [EMPTY, UNLOCK, DOORKEY]}, lambda trial, number: stages[number - 1])
    child = tracked(run)[1]["seed 0"]
    steps = starting_with("steps_to_threshold", child)
    assert steps.keys() == {f"steps_to_threshold/{EMPTY}", f"steps_to_threshold/{UNLOCK}"}
    assert steps[f"steps_to_threshold/{EMPTY}"] == 0
    assert steps[f"steps_to_threshold/{UNLOCK}"] > 1e300
    assert child.data.tags["never_passed"] == UNLOCK
    assert (child.data.metrics[f"seconds/{UNLOCK}"], child.data.metrics["total_seconds"]) == (2, 6)
    boundaries = {
        (point.step, point.value) for point in mlflow.get_metric_history(child.info.run_id, "stage")
    }
    assert boundaries == {(1, 1), (4096, 1), (4097, 2), (8192, 2), (8193, 3), (12288, 3)}


def test_forward_transfer_reaches_the_trials_and_the_winner_on_validation_is_tagged(mlflow):
    def stage(trial, number):
        height = 0.2 if trial.settings.method == "scratch" else 0.6
        return {
            "curve": flat(height),
            "validation": scored(trial, height),
            "scores": scored(trial, 1 - height),
        }

    sweep = {"method": ["scratch", "fine-tuning"], "ppo.gamma": [0.9]}
    parent, children = tracked(write_run(TWO_ROOMS | {"sweep": sweep}, stage))
    transfer = {name: child.data.metrics["forward_transfer/none"] for name, child in children.items()}
    assert transfer == pytest.approx({"scratch, gamma=0.9, seed 0": 0, "fine-tuning, gamma=0.9, seed 0": 0.5})
    assert parent.data.tags["best_variant"] == "method=fine-tuning, ppo.gamma=0.9"
    assert store.default_variant(parent).is_best


def test_a_sweep_of_oracle_scores_has_no_best_and_is_sorted_by_what_it_has(mlflow):
    def stage(trial, number):
        scores = scored(trial, trial.swept["ppo.lr"], ["oracle"])
        return {"scores": scores, "validation": scores}

    run = write_run(TWO_ROOMS | {"sweep": {"ppo.lr": [0.1, 0.2]}}, stage)
    parent, children = tracked(run)
    assert "best_variant" not in parent.data.tags
    assert store.default_variant(parent) == Results.of(run).default_variant
    assert starting_with("average", children["lr=0.2, seed 0"]) == {"average/oracle": 0.2}
    assert "Its trials, sorted by average/oracle" in ui._pages(mlflow)


def test_a_retry_takes_away_what_is_no_longer_true(mlflow):
    document = TWO_ROOMS | {"tasks": [EMPTY]}
    parent, children = tracked(write_run(document, lambda trial, number: None, "run"))
    assert (parent.info.status, children["seed 0"].data.tags["failure"]) == ("FAILED", "not finished")
    assert not any("heatmap" in page for page in ui._pages(mlflow).values())

    parent, children = tracked(write_run(document, out="run"))
    assert "failure" not in children["seed 0"].data.tags
    assert "failures.csv" not in {file.path for file in mlflow.list_artifacts(parent.info.run_id)}


def test_a_wider_sweep_takes_away_the_earlier_winner(mlflow):
    def stage(trial, number):
        routing = "inferred" if trial.settings.method == "scratch" else "none"
        return {"scores": scored(trial, 0.5, [routing])}

    parent, _ = tracked(write_run(TWO_ROOMS | {"sweep": {"method": ["scratch"]}}, stage, "run"))
    assert parent.data.tags["best_variant"] == "method=scratch"
    wider = write_run(TWO_ROOMS | {"sweep": {"method": ["fine-tuning", "scratch"]}}, stage, "run")
    for _ in range(2):
        parent, _ = tracked(wider)
        assert "best_variant" not in parent.data.tags
        assert parent.data.metrics["default/average/none"] == 0.5
        assert math.isnan(parent.data.metrics["default/average/inferred"])


def test_the_fetched_pages_links_lead_to_the_reports_files(mlflow):
    run = write_run(TWO_ROOMS | {"tasks": [EMPTY]})
    report = build_report(Results.of(run))
    store.download(tracked(run, report)[0].info.run_id, Path("fetched"))
    links = set(re.findall(r'href="([^"]+)"', Path("fetched/index.html").read_text()))
    assert {Path(link).name: Path("fetched", link).read_bytes() for link in links} == {
        name: data for name, data in report.items() if name != "index.html"
    }


@pytest.mark.parametrize("scheme", ["http", "postgress"])
def test_no_message_shows_the_password_of_a_store_that_cannot_be_reached(scheme, monkeypatch, capfd):
    password = "correct-horse"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"{scheme}://ada:{password}@127.0.0.1:{free_port()}/")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with Tracker(write_run(TWO_ROOMS), to_run=set()) as tracker:
        pass
    shown = [tracker.problem]
    for command in (lambda: ui.serve(free_port(), print), lambda: store.download("0" * 32, Path("to"))):
        with pytest.raises(SidelongError, match="MLflow") as refusal:
            command()
        shown += traceback.format_exception(refusal.value)
    assert password not in "".join([*shown, *capfd.readouterr()])


def test_the_addresses_of_a_remote_store_have_no_password(mlflow, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://ada:correct-horse@127.0.0.1:5000/")
    monkeypatch.setattr(store, "client", lambda uri: mlflow)
    announced = []
    ui.serve(free_port(), announced.append)
    assert announced == ["MLflow:\n  https://127.0.0.1:5000/"]
