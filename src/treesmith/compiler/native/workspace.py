"""Allocates the scratch arrays within the workspace that a caller provides."""

from dataclasses import dataclass

import numpy as np

from treesmith.compiler.native.expression_tables import ExpressionPlan
from treesmith.compiler.native.leaf_tables import compute_interleave, list_factors
from treesmith.compiler.native.struct_packing import ALIGNMENT, get_constant
from treesmith.model.arrays import compute_offsets
from treesmith.model.ensemble import Ensemble

BLOCK_ROWS = get_constant("block_rows")
# A single row's indicators are written as whole vectors, which may end past the last signal.
INDICATOR_LANES = get_constant("indicator_lanes")


@dataclass(frozen=True)
class WorkspaceSize:
    """The scratch space of one kernel."""

    signals: int = 0
    """The signals whose bins are held at the same time."""
    masked_bin_bytes: int = 0
    """Per row."""
    bit_vectors: int = 0


def allocate_workspace(
    ensemble: Ensemble, row_count: int, sizes: list[WorkspaceSize], expression: ExpressionPlan
) -> dict[str, int]:
    """Return the fields of a ts_layout for `row_count` rows, large enough for each of `sizes`."""
    real_bytes = np.dtype(ensemble.aggregation.precision).itemsize
    is_median = ensemble.aggregation.method == "median"
    score_bytes, group_bytes = (
        real_bytes * ensemble.accumulator_count,
        real_bytes * compute_interleave(ensemble),
    )
    bit_vectors = max((size.bit_vectors for size in sizes), default=0)
    masked_bin_bytes = max((size.masked_bin_bytes for size in sizes), default=0)
    window_rows = row_count + get_constant("window_padding_rows") if row_count > 1 else 0
    offsets, end = allocate_arrays(
        window=get_constant("window_bytes") * window_rows,
        bins=4 * (max((size.signals for size in sizes), default=0) * row_count + INDICATOR_LANES),
        factors=real_bytes * len(list_factors(ensemble)) * row_count,
        accumulators=(score_bytes + -score_bytes % group_bytes) * row_count,
        scores=score_bytes * row_count,
        masked_bins=masked_bin_bytes * row_count + INDICATOR_LANES,
        bit_vectors=bit_vectors * get_constant("bit_vector_bytes"),
        registers=expression.get_workspace_bytes(row_count),
        leaf_bitmap=(len(ensemble.trees.value) // 8 + 8) * is_median,
    )
    return offsets | {"size": end + ALIGNMENT}


def allocate_arrays(**sizes: int) -> tuple[dict[str, int], int]:
    """Return an aligned offset for each array of these `sizes` in bytes, and their end."""
    *offsets, end = compute_offsets([size + -size % ALIGNMENT for size in sizes.values()]).tolist()
    return dict(zip(sizes, offsets, strict=True)), end
