"""The stage loop: for each task, learn, fit the identifier, evaluate on every task, and commit."""

import copy
import random
import time
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from statistics import fmean
from typing import Any

import numpy as np
import torch

from sidelong.agent import storage
from sidelong.agent.agent import Agent, Stage
from sidelong.config.learning import LABEL_FREE_FIRST
from sidelong.evaluation.inspection import inspect
from sidelong.models.weights import assign, stored
from sidelong.plan.trials import Supplies, Trial
from sidelong.plan.variants import routings
from sidelong.runner.events import Event
from sidelong.runner.journal import StageJournal, read_step
from sidelong.seeds import derive
from sidelong.store.folder import Folder
from sidelong.store.records import agent_file, score_file, weights_file
from sidelong.streams.tasks import Domain, Measure, Score

REPORT_SECONDS = 1.0
_SEEN = "seen."


@cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in ("sidelong", "torch", "ray", "gymnasium", "minigrid", "numpy")}


def _seed_everything(*names: object) -> None:
    """Users' own code may draw from any of these."""
    seed = derive(*names)
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002


class StageLoop:
    """Runs one trial, taking from the run folder every step that is already there."""

    def __init__(
        self,
        trial: Trial,
        supplies: Supplies,
        folder: Folder,
        send: Callable[[Event], None] = lambda _: None,
        device: str = "cpu",
        runners: int = 0,
    ) -> None:
        self.trial, self.folder, self.device, self._send = trial, folder, device, send
        self._supplies = supplies
        self.domain = _domain(trial, supplies, runners)
        self.agent = _first_agent(trial, supplies).to(device)
        self.agent.memory = {name: tensor.to(device) for name, tensor in self.agent.memory.items()}
        self._event, self._sent = Event(), time.monotonic()
        self._steps_before = 0

    def run(self) -> Agent:
        """Returns the agent as it was learned, before the method's finishing touches."""
        trial, agent = self.trial, self.agent
        size = storage.size(storage.packed(agent)) if trial.start else 0
        for index, (task, keys) in enumerate(zip(trial.curriculum.tasks, trial.stages, strict=True)):
            before = {name: tensor.clone() for name, tensor in storage.state(agent).items()}
            _seed_everything(trial.seed, len(agent.stages), "expert")
            agent.grow(Stage(task.name, task.allowed, trial.curriculum.shape, trial.settings.recipe))
            agent.to(self.device)
            seen, learned = self._learn(index, before)
            if keys.identify:
                self._identify(index, seen)
            record = self._score(index, learned, size)
            size, self._steps_before = record["total_bytes"], self._steps_before + learned["steps"]
            self._event.objective = (index + 1) / len(trial.stages), objective(record["scores"])
            self._event.finished = index == len(trial.stages) - 1
            self._flush()
        return agent

    def _flush(self) -> None:
        self._send(self._event)
        self._event, self._sent = Event(), time.monotonic()

    def _learn(self, index: int, before: storage.Tensors) -> tuple[storage.Tensors, dict[str, Any]]:
        agent, key = self.agent, self.trial.stages[index].learn
        if saved := read_step(self.folder, weights_file(key)):
            tensors, details = {name: tensor.to(self.device) for name, tensor in saved[0].items()}, saved[1]
            storage.update(agent, {name: t for name, t in tensors.items() if not name.startswith(_SEEN)})
            agent.memory = {name: agent.memory[name] for name in details["memory"]}
        else:
            tensors, details = self._teach(index, before)
            self._event.stored.append(key)
        self._event.progress[key] = self.trial.curriculum.tasks[index].steps
        seen = {
            name.removeprefix(_SEEN): t.to(self.device)
            for name, t in tensors.items()
            if name.startswith(_SEEN)
        }
        return seen, details

    def _teach(self, index: int, before: storage.Tensors) -> tuple[storage.Tensors, dict[str, Any]]:
        trial, agent = self.trial, self.agent
        key, budget = trial.stages[index].learn, trial.curriculum.tasks[index].steps

        def on_point(steps: int, readings: dict[str, float], scores: list[Score]) -> None:
            self._event.points.append((self._steps_before + steps, readings))
            self._event.progress[key] = min(steps, budget)
            if scores:
                self._event.objective = (
                    (index + min(1, steps / budget)) / len(trial.stages),
                    objective(scores),
                )
            if scores or time.monotonic() - self._sent > REPORT_SECONDS:
                self._flush()

        def evaluate() -> list[Score]:
            return self.domain.assess(agent, ["none"]).scores

        names = (trial.seed, len(agent.stages))
        journal = StageJournal(
            self.folder, key, names, budget, trial.settings.evaluation.every, evaluate, on_point
        )
        _seed_everything(*names, "learn")
        outcome = self.domain.teach(index, agent, journal)
        agent.eval()
        details = journal.details() | {
            "steps": outcome.steps,
            "steps_to_threshold": outcome.steps_to_threshold,
        }
        details |= {"memory": list(agent.memory)}
        now = storage.state(agent)
        tensors = {
            name: t for name, t in now.items() if name not in before or not torch.equal(t, before[name])
        }
        tensors |= {_SEEN + name: tensor for name, tensor in outcome.seen.items()}
        self.folder.write(weights_file(key), storage.encode(tensors, details))
        journal.discard_checkpoints()
        return tensors, details

    def _identify(self, index: int, seen: storage.Tensors) -> None:
        agent, key = self.agent, self.trial.stages[index].identify
        _seed_everything(self.trial.seed, len(agent.stages), "identify")
        earlier, identifier = list(agent.identifiers), agent.add_identifier().to(self.device)
        if saved := read_step(self.folder, weights_file(key)):
            assign(identifier, saved[0])
        else:
            identifier.learn(*self.domain.clues(index, agent, seen), earlier)
            self.folder.write(weights_file(key), storage.encode(stored(identifier), {}))
            self._event.stored.append(key)

    def _score(self, index: int, learned: dict[str, Any], size_before: int) -> dict[str, Any]:
        trial, key = self.trial, self.trial.stages[index].score
        last, record = index == len(trial.stages) - 1, self.folder.read_json(score_file(key))
        if record and not last:
            return record
        if self._event.stored:
            self._flush()  # Other trials may be waiting for this stage.
        started, finished = time.perf_counter(), copy.deepcopy(self.agent)
        finished.method().finish(finished)
        if not record:
            assessment = self.domain.assess(finished, routings(trial.settings))
            size = storage.size(storage.packed(finished))
            record = {name: value for name, value in learned.items() if name != "memory"} | {
                "stage": len(finished.stages),
                "task": finished.stages[-1].task,
                "bytes": size - size_before,
                "total_bytes": size,
                "scores": assessment.scores,
                "measures": assessment.measures + inspect(finished, self.agent) + self._untrained(),
                "scoring_seconds": time.perf_counter() - started,
                "versions": _versions(),
            }
        if last:
            data = storage.to_bytes(finished)
            self.folder.write(agent_file(key), data)
            record["agent_bytes"] = len(data)
        self.folder.write_json(score_file(key), record)
        return record

    def _untrained(self) -> list[Measure]:
        """What zero-shot transfer is measured against: a new network's score on every task."""
        stage = self.agent.stages[0]
        if len(self.agent.stages) > 1 or len(self.trial.curriculum.scored) == 1:
            return []
        blank = _first_agent(self.trial, self._supplies)
        _seed_everything(self.trial.seed, "untrained")
        recipe = stage.recipe.model_copy(update={"method": "fine-tuning"})
        blank.grow(Stage(stage.task, tuple(range(stage.shape.size)), stage.shape, recipe))
        scores = self.domain.assess(blank.to(self.device), ["none"]).scores
        return [Measure(task, "untrained", "", score) for task, _, score in scores]


def objective(scores: list[Score]) -> float:
    """The mean score with no task label if there is one, and else under the routing that there is."""
    present = {routing for _, routing, _ in scores}
    best = next(routing for routing in LABEL_FREE_FIRST if routing in present)
    return fmean(score for _, routing, score in scores if routing == best)


def _domain(trial: Trial, supplies: Supplies, runners: int) -> Domain:
    if trial.settings.domain == "rl":
        from sidelong.runner.environments import Environments

        return Environments(trial.curriculum, trial.settings, trial.seed, runners)
    from sidelong.runner.images import Images

    return Images(trial.curriculum, trial.settings, supplies.datasets)


def _first_agent(trial: Trial, supplies: Supplies) -> Agent:
    if trial.start:
        agent = storage.from_bytes(supplies.files[trial.start])
    elif trial.base:
        weights, description = storage.decode(supplies.files[trial.base])
        agent = Agent(trial.curriculum.shape, description)
        storage.update(agent, {f"base.inner.{name}": tensor for name, tensor in weights.items()})
    else:
        agent = Agent(trial.curriculum.shape)
    agent.classes = list(trial.curriculum.classes)
    return agent
