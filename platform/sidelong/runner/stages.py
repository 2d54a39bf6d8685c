"""The stage loop: for each task, learn, fit the identifier, score every task, and commit."""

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
from torch import Tensor

from sidelong.accelerate.compiler import noting_failures
from sidelong.agent import storage, structure
from sidelong.agent.agent import Agent, Stage
from sidelong.config.variant import Recipe
from sidelong.evaluation.inspection import inspect
from sidelong.evaluation.scores import Measure, Score
from sidelong.methods.plain import FineTuning
from sidelong.models.weights import assign, stored
from sidelong.plan.keys import compiles
from sidelong.plan.trials import Trial, WorkerData
from sidelong.plan.usage import method_of, routings
from sidelong.privacy import redacted_text
from sidelong.results.routings import main_routing
from sidelong.runner.domains import Domain, Environments, Images
from sidelong.runner.events import Event
from sidelong.runner.journal import StageJournal, read_step
from sidelong.seeds import derive
from sidelong.store.folder import Folder
from sidelong.store.records import agent_file, score_file, weights_file

REPORT_SECONDS = 1.0
_IDENTIFIER_INPUTS = "identifier_inputs"
"""In a learn step's file: the observations set aside for the identifier."""

Record = dict[str, Any]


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
        worker_data: WorkerData,
        folder: Folder,
        send: Callable[[Event], None] = lambda _: None,
        device: str = "cpu",
        runners: int = 0,
    ) -> None:
        self.trial, self.folder, self.device = trial, folder, device
        self._worker_data, self._send = worker_data, send
        in_rl = trial.settings.domain == "rl"
        self.domain: Domain = Environments(trial, runners) if in_rl else Images(trial, worker_data, device)
        self.agent = _first_agent(trial, worker_data).to(device)
        self.agent.memory = {name: tensor.to(device) for name, tensor in self.agent.memory.items()}
        self._routings = routings(trial.settings)
        self._event, self._sent = Event(), time.monotonic()
        self._steps_before = 0

    def run(self) -> Agent:
        """Returns the agent as it was learned, before the method's finishing touches."""
        trial, agent = self.trial, self.agent
        size, recipe = self._size(agent) if trial.start else 0, Recipe.of(trial.settings)
        for index, task in enumerate(trial.curriculum.tasks):
            before = {name: tensor.clone() for name, tensor in storage.state(agent).items()}
            _seed_everything(trial.seed, len(agent.stages), "expert")
            stage = Stage(
                task.name, task.allowed, trial.curriculum.shape, recipe, trial.identities[index], task.adapter
            )
            method_of(trial.settings).grow(agent, stage)
            agent.to(self.device)
            set_aside, learned = self._learn(index, before)
            if agent.routed:
                self._identify(index, set_aside)
            record = self._score(index, learned, size)
            size, self._steps_before = record["total_bytes"], self._steps_before + learned["steps"]
            self._event.objective = (index + 1) / len(trial.stages), objective(record["scores"])
            self._event.finished = index == len(trial.stages) - 1
            self._flush()
        return agent

    def _flush(self) -> None:
        self._send(self._event)
        self._event, self._sent = Event(), time.monotonic()

    def _learn(self, index: int, before: storage.Tensors) -> tuple[Tensor | None, Record]:
        """Returns the observations set aside for the identifier, and the record of learning."""
        key = self.trial.stages[index].learn
        if saved := read_step(self.folder, weights_file(key)):
            tensors, details = {name: tensor.to(self.device) for name, tensor in saved[0].items()}, saved[1]
            self._apply(tensors, details, before)
        else:
            tensors, details = self._teach(index, before)
            self.folder.write(weights_file(key), storage.encode(tensors, details))
            self.folder.remove(f"checkpoints/{key}")
            self._event.stored.append(key)
        self._event.progress[key] = self.trial.curriculum.tasks[index].steps
        return tensors.get(_IDENTIFIER_INPUTS), details["record"]

    def _apply(self, tensors: storage.Tensors, details: Record, before: storage.Tensors) -> None:
        """Make the agent what a stored learn step made it."""
        agent = self.agent
        if details["pool"] is not None:
            for stage, expert_id in zip(agent.stages, details["stage_experts"], strict=True):
                stage.expert = expert_id
            structure.build_pool(agent, details["pool"])
            names = storage.state(agent.to(self.device)).keys()
            storage.update(agent, {name: tensor for name, tensor in before.items() if name in names})
        storage.update(
            agent, {name: tensor for name, tensor in tensors.items() if name != _IDENTIFIER_INPUTS}
        )
        agent.memory = {name: agent.memory[name] for name in details["memory"]}

    def _teach(self, index: int, before: storage.Tensors) -> tuple[storage.Tensors, Record]:
        """Returns the tensors that learning changed, and all else that there is to store of it."""
        trial, agent = self.trial, self.agent
        journal, pool = self._journal(index), structure.describe_pool(agent)
        _seed_everything(*journal.names, "learn")
        with noting_failures() as not_compiled:
            compile = compiles(trial.settings, journal.budget)
            outcome = self.domain.teach(index, method_of(trial.settings), agent, journal, compile)
        agent.eval()
        record = journal.details() | {
            "steps": outcome.steps,
            "episodes": outcome.episodes,
            "threshold": outcome.passed.threshold,
            "steps_to_threshold": outcome.passed.steps,
            "not_compiled": redacted_text(not_compiled[0]) if not_compiled else None,
        }
        pool_after = structure.describe_pool(agent)
        details = {
            "record": record,
            "memory": list(agent.memory),
            "pool": None
            if pool_after == pool
            else pool_after,  # A method may drop or merge experts as it learns.
            "stage_experts": [stage.expert for stage in agent.stages],
        }
        tensors = {
            name: tensor
            for name, tensor in storage.state(agent).items()
            if name not in before or not torch.equal(tensor, before[name])
        }
        if outcome.identifier_inputs is not None:
            tensors[_IDENTIFIER_INPUTS] = outcome.identifier_inputs
        return tensors, details

    def _journal(self, index: int) -> StageJournal:
        trial, agent = self.trial, self.agent
        key, budget = trial.stages[index].learn, trial.curriculum.tasks[index].steps

        def on_point(steps: int, readings: dict[str, float], scores: list[Score]) -> None:
            self._event.points.append((self._steps_before + steps, readings))
            self._event.progress[key] = min(journal.curve[-1][0], budget)
            if scores:
                share = (index + min(1, steps / budget)) / len(trial.stages)
                self._event.objective = share, objective(scores)
            if scores or time.monotonic() - self._sent > REPORT_SECONDS:
                self._flush()

        def evaluate() -> list[Score]:
            return self.domain.scorer.assess(agent, ["none"]).scores

        names = (trial.seed, len(agent.stages))
        journal = StageJournal(
            self.folder, key, names, budget, trial.settings.evaluation.every, evaluate, on_point
        )
        return journal

    def _identify(self, index: int, set_aside: Tensor | None) -> None:
        """Fit the new expert's identifier, unless the method has handed its task to an older expert."""
        agent, key = self.agent, self.trial.stages[index].identify
        expert = agent.newest
        if expert.identifier is not None:
            return
        _seed_everything(self.trial.seed, len(agent.stages), "identify")
        earlier = [other.identifier for other in agent.pool if other.identifier]
        expert.identifier = identifier = agent.new_identifier(expert).to(self.device)
        if saved := read_step(self.folder, weights_file(key)):
            assign(identifier, saved[0])
        else:
            identifier.learn(*self.domain.identifier_data(index, agent, set_aside), earlier)
            self.folder.write(weights_file(key), storage.encode(stored(identifier), {}))
            self._event.stored.append(key)

    def _size(self, agent: Agent) -> int:
        """The agent's bytes. Identifiers count only if a reported routing uses them."""
        size = storage.size(storage.packed(agent))
        if {"inferred", "batch"} & set(self._routings):
            return size
        return size - sum(
            storage.size(stored(expert.identifier)) for expert in agent.pool if expert.identifier
        )

    def _score(self, index: int, learned: Record, size_before: int) -> Record:
        trial, key = self.trial, self.trial.stages[index].score
        is_last, record = index == len(trial.stages) - 1, self.folder.read_json(score_file(key))
        if record and not is_last:
            return record
        if self._event.stored:
            self._flush()  # Other trials may be waiting for this stage.
        started, finished = time.perf_counter(), copy.deepcopy(self.agent)
        method_of(trial.settings).finish(finished)
        if not record:
            assessment, size = self.domain.scorer.assess(finished, self._routings), self._size(finished)
            record = learned | {
                "stage": len(finished.stages),
                "task": finished.stages[-1].task,
                "experts": len(finished.pool),
                "bytes": size - size_before,
                "total_bytes": size,
                "scores": assessment.scores,
                "measures": assessment.measures + inspect(finished, self.agent) + self._untrained(),
                "versions": _versions(),
            }
        if is_last:
            if self.domain.validator and "validation" not in record:
                record["validation"] = self.domain.validator.assess(
                    finished, [main_routing(self._routings)]
                ).scores
            data = storage.to_bytes(finished)
            self.folder.write(agent_file(key), data)
            record["agent_bytes"] = len(data)
        record.setdefault("scoring_seconds", time.perf_counter() - started)
        self.folder.write_json(score_file(key), record)
        return record

    def _untrained(self) -> list[Measure]:
        """What zero-shot transfer is measured against: a new network's score on every task."""
        first = self.agent.stages[0]
        if len(self.agent.stages) > 1 or len(self.trial.curriculum.scored) == 1:
            return []
        blank = _first_agent(self.trial, self._worker_data)
        _seed_everything(self.trial.seed, "untrained")
        FineTuning.of({}).grow(
            blank, Stage(first.task, tuple(range(first.shape.size)), first.shape, first.recipe)
        )
        scores = self.domain.scorer.assess(blank.to(self.device), ["none"]).scores
        return [Measure(task, "untrained", "", score) for task, _, score in scores]


def objective(scores: list[Score]) -> float:
    """What a search ranks by: the mean score under the main routing."""
    main = main_routing(routing for _, routing, _ in scores)
    return fmean(score for _, routing, score in scores if routing == main)


def _first_agent(trial: Trial, worker_data: WorkerData) -> Agent:
    if trial.start:
        agent = storage.from_bytes(worker_data.files[trial.start])
    elif trial.base:
        weights, description = storage.decode(worker_data.files[trial.base])
        agent = Agent(trial.curriculum.shape, description)
        storage.update(agent, {f"base.inner.{name}": tensor for name, tensor in weights.items()})
    else:
        agent = Agent(trial.curriculum.shape)
    agent.classes = list(trial.curriculum.classes)
    return agent
