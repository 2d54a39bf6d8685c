description: Sidelong's PPO without its additions, and RLlib's, with the same settings on DoorKey-5x5
tasks: [MiniGrid-DoorKey-5x5-v0]
steps: 60000
seeds: 5
sweep:  # The defaults of rllib-ppo are the settings of the first grid.
  - algorithm: [ppo]
    ppo: [{envs: 16, horizon: 128, minibatch: 256, anneal: 0, advantage_floor: 0, novelty: 0, barrier: 0}]
  - algorithm: [rllib-ppo]
