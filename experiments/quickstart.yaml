description: Empty-5x5 then Unlock, by fine-tuning and by side-tuning, in about a minute
tasks:
  - {env: MiniGrid-Empty-5x5-v0, steps: 40000}
  - {env: MiniGrid-Unlock-v0, steps: 160000}
seeds: 2
sweep:
  method: [fine-tuning, side-tuning]
