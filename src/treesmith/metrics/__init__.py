"""Quality metrics in NumPy, shared by `train` and `evaluate`."""
