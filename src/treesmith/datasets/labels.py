"""Converts class labels to class indices."""

from collections.abc import Sequence

from treesmith.datasets.columns import get_column_name, read_categorical
from treesmith.errors import DataError
from treesmith.formatting import format_list, format_value
from treesmith.model.arrays import Array
from treesmith.model.classes import find_classes
from treesmith.runtime.inputs import CellError

_CLASS_ORDER_REMEDY = (
    "correct it, or list the classes in the model's order with classes= (--classes)"
)


def encode_labels(y: object, classes: Sequence[object], remedy: str = _CLASS_ORDER_REMEDY) -> Array:
    """Return each label's index in `classes`. `remedy` ends the error for an unknown label."""
    labels = read_categorical(y, "y")
    indices = find_classes(labels.values, classes)[labels.codes]
    if (indices < 0).any():
        row = int(indices.argmin())
        label = format_value(labels.values[labels.codes[row]])
        problem = f"{label} is not one of the model's classes ({format_list(classes)}); {remedy}"
        raise CellError(row, get_column_name(y, "y"), problem)
    return indices


def check_class_count(classes: Sequence[object]) -> None:
    if len(classes) == 1:
        raise DataError(
            f"y holds only one class, {format_value(classes[0])}; a classifier needs at least two"
        )
