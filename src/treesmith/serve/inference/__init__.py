"""Validates and runs inference requests, independently of the transport."""
