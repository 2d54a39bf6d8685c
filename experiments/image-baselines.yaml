description: Every method on MNIST as five tasks, each with its default settings
tasks: {dataset: mnist, split: 5}
seeds: 5
sweep:
  method: [bayesian-pruning, side-tuning, fine-tuning, ewc, si, imm, lwf, replay, der-replay, streaming-lda,
           identifier-only, joint]
