"""Timings beside the peers. docs/performance.md has the commands and the results."""
