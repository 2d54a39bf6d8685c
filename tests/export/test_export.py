import json
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from PIL import Image

import sidelong
from sidelong import SidelongError
from sidelong.export import bundle
from sidelong.export.onnx import to_onnx
from sidelong.streams.images.arrays import from_arrays
from sidelong.streams.images.datasets import digits
from sidelong.tracking import store
from support import (
    DIGITS,
    DOORKEY,
    EMPTY,
    ROOT,
    TINY_RL,
    UNLOCK,
    background,
    cli,
    free_port,
    listening,
    plan,
    train,
    wait_for,
)


def assert_matches_torch(session, agent):
    inputs, random = agent.agent.shape.inputs, np.random.default_rng(0)
    for size in (1, 7, 256):
        batch = random.integers(
            3 if inputs.kind == "grid" else 256, size=(size, *inputs.shape), dtype=np.uint8
        )
        if inputs.kind == "vector":
            batch = random.normal(size=batch.shape).astype(np.float32)
        if agent.agent.shape.acts:
            state = agent.act(batch[::-1]).state
            expected, (logits, task, after) = (
                agent.act(batch, state),
                session.run(None, {"obs": batch, "state": state}),
            )
            np.testing.assert_allclose(after, expected.state, rtol=1e-3, atol=1e-2)
        else:
            expected, (logits, task) = agent.classify(batch), session.run(None, {"image": batch})
        np.testing.assert_allclose(logits, expected.logits, rtol=1e-4, atol=1e-4)
        assert (task == expected.task).all()


@pytest.mark.parametrize(
    "document",
    [
        TINY_RL
        | {
            "tasks": [EMPTY, UNLOCK],
            "network": "conv",
            "method": "bayesian-pruning",
            "identifier": "autoencoder",
        },
        TINY_RL | {"tasks": [EMPTY, UNLOCK], "method": "packnet"},
        TINY_RL | {"tasks": [{"env": "Pendulum-v1", "kwargs": {"g": g}} for g in (2, 10)]},
        DIGITS | {"method": "fine-tuning", "steps": 500},
        {"tasks": {"split": 2}, "method": "identifier-only"},
    ],
    ids=["conv", "packnet", "continuous", "one network", "identifier only"],
)
def test_onnx_matches_torch_at_any_batch_size(document, local_ray):
    agent = train(document).agent
    assert_matches_torch(onnxruntime.InferenceSession(to_onnx(agent.agent).SerializeToString()), agent)


def test_onnx_runs_only_the_experts_that_a_batch_chose():
    agent = train(DIGITS | {"tasks": {"split": 5}, "steps": 500}).agent
    images = from_arrays(digits(), "digits").test_images
    expected, model = agent.classify(images), to_onnx(agent.agent, mark_unknown=True).SerializeToString()

    def products(tasks):
        rows, options = np.isin(expected.task, tasks), onnxruntime.SessionOptions()
        options.enable_profiling = True
        session = onnxruntime.InferenceSession(model, options)
        logits = session.run(["logits"], {"image": images[rows]})[0]
        np.testing.assert_allclose(logits, expected.logits[rows], rtol=1e-4, atol=1e-4)
        events = json.loads(Path(session.end_profiling()).read_text())
        return sum("Gemm" in event["args"].get("op_name", "") for event in events)

    (alone,) = {products([task]) for task in range(5)}
    assert products([1, 2]) == alone + 2  # A top has two layers.
    assert products(range(5)) == alone + 8


@pytest.fixture(scope="module")
def policy(tmp_path_factory, local_ray):
    folder = tmp_path_factory.mktemp("policy")
    trained = train(
        {"tasks": [{"env": EMPTY, "steps": 30_000}, {"env": DOORKEY, "steps": 70_000}]}, folder / "run"
    )
    bundle.export(folder / "run", folder / "agent")
    return trained, folder / "agent"


def test_an_exported_policy_earns_its_reported_return_on_reference_minigrid(policy):
    trained, folder = policy
    assert_matches_torch(onnxruntime.InferenceSession(folder / "model.onnx"), sidelong.load(folder))
    script = [
        sys.executable,
        "-I",
        ROOT / "docs/examples/act_with_onnx.py",
        folder / "model.onnx",
        EMPTY,
        DOORKEY,
    ]
    lines = subprocess.run(script, capture_output=True, text=True, check=True).stdout.splitlines()[-2:]
    for task, line in enumerate(lines):
        assert float(line.split()[1]) == pytest.approx(trained.score("inferred", task), abs=0.04)
        assert trained.score("inferred", task) > 0.85


def test_the_rl_module_loads_in_a_new_process(policy):
    _, folder = policy
    observation = gym.make(EMPTY).reset()[0]["image"]
    code = f"""
import torch
from ray.rllib.core.rl_module.rl_module import RLModule
module = RLModule.from_checkpoint({str(folder / "rl_module")!r})
outputs = module.forward_inference({{"obs": torch.tensor([[{observation.tolist()}]])}})
print(outputs["action_dist_inputs"][0, 0].tolist())
"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert json.loads(printed.splitlines()[-1]) == pytest.approx(
        sidelong.load(folder).act(observation).logits[0], abs=1e-4
    )


def test_an_export_holds_no_local_paths_and_loads_without_pickle(policy, monkeypatch):
    _, folder = policy
    for path in filter(Path.is_file, folder.rglob("*")):
        assert not any(
            str(place).encode() in path.read_bytes() for place in (ROOT, folder.parent, f"{sys.prefix}/lib")
        ), path
    Path("bare").mkdir()
    shutil.copy(folder / "agent.safetensors", "bare")
    for name in ("pickle.load", "pickle.loads", "torch.load"):
        monkeypatch.delattr(name)
    assert sidelong.load("bare").tasks == [EMPTY, DOORKEY]


def test_play_names_the_expert_and_writes_a_gif(policy):
    task = f"{{env: {EMPTY.lower()}, kwargs: {{max_steps: 3}}}}"
    assert "in 3 steps, following Empty-5x5" in cli("play", policy[1], task, "--gif", "play.gif").stdout
    assert Image.open("play.gif").n_frames == 9


def test_a_failed_export_leaves_the_earlier_one_and_other_peoples_files_whole(policy, monkeypatch):
    shutil.copytree(policy[1], "agent")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    def fail(agent, folder, mark_unknown):
        folder.mkdir()
        raise OSError("No space left on device")

    monkeypatch.setattr(bundle, "_write", fail)
    with pytest.raises(SidelongError, match="No space left"):
        bundle.export(policy[1], "agent")
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before
    Path("agent/thesis.tex").write_text("")
    with pytest.raises(SidelongError, match=r"thesis\.tex"):
        bundle.export(policy[1], "agent")


def test_a_classifier_is_exported_from_mlflow_alone_registered_and_served(local_ray):
    results = sidelong.run(DIGITS | {"sweep": {"prune": [0.5, 0.999]}}, "run", quiet=True)
    shutil.rmtree("run")
    mlflow = store.client()
    (parent,) = mlflow.search_runs(["1"], f"tags.`{store.RUN_TAG}` != ''")
    assert bundle.export(parent.info.run_id, "agent").startswith("prune=0.5, seed 0 (the first variant")
    assert bundle.export(parent.info.run_id, "marked", "0.5", mark_unknown=True) == "prune=0.5, seed 0"
    (data,) = plan(DIGITS)[0].worker_data.datasets.values()
    session, right = onnxruntime.InferenceSession("agent/model.onnx"), np.zeros(len(data.test_labels), bool)
    assert_matches_torch(session, sidelong.load("agent"))
    for rows in np.array_split(np.random.default_rng(0).permutation(len(right)), 11):
        right[rows] = (
            session.run(None, {"image": data.test_images[rows]})[0].argmax(1) == data.test_labels[rows]
        )
    reported = results.final.query("prune == 0.5 and routing == 'inferred'").score.tolist()
    assert [right[data.test_labels < 5].mean(), right[data.test_labels >= 5].mean()] == pytest.approx(
        reported
    )
    noise = np.random.default_rng(0).integers(256, size=(4, 8, 8), dtype=np.uint8)
    assert (
        onnxruntime.InferenceSession("marked/model.onnx").run(None, {"image": noise})[1].tolist() == [-1] * 4
    )

    port, uri = free_port(), bundle.register("agent", "digits")
    serve = [
        sys.executable,
        "-m",
        "mlflow",
        "models",
        "serve",
        "-m",
        uri,
        "--env-manager",
        "local",
        "-h",
        "127.0.0.1",
        "-p",
        port,
    ]
    with background(
        serve, MLFLOW_TRACKING_URI=store.tracking_uri(), PATH=f"{Path(sys.executable).parent}:/usr/bin:/bin"
    ):
        wait_for(lambda: listening(port))
        body = json.dumps({"inputs": {"image": data.test_images[:3].tolist()}}).encode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"}
        )
        answer = json.load(urllib.request.urlopen(request))["predictions"]
    np.testing.assert_allclose(
        answer["logits"], session.run(None, {"image": data.test_images[:3]})[0], rtol=1e-4
    )
