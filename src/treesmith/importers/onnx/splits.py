"""Converts ONNX's comparisons of scaled inputs to thresholds and sets on the raw inputs."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from treesmith.importers.node_arrays import assign_signals
from treesmith.importers.onnx.operators import Branches, Mode
from treesmith.model.arrays import Array, check_model, compute_offsets, floor_to_float32
from treesmith.model.nodes import Nodes
from treesmith.model.signals import Category, Number, Signal
from treesmith.model.signature import Precision
from treesmith.model.sortable_keys import find_last_float

MAX_BITMASK_MEMBER = 30
SET_MODES = (Mode.EQ, Mode.NEQ, Mode.MEMBER)
SIGNAL_TYPES = (Number, Category, partial(Category, rounding="toward_zero"))


@dataclass(frozen=True)
class Rows:
    """The symbolic input matrix, with the casts and scalers applied so far."""

    feature_count: int
    """Zero if the graph does not declare it."""
    precision: Precision
    """The type that input values are cast to."""
    dtype: Precision
    scalers: tuple[tuple[str, Array, Array], ...] = ()
    """(dtype, offset, scale): computes `(x - offset) * scale` in dtype, and outputs float32."""
    is_integer: bool = False
    """Whether it is still an integer tensor, which operators other than Cast read as float32."""

    def cast_to(self, dtype: Precision) -> Self:
        if self.is_integer and not self.scalers:
            return replace(self, dtype=dtype, precision=dtype, is_integer=False)
        narrows = dtype == "float32" and not self.scalers
        return replace(self, dtype=dtype, precision=dtype if narrows else self.precision)

    def with_scaler(self, offset: Array, scale: Array) -> Self | None:
        """Return None unless the scaler is strictly monotone."""
        check_model(offset.size == scale.size > 0, "a Scaler's offset and scale differ in length")
        feature_count = self.feature_count or (scale.size if scale.size > 1 else 0)
        check_model(scale.size in (1, feature_count), f"a Scaler has {scale.size} scales")
        if not (np.isfinite([offset, scale]).all() and scale.all()):
            return None
        scalers = (*self.scalers, (self.dtype, offset, scale))
        return replace(self, feature_count=feature_count, dtype="float32", scalers=scalers)


def has_set_splits(branches: Branches) -> bool:
    return bool(np.isin(branches.mode, SET_MODES).any())


def read_nodes(
    branches: Branches, rows: Rows, feature_count: int
) -> tuple[tuple[Signal, ...], Nodes]:
    """Convert the trees. Each leaf's value is its index in `branches`."""
    branches = _join_chains(branches)
    is_set = np.isin(branches.mode, SET_MODES)
    reference, tree, first_child = _traverse_breadth_first(branches)
    splits = np.flatnonzero(reference >= 0)
    branch = reference[splits]
    signal_type = is_set.astype(int) + _find_truncating_sets(branches)
    feature = branches.feature[branch]
    signals, signal = assign_signals(feature, signal_type[branch], feature_count, SIGNAL_TYPES)
    threshold, true_left = _compute_thresholds(branches, branch, rows)
    missing_true = branches.missing_true[branch] | (branches.mode[branch] == Mode.NEQ)

    # Reorder the nodes from breadth-first order to tree order.
    sizes = np.bincount(tree)
    position = np.empty(len(tree), np.int64)
    position[np.argsort(tree, kind="stable")] = np.arange(len(tree))
    true_child = position[first_child[splits]] - compute_offsets(sizes)[tree[splits]]

    def scatter_nodes(values: Array, nodes: Array = splits, default: int = 0) -> Array:
        field = np.full(len(tree), default, values.dtype)
        field[position[nodes]] = values
        return field

    branch_node = np.full(len(is_set), -1)
    branch_node[branch] = position[splits]
    is_used = (branch_node[branches.member_owner] >= 0) & ~np.isnan(branches.members)
    member_node = branch_node[branches.member_owner[is_used]]
    leaves = np.flatnonzero(reference < 0)
    return signals, Nodes(
        tree_sizes=sizes,
        tree_output=np.zeros(len(sizes)),
        left=scatter_nodes(true_child + ~true_left, default=-1),
        right=scatter_nodes(true_child + true_left),
        signal=scatter_nodes(signal),
        threshold=scatter_nodes(threshold),
        missing_left=scatter_nodes(missing_true == true_left),
        value=scatter_nodes(~reference[leaves], leaves),
        leaf_id=scatter_nodes(branches.leaf_id[~reference[leaves]], leaves),
        set_start=compute_offsets(np.bincount(member_node, minlength=len(tree))),
        set_values=branches.members[is_used][np.argsort(member_node, kind="stable")],
    )


def _find_truncating_sets(branches: Branches) -> Array:
    """Find the sets for which ONNX Runtime truncates the input: all but the small bitmasks."""
    owner, members, count = branches.member_owner, branches.members, len(branches.mode)
    is_large = np.bincount(owner, minlength=count) > MAX_BITMASK_MEMBER
    is_large[owner[(members < 0) | (members > MAX_BITMASK_MEMBER)]] = True
    return is_large & (branches.mode == Mode.MEMBER)


def _join_chains(branches: Branches) -> Branches:
    """Convert equality conditions to sets, merging each chain that shares a true child."""
    equalities = np.flatnonzero(np.isin(branches.mode, (Mode.EQ, Mode.NEQ)))
    children, missing_true = branches.children.copy(), branches.missing_true.copy()
    equal = np.flatnonzero(branches.mode == Mode.EQ)
    successor = np.maximum(children[equal, 1], 0)
    continues = np.zeros(len(children), bool)
    continues[equal] = (
        (children[equal, 1] >= 0)
        & (branches.mode[successor] == Mode.EQ)
        & (branches.feature[successor] == branches.feature[equal])
        & (children[successor, 0] == children[equal, 0])
    )
    followers = children[continues, 1]
    check_model(len(np.unique(followers)) == len(followers), "a node has two parents")
    owner = np.arange(len(children))
    heads = links = np.setdiff1d(np.flatnonzero(continues), followers)
    while heads.size:
        links = branches.children[links, 1]
        owner[links], children[heads, 1] = heads, branches.children[links, 1]
        missing_true[heads] |= missing_true[links]
        heads, links = heads[continues[links]], links[continues[links]]
    kept = (owner == np.arange(len(owner))) & (branches.mode != Mode.LEAF)
    entered = np.append(children[kept], branches.roots)
    check_model(not np.isin(followers, entered).any(), "a node has two parents")
    return replace(
        branches,
        children=children,
        missing_true=missing_true,
        member_owner=np.concatenate([branches.member_owner, owner[equalities]]),
        members=np.concatenate([branches.members, branches.value[equalities]]),
    )


def _traverse_breadth_first(branches: Branches) -> tuple[Array, Array, Array]:
    """Return each node's reference, tree and true child. The false child follows the true child."""
    levels = [(branches.roots, np.arange(len(branches.roots), dtype=np.int32))]
    visit = np.full(len(branches.mode), -1)
    while (is_branch := levels[-1][0] >= 0).any():
        branch, tree = (column[is_branch] for column in levels[-1])
        is_unvisited, order = (visit[branch] < 0).all(), np.arange(len(branch))
        visit[branch] = order
        check_model(is_unvisited and (visit[branch] == order).all(), "a node has two parents")
        levels.append((branches.children[branch].ravel(), tree.repeat(2)))
    reference, tree = (np.concatenate(column) for column in zip(*levels, strict=True))
    return reference, tree, len(branches.roots) + 2 * (np.cumsum(reference >= 0) - 1)


def _compute_thresholds(branches: Branches, branch: Array, rows: Rows) -> tuple[Array, Array]:
    """Return each branch's threshold, and whether its true child is the left child."""
    mode, value = branches.mode[branch], branches.value[branch]
    # Every comparison is `x <= limit` or its negation. With a NaN limit it is always false.
    true_left = ~np.isin(mode, (Mode.GTE, Mode.GT, Mode.NEQ))
    below = np.where(value == -np.inf, np.nan, np.nextafter(value, -np.inf))
    limit = np.where(np.isin(mode, (Mode.LT, Mode.GTE)), below, value)
    limit = np.where(mode >= Mode.EQ, 0.0, limit)
    true_left |= np.isnan(value) & (mode < Mode.EQ)
    if rows.scalers:
        limit, reverses = _invert_scalers(limit, branches.feature[branch], rows)
        true_left ^= reverses
    elif rows.precision == "float32":
        limit = floor_to_float32(limit)
    never = np.isnan(limit)
    return np.where(never, np.inf, limit), true_left ^ never


def _invert_scalers(limit: Array, feature: Array, rows: Rows) -> tuple[Array, Array]:
    """Return limits on the unscaled input, and where a negative scale reverses the order."""
    scalers: list[tuple[Any, ...]] = [
        (dtype, *(part.take(feature, mode="clip").astype(dtype) for part in (offset, scale)))
        for dtype, offset, scale in rows.scalers
    ]
    reverses = np.logical_xor.reduce([scale < 0 for _, _, scale in scalers])

    def is_on_low_side(values: Array) -> Array:
        for dtype, offset, scale in scalers:
            values = ((values.astype(dtype) - offset) * scale).astype(np.float32)
        return (values <= limit) != reverses

    return find_last_float(is_on_low_side, len(limit), rows.precision), reverses
