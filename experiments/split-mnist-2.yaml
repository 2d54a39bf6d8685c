description: MNIST as 2 tasks of different digits, with the defaults
tasks: {dataset: mnist, split: 2}
seeds: 5
sweep:
  method: [bayesian-pruning, identifier-only]
