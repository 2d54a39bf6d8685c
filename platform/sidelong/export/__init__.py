"""Taking an agent out of Sidelong."""
