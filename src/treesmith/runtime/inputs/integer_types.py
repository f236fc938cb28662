"""Refuses integer columns that the fitted object computes on differently from float64 ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from treesmith.errors import DataError
from treesmith.formatting import format_list
from treesmith.model.arrays import Array
from treesmith.model.signature import Inputs, IntegerRule
from treesmith.runtime.inputs.columns import CellError
from treesmith.runtime.inputs.type_groups import get_declared_dtype


def validate_integer_matrix(inputs: Inputs, matrix: Any) -> None:
    """Apply `Inputs.integer_rules` to a dense or sparse matrix of shape (rows, features)."""
    for rule in inputs.integer_rules if matrix.dtype.kind in "iub" else ():
        _validate_type(inputs, rule, matrix.dtype)
        if rule.narrowing == "never" or inputs.narrows_integer_arrays:
            continue
        for index in rule.features:
            column = (
                matrix[:, index]
                if isinstance(matrix, np.ndarray)
                else matrix.tocsc()[:, [index]].toarray()
            )
            _validate_narrowed_column(inputs, index, column.ravel())


def validate_integer_columns(inputs: Inputs, arrays: Sequence[Any]) -> None:
    """Apply `Inputs.integer_rules` to each feature's column, in which None is an absent one."""
    for rule in inputs.integer_rules:
        present = {index: arrays[index] for index in rule.features if arrays[index] is not None}
        if not present:
            continue
        dtype = np.result_type(*set(map(get_declared_dtype, present.values())))
        _validate_type(inputs, rule, dtype)
        if rule.narrowing == "always" and dtype.kind in "iu":
            for index, array in present.items():
                _validate_narrowed_column(inputs, index, np.asarray(array))
        elif rule.refused_types and dtype == np.float32 and any(map(_is_masked, present.values())):
            _raise_type_error(inputs, rule, "Float32")


def _is_masked(array: Any) -> bool:
    """Whether the column has one of pandas' nullable types, which a ufunc does not widen."""
    return hasattr(array.dtype if hasattr(array, "dtype") else None, "na_value")


def _validate_type(inputs: Inputs, rule: IntegerRule, dtype: np.dtype) -> None:
    if dtype.name in rule.refused_types:
        _raise_type_error(inputs, rule, dtype.name)


def _raise_type_error(inputs: Inputs, rule: IntegerRule, type_name: str) -> None:
    names = format_list([inputs.features[index].name for index in rule.features])
    raise DataError(
        f"the pipeline would apply a NumPy function or a weight to {names} in the type "
        f"{type_name}, whose rounding or overflow a library does not reproduce; cast to float64 "
        "or float32, for the pipeline too"
    )


def _validate_narrowed_column(inputs: Inputs, index: int, column: Array) -> None:
    feature = inputs.features[index]
    if column.dtype.kind not in "iu" or not feature.is_used or feature.kind != "number":
        return
    if (is_rounded := column.astype(np.float32) != column).any():
        row = int(is_rounded.argmax())
        problem = (
            f"LightGBM would receive an integer array and round {column[row]} to float32, which "
            "this library does not reproduce; cast the column to float32 to round it, or to "
            "float64 to keep its value"
        )
        raise CellError(row, feature.name, problem)
