"""Converts a table of feature values to the binned matrix that the growers read."""
