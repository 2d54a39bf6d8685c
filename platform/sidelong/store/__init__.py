"""The run folder: where it is kept, and what it holds."""
