"""The compiler's tuning constants. Times are nanoseconds on a Zen 5 core; NEON's are estimates.

They only select among kernels that give identical bits, so an inaccurate value costs only speed.
"""

from dataclasses import dataclass

import numpy as np

from treesmith.model.arrays import Array
from treesmith.model.ensemble import Ensemble


@dataclass(frozen=True)
class VariantCosts:
    vector_bytes: int
    page_entries: int
    """As in the variant's header in codegen/engine/vectors/, like `lookup_limit`."""
    lookup_limit: int
    select: float
    """One select instruction of the bit-sliced kernel."""
    block_tree: float
    """Transposing one tree's bit vectors to leaf indices, for a block."""
    block_leaf: float
    """Adding one leaf value for one row of a block."""
    lane_step: float
    """One step of one vector in the tree-parallel kernel, without its table lookup."""
    bisected_edge: float
    """What each bin edge adds to quantizing one value of a block by bisection."""


# The columns are the fields of VariantCosts, in order.
VARIANT_COSTS = {
    "portable": VariantCosts(16, 0, 0, 1.6, 30, 0.4, 1.0, 1.0),
    "neon": VariantCosts(16, 64, 256, 1.6, 30, 0.3, 1.0, 0.02),
    "avx2": VariantCosts(32, 16, 256, 1.1, 18, 0.18, 0.7, 0.006),
    "avx512": VariantCosts(64, 64, 2048, 1.0, 18, 0.06, 0.7, 7e-4),
}


@dataclass(frozen=True)
class CostModel:
    page_lookup: float = 0.25
    byte_lookup: float = 0.3
    traversal_step: float = 0.5
    traversal_set_factor: float = 1.8
    """The factor by which set conditions slow every traversal step."""
    traversal_level: float = 10.0
    """The latency of one level of traversal, however few descents remain."""
    row_call: float = 15.0
    row_leaf: float = 0.6
    """Adding one leaf for a single row, where each addition waits for the previous one."""
    row_signal: float = 2.0
    row_masked_bin: float = 0.6
    row_feature: float = 0.25
    """Memory latency per feature of a single row, which a block hides."""
    direct_step: float = 1.1
    direct_features: float = 100.0
    """In a block, rows of this many features double `direct_step` through cache misses."""
    direct_tree: float = 40.0
    """Starting and ending one tree's direct traversal, for a block."""
    block_call: float = 60.0
    block_signal: float = 45.0
    """Bit-slicing one signal's bins, for a block."""
    block_value: float = 0.25
    """Quantizing one value of a block, apart from the search."""
    block_digit: float = 0.6
    block_masked_bin: float = 0.6
    wide_set_entry: float = 0.8
    """Loading and transposing one row's entry of a set table with many bins."""
    block_step: float = 0.7
    """One row's traversal step in a cold subtree."""
    half_block_factor: float = 0.78
    """The fraction of the bit-sliced kernel's fixed time that a half-full block takes."""

    selects_per_level: float = 256.0
    """The select instructions that take as long as traversing one level with a block."""
    selects_per_subtree: float = 2.5
    """Those that take as long as one fused subtree."""
    selects_per_plane_byte: float = 0.13
    """What each byte of a tree's leaf values adds to their lookup in registers, for a block."""
    selects_per_byte_plane: float = 3.5
    """What each byte of one leaf value adds."""
    selects_per_scalar_lookup: float = 65.0
    """Loading a block's leaf values one by one instead."""
    selects_per_high_byte: float = 100.0
    """What a second byte of the leaf index adds."""
    cold_start_levels: float = 4.0
    """Starting and ending the traversal of a cold subtree, in levels."""
    stage_conditions: int = 6144
    segment_boundaries: int = 256
    select_window: int = 256

    def estimate_lookup(self, entry_count: int, variant: VariantCosts) -> float:
        """Estimate one vector's lookup in a table of `entry_count` bytes."""
        if 0 < entry_count <= variant.lookup_limit:
            return self.page_lookup * -(-entry_count // variant.page_entries)
        return self.byte_lookup * variant.vector_bytes

    def estimate_leaf_selects(self, leaf_counts: Array, ensemble: Ensemble) -> Array:
        """Estimate the part of adding each tree's leaves that depends on their number."""
        cost = self.selects_per_high_byte * (leaf_counts > 256)
        if ensemble.trees.leaf_vector_size > 1:
            return cost * ensemble.trees.leaf_vector_size
        plane_count = np.dtype(ensemble.aggregation.precision).itemsize
        entry_counts = 2 ** np.ceil(np.log2(np.maximum(leaf_counts, 16)))
        per_plane = self.selects_per_byte_plane + self.selects_per_plane_byte * entry_counts
        return cost + np.minimum(plane_count * per_plane, self.selects_per_scalar_lookup)
