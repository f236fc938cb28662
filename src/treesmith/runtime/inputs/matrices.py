"""Checks on the numbers that C reads without conversion."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from treesmith.errors import DataError
from treesmith.formatting import format_list
from treesmith.model.arrays import Array
from treesmith.model.feature_rules import MAX_FINITE, list_allowed_values
from treesmith.model.signature import Feature, Inputs, Value
from treesmith.runtime.inputs.categories import LIBRARY_REMEDY
from treesmith.runtime.inputs.columns import CellError
from treesmith.runtime.inputs.encoders import HashEncoder
from treesmith.runtime.library import Chunk, get_columns

_MAX_SET_LOOKUP_ROWS = 64
"""Up to this row count, a set lookup per cell costs less than NumPy's calls."""
_INTEGER = re.compile(r"-?[0-9]{1,18}")


class MatrixValidator:
    def __init__(self, inputs: Inputs, hash_encoders: dict[int, HashEncoder]) -> None:
        self._inputs = inputs
        self._non_codes = {
            index: (non_codes, np.array(sorted(non_codes)))
            for index, categories in _get_category_lists(inputs).items()
            if inputs.unseen_policy != "library" and (non_codes := _find_non_codes(categories))
        }
        self.checks: list[tuple[int, int, Callable[[Array], None]]] = [
            (index, 1, partial(self.validate_codes, index)) for index in self._non_codes
        ] + [
            (index, encoder.min_checked_rows, encoder.check_integers)
            for index, encoder in hash_encoders.items()
            if encoder.min_checked_rows
        ]
        """Each check's feature index, minimum row count and function."""

    def validate_matrix(self, matrix: Array) -> None:
        """Check a float array of shape (rows, features) or (features,)."""
        if matrix.ndim == 1:
            matrix = matrix[None]
        for index, min_row_count, check_column in self.checks:
            if len(matrix) >= min_row_count:
                check_column(matrix[:, index])

    def validate_codes(self, index: int, column: Array) -> None:
        """Reject a stored category value that is not a valid code: the column then holds values."""
        if index not in self._non_codes:
            return
        non_codes, sorted_non_codes = self._non_codes[index]
        if len(column) <= _MAX_SET_LOOKUP_ROWS:
            if non_codes.isdisjoint(column.tolist()):
                return
        elif not np.fmax.reduce(column) >= sorted_non_codes[0]:
            return
        if (is_invalid := np.isin(column, sorted_non_codes)).any():
            row = int(is_invalid.argmax())
            problem = (
                f"{column[row]} is one of the model's category values and cannot be a code, but "
                "the numbers in a matrix are codes; pass a frame or dict of values, or a matrix of "
                f"codes with NaN for missing. To read it as a code, {LIBRARY_REMEDY}"
            )
            raise CellError(row, self._inputs.features[index].name, problem)

    @np.errstate(invalid="ignore")
    def locate_rejected_value(self, chunk: Chunk, first_row: int) -> DataError:
        """Return the error for a chunk that C rejected. C itself reports only a status."""
        for feature, column in zip(self._inputs.features, get_columns(chunk), strict=True):
            if column.dtype == np.int32 and feature.kind != "hashed":
                column = np.where(column < 0, np.nan, column)
            for is_invalid, problem in self._list_c_checks(feature, column):
                if is_invalid.any():
                    row = int(is_invalid.argmax())
                    return CellError(first_row + row, feature.name, f"{column[row]} {problem}")
        return DataError("x was modified while it was being scored")

    def _list_c_checks(self, feature: Feature, column: Array) -> Iterator[tuple[Array, str]]:
        """Yield each check that C applies to the column: the rows that fail it, and the message."""
        if not feature.is_used:
            return
        if feature.kind == "hashed":
            if column.dtype != np.int32:
                is_invalid = ~(np.abs(column) < 2.0**63) | (column != np.trunc(column))
                yield is_invalid, "is not a category; give text or a whole number"
            return
        column = column.astype(np.float64)  # Otherwise NumPy rounds the bounds to float32.
        is_missing = np.isnan(column)
        if not (self._inputs.accepts_missing and feature.accepts_missing):
            yield is_missing, "is a missing value, which the model's library refuses; fill it in"
        if feature.bounds is not None:
            low, high = feature.bounds
            is_outside = (column < low) | (column > high)
            yield (
                is_outside & np.isinf(column),
                "is infinite, which the pipeline refuses; correct it",
            )
            low, high = (end * np.inf if abs(end) == MAX_FINITE else end for end in feature.bounds)
            problem = f"is outside the range that the pipeline accepts, {low:g} to {high:g}"
            yield is_outside, f"{problem}; correct it"
        if feature.excluded_value is not None:
            problem = "gives an infinity in one step of the pipeline, which a later one refuses"
            yield column == feature.excluded_value, f"{problem}; correct it"
        if (allowed := list_allowed_values(feature)) is not None:
            problem = "is a category that training never saw"
            problem = problem if feature.categories is None else "is not a category code"
            is_invalid = ~(np.isin(column, allowed) | is_missing)
            yield is_invalid, f"{problem}; use one of {format_list(allowed.tolist())}"
        if feature.integers_only:
            problem = (
                "is a fraction, but the XGBoost dump gives this feature's thresholds only as "
                "integers; pass integers, or load the file that booster.save_model() writes"
            )
            yield column % 1 > 0, problem


def _get_category_lists(inputs: Inputs) -> dict[int, Sequence[Value]]:
    features = [pair for pair in enumerate(inputs.features) if pair[1].is_used]
    categorical = [index for index, feature in features if feature.kind == "category"]
    if categorical and len(categorical) == len(inputs.unplaced_categories):
        return dict(zip(categorical, inputs.unplaced_categories, strict=True))
    return {index: feature.categories for index, feature in features if feature.categories}


@np.errstate(over="ignore")
def _find_non_codes(categories: Sequence[Value]) -> set[float]:
    """Return the numeric values that are not codes, as float64 and float32 matrices hold them."""
    numbers = np.array(
        [value for value in categories if not isinstance(value, str) or _INTEGER.fullmatch(value)],
        np.float64,
    )
    numbers = np.concatenate([numbers, numbers.astype(np.float32)])
    is_code = (numbers >= 0) & (numbers < len(categories)) & (numbers == np.trunc(numbers))
    return set(numbers[~is_code & ~np.isnan(numbers)].tolist())
