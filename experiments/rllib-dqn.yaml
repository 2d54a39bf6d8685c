description: Side-tuning on CartPole with two lengths of pole, by RLlib's DQN
algorithm: rllib-dqn
tasks:
  - {env: CartPole-v1, name: usual pole}
  - env: CartPole-v1
    name: short pole
    wrappers: [{name: "sidelong.streams.environments.physics:PoleLength", kwargs: {length: 0.05}}]
steps: 12000
evaluation: {episodes: 20}
seeds: 2
