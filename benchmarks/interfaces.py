"""Sidelong alone, through each interface that users call, on small and large inputs."""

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
import yaml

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
    from sidelong.results.report import build_report

    names = ["Empty-5x5", "LavaGapS5", "DoorKey-5x5", "Empty-Random-6x6", "DistShift1"]
    tasks = [{"env": f"MiniGrid-{names[n % 5]}-v0", "name": f"task {n}"} for n in range(count)]
    with connected(cpus=1):
        started = time.time()
        results, data = learn({"tasks": tasks, "steps": 2048, "evaluation": {"episodes": 4, "max_steps": 3}})
        figures = {"mean stage, s": (time.time() - started) / count}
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


def sweep(document: dict[str, Any]) -> Figures:
    """A whole `sidelong run`: its wall time, how its trials' time divides, and the driver's memory."""
    from sidelong.experiment.folder import Folder
    from sidelong.experiment.records import Run

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sweep.yaml").write_text(yaml.safe_dump(document))
        started, memory = time.time(), []
        driver = psutil.Popen([*SIDELONG, "run", "sweep.yaml"], cwd=folder, stdout=subprocess.DEVNULL)
        while driver.poll() is None:
            memory.append((time.time(), driver.memory_info().rss / 2**20))
            time.sleep(0.5)
        if driver.returncode:
            raise RuntimeError("the sweep failed")
        wall, run = time.time() - started, Run.open(Folder(Path(folder, "runs/sweep")))
        records = [record for entry in run.entries for record in run.stages(entry)]
        commits = sorted(path.stat().st_mtime for path in Path(folder, "runs/sweep/steps").glob("*.json"))
    cores, work = (
        len(psutil.Process().cpu_affinity()),
        sum(r["seconds"] + r["scoring_seconds"] for r in records),
    )
    early, late = (np.interp(commits[index], *zip(*memory, strict=True)) for index in (len(commits) // 5, -1))
    return {
        "wall, s": wall,
        "learning and scoring, % of core time": 100 * work / wall / cores,
        "other core time per trial, s": (wall * cores - work) / len(run.entries),
        "driver MB after a fifth": early,
        "driver MB at the end": late,
    }
