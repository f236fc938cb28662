"""Compiles an Ensemble: target-independent `passes`, then the `native` or `embedded` back end."""
