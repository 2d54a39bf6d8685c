description: Unlock from scratch with the defaults, on ten seeds
tasks: [MiniGrid-Unlock-v0]
seeds: 10
