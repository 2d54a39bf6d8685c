tasks: {dataset: digits, permute: 2}
method: averaging:Averaging
steps: 20k
sweep:
  options.back: [0, 0.5]
