"""Experiment files and their settings, validated. Nothing here imports torch or Ray."""
