description: Split MNIST by pruning ratio, with magnitude and random pruning as controls (identifier paper)
tasks: {dataset: mnist, split: 2}
method: bayesian-pruning
identifier: autoencoder
seeds: 5
sweep:
  - {prune: [0.25, 0.5, 0.75, 0.95], prune_by: [snr]}
  - {prune: [0.5, 0.95], prune_by: [magnitude, random]}
