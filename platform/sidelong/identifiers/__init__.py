"""Density models that tell which task an input belongs to."""
