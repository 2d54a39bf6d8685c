from pathlib import Path

import pytest
import torch

from sidelong.agent.routing import Router
from sidelong.evaluation.accuracy import assess_task
from sidelong.evaluation.episodes import EpisodeScorer
from sidelong.evaluation.scores import Assessment
from support import DIGITS, EMPTY, TINY_RL, UNLOCK, plan, records, train

STEADY = """
import gymnasium as gym, numpy as np

class Steady(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1.0, False, False, {}
"""


def test_remembered_image_scores_equal_those_of_the_plain_router():
    document = DIGITS | {"tasks": {"split": 3}, "steps": 1500}
    trained, (planner, (trial,)) = train(document), plan(document)
    router, plain = Router(trained.agent.agent), Assessment()
    for task in trial.curriculum.tasks:
        arrays = task.source.load(planner.worker_data.datasets[task.source.digest], True)
        assess_task(router, task, *map(torch.tensor, arrays), ["none", "oracle", "batch", "inferred"], plain)
    final = trained.results.final[["task", "routing", "score"]]
    assert sorted(plain.scores) == sorted(final.itertuples(index=False))


def test_remembered_returns_equal_those_played_afresh_and_validation_has_other_layouts(local_ray):
    document = TINY_RL | {"tasks": [EMPTY, UNLOCK], "evaluation": {"episodes": 30, "cut_at": 40}}
    trained, (trial,) = train(document, "run"), plan(document)[1]
    afresh = EpisodeScorer(trial.curriculum.scored, trial.settings.evaluation, 0)
    last = records("run")[-1]
    assert [
        list(score) for score in afresh.assess(trained.learned, ["none", "oracle", "inferred"]).scores
    ] == last["scores"]
    assert [routing for _, routing, _ in last["validation"]] == ["inferred"] * 2
    assert last["validation"][0] not in last["scores"]


@pytest.mark.parametrize(("change", "expected"), [({"max_steps": 20}, [50, 20]), ({"cut_at": 10}, [10, 10])])
def test_max_steps_cuts_only_an_episode_with_no_limit_of_its_own(change, expected, local_ray):
    Path("steady.py").write_text(STEADY)
    limit = {"name": "gymnasium.wrappers:TimeLimit", "kwargs": {"max_episode_steps": 50}}
    tasks = [{"env": "steady:Steady", "wrappers": [limit]}, "steady:Steady"]
    ppo = {"envs": 1, "horizon": 4, "minibatch": 4}
    document = {
        "tasks": tasks,
        "steps": 4,
        "ppo": ppo,
        "method": "fine-tuning",
        "evaluation": {"episodes": 1} | change,
    }
    assert train(document).results.final.score.tolist() == expected


def test_a_method_is_not_charged_for_identifiers_that_no_reported_score_uses():
    document = DIGITS | {"method": "packnet", "steps": 128}
    routed, told = (
        train(document | {"evaluation": {"routings": [name]}}).results for name in ("inferred", "oracle")
    )
    identifiers = routed.measures.query("measure == 'identifier_bytes'").value.sum()
    assert told.stages.bytes.sum() == routed.stages.bytes.sum() - identifiers
    assert identifiers > 0
