"""Data structures that the kernels read and write."""

import math
from typing import NamedTuple, Self

import numpy as np

from treesmith.errors import DataError
from treesmith.model.arrays import Array

MAX_BINS = 256
NONE = -1
BEST, SHALLOWEST, NEWEST = range(3)
# The stride of a column in a partial histogram. A constant saves the hot loop a load, and a
# stride slightly above 4 KiB keeps columns from mapping to the same cache sets.
COLUMN_SLOTS = MAX_BINS + 4

RowBuffers = tuple[Array, Array]
"""Two uint32 buffers of row indices. Each split partitions from one into the other."""

DIVERGED_MESSAGE = (
    "training diverged, as gradients or scores are no longer finite; "
    "lower learning_rate, or rescale the target and the weights"
)

FEATURE = np.dtype(
    [
        ("bins", "i8"),  # The bin count. The last bin is for missing values.
        ("slot", "i8"),  # The offset of its bins in a partial histogram.
        ("offset", "i8"),  # Their offset in a reduced histogram, which has no padding.
        ("column", "i8"),  # NONE if it is stored in `BinnedMatrix.entries`.
        ("first_code", "i8"),  # The byte value of its bin 0 in a bundled column.
        ("default", "i8"),  # The bin of rows that have no stored value, or NONE.
        ("categorical", "i8"),
        ("monotone", "i8"),
    ]
)

NODE = np.dtype(
    [
        ("left", "i8"),  # NONE for a leaf. The right child is the next node.
        ("depth", "i8"),
        ("start", "i8"),  # The range of its rows in the row buffer.
        ("end", "i8"),
        ("gradient", "i8"),
        ("packed", "i8"),  # See GradientScale.
        ("value", "f8"),
        ("lower", "f8"),  # Bounds on the leaf values of its subtree.
        ("upper", "f8"),
        ("histogram", "i8"),  # An index into `Worker.histograms`.
    ]
)

SPLIT = np.dtype(
    [
        ("gain", "f8"),
        ("feature", "i8"),  # NONE if no split is allowed.
        ("bin_threshold", "i8"),  # Numeric: the last bin that goes left.
        ("missing_left", "i8"),
        ("bitset", "i8", (MAX_BINS // 64,)),  # Categorical: one bit per bin that goes left.
        ("gradient", "i8"),  # The left side's sums.
        ("packed", "i8"),
    ]
)


class BinnedMatrix(NamedTuple):
    """Binned rows. Most features are byte columns; the sparsest are stored in CSR form."""

    features: Array
    by_column: Array
    by_row: Array
    """The transpose of `by_column`, four columns per uint32, for building histograms."""
    entry_start: Array
    """The offsets of each row's `entries`."""
    entries: Array
    """Histogram slots, ascending within a row."""


class TreeParams(NamedTuple):
    """Split constraints and regularization. Kernels are compiled for these field types."""

    max_leaves: int
    max_depth: int
    min_rows: int = 1
    min_hessian: float = 0.0
    min_gain: float = 0.0
    l1: float = 0.0
    l2: float = 0.0
    max_step: float = math.inf
    category_smoothing: float = 0.0
    category_l2: float = 0.0
    max_set_size: int = MAX_BINS
    order: int = BEST
    """The priority by which leaves are split."""


class GradientScale(NamedTuple):
    """The fixed-point format of one tree's sums.

    A row's gradient and hessian are each an int32, in these units. A histogram bin is two int64:
    the gradient sum, and the *packed* sum, with the hessian above `count_bits` bits of row count.
    """

    gradient: float
    hessian: float
    count_bits: int

    @classmethod
    def from_derivatives(cls, gradient: Array, hessian: Array) -> Self:
        count_bits = len(gradient).bit_length()
        max_gradient = max(float(gradient.max()), -float(gradient.min()))
        max_hessian = float(hessian.max())
        if not math.isfinite(max_gradient + max_hessian):
            raise DataError(DIVERGED_MESSAGE)
        total = max_hessian * len(hessian) if count_bits < 20 else float(hessian.sum(dtype=float))
        hessian_unit = max(_compute_unit(max_hessian, 30), _compute_unit(total, 62 - count_bits))
        return cls(_compute_unit(max_gradient, 30), hessian_unit, count_bits)


def _compute_unit(largest: float, bits: int) -> float:
    """Return the power of two in which `largest` needs `bits` bits. Scaling by it is exact."""
    return math.ldexp(1.0, math.frexp(largest)[1] - bits)


class Scratch(NamedTuple):
    """One thread's buffers for scoring the splits of one feature."""

    order: Array
    """Bins, in the order in which they join the left side."""
    gradients: Array
    packed_sums: Array
    gains: Array
    totals: Array
    """Gains, summed over a level's leaves."""

    @classmethod
    def allocate_buffers(cls) -> Self:
        order, gradients, packed_sums = np.zeros((3, MAX_BINS + 8), np.int64)
        return cls(order.view(np.uint64), gradients, packed_sums, *np.zeros((2, MAX_BINS + 8)))


class Shared(NamedTuple):
    """State shared by the threads that grow one tree."""

    barrier: Array
    pairs: Array
    """(rows, 2): each row's gradient and hessian in fixed point."""
    partials: Array
    """(workers, slots, 2): each worker's histogram of its own rows."""
    totals: Array
    """(workers, 2): each worker's part of the root's sums."""
    candidates: Array
    """(workers, leaves): each worker's best split of the leaves being searched."""
    feature_mask: Array
    """Whether this tree may use each feature."""


class Worker(NamedTuple):
    """One thread's state while growing a tree.

    It accumulates and partitions a range of rows, and searches a range of features. All workers
    make the same decisions, and each records them in a private copy of the tree.
    """

    rank: int
    first_row: int
    first_feature: int
    end_feature: int
    rows: RowBuffers
    """A node's rows are in `rows[depth % 2]`."""
    nodes: Array
    splits: Array
    queue: Array
    histograms: Array
    """(histograms, bins, 2). The last is reused by nodes that exceed the memory limit."""


class Context(NamedTuple):
    """What one thread reads and writes while it grows one tree."""

    matrix: BinnedMatrix
    scale: GradientScale
    params: TreeParams
    shared: Shared
    worker: Worker
    scratch: Scratch


class CartState(NamedTuple):
    """Additional state for CART.

    Squared error and two-class Gini equal the second-order gain with a constant hessian, and leave
    `by_class` empty. Other impurities need the weight of each class in each bin.
    """

    target: Array
    entropy: bool
    by_class: Array
    """(slots, classes)."""
    class_sums: Array
    """(2, classes): the weights in the node, and on the left side of a split."""
    max_features: int
    permutation: Array
    """A permutation of the feature indices, shuffled incrementally."""
    seed: Array
    seen: Array
    """One bit per non-empty bin."""
