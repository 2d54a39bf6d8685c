"""A method of one's own: after each task, move part of the way back to the earlier weights."""

import torch

from sidelong import Method


class Averaging(Method):
    def learn(self, expert, agent, lesson):
        before = [weight.detach().clone() for weight in expert.parameters()]
        lesson.train(expert)
        if len(agent.stages) > 1:
            with torch.no_grad():
                for weight, old in zip(expert.parameters(), before, strict=True):
                    weight.lerp_(old, self.settings.options["back"])
