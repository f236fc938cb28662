"""What a pipeline's rules for a feature mean for the numbers and codes in a row."""

import numpy as np

from treesmith.model.arrays import Array
from treesmith.model.signature import Feature

MAX_FINITE = float(np.finfo(np.float64).max)
FINITE = (-MAX_FINITE, MAX_FINITE)
"""The `Feature.bounds` that refuse only infinities."""


def list_allowed_values(feature: Feature) -> Array | None:
    """Return, in ascending order, the numbers or codes that a row may hold, if they are limited."""
    if feature.unseen == "inherit":
        return None if feature.allowed_values is None else np.array(feature.allowed_values, float)
    codes = np.arange(feature.unseen_code + (feature.unseen == "code"), dtype=np.float64)
    return np.append(codes, feature.none_code) if feature.none in ("code", "category") else codes


def find_accepted_value(feature: Feature) -> float:
    """Return a number or code that the feature accepts: 0 if possible."""
    if (allowed := list_allowed_values(feature)) is not None and allowed.size:
        return float(allowed[0])
    low, high = feature.bounds or FINITE
    value = min(max(0.0, low), high)
    return value if value != feature.excluded_value else min(value + 1, high)


def has_rules(feature: Feature) -> bool:
    """Whether the feature accepts other values than `Inputs` states for all features."""
    return (
        not (feature.is_used and feature.accepts_missing)
        or (feature.bounds, feature.allowed_values, feature.missing_text) != (None, None, None)
        or feature.excluded_value is not None
        or (feature.unseen, feature.none) != ("inherit", "missing")
    )
