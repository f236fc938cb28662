"""Parquet: a single file, or a dataset of parts."""
