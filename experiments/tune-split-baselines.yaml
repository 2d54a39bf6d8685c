description: Chooses EWC's and IMM's settings for Split MNIST on validation images
tasks: {dataset: mnist, split: 2}
seeds: [100]
evaluation: {split: validation, routings: [none]}
train: {lr: 0.0005}  # At the default rate, IMM is a point or two worse.
sweep:
  - {method: [ewc], ewc.strength: [20, 1000, 100000]}
  - method: [imm]
    imm.rate: [1]
    imm.l2: [0.001, 0.003]
    imm.drop: [0.2, 0.5]
    imm.merge: [mean, mode]
    imm.alpha: [0.35, 0.4, 0.45, 0.48, 0.52]
