description: Empty-5x5 then Unlock, by α and by side network (side-tuning paper, figures 4 to 6 and 8)
tasks: [MiniGrid-Empty-5x5-v0, MiniGrid-Unlock-v0]
network: conv
seeds: 5
side: {defer: false}
ppo: {envs: 16, horizon: 128, epochs: 4, minibatch: 256, lr: 0.001, gamma: 0.99, entropy: 0.01,
      anneal: 0, advantage_floor: 0, novelty: 0, barrier: 0}  # plain PPO
evaluation: {routings: [none]}
sweep:
  - method: [fine-tuning]
  - {side.network: [conv], side.alpha: [0.05, 0.25, 0.5]}
  - {side.network: [conv-small, mlp, mlp-small], side.alpha: [0.05]}
