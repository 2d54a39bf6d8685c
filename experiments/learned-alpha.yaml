description: Empty-5x5 then Unlock with the defaults, with forgetting drawn as it happens
tasks: [MiniGrid-Empty-5x5-v0, MiniGrid-Unlock-v0]
steps: 300000
seeds: 5
evaluation: {every: 30000}
sweep:
  - method: [fine-tuning]
  - side.defer: [true, false]
