"""Runs each contender in turn, in a new process pinned to the same cores, and prints the comparison."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

from benchmarks import work


def contend(function: str, *arguments: Any, cores: int = 1, **variables: str) -> Any:
    """The function's result. A dict gains the process's peak memory and its time until work began."""
    pinned, started = sorted(os.sched_getaffinity(0))[:cores], time.time()
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.contender", function, json.dumps(arguments)],
        env=os.environ | {"OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"} | variables,
        preexec_fn=lambda: os.sched_setaffinity(0, pinned),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{function} failed. The peers need: pip install '.[peers]'\n{done.stderr[-3000:]}")
    answer = json.loads(done.stdout.splitlines()[-1])
    result = answer["result"]
    if "ready" in result:
        result |= {"start-up, s": result.pop("ready") - started, "peak MB": answer["megabytes"]}
    return result


def show(title: str, rows: dict[str, work.Figures]) -> None:
    columns = list(dict.fromkeys(name for row in rows.values() for name in row))
    print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, row in rows.items():
        cells = (
            f"{value:,.0f}" if value >= 100 else f"{value:.4g}"
            for value in (row[column] for column in columns)
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def medians(runs: list[work.Figures]) -> work.Figures:
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def race(title: str, contenders: dict[str, tuple[Any, ...]], against: str, rounds: int) -> None:
    laps = [{name: contend(*call) for name, call in contenders.items()} for _ in range(rounds)]
    rows = {name: medians([lap[name] for lap in laps]) for name in contenders}
    show(
        title,
        {name: row | {f"x {against}": row["rate"] / rows[against]["rate"]} for name, row in rows.items()},
    )


def ppo(options: argparse.Namespace) -> None:
    seconds = options.seconds
    contend("ours:ppo", 0.1, True)  # Fills the cache of compiled code; `compile` times that.
    contenders = {
        "Sidelong": ("ours:ppo", seconds),
        "Sidelong, side-tuning": ("ours:ppo", seconds, True),
        "Sidelong, no compiler": ("ours:ppo", seconds, False, False),
        "JAX loop": ("jax_peer:ppo", seconds),
        "SB3 + EnvPool": ("torch_peers:sb3", seconds, True),
        "SB3": ("torch_peers:sb3", seconds, False),
        "stock RLlib": ("torch_peers:rllib", seconds),
    }
    race("PPO, steps/s", contenders, "SB3 + EnvPool", options.rounds)


def compile(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as empty:
        runs = [
            contend("ours:ppo", 0.1, SIDELONG_CACHE=empty, TORCHINDUCTOR_CACHE_DIR=empty) for _ in range(2)
        ]
    show(
        "Compiling PPO",
        {
            name: {"start-up, s": run["start-up, s"]}
            for name, run in zip(("first time", "cached"), runs, strict=True)
        },
    )


def threshold(options: argparse.Namespace) -> None:
    count = options.seeds or 10
    runs = {
        "Sidelong, defaults": contend("ours:to_threshold", count, 500_000, False),
        "Sidelong, plain PPO": contend("ours:to_threshold", count, 400_000, True),
        "SB3 + EnvPool": [contend("torch_peers:sb3_to_threshold", seed, 400_000) for seed in range(count)],
    }
    show("Medians on Unlock", {name: medians(seeds) for name, seeds in runs.items()})
    for name, seeds in runs.items():
        steps = (seed[f"steps to {work.LEVELS[-1]}"] for seed in seeds)
        print(f"{name}, thousands of steps by seed:", *(f"{each / 1000:.0f}" for each in steps))


def bayes(options: argparse.Namespace) -> None:
    contenders = {
        "Sidelong": ("ours:classifier", 2),
        "bayesian-torch": ("bayes_peers:classifier", True, 2),
        "plain torch, no posterior": ("bayes_peers:classifier", False, 2),
    }
    race("Two epochs of MNIST, images/s", contenders, "bayesian-torch", options.rounds)


def interfaces(options: argparse.Namespace) -> None:
    show("Command line, s", {"sidelong": contend("interfaces:start_up")})
    show("Tasks", {str(count): contend("interfaces:many_tasks", count) for count in (5, 10, 50)})


def methods(options: argparse.Namespace) -> None:
    corridors = [{"env": "docs.examples.corridor:Corridor", "kwargs": {"goal": g}} for g in ("left", "right")]
    cases = {
        "A user's environment, 20k steps": ("rl", corridors, 20_000),
        "LavaGapS7, then LavaCrossingS9N2, 200k steps": (
            "rl",
            ["MiniGrid-LavaGapS7-v0", "MiniGrid-LavaCrossingS9N2-v0"],
            200_000,
        ),
        "digits, 5k steps": ("images", {"dataset": "digits", "split": 2}, 5_000),
        "Fashion-MNIST, 50k steps": ("images", {"dataset": "fashion-mnist", "split": 2}, 50_000),
    }
    for title, (domain, tasks, steps) in cases.items():
        show(title, contend("interfaces:every_method", {"tasks": tasks, "steps": steps}, domain))


def cores(options: argparse.Namespace) -> None:
    arguments = ["unlock", f"--set=seeds={options.seeds or 20}"]
    show("A sweep on", {f"{n} cores": contend("interfaces:sweep", arguments, cores=n) for n in (1, 2)})


def footprint(options: argparse.Namespace) -> None:
    table = ["paper-table-4", "--set=seeds=1"]
    runs = (["quickstart"], table, [*table, "--set=resources.concurrency=1"])
    show("On 2 cores", {" ".join(run): contend("interfaces:footprint", run, cores=2) for run in runs})


def study(options: argparse.Namespace) -> None:
    arguments = ["side-tuning-paper", f"--set=seeds={options.seeds or 5}"]
    figures = contend("interfaces:sweep", arguments, options.keep, cores=2)
    show("The side-tuning study", {"2 cores": figures})


def trials(options: argparse.Namespace) -> None:
    tiny = ("tasks=digits", "method=fine-tuning", "network=mlp-small", "steps=256", "seeds=1000")
    arguments = ["split-mnist-2", *(f"--set={pair}" for pair in tiny)]
    show("1,000 tiny trials", {"2 cores": contend("interfaces:sweep", arguments, cores=2)})


SUITES = {
    suite.__name__: suite
    for suite in (ppo, compile, threshold, bayes, interfaces, methods, cores, footprint, study, trials)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; by default all"
    )
    parser.add_argument("--rounds", type=int, default=3, help="how often each race is run")
    parser.add_argument("--seconds", type=float, default=4, help="how long each PPO contender is timed")
    parser.add_argument("--seeds", type=int, help="for `threshold` (10), `cores` (20) and `study` (5)")
    parser.add_argument("--keep", help="a new folder in which `study` leaves its run")
    arguments = parser.parse_args()
    for name in arguments.suites or SUITES:
        SUITES[name](arguments)
