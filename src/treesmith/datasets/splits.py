"""Splits rows into a training set and a validation set."""

import numpy as np

from treesmith.errors import DataError
from treesmith.formatting import format_count
from treesmith.model.arrays import Array

Split = tuple[Array, Array]
"""The indices of the training rows, and those of the validation or test rows."""


def split_validation(
    row_count: int,
    fraction: float,
    seed: int,
    *,
    strata: Array | None = None,
    groups: Array | None = None,
) -> Split:
    """Hold out about `fraction` of the rows of each stratum, or of the groups.

    Every stratum keeps a training row, and groups stay whole. Pass `strata` or `groups`, not both.
    """
    units = np.arange(row_count) if groups is None else np.unique(groups, return_inverse=True)[1]
    is_held_out = np.zeros(units.max() + 1, bool)
    permutation = np.random.default_rng(seed).permutation(len(is_held_out))
    permuted_strata = np.zeros(len(permutation)) if strata is None else strata[permutation]
    for stratum in np.unique(permuted_strata):
        members = permutation[permuted_strata == stratum]
        held_out_count = min(max(round(fraction * len(members)), 1), len(members) - 1)
        is_held_out[members[:held_out_count]] = True
    if not is_held_out.any():
        raise DataError(
            f"there are too few samples to hold any out ({format_count(row_count, 'row')}); "
            "pass eval_set"
        )
    return np.flatnonzero(~is_held_out[units]), np.flatnonzero(is_held_out[units])
