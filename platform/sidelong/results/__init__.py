"""Metrics, figures, the report and MLflow."""
