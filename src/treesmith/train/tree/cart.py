"""Grows single CART trees, for forests and AdaBoost."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Literal

import numpy as np

from treesmith.model.arrays import Array
from treesmith.train.binning.binner import BinnedTable
from treesmith.train.binning.packing import get_slot_count
from treesmith.train.jit.thread_pool import ThreadPool
from treesmith.train.tree import structs
from treesmith.train.tree.assembly import Tree
from treesmith.train.tree.depth_first import grow_depth_first, prune_tree
from treesmith.train.tree.grower import GrownTree, find_leaves, make_shared, make_workers
from treesmith.train.tree.partition import add_to_rows
from treesmith.train.tree.structs import CartState, Context, GradientScale, Scratch, TreeParams


@dataclass(kw_only=True, eq=False, repr=False)
class CartSettings:
    criterion: str = "gini"
    max_depth: int | None = None
    num_leaves: int | None = None
    min_child_samples: int = 1
    min_weight_fraction_leaf: float = 0.0
    min_split_gain: float = 0.0
    max_features: Literal["sqrt", "log2"] | int | float | None = None
    ccp_alpha: float = 0.0
    max_bin: int = 255


class CartGrower:
    """Grows trees sequentially on one thread. `class_count` is 0 for regression."""

    def __init__(
        self, settings: CartSettings, binned: BinnedTable, target: Array, class_count: int
    ) -> None:
        self._settings, self._binned, self._class_count = settings, binned, class_count
        matrix, row_count = binned.matrix, len(target)
        self._params = TreeParams(
            max_leaves=int(min(settings.num_leaves or row_count, row_count)),
            max_depth=int(min(max(settings.max_depth or 0, 0) or row_count, row_count)),
            min_rows=int(min(max(settings.min_child_samples, 1), row_count)),
            # Depth-first growth keeps a node's rows in cache.
            order=structs.BEST if settings.num_leaves else structs.NEWEST,
        )
        self._pool = ThreadPool(1)
        self._shared = make_shared(matrix, self._pool, 0)
        (self._worker,) = make_workers(matrix, 1, self._params.max_leaves, 0, None)
        self._scratch = Scratch.allocate_buffers()

        entropy = settings.criterion == "entropy"
        tracked_classes = class_count if entropy or class_count > 2 else 0
        self._target = target = target.astype(np.float64)
        self._cart = CartState(
            target=target,
            entropy=entropy,
            by_class=np.zeros((get_slot_count(matrix), tracked_classes), np.int64),
            class_sums=np.zeros((2, tracked_classes), np.int64),
            max_features=_resolve_max_features(settings.max_features, binned),
            permutation=np.zeros(len(binned.mappers), np.int64),
            seed=np.zeros(1, np.int64),
            seen=np.zeros(structs.MAX_BINS // 64, np.int64),
        )
        # The kernel's gain is half the squared-error decrease, or for ±1 targets the Gini one.
        middle = row_count // 2
        centered = 2 * target - 1 if class_count else target - np.partition(target, middle)[middle]
        target_scale = math.ldexp(1.0, math.frexp(np.abs(centered).max())[1] - 1)
        self._gradient = (centered / target_scale).astype(np.float32)
        self._gain_scale = 1.0 if class_count else 2 * target_scale * target_scale

    def grow_tree(self, weight: Array, seed: int, route_all: bool = False) -> tuple[Tree, Array]:
        """Return a tree and the leaf of each weighted row, or of every row if `route_all`."""
        settings, matrix, worker = self._settings, self._binned.matrix, self._worker
        unit = math.ldexp(1.0, math.frexp(weight.max())[1])
        hessian = (weight / unit).astype(np.float32)
        gradient = self._gradient * hessian
        # Converts the kernel's gains to decreases of the tree's mean impurity.
        gain_factor = max(self._gain_scale * unit / float(weight.sum()), 1e-300)
        min_hessian = float(settings.min_weight_fraction_leaf * weight.sum() / unit)
        params = self._params._replace(
            min_gain=float(settings.min_split_gain / gain_factor), min_hessian=min_hessian
        )
        self._cart.permutation[:], self._cart.seed[0] = np.arange(len(self._cart.permutation)), seed
        scale = GradientScale.from_derivatives(gradient, hessian)
        context = Context(matrix, scale, params, self._shared, worker, self._scratch)
        node_count = grow_depth_first(context, gradient, hessian, weight > 0, self._cart)

        grown = GrownTree(worker.nodes[:node_count], worker.splits[:node_count])
        if settings.ccp_alpha:
            prune_tree(grown.nodes, grown.splits, float(settings.ccp_alpha / gain_factor))
        if settings.ccp_alpha or route_all:
            leaves = find_leaves(matrix, grown, self._pool)
        else:
            leaves = np.zeros(len(weight), np.intp)
            add_to_rows(worker.rows, grown.nodes, np.arange(node_count), leaves)

        cover = np.bincount(leaves, weight, node_count)
        if self._class_count:
            cells = leaves * self._class_count + self._target.astype(np.intp)
            sums = np.bincount(cells, weight, node_count * self._class_count)
        else:
            sums = np.bincount(leaves, weight * self._target, node_count)
        means = sums.reshape(node_count, -1) / np.where(cover > 0, cover, 1)[:, None]
        tree = Tree.from_grown(grown, self._binned, means, cover)
        with np.errstate(invalid="ignore"):
            tree.gain[:] *= gain_factor
        return tree, leaves


def _resolve_max_features(requested: str | float | None, binned: BinnedTable) -> int:
    """Return the number of features per node, scaled from all to the non-constant features."""
    total, binned_count = len(binned.inputs.features), len(binned.mappers)
    if isinstance(requested, str):
        count = math.isqrt(total) if requested == "sqrt" else int(math.log2(total))
    else:
        count = int(requested if isinstance(requested, Integral) else (requested or 1) * total)
    return min(max(round(count * binned_count / total), 1), binned_count)
