"""Reads the columns of pandas, Polars and Arrow objects, without copying where possible.

The adapter for a library is imported only when one of its objects arrives.
"""

import sys
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from treesmith.runtime.inputs.columns import Column, from_array, from_cells
from treesmith.runtime.inputs.frames.base import Frame

__all__ = ["Frame", "as_column", "as_frame", "is_instance"]


def as_frame(x: Any) -> Frame | None:
    adapter = _find_frame_adapter(x.__class__)
    return adapter(x) if adapter else None


def as_column(values: Any, name: str) -> Column:
    """Read any one-dimensional collection."""
    if isinstance(values, np.ndarray):
        return from_array(values, name)
    if is_instance(values, "pandas", "Series", "Index"):
        values = values.array
    if adapter := _find_column_adapter(values.__class__):
        return adapter.read_array(values, name)
    if hasattr(values, "__array__"):
        return from_array(np.asarray(values), name)
    return from_cells(list(values), name)


def is_instance(x: Any, module: str, *class_names: str) -> bool:
    """Check the type of `x` without importing `module`."""
    return _is_subclass(x.__class__, module, *class_names)


@lru_cache(maxsize=256)
def _is_subclass(cls: type, module: str, *class_names: str) -> bool:
    return any(issubclass(cls, getattr(sys.modules.get(module), name, ())) for name in class_names)


@lru_cache(maxsize=64)
def _find_frame_adapter(cls: type) -> type[Frame] | None:
    if _is_subclass(cls, "pandas", "DataFrame"):
        return _import_adapter("Pandas")
    if _is_subclass(cls, "polars", "DataFrame", "LazyFrame"):
        return _import_adapter("Polars")
    is_column = _is_subclass(cls, "pandas", "Series") or _find_column_adapter(cls)
    if hasattr(cls, "__arrow_c_stream__") and not is_column:
        # pyarrow is optional, but reads types that Polars lacks.
        return _import_adapter("Arrow" if sys.modules.get("pyarrow") else "Polars")
    return None


@lru_cache(maxsize=64)
def _find_column_adapter(cls: type) -> type[Frame] | None:
    if _is_subclass(cls, "pandas.api.extensions", "ExtensionArray"):
        return _import_adapter("Pandas")
    if _is_subclass(cls, "polars", "Series"):
        return _import_adapter("Polars")
    return (
        _import_adapter("Arrow") if _is_subclass(cls, "pyarrow", "Array", "ChunkedArray") else None
    )


def _import_adapter(library: str) -> type[Frame]:
    return getattr(import_module(f"{__name__}.{library.lower()}"), f"{library}Frame")
