tasks:
  - {env: Pendulum-v1, kwargs: {g: 2}}
  - {env: Pendulum-v1, kwargs: {g: 10}}
steps: 100k
threshold: -250
ppo: {envs: 16, horizon: 64, minibatch: 256, epochs: 8, gamma: 0.95, entropy: 0}
evaluation: {episodes: 20}
