"""Validates sample weights and applies class weights."""

from collections.abc import Mapping, Sequence

import numpy as np

from treesmith.datasets.columns import get_column_name, read_numbers
from treesmith.errors import DataError
from treesmith.formatting import format_list
from treesmith.model.arrays import Array
from treesmith.runtime.inputs import CellError


def read_weights(values: object, row_count: int, name: str = "sample_weight") -> Array | None:
    """Return one non-negative weight per row, or None for None. A scalar is broadcast."""
    if values is None:
        return None
    weights = read_numbers(
        np.full(row_count, values) if np.isscalar(values) else values, name, row_count
    )
    if (is_negative := weights < 0).any():
        row = int(is_negative.argmax())
        problem = f"the weight is {weights[row]}, but weights cannot be negative; correct it"
        raise CellError(row, get_column_name(values, name), problem)
    if not weights.any():
        raise DataError(f"every weight in {name} is zero; at least one must be positive")
    return weights


def apply_class_weight(
    class_weight: str | Mapping[object, float] | None,
    class_indices: Array,
    classes: Sequence[object],
    weights: Array | None,
) -> Array | None:
    """Return `weights` times each row's class weight: None, "balanced" or a weight per class."""
    _check_weighted_classes(class_indices, weights)
    if class_weight is None:
        return weights
    if isinstance(class_weight, str):
        totals = np.bincount(class_indices, weights, len(classes))
        factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1)
    elif unknown_labels := [label for label in class_weight if label not in classes]:
        raise DataError(
            f"class_weight names {format_list(unknown_labels)}, but the classes are "
            f"{format_list(classes)}; correct it"
        )
    else:
        factors = np.array([class_weight.get(label, 1.0) for label in classes])
    row_factors = read_weights(factors[class_indices], len(class_indices), "class_weight")
    weights = row_factors if weights is None else row_factors * weights
    _check_weighted_classes(class_indices, weights)
    return weights


def _check_weighted_classes(class_indices: Array, weights: Array | None) -> None:
    if weights is not None and len(np.unique(class_indices[weights > 0])) < 2:
        raise DataError("only one class has any weight; a classifier needs at least two")
