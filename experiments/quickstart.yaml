description: Empty-5x5 then Unlock, by fine-tuning and by side-tuning, in under three minutes
tasks:
  - {env: MiniGrid-Empty-5x5-v0, steps: 40000}
  - {env: MiniGrid-Unlock-v0, steps: 140000}
network: conv  # The usual MiniGrid network. The default mlp barely forgets on this pair.
side: {network: mlp}
seeds: 2
sweep:
  method: [fine-tuning, side-tuning]
