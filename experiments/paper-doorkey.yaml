description: DoorKey-6x6 then 8x8 from scratch, fine-tuned and side-tuned (side-tuning paper, figure 7)
tasks: [MiniGrid-DoorKey-6x6-v0, MiniGrid-DoorKey-8x8-v0]
network: conv
seeds: 5
side: {alpha: 0.05}
ppo: {envs: 16, horizon: 128, epochs: 4, minibatch: 256, lr: 0.001, gamma: 0.99, entropy: 0.01,
      anneal: 0, advantage_floor: 0, novelty: 0, barrier: 0}  # plain PPO
evaluation: {routings: [none]}
sweep:
  method: [scratch, fine-tuning, side-tuning]
