"""Reads ONNX's three tree operators into one representation."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import repeat
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from treesmith.errors import ModelError
from treesmith.importers.validation import build_damage_error, reject_unknown_fields
from treesmith.model.arrays import Array, check_indices, check_model, is_in_range
from treesmith.model.signature import Value

Mode = IntEnum("Mode", "LEQ LT GTE GT EQ NEQ MEMBER LEAF", start=0)
MODES = {f"BRANCH_{mode.name}".encode(): mode.value for mode in Mode} | {b"LEAF": Mode.LEAF.value}
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
# In ONNX Runtime's order. The standard has SOFTMAX before LOGISTIC.
TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT")


@dataclass(frozen=True)
class Branches:
    """A child or root `c` is branch `c`, or leaf `~c` if negative. Leaves may be shared."""

    roots: Array
    feature: Array
    mode: Array
    value: Array
    missing_true: Array
    children: Array
    """(branches, 2): the true child and the false child."""
    member_owner: Array
    members: Array
    """The concatenated sets of MEMBER conditions. `member_owner` is each value's branch."""
    leaf_id: Array


@dataclass(frozen=True)
class Weights:
    """Sparse leaf values: `leaf[i]` adds `value[i]` to `target[i]`."""

    leaf: Array
    target: Array
    value: Array


@dataclass(frozen=True)
class Operator:
    name: str
    branches: Branches
    weights: Weights
    targets: int
    aggregate: str
    transform: str
    base: Array
    classes: tuple[Value, ...] | None = None


class Attributes:
    """A node's attributes. Tracks which were read, so that unknown ones can be rejected."""

    def __init__(self, node: onnx.NodeProto) -> None:
        self._owner = node.op_type
        self._stored = {attribute.name: attribute for attribute in node.attribute}
        self._read: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._stored

    def get(self, name: str, default: Any = None) -> Any:
        """Return an attribute, which must have the type of `default` unless that is None."""
        self._read.add(name)
        if name not in self._stored:
            return default
        attribute = self._stored[name]
        check_model(not attribute.ref_attr_name, f"its attribute {name} is a reference")
        value = onnx.helper.get_attribute_value(attribute)
        value = value.decode() if isinstance(value, bytes) else value
        check_model(default is None or type(value) is type(default), f"{name} has the wrong type")
        return value

    def read_strings(self, name: str) -> Sequence[bytes]:
        self._read.add(name)
        return self._stored[name].strings if name in self._stored else ()

    def read_integers(self, name: str) -> Array:
        self._read.add(name)
        return np.array(self._stored[name].ints if name in self._stored else (), np.int64)

    def read_floats(self, name: str) -> Array:
        """Read the list or tensor `name`, or its double-precision variant `name_as_tensor`."""
        self._read |= {name, f"{name}_as_tensor"}
        attribute = self._stored.get(f"{name}_as_tensor") or self._stored.get(name)
        if attribute is None:
            return np.empty(0)
        check_model(attribute.t.data_type != onnx.TensorProto.STRING, f"its {name} is not numeric")
        values = as_array(attribute.t) if attribute.HasField("t") else attribute.floats
        return np.array(values, np.float64).ravel()

    def reject_unread(self, *ignored: str) -> None:
        reject_unknown_fields(self._stored, (*self._read, *ignored), self._owner)


def as_array(tensor: onnx.TensorProto) -> Array:
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise ModelError(
            "the ONNX model keeps tensors in other files; pass onnx.load(path), or save it whole"
        )
    data_type = tensor.data_type
    check_model(
        data_type in onnx.helper.get_all_tensor_dtypes(), f"the type {data_type} is unknown"
    )
    try:
        return numpy_helper.to_array(tensor)
    except ValueError as error:
        raise build_damage_error(f"a tensor does not fit its shape ({error!s:.200})") from error


def read_operator(node: onnx.NodeProto) -> Operator:
    attributes = Attributes(node)
    if node.op_type == "TreeEnsemble":
        operator = _read_tree_ensemble(attributes)
    else:
        operator = _read_legacy_operator(node.op_type, attributes)
    attributes.reject_unread("nodes_hitrates", "nodes_hitrates_as_tensor")
    branches, weights = operator.branches, operator.weights
    check_model(operator.aggregate in AGGREGATES, f"unknown aggregation {operator.aggregate!r}")
    check_model(operator.transform in TRANSFORMS, f"unknown transform {operator.transform!r}")
    check_model(branches.roots.size, "it has no trees")
    _check_same_length(branches.feature, branches.mode, branches.value, branches.missing_true)
    _check_same_length(branches.feature, branches.children)
    _check_same_length(weights.leaf, weights.target, weights.value)
    check_indices(weights.target, operator.targets, "weight", "target")
    return operator


def _read_tree_ensemble(attributes: Attributes) -> Operator:
    mode = attributes.read_floats("nodes_modes").astype(np.int8)
    check_indices(mode, Mode.LEAF, "split", "mode")
    values = attributes.read_floats("leaf_weights")
    sides = []
    for side in ("true", "false"):
        child = attributes.read_integers(f"nodes_{side}nodeids")
        is_leaf = attributes.read_integers(f"nodes_{side}leafs") != 0
        _check_same_length(child, is_leaf, mode)
        check_indices(child[is_leaf], len(values), "leaf reference", f"{side} child")
        check_indices(child[~is_leaf], len(mode), "split reference", f"{side} child")
        sides.append(np.where(is_leaf, ~child, child))
    roots = attributes.read_integers("tree_roots")
    check_indices(roots, len(mode), "tree", "root")
    members = attributes.read_floats("membership_values")
    is_terminator, set_splits = np.isnan(members), np.flatnonzero(mode == Mode.MEMBER)
    set_index = np.cumsum(is_terminator)[~is_terminator]
    check_indices(set_index, len(set_splits), "membership value", "set")
    aggregate = attributes.get("aggregate_function", 1)
    transform = attributes.get("post_transform", 0)
    # A single-leaf tree is written as a split with that leaf on both sides.
    is_single_leaf = (sides[0] == sides[1]) & (sides[0] < 0)
    return Operator(
        "TreeEnsemble",
        Branches(
            roots=np.where(is_single_leaf, sides[0], range(len(mode)))[roots],
            feature=attributes.read_integers("nodes_featureids"),
            mode=mode,
            value=attributes.read_floats("nodes_splits"),
            missing_true=_read_missing_true(attributes, len(mode)),
            children=np.column_stack(sides),
            member_owner=set_splits[set_index],
            members=members[~is_terminator],
            leaf_id=np.arange(len(values)),
        ),
        Weights(np.arange(len(values)), attributes.read_integers("leaf_targetids"), values),
        attributes.get("n_targets", 0),
        dict(enumerate(AGGREGATES)).get(aggregate, aggregate),
        dict(enumerate(TRANSFORMS)).get(transform, transform),
        base=np.empty(0),
    )


def _read_legacy_operator(name: str, attributes: Attributes) -> Operator:
    """Read a regressor or classifier, whose nodes are identified by tree id and node id."""
    tree, node = (
        attributes.read_integers("nodes_treeids"),
        attributes.read_integers("nodes_nodeids"),
    )
    mode = np.fromiter(map(MODES.get, attributes.read_strings("nodes_modes"), repeat(-1)), np.int8)
    check_model(is_in_range(mode, len(Mode)) and Mode.MEMBER not in mode, "a node mode is unknown")
    _check_same_length(tree, node, mode)
    check_model(tree.size, "it has no trees")
    node_index = _NodeIndex(tree, node)
    is_branch = mode != Mode.LEAF
    reference = np.where(is_branch, np.arange(len(mode)), ~np.arange(len(mode)))
    children = np.zeros((len(mode), 2), np.int64)
    for column, side in enumerate(("true", "false")):
        child = attributes.read_integers(f"nodes_{side}nodeids")
        _check_same_length(child, mode)
        children[is_branch, column] = reference[
            node_index.find_nodes(tree[is_branch], child[is_branch])
        ]
    root_indices = np.flatnonzero(np.diff(tree, prepend=tree[0] - 1))
    check_model(len(np.unique(tree)) == len(root_indices), "a tree's nodes are not contiguous")

    classes: tuple[Value, ...] | None = None
    prefix = "target"
    if name == "TreeEnsembleClassifier":
        texts = [label.decode() for label in attributes.read_strings("classlabels_strings")]
        numbers = attributes.read_integers("classlabels_int64s").tolist()
        classes, prefix = tuple(texts or numbers), "class"
    leaf_ids = [attributes.read_integers(f"{prefix}_{ids}") for ids in ("treeids", "nodeids")]
    _check_same_length(*leaf_ids)
    return Operator(
        name,
        Branches(
            roots=reference[root_indices],
            feature=attributes.read_integers("nodes_featureids"),
            mode=mode,
            value=attributes.read_floats("nodes_values"),
            missing_true=_read_missing_true(attributes, len(mode)),
            children=children,
            member_owner=np.empty(0, int),
            members=np.empty(0),
            leaf_id=node,
        ),
        Weights(
            node_index.find_nodes(*leaf_ids),
            attributes.read_integers(f"{prefix}_ids"),
            attributes.read_floats(f"{prefix}_weights"),
        ),
        attributes.get("n_targets", 0) if classes is None else len(classes),
        attributes.get("aggregate_function", "SUM") if classes is None else "SUM",
        attributes.get("post_transform", "NONE"),
        attributes.read_floats("base_values"),
        classes,
    )


class _NodeIndex:
    """Maps (tree id, node id) pairs to node indices."""

    def __init__(self, tree: Array, node: Array) -> None:
        keys = self._make_keys(tree, node)
        self._order = np.argsort(keys, kind="stable")
        self._keys = keys[self._order]
        check_model((self._keys[1:] > self._keys[:-1]).all(), "two nodes have the same id")

    def find_nodes(self, tree: Array, node: Array) -> Array:
        keys = self._make_keys(tree, node)
        positions = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        check_model((self._keys[positions] == keys).all(), "it refers to an undefined node")
        return self._order[positions]

    @staticmethod
    def _make_keys(tree: Array, node: Array) -> Array:
        check_indices(tree, 2**31, "node", "tree id")
        check_indices(node, 2**31, "node", "node id")
        return tree << 32 | node


def _read_missing_true(attributes: Attributes, count: int) -> Array:
    flags = attributes.read_integers("nodes_missing_value_tracks_true")
    return flags == 1 if flags.size else np.zeros(count, bool)


def _check_same_length(*arrays: Array) -> None:
    check_model(len({len(array) for array in arrays}) == 1, "its attributes differ in length")
