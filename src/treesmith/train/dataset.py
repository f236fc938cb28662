"""The training dataset, and readers that add scikit-learn's conventions to `treesmith.datasets`."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from treesmith.datasets.columns import check_row_count, read_categorical, read_numbers
from treesmith.datasets.labels import check_class_count, encode_labels
from treesmith.errors import DataError
from treesmith.model.arrays import Array
from treesmith.train.table import Table, as_data_errors


@dataclass(frozen=True)
class Dataset:
    table: Table
    target: Array
    """For a classifier, each row's class index."""
    weight: Array | None = None
    query: Array | None = None
    """For a ranker, each row's query index, non-decreasing."""
    offset: Array | None = None
    """(rows, outputs): raw scores that the trees add to."""

    def __len__(self) -> int:
        return len(self.target)

    def get_weights(self) -> Array:
        return np.ones(len(self)) if self.weight is None else self.weight

    def select_rows(self, rows: Array) -> Self:
        arrays = {name: getattr(self, name) for name in ("target", "weight", "query", "offset")}
        selected = {name: array[rows] for name, array in arrays.items() if array is not None}
        return replace(self, table=self.table.select_rows(rows), **selected)

    def drop_zero_weights(self) -> Self:
        """Remove rows of weight 0, which must not affect bin edges or leaf sizes."""
        if self.weight is None or self.weight.all():
            return self
        return self.select_rows(np.flatnonzero(self.weight))


def read_target(y: ArrayLike | None, row_count: int) -> Array:
    """Return `y` as a one-dimensional array of any dtype."""
    if y is None:
        raise DataError("training requires y to be passed, but the target y is None")
    with as_data_errors():
        column = column_or_1d(y, warn=True)
    check_row_count(column, "y", row_count)
    return column


def encode_classes(labels: Array, classes: Array | None) -> tuple[Array, Array]:
    """Return each label's class index, and the classes: by default, the sorted distinct labels."""
    if labels.dtype.kind == "f":
        read_numbers(labels, "y")
    elif labels.dtype.kind == "O":
        read_categorical(labels, "y")
    with as_data_errors():
        if labels.dtype.kind not in "biuU":
            check_classification_targets(labels)
        classes = np.unique(labels) if classes is None else classes
    if classes.dtype.kind not in "biufUO":
        raise DataError(f"y has dtype {classes.dtype}; pass classes as strings or integers")
    check_class_count(classes.tolist())
    indices = encode_labels(labels, classes.tolist(), "use only the training classes")
    return indices.astype(np.min_scalar_type(len(classes))), classes


def read_queries(group: ArrayLike | None, row_count: int) -> Array:
    """Return each row's query index, given the sizes of consecutive queries."""
    sizes = read_numbers([] if group is None else group, "group")
    if sizes.sum() != row_count or ((sizes < 0) | (sizes % 1 != 0)).any():
        raise DataError(
            f"group must list the sizes of consecutive queries, as non-negative integers that sum "
            f"to the row count {row_count}; its sum is {sizes.sum():.15g}"
        )
    return np.repeat(np.arange(len(sizes)), sizes.astype(np.intp))


def read_offset(offset: ArrayLike | None, row_count: int, output_count: int) -> Array | None:
    if offset is None:
        return None
    with as_data_errors():
        array = check_array(offset, dtype=np.float64, ensure_2d=False, input_name="offset")
    shape = row_count, output_count
    if array.shape != shape and (*array.shape, 1) != shape:
        raise DataError(f"offset has shape {array.shape}, expected {shape}")
    return array.reshape(shape)
