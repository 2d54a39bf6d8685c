description: Side-tuning on two MiniGrid rooms, by RLlib's APPO with a remote env runner
algorithm: rllib-appo
tasks:
  - {env: MiniGrid-Empty-Random-6x6-v0, steps: 30000}
  - {env: MiniGrid-DoorKey-5x5-v0, steps: 60000}
resources: {env_runners: 1}
seeds: 2
