"""Data sets, task streams and classifier training."""
