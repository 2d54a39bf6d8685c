"""Ways to make a plain training loop faster, applied to it from outside."""
