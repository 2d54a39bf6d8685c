description: The RL baselines on the sequence of ten-tasks
tasks:
  - MiniGrid-Empty-5x5-v0
  - MiniGrid-Empty-6x6-v0
  - MiniGrid-Empty-8x8-v0
  - MiniGrid-Unlock-v0
  - MiniGrid-DoorKey-5x5-v0
  - MiniGrid-DoorKey-6x6-v0
  - {env: MiniGrid-DoorKey-8x8-v0, steps: 500000}
  - MiniGrid-LavaGapS6-v0
  - {env: MiniGrid-SimpleCrossingS9N1-v0, steps: 300000}
  - {env: MiniGrid-LavaCrossingS9N1-v0, steps: 400000}
steps: 200000
seeds: 5
l2: {strength: 0.001}  # The strengths won tune-rl-baselines.
ewc: {strength: 100}
replay: {strength: 0.1}
sweep:
  - method: [fine-tuning, l2, ewc, replay, joint]
  - {method: [scratch], evaluation.routings: [[oracle, inferred]]}
  - {method: [feature-extraction, packnet, progressive], evaluation.routings: [[oracle]]}
