"""Allocates the kernels' state and runs them on a thread pool."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from treesmith.errors import DataError
from treesmith.model.arrays import Array
from treesmith.train.binning.packing import get_slot_count
from treesmith.train.jit.thread_pool import ThreadPool
from treesmith.train.tree import structs
from treesmith.train.tree.best_first import grow_best_first
from treesmith.train.tree.oblivious import grow_oblivious
from treesmith.train.tree.partition import add_to_rows, route_rows
from treesmith.train.tree.structs import BinnedMatrix, Context, Shared, TreeParams, Worker

ALL_ROWS = np.zeros(0, bool)
MAX_HISTOGRAM_BYTES = 2**29
"""Beyond this, leaves rebuild their histograms instead of subtracting."""
MAX_LEVEL_BYTES = 2**33
_MIN_WORK_PER_THREAD = 50_000
_WORK_PER_BIN = 16
_CACHE_LINE = 64


class GrownTree(NamedTuple):
    """A tree in the kernels' format: arrays of NODE and SPLIT records."""

    nodes: Array
    splits: Array


def limit_threads(matrix: BinnedMatrix, limit: int) -> int:
    bin_count = matrix.features["bins"].sum()
    work = matrix.by_column.size + len(matrix.entries) + _WORK_PER_BIN * bin_count
    return max(min(limit, len(matrix.features), int(work) // _MIN_WORK_PER_THREAD), 1)


def make_shared(matrix: BinnedMatrix, pool: ThreadPool, candidate_count: int) -> Shared:
    return Shared(
        barrier=pool.barrier,
        pairs=np.zeros((matrix.by_column.shape[1], 2), np.int32),
        partials=_allocate_aligned(pool.size, get_slot_count(matrix), 2),
        totals=np.zeros((pool.size, 2), np.int64),
        candidates=np.zeros((pool.size, candidate_count), structs.SPLIT),
        feature_mask=np.ones(len(matrix.features), bool),
    )


def make_workers(
    matrix: BinnedMatrix, count: int, max_leaves: int, histogram_count: int, memory: Array | None
) -> list[Worker]:
    """Divide the rows equally among `count` workers, and the features by their bin counts."""
    features, row_count = matrix.features, matrix.by_column.shape[1]
    offsets = np.append(features["offset"], features["bins"].sum())
    boundaries = np.arange(count + 1)
    row_offsets = (boundaries * row_count // count).tolist()
    memory = np.zeros((2, row_count), np.uint32) if memory is None else memory.view(np.uint32)
    first_features = np.searchsorted(offsets, boundaries * offsets[-1] / count)
    slack = np.minimum(np.maximum.accumulate(first_features - boundaries), len(features) - count)
    return [
        Worker(
            rank=index,
            first_row=row_offsets[index],
            first_feature=start,
            end_feature=end,
            rows=tuple(memory[:, row_offsets[index] : row_offsets[index + 1]]),
            nodes=np.zeros(2 * max_leaves - 1, structs.NODE),
            splits=np.zeros(2 * max_leaves - 1, structs.SPLIT),
            queue=np.zeros(max_leaves + 1, np.int64),
            histograms=_allocate_aligned(histogram_count, int(offsets[end] - offsets[start]), 2),
        )
        for index, (start, end) in enumerate(pairwise((boundaries + slack).tolist()))
    ]


class Grower:
    """Grows boosted trees, each on all threads of the pool.

    `memory` is an optional (2, rows) array of 32-bit items to use as the row buffers. It may alias
    the `derivatives` passed to `grow_tree`, which are quantized before it is written.
    """

    def __init__(
        self,
        matrix: BinnedMatrix,
        params: TreeParams,
        oblivious: bool,
        pool: ThreadPool,
        memory: Array | None,
    ) -> None:
        self._matrix, self._params, self._pool = matrix, params, pool
        histogram_bytes = 16 * int(matrix.features["bins"].sum())
        if oblivious:
            candidate_count = params.max_leaves // 2
            histogram_count = candidate_count + 1
            if histogram_count * histogram_bytes > MAX_LEVEL_BYTES:
                raise DataError(
                    f"oblivious trees of depth {params.max_depth} on this table need over "
                    f"{MAX_LEVEL_BYTES >> 30} GiB of histograms; lower max_depth or max_bin"
                )
        else:
            candidate_count = 2
            histogram_count = min(params.max_leaves, MAX_HISTOGRAM_BYTES // histogram_bytes + 1) + 1
        self._oblivious = oblivious
        self._shared = make_shared(matrix, pool, candidate_count)
        self._workers = make_workers(matrix, pool.size, params.max_leaves, histogram_count, memory)
        self._scratch = [structs.Scratch.allocate_buffers() for _ in self._workers]

    def grow_tree(
        self,
        derivatives: Array,
        row_mask: Array,
        feature_mask: Array,
        scores: Array | None,
        rate: float,
    ) -> GrownTree:
        """Grow a tree. If `scores` is given, add `rate` times its values to the sampled rows."""
        gradient, hessian = derivatives
        scale = structs.GradientScale.from_derivatives(gradient, hessian)
        self._shared.feature_mask[:] = feature_mask
        kernel, extra = grow_best_first, []
        if self._oblivious:
            # CatBoost's cosine score nearly cancels l2, which would penalize rare features.
            kernel, extra = grow_oblivious, [self._params._replace(l2=0.0)]

        def run_worker(index: int) -> int:
            worker, scratch = self._workers[index], self._scratch[index]
            context = Context(self._matrix, scale, self._params, self._shared, worker, scratch)
            node_count = kernel(context, gradient, hessian, row_mask, *extra)
            if scores is not None:
                nodes = worker.nodes[:node_count]
                add_to_rows(worker.rows, nodes, nodes["value"] * rate, scores)
            return node_count

        node_count, first = self._pool.run(run_worker)[0], self._workers[0]
        grown = GrownTree(first.nodes[:node_count].copy(), first.splits[:node_count].copy())
        grown.nodes["packed"] &= (1 << scale.count_bits) - 1  # Callers use only the row count.
        return grown


def find_leaves(matrix: BinnedMatrix, tree: GrownTree, pool: ThreadPool) -> Array:
    """Return the index of the leaf node that each row reaches."""
    row_count = matrix.by_column.shape[1]
    leaves = np.zeros(row_count, np.intp)
    part_count = max(min(pool.size, row_count // _MIN_WORK_PER_THREAD), 1)

    def route_part(part: int) -> None:
        first, end = row_count * part // part_count, row_count * (part + 1) // part_count
        rows, nodes = tuple(np.empty((2, end - first), np.uint32)), tree.nodes.copy()
        route_rows(matrix, first, rows, nodes, tree.splits)
        add_to_rows(rows, nodes, np.arange(len(nodes)), leaves)

    pool.map_items(route_part, range(part_count))
    return leaves


def _allocate_aligned(*shape: int) -> Array:
    size = math.prod(shape)
    memory = np.zeros(size + _CACHE_LINE // 8, np.int64)
    padding = -memory.ctypes.data % _CACHE_LINE // 8
    return memory[padding : padding + size].reshape(shape)
