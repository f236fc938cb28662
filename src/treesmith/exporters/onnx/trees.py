"""Builds the TreeEnsemble node."""

from dataclasses import dataclass

import numpy as np
from onnx import numpy_helper

from treesmith.errors import ModelError
from treesmith.exporters.onnx.builder import Builder
from treesmith.model.arrays import Array, compute_segment_ids, floor_to_float32
from treesmith.model.ensemble import Ensemble
from treesmith.model.signals import Category

LESS_OR_EQUAL, LESS, MEMBER = 0, 1, 6
METHODS = {"sum": 1, "min": 2, "max": 3}
BYTES_PER_SPLIT = 48
MAX_FILE_BYTES = 2**31
MAX_MEMBER = 2**31 - 1


@dataclass(frozen=True)
class _Conditions:
    mode: Array
    value: Array
    true_left: Array
    members: Array
    """The sets of the MEMBER conditions, each terminated by NaN."""


def add_trees(
    emit: Builder,
    ensemble: Ensemble,
    signals: tuple[str, Array],
    value: Array,
    output: Array,
    start: Array,
    method: str = "sum",
) -> str:
    """Add (rows, len(start)) accumulators: `start` combined with each tree's leaf, in tree order.

    An ONNX leaf adds to one output, so the trees are repeated for each column of `value`.
    """
    trees, (matrix, columns) = ensemble.trees, signals
    conditions = _convert_conditions(ensemble, emit.precision)
    split_count, (leaf_count, copies) = len(trees.signal), value.shape
    if (BYTES_PER_SPLIT * leaf_count + conditions.members.nbytes) * copies > MAX_FILE_BYTES:
        raise ModelError("the ONNX file would exceed the format's limit of 2 GB; use fewer trees")

    def tile_references(references: Array) -> Array:
        copy = np.arange(copies)[:, None]
        return (references + copy * np.where(references < 0, -leaf_count, split_count)).ravel()

    # TreeEnsemble has no base values, so each start value becomes a leading single-leaf tree.
    start_outputs = np.flatnonzero(start != {"sum": 0, "min": np.inf, "max": -np.inf}[method])
    start_roots = ~(leaf_count * copies + np.arange(len(start_outputs)))
    roots = np.concatenate([start_roots, tile_references(trees.root)])
    targets = output[trees.leaf_tree] + np.arange(copies)[:, None]
    # A single-leaf tree is written as a split with that leaf on both sides.
    single_leaves = roots[roots < 0]
    roots[roots < 0] = split_count * copies + np.arange(len(single_leaves))

    def expand_node_values(values: Array) -> Array:
        return np.append(np.tile(values, copies), np.zeros(len(single_leaves), values.dtype))

    children = {}
    for side, is_left in (("true", conditions.true_left), ("false", ~conditions.true_left)):
        child = tile_references(np.where(is_left, trees.left, trees.right))
        child = np.append(child, single_leaves)
        children[f"nodes_{side}leafs"] = (child < 0).astype(int).tolist()
        children[f"nodes_{side}nodeids"] = np.where(child < 0, ~child, child).tolist()
    tensors = {
        "nodes_modes": expand_node_values(conditions.mode),
        "nodes_splits": expand_node_values(conditions.value).astype(emit.precision),
        "leaf_weights": np.append(value.T, start[start_outputs]).astype(emit.precision),
        "membership_values": np.tile(conditions.members, copies).astype(emit.precision),
    }
    missing_true = expand_node_values(trees.missing_left == conditions.true_left)
    return emit(
        "TreeEnsemble",
        matrix,
        domain="ai.onnx.ml",
        n_targets=len(start),
        aggregate_function=METHODS[method],
        tree_roots=roots.tolist(),
        nodes_featureids=expand_node_values(columns[trees.signal]).tolist(),
        nodes_missing_value_tracks_true=missing_true.astype(int).tolist(),
        leaf_targetids=np.append(targets, start_outputs).tolist(),
        **children,
        **{name: numpy_helper.from_array(array) for name, array in tensors.items() if array.size},
    )


def _convert_conditions(ensemble: Ensemble, precision: str) -> _Conditions:
    trees, band = ensemble.trees, ensemble.inputs.zero_band
    value = trees.threshold
    if band:
        band_edge = np.where(value < 0, np.nextafter(-band, -np.inf), band)
        value = np.where(np.abs(value) <= band, band_edge, value)
    member_split, members, true_left = _convert_sets(ensemble)
    if (is_invalid := (members % 1 != 0) | (np.abs(members) >= MAX_MEMBER)).any():
        raise ModelError(
            f"a split tests for the category {members[is_invalid][0]}, and ONNX Runtime's sets "
            "hold only 32-bit integers; train on category codes, or compile the model"
        )
    if precision == "float32":
        value, is_representable = floor_to_float32(value), floor_to_float32(members) == members
        member_split, members = member_split[is_representable], members[is_representable]
    sizes = np.bincount(member_split, minlength=len(value))
    # ONNX Runtime rejects an empty set, so use `x < -inf`, which is also always false.
    set_mode = np.where(sizes, MEMBER, LESS)
    mode = np.where(ensemble.is_set_split, set_mode, LESS_OR_EQUAL).astype(np.uint8)
    value = np.where(ensemble.is_set_split, np.where(sizes, 0, -np.inf), value)
    members = members[np.argsort(member_split, kind="stable")]
    terminated = np.insert(members, np.cumsum(sizes[sizes > 0]), np.nan)
    return _Conditions(mode, value, true_left, terminated)


def _convert_sets(ensemble: Ensemble) -> tuple[Array, Array, Array]:
    """Return each set member's split, the members, and whether each split's set goes left.

    If unknown values count as missing, a split lists the side that missing values do not take.
    """
    trees = ensemble.trees
    member_split, members = compute_segment_ids(trees.set_start), trees.set_values
    true_left = np.ones(len(trees.signal), bool)
    for index, signal in enumerate(ensemble.signals):
        if not isinstance(signal, Category) or signal.known is None:
            continue
        known, splits = np.unique(signal.known), np.flatnonzero(trees.signal == index)
        is_selected = trees.signal[member_split] == index
        is_known = is_selected & np.isin(members, known)
        goes_left = np.zeros((len(splits), len(known)), bool)
        split_indices = np.searchsorted(splits, member_split[is_known])
        goes_left[split_indices, np.searchsorted(known, members[is_known])] = True
        true_left[splits] = ~trees.missing_left[splits]
        split, index = np.nonzero(goes_left == true_left[splits, None])
        member_split = np.append(member_split[~is_selected], splits[split])
        members = np.append(members[~is_selected], known[index])
    return member_split, members, true_left
