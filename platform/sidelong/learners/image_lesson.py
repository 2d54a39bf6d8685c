"""One set of images as a method sees it."""

from collections.abc import Callable

import torch
from torch import Tensor

from sidelong.accelerate.feeds import Minibatch, fastest_feed
from sidelong.accelerate.optimiser import Optimiser, finite
from sidelong.config.variant import Settings
from sidelong.learners.job import Journal
from sidelong.methods.base import PLAIN, Batch, Training
from sidelong.models.distributions import Categorical
from sidelong.models.model import Model
from sidelong.seeds import derive

Examples = tuple[Tensor, Tensor]
"""Inputs and their labels."""


def cross_entropy(outputs: Tensor, labels: Tensor, classes: Categorical, smoothing: Tensor) -> Tensor:
    """The mean loss, with `smoothing` [N] of each label's probability moved to the allowed classes."""
    log_p = classes.parameters(outputs).log_softmax(1)
    of_label = log_p.gather(1, labels[:, None])[:, 0]
    return -((1 - smoothing.sum()) * of_label + (smoothing * log_p).sum(1)).mean()


def drop_out(values: Tensor, chance: float) -> None:
    """In place, and outside the compiled step, whose random numbers could not be seeded for each epoch."""
    if chance and values.is_floating_point():
        values.mul_(torch.rand_like(values).ge_(chance).div_(1 - chance))


class ImageLesson:
    def __init__(
        self,
        examples: Examples,
        earlier: Callable[[], list[Examples]],
        budget: int,
        distribution: Categorical,
        settings: Settings,
        journal: Journal,
        compile: bool,
    ) -> None:
        self._examples, self._earlier, self._budget = examples, earlier, budget
        self._settings, self._journal, self._compile = settings, journal, compile
        self.size, self.distribution = len(examples[0]), distribution
        self.steps, self._calls = 0, 0

    def examples(self, count: int, at_most: bool = False) -> Examples:
        inputs, labels = self._examples
        rows = torch.randperm(self.size)[:count]
        return inputs[rows], labels[rows]

    def train(self, model: Model, how: Training = PLAIN) -> dict[str, Tensor]:
        self._calls += 1
        settings, journal, checkpoint = self._settings.train, self._journal, str(self._calls)
        parts = [self._examples, *(self._earlier() if how.with_earlier_tasks else [])]
        inputs, labels = (torch.cat(column) for column in zip(*parts, strict=True))
        feed = fastest_feed(model, inputs_repeat=False)
        feed.load(inputs)
        allowed = (self.distribution.mask == 0).float()
        smoothing = settings.smoothing * allowed / allowed.sum()

        def loss(rows: tuple[Tensor, ...], targets: tuple[Tensor]) -> Tensor:
            with feed.run(model, Minibatch(rows)) as (own_inputs, outputs):
                task_loss = cross_entropy(outputs, *targets, self.distribution, smoothing)
                return how.loss(task_loss, Batch(own_inputs, outputs))

        optimiser = Optimiser(model, loss, compile=self._compile, track_path=how.track_path)
        if saved := journal.load(checkpoint):
            optimiser.restore(saved)
        batch_size = min(settings.batch, len(labels))
        batches_per_epoch = len(labels) // batch_size
        updates = max(1, round(self._budget * how.share * len(labels) / self.size / batch_size))
        last_saved = optimiser.count
        while (
            optimiser.count < updates
        ):  # Each epoch has its own random streams, so it can be resumed exactly.
            torch.manual_seed(derive(*journal.names, checkpoint, optimiser.count))
            order = torch.randperm(len(labels))[: batches_per_epoch * batch_size].view(-1, batch_size)
            order = order[: updates - optimiser.count].to(labels.device)
            for rows, minibatch in zip(order, feed.minibatches(order), strict=True):
                how.prepare_step(model.train())
                drop_out(minibatch.layer_inputs, settings.dropout)
                rate = settings.lr * how.rate * (1 - optimiser.count / updates)
                latest = optimiser.step(rate, minibatch.rows, [labels.index_select(0, rows)])
                seen = optimiser.count * batch_size
                if seen % journal.interval < batch_size or optimiser.count == updates:
                    journal.record(self.steps + seen, {"loss": finite(latest)} | model.eval().readings())
            unsaved = (optimiser.count - last_saved) * batch_size
            if unsaved >= self._settings.checkpoint_steps and optimiser.count < updates:
                journal.save(checkpoint, optimiser.state())
                last_saved = optimiser.count
        self.steps += updates * batch_size
        return optimiser.path
