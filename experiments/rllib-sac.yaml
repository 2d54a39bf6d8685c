description: Side-tuning on Pendulum under two gravities, by RLlib's SAC
algorithm: rllib-sac
tasks:
  - {env: Pendulum-v1, kwargs: {g: 2}, steps: 4000}
  - {env: Pendulum-v1, kwargs: {g: 10}, steps: 8000}
evaluation: {episodes: 20}
seeds: 2
