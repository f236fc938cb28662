"""The observed target of each row, with its weight."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from treesmith.datasets.columns import check_row_count, read_numbers
from treesmith.datasets.labels import encode_labels
from treesmith.datasets.weights import read_weights
from treesmith.errors import DataError
from treesmith.model.arrays import Array
from treesmith.model.classes import find_positive_class


@dataclass(frozen=True)
class Targets:
    values: Array
    """Indices into `classes`; without classes, numbers of shape (rows,) or (rows, outputs)."""
    classes: tuple[object, ...] | None
    weights: Array | None = None
    positive_index: int | None = None
    """The index of the positive class, if the caller chose one."""

    @property
    def positive_class(self) -> object:
        """The class that binary metrics detect; None unless there are two classes."""
        if self.classes is None or len(self.classes) != 2:
            return None
        return self.classes[1 if self.positive_index is None else self.positive_index]

    def __len__(self) -> int:
        return len(self.values)

    def select_rows(self, rows: Array) -> Self:
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, values=self.values[rows], weights=weights)

    def decode_values(self) -> Array:
        """Return the labels or numbers that an estimator takes as `y`."""
        return self.values if self.classes is None else np.array(self.classes)[self.values]


def read_targets(
    y: object,
    row_count: int,
    classes: Sequence[object] | None,
    sample_weight: object = None,
    positive_class: object = None,
) -> Targets:
    """Validate `y` as labels from `classes` or, if `classes` is None, as numbers."""
    if y is None:
        raise DataError("y is missing; pass each row's true class or value")
    values = (
        read_numbers(y, "y", multioutput=True) if classes is None else encode_labels(y, classes)
    )
    check_row_count(values, "y", row_count)
    if row_count < 2:
        actual = "is 1 row" if row_count else "are no rows"
        raise DataError(f"there {actual} to evaluate on; pass at least 2")
    weights = read_weights(sample_weight, row_count)
    index = None if positive_class is None else find_positive_class(classes, positive_class)
    return Targets(values, None if classes is None else tuple(classes), weights, index)
