description: Side-tuning on two MiniGrid rooms, by RLlib's PPO
algorithm: rllib-ppo
tasks:
  - {env: MiniGrid-Empty-Random-6x6-v0, steps: 30000}
  - {env: MiniGrid-DoorKey-5x5-v0, steps: 60000}
seeds: 2
