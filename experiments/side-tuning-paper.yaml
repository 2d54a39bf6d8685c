description: Every experiment of the side-tuning paper, with plain PPO
experiments: [paper-cross-evaluation, paper-forgetting, paper-doorkey]
