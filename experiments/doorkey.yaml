description: DoorKey-8x8 with the defaults, from scratch and side-tuned from 6x6, on ten seeds
seeds: 10
sweep:
  tasks:
    - [MiniGrid-DoorKey-8x8-v0]
    - [{env: MiniGrid-DoorKey-6x6-v0, steps: 200000}, {env: MiniGrid-DoorKey-8x8-v0, steps: 200000}]
