"""The torch modules that experts are made of."""
