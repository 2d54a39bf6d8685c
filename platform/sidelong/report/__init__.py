"""The summary, the figures and the HTML page."""
