"""Image classification, as the stage loop sees it."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from sidelong.agent.agent import Agent
from sidelong.agent.loaded import posterior_uncertainty
from sidelong.agent.routing import Router
from sidelong.config.variant import Settings
from sidelong.learners.image_lesson import Examples, ImageLesson
from sidelong.models.distributions import Categorical, exclusion
from sidelong.models.model import apply_all
from sidelong.models.variational import Variational
from sidelong.models.weights import fingerprint
from sidelong.streams.images.datasets import Dataset
from sidelong.streams.tasks import Assessment, Curriculum, Journal, Measure, Outcome, Score, Task

_ALL = slice(None)


class _Memo:
    """One function's outputs on one set of inputs. Each row is computed when it is first asked for."""

    def __init__(self) -> None:
        self._known: tuple[Tensor, Tensor] | None = None

    def get(self, function: Callable[[Tensor], Tensor], inputs: Tensor, rows: Tensor | slice) -> Tensor:
        if self._known is None:
            sample = function(inputs[:1])
            done = torch.zeros(len(inputs), dtype=torch.bool, device=inputs.device)
            self._known = done, sample.new_empty(len(inputs), *sample.shape[1:])
        done, outputs = self._known
        missing = torch.arange(len(inputs), device=inputs.device)[rows][~done[rows]]
        if len(missing):
            outputs[missing], done[missing] = apply_all(function, inputs[missing]), True
        return outputs[rows]


class Images:
    def __init__(self, curriculum: Curriculum, settings: Settings, datasets: dict[str, Dataset]) -> None:
        self.curriculum, self.settings, self.datasets = curriculum, settings, datasets
        self._examples: dict[tuple[str, bool], Examples] = {}
        self._results: dict[tuple[bytes, str], _Memo] = {}

    def _load(self, task: Task, agent: Agent, scored: bool) -> Examples:
        """A task's images as the experts take them, so that a pretrained base sees each image once."""
        key = (task.name, scored)
        if key not in self._examples:
            self._examples = {k: v for k, v in self._examples.items() if k[1] or scored or agent.base}
            device = next(agent.parameters(), torch.empty(0)).device
            arrays = task.source.load(self.datasets[task.source.digest], scored)
            images, labels = (torch.from_numpy(array).to(device) for array in arrays)
            self._examples[key] = apply_all(agent.encode, images), labels
        return self._examples[key]

    def teach(self, index: int, agent: Agent, journal: Journal) -> Outcome:
        *earlier, task = self.curriculum.tasks[: index + 1]
        others = {other.name: other for other in earlier if other.name != task.name}
        examples = self._load(task, agent, scored=False)
        lesson = ImageLesson(
            examples,
            lambda: [self._load(other, agent, scored=False) for other in others.values()],
            task.steps,
            Categorical(agent.shape, agent.allowed(len(agent.stages) - 1), examples[0].device),
            self.settings,
            journal,
        )
        agent.method().learn(agent.experts[-1], agent, lesson)
        return Outcome(lesson.steps or lesson.size, None, {})

    def clues(self, index: int, agent: Agent, seen: dict[str, Tensor]) -> Examples:
        return self._load(self.curriculum.tasks[index], agent, scored=False)

    @torch.no_grad()
    def assess(self, agent: Agent, routings: Sequence[str]) -> Assessment:
        router, result = Router(agent), Assessment()
        modules = [agent.experts[stage] for stage in router.stages] + list(agent.identifiers)
        prints: dict[nn.Module, bytes] = {module: fingerprint(module) for module in modules}
        # What frozen parts make of each task is worked out once, not after every stage.
        self._results = {
            key: value for key, value in self._results.items() if key[0] in (b"", *prints.values())
        }
        for task in self.curriculum.scored:
            self._assess_task(task, router, prints, routings, result)
        return result

    def _assess_task(
        self,
        task: Task,
        router: Router,
        prints: dict[nn.Module, bytes],
        routings: Sequence[str],
        result: Assessment,
    ) -> None:
        agent, names = router.agent, list(router.agent.tasks)
        inputs, labels = self._load(task, agent, scored=True)

        def once(
            owner: bytes, function: Callable[[Tensor], Tensor], source: Tensor, rows: Tensor | slice = _ALL
        ) -> Tensor:
            return self._results.setdefault((owner, task.name), _Memo()).get(function, source, rows)

        def logits(number: int, rows: Tensor | slice = _ALL) -> Tensor:
            expert = agent.experts[router.stages[number]]
            return router.parameters_of(number, once(prints[expert], expert, inputs, rows))

        def score(routing: str, correct: Tensor) -> None:
            result.scores.append(Score(task.name, routing, int(correct.sum()) / len(correct)))

        if "none" in routings:
            score("none", logits(router.newest).argmax(1) == labels)
        if "oracle" in routings and task.name in names:
            own = logits(names.index(task.name) if router.routed else router.newest)
            score("oracle", (own + exclusion(own.shape[1], task.allowed).to(own)).argmax(1) == labels)
        if not {"batch", "inferred"} & set(routings):
            return
        features = once(b"", agent.identifiers[0].describe, inputs)
        identifiers = [agent.identifiers[stage] for stage in router.stages]
        evidence = torch.stack([once(prints[each], each, features) for each in identifiers], 1)
        if "batch" in routings:
            score("batch", logits(int(evidence.mean(0).argmax())).argmax(1) == labels)
        if "inferred" in routings:
            chosen = evidence.argmax(1)
            correct = torch.empty_like(labels, dtype=torch.bool)
            for number in chosen.unique().tolist():
                rows = chosen == number
                correct[rows] = logits(number, rows).argmax(1) == labels[rows]
            score("inferred", correct)
            result.add_routing(task.name, names, chosen, router.known(evidence))
        if task.name == agent.stages[-1].task and isinstance(agent.experts[-1], Variational):
            result.measures += _uncertainty(task, agent, inputs, logits(router.newest).argmax(1) == labels)


def _uncertainty(task: Task, agent: Agent, inputs: Tensor, correct: Tensor) -> list[Measure]:
    """The newest expert's mean uncertainty on up to 500 images it gets right, and on those it gets wrong."""
    measures = []
    for detail, rows in (("right", correct), ("wrong", ~correct)):
        if rows.any():
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                total, epistemic = posterior_uncertainty(agent, len(agent.stages) - 1, inputs[rows][:500], 8)
            measures.append(Measure(task.name, "entropy", detail, float(total.mean())))
            measures.append(Measure(task.name, "epistemic", detail, float(epistemic.mean())))
    return measures
