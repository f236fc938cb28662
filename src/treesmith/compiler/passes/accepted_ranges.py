"""Restates a pipeline's rules for a feature as ranges of the numbers in an encoded row."""

import numpy as np

from treesmith.model.arrays import Array
from treesmith.model.feature_rules import list_allowed_values
from treesmith.model.signature import Feature


def list_accepted_ranges(feature: Feature) -> Array:
    """Return ascending closed intervals, as (ranges, 2). NaN has its own rule.

    Consecutive codes form one interval, in which a fraction stands for the code below it.
    """
    if not feature.is_used or feature.kind == "hashed":
        return np.array([[-np.inf, np.inf]])
    low, high = feature.bounds or (-np.inf, np.inf)
    if (values := list_allowed_values(feature)) is None:
        if (excluded := feature.excluded_value) is not None and low < excluded < high:
            below, above = np.nextafter(excluded, [-np.inf, np.inf])
            return np.array([[low, below], [above, high]], np.float64)
        return np.array([[low, high]], np.float64)
    values = values[(values >= low) & (values <= high)]
    if feature.unseen == "inherit":
        return np.column_stack([values, values])
    is_first = np.diff(values, prepend=-np.inf) > 1
    return np.column_stack([values[is_first], values[np.roll(is_first, -1)]])


def accepts_nan(feature: Feature) -> bool:
    return feature.accepts_missing or not feature.is_used
