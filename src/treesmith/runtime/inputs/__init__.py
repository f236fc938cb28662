"""Converts users' arrays, frames and records to the typed columns that a library reads."""

from treesmith.runtime.inputs.columns import CellError
from treesmith.runtime.inputs.converter import Converter

__all__ = ["CellError", "Converter"]
