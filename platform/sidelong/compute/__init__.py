"""Fast, reproducible arithmetic that knows nothing of tasks or agents."""
