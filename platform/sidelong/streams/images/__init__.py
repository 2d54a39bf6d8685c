"""Labelled images, and the tasks that are cut from them."""
