"""Sidelong alone, through each interface that users call, on small and large inputs."""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.work import Figures

SIDELONG = [sys.executable, "-m", "sidelong"]


def start_up() -> Figures:
    """Seconds until the command line answers."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "key.yaml").write_text("tasks: [MiniGrid-Unlock-v0]\nstpes: 5")
        Path(folder, "env.yaml").write_text("tasks: [MiniGrid-Unlok-v0]")
        return {
            command: statistics.median(
                timeit.repeat(
                    lambda c=command: subprocess.run(
                        [*SIDELONG, *c.split()], cwd=folder, capture_output=True
                    ),
                    number=1,
                    repeat=3,
                )
            )
            for command in ("--help", "list", "run key.yaml", "run env.yaml")
        }


def many_tasks(count: int) -> Figures:
    """What the last stage, a report, an export and one action cost with so many tasks."""
    import onnxruntime

    from benchmarks.ours import learn
    from sidelong.agent.loaded import LoadedAgent
    from sidelong.agent.storage import from_bytes
    from sidelong.cluster.start import connected
    from sidelong.export.onnx import to_onnx
    from sidelong.report.page import build_report

    names = ["Empty-5x5", "LavaGapS5", "DoorKey-5x5", "Empty-Random-6x6", "DistShift1"]
    tasks = [{"env": f"MiniGrid-{names[n % 5]}-v0", "name": f"task {n}"} for n in range(count)]
    with connected(cpus=1):
        results, data, seconds = learn({"tasks": tasks, "steps": 2048, "evaluation": {"cut_at": 10}})
    figures = {"last stage, s": seconds}
    figures["report, s"] = timeit.timeit(lambda: build_report(results), number=1)
    started, agent = time.time(), from_bytes(data)
    model = to_onnx(agent).SerializeToString()
    figures["ONNX export, s"] = time.time() - started
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, loaded = onnxruntime.InferenceSession(model, options), LoadedAgent(agent)
    grid = np.ones((1, 7, 7, 3), np.uint8)
    inputs = {"obs": grid, "state": loaded.act(grid).state}
    for name, act in (
        ("ONNX action, ms", lambda: session.run(None, inputs)),
        ("Python action, ms", lambda: loaded.act(grid)),
    ):
        figures[name] = statistics.median(timeit.repeat(act, number=1, repeat=500)) * 1000
    return figures


def every_method(document: dict[str, Any], domain: str) -> dict[str, Figures]:
    """What each method's second stage costs."""
    from benchmarks.ours import learn
    from sidelong.catalog import METHODS, method_class
    from sidelong.cluster.start import connected

    rows = {}
    with connected(cpus=1), tempfile.TemporaryDirectory() as shared:
        for name in (name for name in METHODS if domain in method_class(name).domains):
            own = document if method_class(name).uses_gradients else {"tasks": document["tasks"]}
            results, _, seconds = learn(own | {"method": name}, shared)
            stage = results.stages.iloc[-1]
            rows[name] = {"learning, s": stage["seconds"], "the rest, s": seconds - stage["seconds"]}
    return rows


def footprint(arguments: list[str]) -> Figures:
    """A `sidelong run`'s wall time and peak memory. Pages that its processes share count once."""
    with tempfile.TemporaryDirectory() as folder:
        started, whole, largest = time.time(), 0, 0
        driver = psutil.Popen([*SIDELONG, "run", *arguments], cwd=folder, stdout=subprocess.DEVNULL)
        while driver.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                sizes = [each.memory_full_info() for each in (driver, *driver.children(recursive=True))]
                whole = max(whole, sum(size.pss for size in sizes))
                largest = max(largest, *(size.rss for size in sizes))
            time.sleep(0.5)
    if driver.returncode:
        raise RuntimeError("the run failed")
    return {
        "wall, s": time.time() - started,
        "largest process, MB": largest / 2**20,
        "all processes, MB": whole / 2**20,
    }


def sweep(arguments: list[str], keep: str | None = None) -> Figures:
    """A whole `sidelong run`: its wall time, how its time divides, and its memory.

    Args:
        keep: A new folder for the run, which is otherwise thrown away.
    """
    from sidelong.store.folder import Folder
    from sidelong.store.records import Run

    with tempfile.TemporaryDirectory() as folder:
        out, started, memory = Path(keep or f"{folder}/run").resolve(), time.time(), []
        out.mkdir()
        command = [*SIDELONG, "run", *arguments, f"--out={out}"]
        driver = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        while driver.poll() is None:
            memory.append((time.time(), driver.memory_info().rss / 2**20))
            time.sleep(0.5)
        if driver.returncode:
            raise RuntimeError("the sweep failed")
        wall, runs = time.time() - started, [Run.open(Folder(path.parent)) for path in out.rglob("run.json")]
        trials = [run.stages(entry) for run in runs for entry in run.entries]
        commits = sorted(path.stat().st_mtime for path in out.rglob("steps/*.json"))
    # As a set, a stage that trials share counts once.
    work = sum(
        {record[name] for trial in trials for record in trial for name in ("seconds", "scoring_seconds")}
    )
    cores = len(psutil.Process().cpu_affinity())
    early, late = (np.interp(commits[index], *zip(*memory, strict=True)) for index in (len(commits) // 5, -1))
    return {
        "wall, s": wall,
        "learning and scoring, % of core time": 100 * work / wall / cores,
        "other core time per trial, s": (wall * cores - work) / len(trials),
        "driver MB after a fifth": early,
        "driver MB at the end": late,
    }
