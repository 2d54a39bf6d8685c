"""Tables and metrics, made from the run folder alone."""
