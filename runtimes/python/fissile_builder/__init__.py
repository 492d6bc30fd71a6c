"""The builder of Python functions."""
