description: Seven environments from scratch, each scored on all seven (side-tuning paper, figures 2 and 3)
tasks:
  - MiniGrid-Empty-5x5-v0
  - MiniGrid-Empty-6x6-v0
  - MiniGrid-Empty-8x8-v0
  - MiniGrid-Unlock-v0
  - MiniGrid-DoorKey-5x5-v0
  - MiniGrid-DoorKey-6x6-v0
  - MiniGrid-DoorKey-8x8-v0
method: scratch
network: conv
seeds: 5
ppo: {envs: 16, horizon: 128, epochs: 4, minibatch: 256, lr: 0.001, gamma: 0.99, entropy: 0.01,
      anneal: 0, advantage_floor: 0, novelty: 0, barrier: 0}  # plain PPO
evaluation: {routings: [none]}
