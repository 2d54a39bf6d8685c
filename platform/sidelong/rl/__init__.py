"""Environments, and PPO on RLlib."""
