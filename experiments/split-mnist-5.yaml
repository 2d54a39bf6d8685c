description: MNIST as 5 tasks of different digits, with the defaults
tasks: {dataset: mnist, split: 5}
seeds: 5
sweep:
  method: [bayesian-pruning, identifier-only]
