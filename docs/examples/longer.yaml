start_from: agent
tasks:
  - {env: "corridor:Corridor", name: far right, kwargs: {goal: right, length: 13}}
steps: 30k
