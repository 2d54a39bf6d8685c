tasks:
  - {env: "corridor:Corridor", name: left, kwargs: {goal: left}}
  - {env: "corridor:Corridor", name: right, kwargs: {goal: right}}
steps: 30k
seeds: 2
sweep:
  method: [fine-tuning, side-tuning]
