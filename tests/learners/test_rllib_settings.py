"""What may stand under `rllib:`."""

import subprocess
import sys

import pytest
from ray.rllib.algorithms import APPO, DQN, PPO, SAC

from sidelong.errors import SidelongError
from sidelong.learners.rllib.settings import ALGORITHMS, read


def test_every_key_is_one_of_rllibs_own():
    for kind, algorithm in zip(ALGORITHMS.values(), (PPO, APPO, DQN, SAC), strict=True):
        config = algorithm.get_default_config()
        assert [key for key in kind.model_fields if not hasattr(config, key)] == []


def test_settings_are_read_as_people_type_them():
    typed = {"LR": [[0, "1e-3"], ["10k", 0]], "lambda": "0.9", "train-batch-size": "1,024"}
    clean = {"lr": [(0, 0.001), (10_000, 0)], "lambda_": 0.9, "train_batch_size_per_learner": 1024}
    assert read("rllib-ppo", typed) == read("rllib-ppo", clean) != read("rllib-ppo", {})


@pytest.mark.parametrize(
    ("algorithm", "given", "message"),
    [
        ("rllib-ppo", {"entropy_coef": 0}, "unknown key 'entropy_coef'. Did you mean 'entropy_coeff'"),
        ("rllib-sac", {"lr": 0.1}, "unknown key 'lr'"),
        ("rllib-dqn", {"adam_epsilon": 0.1}, "unknown key"),  # RLlib defines it, and ignores it.
        ("rllib-ppo", {"num_env_runners": 2}, "Sidelong sets it, from `resources`"),
        ("rllib-dqn", {"seed": 2}, "Sidelong sets it, from `seeds`"),
        ("rllib-ppo", {"gamma": 2}, r"rllib.gamma \(for rllib-ppo\): .* less than or equal to 1"),
        ("rllib-ppo", {"lr": "fast"}, r"rllib.lr \(for rllib-ppo\): .* valid number"),
        ("rllib-ppo", {"lr": [[5, 0.1], [9, 0]]}, "steps that rise from 0"),
        ("rllib-ppo", {"train_batch_size": 100}, r"minibatch_size \(256\) is larger"),
        ("rllib-ppo", {"train_batch_size": 512, "train_batch_size_per_learner": 512}, "duplicate key"),
        ("rllib-ppo", {"kl_coeff": 1}, "use_kl_loss"),
        ("rllib-appo", {"minibatch_size": 50}, "multiple of rollout_fragment_length"),
        ("rllib-dqn", {"n_step": 3}, "PrioritizedEpisodeReplayBuffer"),
        ("rllib-dqn", {"replay_buffer_config": {"size": 9}}, "replay_buffer_config .*unknown key 'size'"),
    ],
)
def test_what_could_not_take_effect_is_refused(algorithm, given, message):
    with pytest.raises(SidelongError, match=message):
        read(algorithm, given)


def test_reading_them_imports_neither_torch_nor_ray():
    code = "import sys, sidelong.learners.rllib.settings; assert not {'torch', 'ray'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
