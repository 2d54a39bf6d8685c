"""Density models that tell which expert an input belongs to."""
