"""Scans model repositories and builds their models, in the supervisor process."""
