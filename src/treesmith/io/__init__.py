"""Reads and writes CSV, TSV, JSON Lines and Parquet. The path `-` is a standard stream.

Every error is a `TreesmithError` that names the file, and the row and column where there is one.
"""

from treesmith.io.base import ReadOptions
from treesmith.io.batches import Batch, read_batches, read_rows
from treesmith.io.inferred import infer_table
from treesmith.io.opening import CsvContent
from treesmith.io.parquet.parts import list_files
from treesmith.io.writer import write_table

__all__ = [
    "Batch",
    "CsvContent",
    "ReadOptions",
    "infer_table",
    "list_files",
    "read_batches",
    "read_rows",
    "write_table",
]
