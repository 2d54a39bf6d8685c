"""From an experiment to its trials, and the key of each of their steps."""
