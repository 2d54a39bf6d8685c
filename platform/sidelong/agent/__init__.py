"""The agent: its experts, how it routes between them, and its file format."""
