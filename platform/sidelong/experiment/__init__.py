"""Experiment files, trials, the stage loop and the run folder."""
