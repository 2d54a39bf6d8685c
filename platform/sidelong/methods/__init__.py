"""The continual-learning methods, each written once for both domains."""
