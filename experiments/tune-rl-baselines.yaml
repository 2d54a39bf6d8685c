description: Chooses the RL baselines' strengths on validation layouts and a seed of their own
tasks: [MiniGrid-Empty-6x6-v0, MiniGrid-DoorKey-5x5-v0, MiniGrid-LavaGapS6-v0]
steps: 200000
seeds: [100]
evaluation: {split: validation}
sweep:
  method: [l2, ewc, replay]
  l2.strength: [0.001, 0.03]
  ewc.strength: [100, 10000]
  replay.strength: [0.1, 1]
