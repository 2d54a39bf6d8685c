"""One set of images as a method sees it."""

from collections.abc import Callable

import torch
from torch import Tensor

from sidelong.accelerate.optimiser import Optimiser, finite
from sidelong.config.variant import Settings
from sidelong.methods.base import PLAIN, Batch, Training
from sidelong.models.distributions import Categorical
from sidelong.models.model import Model, prepare_all
from sidelong.seeds import derive
from sidelong.streams.tasks import Journal

Examples = tuple[Tensor, Tensor]


def cross_entropy(outputs: Tensor, labels: Tensor, classes: Categorical, spread: Tensor) -> Tensor:
    """The mean loss, with `spread` [N] of each label's probability moved to the allowed classes."""
    log_p = classes.parameters(outputs).log_softmax(1)
    return -((1 - spread.sum()) * log_p.gather(1, labels[:, None])[:, 0] + (spread * log_p).sum(1)).mean()


class ImageLesson:
    def __init__(
        self,
        examples: Examples,
        earlier: Callable[[], list[Examples]],
        budget: int,
        distribution: Categorical,
        settings: Settings,
        journal: Journal,
    ) -> None:
        self._examples, self._earlier, self._budget = examples, earlier, budget
        self._settings, self._journal = settings, journal
        self.size, self.distribution = len(examples[0]), distribution
        self.steps, self._calls = 0, 0

    def examples(self, count: int) -> Examples:
        inputs, labels = self._examples
        rows = torch.randperm(self.size)[:count]
        return inputs[rows], labels[rows]

    def train(self, model: Model, how: Training = PLAIN) -> dict[str, Tensor]:
        self._calls += 1
        settings, journal, name = self._settings.train, self._journal, str(self._calls)
        parts = [self._examples, *(self._earlier() if how.with_earlier_tasks else [])]
        inputs, labels = (torch.cat(column) for column in zip(*parts, strict=True))
        columns = [*prepare_all(model, inputs), labels]
        size = min(settings.batch, len(labels))
        total = max(1, round(self._budget * how.share * len(labels) / self.size / size))
        allowed = (self.distribution.mask == 0).float()
        spread = settings.smoothing * allowed / allowed.sum()

        def loss(*batch: Tensor) -> Tensor:
            outputs = model.finish(*batch[:-1])
            return how.loss(
                cross_entropy(outputs, batch[-1], self.distribution, spread), Batch(batch[:-1], outputs)
            )

        compile = self._settings.compiles(self._budget)
        optimiser = Optimiser(model, loss, compile=compile, track_path=how.track_path)
        if saved := journal.load(name):
            optimiser.restore(saved)
        start, per_epoch = self.steps, len(labels) // size
        done = last_saved = optimiser.count
        while done < total:  # Each epoch has its own random streams, so it can be resumed exactly.
            torch.manual_seed(derive(*journal.names, name, done))
            order = torch.randperm(len(labels))[: per_epoch * size].view(per_epoch, size).to(labels.device)
            for rows in order[: total - done]:
                how.prepare_step(model.train())
                rate = settings.lr * how.rate * (1 - done / total)
                batch = [column.index_select(0, rows) for column in columns]
                if settings.dropout and batch[-2].is_floating_point():
                    batch[-2].mul_(
                        torch.rand_like(batch[-2]).ge_(settings.dropout).div_(1 - settings.dropout)
                    )
                latest = optimiser.step(rate, *batch)
                done += 1
                if done * size % journal.interval < size or done == total:
                    journal.record(start + done * size, {"loss": finite(latest)} | model.eval().readings())
            if (done - last_saved) * size >= self._settings.checkpoint_steps and done < total:
                journal.save(name, optimiser.state())
                last_saved = done
        self.steps = start + total * size
        return optimiser.path
