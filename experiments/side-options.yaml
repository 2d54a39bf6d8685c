description: Empty-5x5 then Unlock, by how the side network starts and what is blended
tasks: [MiniGrid-Empty-5x5-v0, MiniGrid-Unlock-v0]
steps: 200000
seeds: 5
sweep:
  - side.init: [random, zero, copy, distil]
  - side.blend: [features]
