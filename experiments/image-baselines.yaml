description: Every method on MNIST as five tasks, with its default settings, on pixels and on the identifier's edge features
tasks: {dataset: mnist, split: 5}
seeds: 5
sweep:
  - method: &methods [bayesian-pruning, side-tuning, fine-tuning, ewc, si, imm, lwf, replay, der-replay,
                      streaming-lda, joint]
  - method: *methods
    base: [edges]
  - method: [identifier-only]  # It makes the edge features itself.
