"""Logs, Prometheus metrics, traces and memory monitoring."""
