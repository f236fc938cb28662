"""Matching labels from data files and options with a classifier's classes."""

from collections.abc import Sequence
from numbers import Real

import numpy as np

from treesmith.errors import DataError
from treesmith.model.arrays import Array

_BOOLEANS = {"true": 1, "false": 0}


def find_classes(labels: Sequence[object], classes: Sequence[object]) -> Array:
    """Return each label's class index, or -1.

    Without an exact match, text such as `1.0` or `true` matches the class 1.
    """
    exact = {label: index for index, label in enumerate(classes)}
    normalized = {_normalize_label(label): index for index, label in enumerate(classes)}
    if len(normalized) < len(classes):
        normalized = {}
    return np.array(
        [exact.get(label, normalized.get(_normalize_label(label), -1)) for label in labels], np.intp
    )


def find_positive_class(classes: Sequence[object] | None, positive_class: object) -> int | None:
    """Return the index in `classes` of a binary classifier's positive class; by default, 1.

    Returns None unless there are exactly two classes, and then `positive_class` must be None.
    """
    if classes is None or len(classes) != 2:
        if positive_class is None:
            return None
        actual = f"there are {len(classes)}" if classes else "this is not a classification"
        raise DataError(
            f"positive_class (--positive-class) needs two classes, but {actual}; leave it out"
        )
    if positive_class is None:
        return 1
    is_scalar = isinstance(positive_class, str | Real | np.generic)
    if not is_scalar or (index := int(find_classes([positive_class], classes)[0])) < 0:
        raise DataError(
            f"positive_class (--positive-class) is {positive_class!r}, which is not a class; "
            f"choose {classes[0]!r} or {classes[1]!r}"
        )
    return index


def _normalize_label(label: object) -> object:
    if isinstance(label, Real):
        return label
    text = str(label).strip()
    try:
        return float(text)
    except ValueError:
        return _BOOLEANS.get(text.lower(), text)
