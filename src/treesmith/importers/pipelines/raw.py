"""The raw features of a traced object: their description, and the rows that the object takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from typing import Literal

import numpy as np

from treesmith.errors import ModelError
from treesmith.importers.catboost.hashing import merge_hashed_features
from treesmith.importers.pipelines.columns import UNBOUNDED, Column, is_exact_number
from treesmith.importers.pipelines.containers import Container, build_frame, build_sparse
from treesmith.importers.raw_columns import UNSEEN_TEXT
from treesmith.model.arrays import Array
from treesmith.model.signature import Feature, Value


@dataclass(frozen=True)
class RawSchema:
    """What a fitted object takes."""

    names: tuple[str, ...]
    container: Literal["frame", "polars", "array", "sparse", "dicts"]
    key_separator: str | None = None
    """For dicts: the DictVectorizer's separator."""

    def build_rows(self, columns: Sequence[Array]) -> Container:
        """Put the columns in the container that the object takes, repeating the shorter ones."""
        row_count = max(map(len, columns))
        columns = [np.tile(item, -(-row_count // len(item)))[:row_count] for item in columns]
        if self.container == "array":
            return np.array(columns, np.result_type(*{column.dtype for column in columns})).T
        if self.container == "sparse":
            matrix_type = import_module("scipy.sparse").csr_matrix
            return build_sparse(matrix_type, len(columns), dict(enumerate(columns)))
        if self.container == "dicts":
            return [dict(zip(self.names, row, strict=True)) for row in zip(*columns, strict=True)]
        is_pandas = self.container == "frame" and find_spec("pandas")
        library = import_module("pandas" if is_pandas else "polars")
        return build_frame(library.DataFrame, self.names, columns)


def describe_feature(name: str, column: Column, hashed: Sequence[Feature]) -> Feature:
    """`hashed` has the members' own hashed features that derive from this one."""
    if column.is_only_hashed:
        return replace(merge_hashed_features(name, hashed), missing_text=column.missing_text)
    feature = Feature(name, accepts_missing=column.accepts_nan)
    if not column.is_text:
        allowed = None if column.allowed is None else tuple(_get_allowed_numbers(column).tolist())
        if column.is_encoded:
            numbers = sorted(map(float, filter(is_exact_number, column.categories)))  # type: ignore[arg-type]
            feature = replace(feature, encoded_values=tuple(numbers) * (not column.is_computed_key))
        if allowed is not None:
            return replace(feature, allowed_values=allowed)
        bounds = None if column.bounds == UNBOUNDED else column.bounds
        pole = next(iter(column.poles), None)
        return replace(feature, bounds=bounds, excluded_value=None if pole is None else pole + 0.0)

    categories = [value for value in column.categories if value is not None]
    if column.is_number:
        raise ModelError(
            f"feature {name!r} is read both as a number and as a category that is not a float64 "
            "(text, or an integer above 2**53); give each use its own column, and fit again"
        )
    for value in categories:
        if not isinstance(value, Value):
            raise ModelError(
                f"feature {name!r} has the category {value!r}, and treesmith takes only text and "
                "numbers; convert the column and fit again"
            )
    none: Literal["code", "category", "error"] = "code"
    if not column.accepts_value(None):
        none = "error"
    elif None in column.categories:
        none = "category"
    return replace(
        feature,
        kind="category",
        categories=tuple(filter(column.accepts_value, categories)),  # type: ignore[arg-type]
        unseen="code" if column.allowed is None else "error",
        none=none,
    )


def create_sample(column: Column, dtype: type) -> Array:
    """Return one value that the fitted object accepts for this feature."""
    if column.is_text or column.is_only_hashed:
        values = (item for item in column.categories if column.accepts_value(item))
        return np.array([next((item for item in values if item is not None), UNSEEN_TEXT)], object)
    if column.holds_objects:
        return _create_numeric_sample(column, np.float64).astype(object)
    return _create_numeric_sample(column, dtype)


def _create_numeric_sample(column: Column, dtype: type) -> Array:
    if column.allowed is not None:
        allowed = _get_allowed_numbers(column)
        if not allowed.size:
            return np.array([np.nan], dtype)
        representable = allowed[allowed.astype(dtype) == allowed]
        return representable[:1].astype(dtype) if representable.size else allowed[:1]
    low, high = column.bounds
    return np.array([column.typical_value if low <= column.typical_value <= high else 1], dtype)


def _get_allowed_numbers(column: Column) -> Array:
    numbers = np.sort(np.array(list(filter(is_exact_number, column.allowed or ())), np.float64))
    return np.array(list(filter(column.is_in_bounds, numbers.tolist())), np.float64)
