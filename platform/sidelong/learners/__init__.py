"""Training one model on one task: by PPO, by RLlib's algorithms or by cross-entropy."""
