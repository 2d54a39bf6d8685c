description: Chooses EWC's and IMM's settings for Split MNIST on validation images
tasks: {dataset: mnist, split: 2}
seeds: [100]
evaluation: {split: validation, routings: [none]}
sweep:
  - {method: [ewc], ewc.strength: [20, 1000, 100000]}
  - method: [imm]
    imm.rate: [0.1]
    imm.l2: [0.001, 0.1]
    imm.drop: [0, 0.5]
    imm.merge: [mean, mode]
    imm.alpha: [0.33, 0.5, 0.6, 0.7, 0.8]
