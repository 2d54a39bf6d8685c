"""Train an exported agent further with RLlib's stock PPO.

Usage: python train_with_rllib.py EXPORT ENVIRONMENT ITERATIONS
"""

import sys
from pathlib import Path

from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec

from sidelong.cluster.start import connected

folder, env, iterations = Path(sys.argv[1], "rl_module").resolve(), sys.argv[2], int(sys.argv[3])
exported = RLModule.from_checkpoint(folder)
spec = RLModuleSpec(type(exported), model_config=exported.model_config, load_state_path=str(folder))
config = (
    PPOConfig()
    .environment(env, normalize_actions=exported.normalize_actions, clip_actions=True)
    .env_runners(num_env_runners=0, num_envs_per_env_runner=8)
    .training(lr=2e-3, train_batch_size_per_learner=512, num_epochs=4, lambda_=0.95, vf_clip_param=1e6)
    .rl_module(rl_module_spec=spec)
)

with connected():  # A Ray that stays on this machine. `ray.init()` will do too.
    algorithm = config.build_algo()
    for _ in range(iterations):
        print(algorithm.train()["env_runners"].get("episode_return_mean"))
    algorithm.get_module().save_to_path(Path("trained").resolve())
    algorithm.stop()
