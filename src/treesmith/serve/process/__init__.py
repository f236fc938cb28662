"""The supervisor process and its worker processes."""
