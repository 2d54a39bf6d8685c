"""Starting or joining Ray, and running trials on it."""
