"""Keeping MLflow in step with the run folder."""
