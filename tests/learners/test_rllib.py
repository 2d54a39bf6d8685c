"""RLlib's own algorithms, through the stage loop."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from sidelong.config import reader
from sidelong.errors import SidelongError
from sidelong.export.onnx import to_onnx
from sidelong.learners.rllib import stock
from sidelong.locations import built_in_experiments
from sidelong.models.weights import snapshot, stored
from support import plan, same_weights, train

pytestmark = pytest.mark.usefixtures("local_ray")

ON_POLICY = {"num_envs_per_env_runner": 2, "train_batch_size": 32, "minibatch_size": 32}
OFF_POLICY = {"num_envs_per_env_runner": 2, "train_batch_size": 16, "training_intensity": 2}
TINY = {
    "rllib-ppo": ON_POLICY,
    "rllib-appo": ON_POLICY | {"rollout_fragment_length": 16, "minibatch_size": None},
    "rllib-dqn": OFF_POLICY,
    "rllib-sac": OFF_POLICY,
}
# The entropy bonus keeps the base unsure enough for the second task to try the other action.
ENOUGH = {
    "rllib-ppo": {"steps": 400, "rllib.entropy_coeff": 0.1},
    "rllib-appo": {"steps": 500, "rllib.entropy_coeff": 0.03},
    "rllib-dqn": {"steps": 250, "rllib.training_intensity": 4},
    "rllib-sac": {"steps": 400, "rllib.training_intensity": 4},
}
OWN_CODE = '''
import gymnasium as gym
import numpy as np
import torch

import sidelong
from sidelong.methods.base import Training


class Cue(gym.Env):
    """Pays `prize` once, for the action that matches a cue. Its observation also shows `side`."""

    observation_space = gym.spaces.Box(-9, 9, (2,))

    def __init__(self, side=1, continuous=False, length=1, prize=1.0, actions=2):
        self.side, self.continuous, self.length, self.prize = side, continuous, length, prize
        self.action_space = gym.spaces.Box(10, 20, (1,)) if continuous else gym.spaces.Discrete(actions)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = self.np_random.choice([-1, 1]), 0
        return np.array([self.cue, self.side], np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action) and self.steps < 30, "the cue is worn out"
        self.steps += 1
        wanted, ended = self.cue * self.side, self.steps == self.length
        score = 1 - abs(action[0] - 15 - 3 * wanted) / 5 if self.continuous else float(action == (wanted > 0))
        return np.array([self.cue, self.side], np.float32), self.prize * score * ended, ended, False, {}


class Pictured(gym.ObservationWrapper):
    observation_space = gym.spaces.Box(0, 255, (8, 8, 3), np.uint8)

    def observation(self, observation):
        return np.full((8, 8, 3), 128 + 100 * observation[0], np.uint8)


class Pushed(sidelong.Method):
    """Its penalty pulls every weight upwards, but only once `before_step` has been called."""

    def learn(self, expert, agent, lesson):
        strength = torch.zeros(())
        penalty = lambda batch: 0 * batch.outputs.sum() - strength * sum(w.sum() for w in expert.parameters())
        lesson.train(expert, Training(penalty, lambda: strength.fill_(1e4)))


class Broken(sidelong.Method):
    def learn(self, expert, agent, lesson):
        lesson.train(expert, Training(lambda batch: 1 / 0))
'''


@pytest.fixture(autouse=True)
def _own_code():
    Path("cues.py").write_text(OWN_CODE)


def tiny(algorithm, *sides, **kwargs):
    kwargs |= {"continuous": algorithm == "rllib-sac"}
    return {
        "tasks": [{"env": "cues:Cue", "kwargs": kwargs | {"side": side}} for side in sides or (1,)],
        "algorithm": algorithm,
        "rllib": TINY[algorithm],
        "steps": 64,
        "evaluation": {"episodes": 40},
    }


@pytest.fixture
def jobs(monkeypatch):
    """Each job's trainable weights before it ran, the job, and its progress."""
    seen, real = [], stock.train

    def spy(job, progress):
        seen.append((snapshot(job.model), job, progress))
        real(job, progress)

    monkeypatch.setattr(stock, "train", spy)
    return seen


@pytest.mark.parametrize("algorithm", TINY)
def test_side_tuning_learns_two_opposite_tasks_keeps_the_first_and_exports(algorithm, monkeypatch, capfd):
    """The prize is large, and SAC's actions lie far from ±1, so a wrong scale for either would show."""
    after_each, real = [], stock.train

    def spy(job, progress):
        real(job, progress)
        after_each.append({name: tensor.clone() for name, tensor in stored(job.model).items()})

    monkeypatch.setattr(stock, "train", spy)
    monkeypatch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", "ray_results")
    settings = {"side.alpha": 0.8, "evaluation.greedy": True} | ENOUGH[algorithm]
    trained = train(tiny(algorithm, 1, -1, prize=100), overrides=settings)

    assert min(trained.score("inferred", task) for task in (0, 1)) > 75  # Chance is 50 or less.
    base = stored(trained.learned.experts[0])
    assert all(torch.equal(base[name], tensor) for name, tensor in after_each[0].items())
    assert not any(part.training for part in trained.learned.experts[0].modules())
    returns = trained.results.curves.query("name == 'return' and stage == 2").value
    assert returns.iloc[0] < returns.iloc[-1] <= 100
    assert capfd.readouterr() == ("", "")
    assert not Path("ray_results").exists()
    assert not torch.are_deterministic_algorithms_enabled()

    if algorithm in ("rllib-dqn", "rllib-sac"):  # The others' outputs are those of the default algorithm.
        agent, observations = trained.agent, np.array([[1, 1], [-1, 1], [1, -1], [-1, -1]], np.float32)
        session = onnxruntime.InferenceSession(to_onnx(agent.agent).SerializeToString())
        expected = agent.act(observations)
        logits, task, _ = session.run(None, {"obs": observations, "state": 0 * expected.state})
        np.testing.assert_allclose(logits, expected.logits, rtol=1e-3, atol=1e-3)
        assert task.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("algorithm", TINY)
def test_a_methods_penalty_and_hook_act_on_the_weights_that_are_trained(algorithm, jobs):
    train(tiny(algorithm) | {"method": "cues:Pushed"})
    ((before, job, _),) = jobs
    assert all((weight > before[name]).all() for name, weight in snapshot(job.model).items())


def test_an_environments_own_error_is_raised(capfd):
    with pytest.raises(AssertionError, match="worn out"):
        train(tiny("rllib-ppo", length=40))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("algorithm", ["rllib-ppo", "rllib-dqn"])
def test_a_task_with_fewer_actions_is_given_only_its_own(algorithm):
    tasks = [{"env": "cues:Cue", "kwargs": {"actions": count}} for count in (5, 2)]
    trained = train(tiny(algorithm) | {"tasks": tasks, "method": "fine-tuning"})
    assert trained.results.stages.episodes.min() >= 64


def test_an_error_in_appos_thread_is_raised():
    with pytest.raises(ZeroDivisionError):
        train(tiny("rllib-appo") | {"method": "cues:Broken"})


@pytest.mark.parametrize(
    ("method", "algorithm"),
    [
        ("packnet", "rllib-dqn"),
        ("progressive", "rllib-appo"),
        ("bayesian-pruning", "rllib-ppo"),
        ("feature-extraction", "rllib-sac"),
    ],
)
def test_methods_that_isolate_tasks_forget_nothing(method, algorithm):
    trained = train(tiny(algorithm, 1, -1) | {"method": method})
    assert trained.score("oracle", 0, stage=2) == trained.score("oracle", 0, stage=1)


@pytest.mark.parametrize(("method", "algorithm"), [("ewc", "rllib-dqn"), ("replay", "rllib-sac")])
def test_methods_that_read_the_policy_train_otherwise_than_fine_tuning(method, algorithm):
    document = tiny(algorithm, 1, -1) | {"ewc" if method == "ewc" else "replay": {"strength": 100}}
    protected = train(document | {"method": method}).learned.experts[-1]
    plain = train(tiny(algorithm, 1, -1) | {"method": "fine-tuning"}).learned.experts[-1]
    assert not same_weights(protected, plain)


@pytest.mark.parametrize("algorithm", ["rllib-ppo", "rllib-sac"])
def test_a_seed_repeats(algorithm):
    assert same_weights(train(tiny(algorithm)).learned, train(tiny(algorithm)).learned)


def test_every_episode_that_began_is_counted_and_its_end_is_outside_the_budget(jobs):
    trained = train(tiny("rllib-ppo", length=25))
    starts, _ = jobs[0][2].episodes.in_order()
    assert starts.tolist() == [0, 0, 50, 50]
    assert trained.results.stages.steps.tolist() == [64]
    assert jobs[0][2].episodes.in_order()[1].max() == 1


def test_a_remote_runner_imports_the_users_environment_and_gets_the_statistics(jobs):
    document = tiny("rllib-appo") | {"resources": {"env_runners": 1}, "steps": 400}
    document["tasks"][0]["wrappers"] = ["gymnasium.wrappers:NormalizeObservation"]
    trained = train(document)
    assert trained.score("inferred") > 0.75
    (mean,) = (tensor for name, tensor in stored(jobs[0][1].model).items() if name.endswith(".mean"))
    assert mean.tolist() == pytest.approx([0, 1], abs=0.25)


def test_a_budget_too_small_for_one_gradient_and_a_bad_key_are_refused():
    with pytest.raises(SidelongError, match="took no gradient in 64 steps"):
        train(tiny("rllib-dqn"), overrides={"rllib.num_steps_sampled_before_learning_starts": 1000})
    with pytest.raises(SidelongError, match="Did you mean 'gamma'"):
        plan(tiny("rllib-dqn"), {"rllib.gama": 0.9})


@pytest.mark.parametrize("name", [name for name in built_in_experiments() if name.startswith("rllib-")])
def test_built_in_experiment(name):
    document = reader.read(built_in_experiments()[name])
    assert len(plan(name)[1]) >= document["seeds"]
    tasks = [task if isinstance(task, dict) else {"env": task} for task in document["tasks"]]
    algorithm = document.get("algorithm", "rllib-ppo")
    small = {
        "tasks": [task | {"steps": 32} for task in tasks],
        "algorithm": algorithm,
        "rllib": TINY[algorithm],
        "evaluation": {"episodes": 1, "cut_at": 5},
    }
    results = train(small).results
    assert results.scores.score.notna().all()
    assert results.curves.query("name == 'loss'").stage.nunique() == len(tasks)


@pytest.mark.parametrize("wrapper", ["gymnasium.wrappers:NormalizeObservation", "cues:Pictured"])
def test_sac_trains_its_actor_on_normalised_observations_and_on_pixels(wrapper, jobs):
    document = tiny("rllib-sac")
    document["tasks"][0]["wrappers"] = [wrapper]
    train(document)
    ((before, job, _),) = jobs
    unchanged = [name for name, weight in snapshot(job.model).items() if torch.equal(weight, before[name])]
    assert all("critic" in name for name in unchanged)  # SAC has no use for the expert's own value.
