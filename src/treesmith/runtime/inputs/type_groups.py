"""Selects the dtype of each column of a folded pipeline, which computes in its input's dtype."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from treesmith.errors import DataError
from treesmith.formatting import format_list
from treesmith.model.signature import Inputs

FLOAT64 = np.dtype(np.float64)


def get_declared_dtype(values: Any) -> np.dtype:
    """Return the NumPy dtype of a numeric column of any library, whether or not it has nulls."""
    dtype = np.asarray(values[:0]).dtype if hasattr(values, "__array__") else FLOAT64
    return dtype if dtype.kind in "fiub" else FLOAT64


def list_read_features(inputs: Inputs) -> set[int]:
    """Return the indices of the features whose values, or whose dtypes, affect predictions."""
    used = {index for index, feature in enumerate(inputs.features) if feature.is_used}
    return used.union(*inputs.type_groups)


def resolve_dtypes(inputs: Inputs, dtypes: Sequence[np.dtype | None]) -> dict[int, np.dtype]:
    """Apply `Inputs.type_groups` to the columns' `dtypes`, in which None is an absent column.

    Returns the dtype in which the library must read each used feature that is in a group.
    """
    resolved: dict[int, np.dtype] = {}
    for group in inputs.type_groups:
        present = {index: dtype for index in group if (dtype := dtypes[index]) is not None}
        common = np.result_type(*set(present.values()) or [FLOAT64])
        names = [inputs.features[index].name for index in present]
        if common == np.float16:
            raise DataError(
                f"the pipeline would compute on {format_list(names)} in float16, which a library "
                "does not reproduce; cast them to float32 or float64"
            )
        common = common if common == np.float32 else FLOAT64
        for index in present:
            feature = inputs.features[index]
            if feature.is_used and resolved.setdefault(index, common) != common:
                raise DataError(
                    f"the pipeline would compute on {feature.name!r} in float32 in one step and "
                    "in float64 in another, which a library does not reproduce; cast all numeric "
                    "columns to float32, or all to float64"
                )
    return resolved
