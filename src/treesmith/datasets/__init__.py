"""Validation of targets, labels, weights and parameters, shared by `train` and `evaluate`."""
