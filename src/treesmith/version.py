"""The package's version. It has a module of its own so that any other can import it."""

__version__ = "0.2.0.dev0"
