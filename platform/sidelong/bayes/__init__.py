"""Variational weights and their pruning, for both domains."""
