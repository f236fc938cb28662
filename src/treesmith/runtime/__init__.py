"""Loads a built library and calls it. Depends only on NumPy and cffi."""
