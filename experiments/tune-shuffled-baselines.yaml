description: Chooses EWC's and IMM's settings for Shuffled MNIST on validation images
tasks: {dataset: mnist, permute: 2}
seeds: [100]
evaluation: {split: validation, routings: [none]}
sweep:
  - {method: [ewc], ewc.strength: [20, 200, 2000]}
  - method: [imm]
    imm.rate: [0.3, 1]
    imm.l2: [0.001, 0.005]
    imm.drop: [0]
    imm.merge: [mean, mode]
    imm.alpha: [0.5, 0.7, 0.85]
