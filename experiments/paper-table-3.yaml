description: Split MNIST by EWC, IMM and Bayesian pruning (identifier paper)
tasks: {dataset: mnist, split: 2}
seeds: 5
train: {lr: 0.0005}  # The baselines' settings won tune-split-baselines.
ewc: {strength: 100000}
imm: {rate: 1, l2: 0.001, drop: 0.2}
identifier: autoencoder
sweep:
  - method: [ewc]
  - {method: [imm], imm.merge: [mean], imm.alpha: [0.45], imm.l2: [0.003]}
  - {method: [imm], imm.merge: [mode], imm.alpha: [0.35]}
  - {method: [bayesian-pruning], train.lr: [0.003]}  # The default rate.
