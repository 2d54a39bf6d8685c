import torch

from sidelong.agent.routing import Router
from sidelong.config.environments import Environment
from sidelong.streams.environments.making import make
from support import EMPTY, TINY_RL, UNLOCK, train


def test_repeated_views_get_exactly_the_evidence_that_they_get_alone(local_ray):
    router = Router(train(TINY_RL | {"tasks": [EMPTY, UNLOCK]}).learned)
    env = make(Environment(env=UNLOCK))
    views = torch.stack([torch.as_tensor(env.reset(seed=seed)[0]) for seed in (2, 0, 2, 3, 1, 0)])
    alone = torch.cat([router.evidence(view[None]) for view in views])
    assert len(alone.unique(dim=0)) == 4
    assert torch.equal(router.evidence(views), alone)
