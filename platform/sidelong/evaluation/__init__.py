"""Scoring an agent on every task."""
