"""Finds and runs a C compiler, links libraries for a target, and caches the results."""
