"""The networks that experts are made of."""
