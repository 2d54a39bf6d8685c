description: Return and bytes against the share k of each variational side network that is pruned
tasks: [MiniGrid-Empty-5x5-v0, MiniGrid-Unlock-v0, MiniGrid-DoorKey-6x6-v0]
method: bayesian-pruning
steps: 200000
seeds: 5
evaluation: {routings: [inferred]}
sweep:
  prune: [0, 0.5, 0.75, 0.9, 0.95]
