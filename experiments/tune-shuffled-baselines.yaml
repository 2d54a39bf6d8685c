description: Chooses EWC's and IMM's settings for Shuffled MNIST on validation images
tasks: {dataset: mnist, permute: 2}
seeds: [100]
evaluation: {split: validation, routings: [none]}
sweep:
  - {method: [ewc], ewc.strength: [20, 200]}
  - method: [imm]
    imm.rate: [0.3]
    imm.l2: [0.001]
    imm.drop: [0, 0.5]
    imm.merge: [mean, mode]
    imm.alpha: [0.33, 0.5, 0.7]
