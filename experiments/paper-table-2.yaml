description: Shuffled MNIST by EWC, IMM and Bayesian pruning (identifier paper)
tasks: {dataset: mnist, permute: 2}
seeds: 5
ewc: {strength: 200}  # The baselines' settings won tune-shuffled-baselines.
imm: {rate: 1, l2: 0.001, merge: mode, alpha: 0.7}
identifier: autoencoder
sweep:
  method: [ewc, imm, bayesian-pruning]
