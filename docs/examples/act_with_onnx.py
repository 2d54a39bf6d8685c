"""Play MiniGrid with an exported policy, using only onnxruntime and minigrid.

Usage: python act_with_onnx.py MODEL.onnx ENVIRONMENT...
"""

import sys

import gymnasium
import minigrid  # noqa: F401  (registers its environments)
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
state_size = session.get_inputs()[1].shape[1]
random = np.random.default_rng(0)

for name in sys.argv[2:]:
    env, returns = gymnasium.make(name), np.zeros(100)
    for episode in range(len(returns)):
        observation, _ = env.reset(seed=episode)
        state, ended = np.zeros((1, state_size), np.float32), False
        while not ended:
            logits, task, state = session.run(None, {"obs": observation["image"][None], "state": state})
            action = (logits[0] + random.gumbel(size=logits.shape[1])).argmax()  # Samples the softmax.
            observation, reward, terminated, truncated, _ = env.step(action)
            returns[episode] += float(reward)
            ended = terminated or truncated
    print(f"{name} {returns.mean():.4f} ± {returns.std() / len(returns) ** 0.5:.4f}")
