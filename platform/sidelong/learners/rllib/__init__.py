"""All that touches RLlib."""
