description: Split MNIST by EWC, IMM and Bayesian pruning (identifier paper)
tasks: {dataset: mnist, split: 2}
seeds: 5
ewc: {strength: 20}  # The baselines' settings won tune-split-baselines.
imm: {rate: 0.1, l2: 0.001, drop: 0.5}
identifier: autoencoder
bayes: {prior: mixture, prior_std: 0.3, kl_weight: 0.08}
sweep:
  - method: [ewc]
  - {method: [imm], imm.merge: [mean], imm.alpha: [0.5]}
  - {method: [imm], imm.merge: [mode], imm.alpha: [0.33]}
  - {method: [bayesian-pruning], train.epochs: [10], train.dropout: [0]}
