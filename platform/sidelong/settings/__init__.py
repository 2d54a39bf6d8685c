"""Every setting of an experiment, validated. Nothing here imports torch or Ray."""
