"""Parses LightGBM's `dump_model` JSON, flattening its nested trees to the text format's lists."""

from typing import Any, Literal

import msgspec
import numpy as np

from treesmith.errors import ModelError
from treesmith.importers.lightgbm.stored import StoredModel
from treesmith.importers.lightgbm.trees import CATEGORICAL, DEFAULT_LEFT
from treesmith.importers.parsing import Int32, decode_nested_json
from treesmith.importers.tree_lists import TreeLists
from treesmith.importers.validation import convert_field, reject_unknown_fields
from treesmith.model.arrays import check_indices, check_model
from treesmith.model.signature import Value


class Split(msgspec.Struct, gc=False):
    split_index: Int32
    split_feature: Int32
    threshold: float | str
    decision_type: Literal["<=", "=="]
    default_left: bool
    missing_type: Literal["None", "Zero", "NaN"]
    left_child: dict[str, object]
    right_child: dict[str, object]
    split_gain: float | None = None


class Leaf(msgspec.Struct, gc=False):
    leaf_value: float
    leaf_index: Int32 = 0
    leaf_count: int | None = None
    leaf_const: float | None = None
    leaf_features: tuple[Int32, ...] = ()
    leaf_coeff: tuple[float, ...] = ()


class FeatureInfo(msgspec.Struct):
    min_value: int | float
    max_value: int | float
    values: list[Int32]


class Dump(msgspec.Struct):
    """The fields that are not header lines in the text format."""

    tree_info: list[dict[str, object]]
    feature_names: list[str]
    feature_infos: dict[str, FeatureInfo] | None = None
    pandas_categorical: list[list[Value]] | None = None
    name: object = None
    feature_importances: object = None


NODE_FIELDS = frozenset({
    *Split.__struct_fields__, *Leaf.__struct_fields__,
    "internal_value", "internal_weight", "internal_count", "leaf_weight",
})  # fmt: skip
TREE_FIELDS = ("tree_index", "num_leaves", "num_cat", "shrinkage", "tree_structure")
DECISION_TYPES = {"<=": 0, "==": CATEGORICAL}
MISSING_TYPES = {"None": 0, "Zero": 1 << 2, "NaN": 2 << 2}
MAX_MAGNITUDE = 1e300
"""A dump clips thresholds and feature ranges to this."""


def read_dump(content: bytes) -> StoredModel:
    fields = decode_nested_json(content)
    dump = convert_field(fields, Dump, "dump")
    if "average_output" not in fields:
        raise ModelError(
            "this dump is from a LightGBM so old that it omits the objective; "
            "use booster.save_model('model.txt')"
        )
    header = {name: str(fields[name]) for name in fields.keys() - Dump.__struct_fields__}
    if not fields["average_output"]:
        del header["average_output"]
    trees = [_flatten_tree(tree) for tree in dump.tree_info]
    names = dump.feature_names
    features = np.array([feature for tree in trees for feature in tree["split_feature"]])
    check_indices(features, len(names), "split", "feature")
    infos = _infer_feature_infos(trees, names) if dump.feature_infos is None else dump.feature_infos
    _restore_infinities(trees, names, infos)
    has_categories = "pandas_categorical" in fields
    return StoredModel(
        header=header,
        feature_names=names,
        feature_infos=[_format_info(infos.get(name)) for name in names],
        pandas_categorical=(dump.pandas_categorical or []) if has_categories else None,
        trees=TreeLists(trees),
    )


def _format_info(info: FeatureInfo | None) -> str:
    if info is None:
        return "none"
    return ":".join(map(str, info.values)) or f"[{info.min_value}:{info.max_value}]"


def _restore_infinities(
    trees: list[dict[str, Any]], names: list[str], infos: dict[str, FeatureInfo]
) -> None:
    """Restore thresholds that were clipped from infinity, unless training values were as large."""
    for tree in trees:
        thresholds = tree["threshold"]
        for index in np.flatnonzero(np.abs(thresholds) >= MAX_MAGNITUDE):
            name = names[tree["split_feature"][index]]
            if thresholds[index] < 0 or (name in infos and infos[name].max_value >= MAX_MAGNITUDE):
                raise ModelError(
                    f"the dump clips a threshold of the feature {name!r} to 1e300; "
                    "use booster.save_model('model.txt')"
                )
            thresholds[index] = np.inf


def _infer_feature_infos(trees: list[dict[str, Any]], names: list[str]) -> dict[str, FeatureInfo]:
    """Find the categorical features from the splits. Dumps before version 3 omit feature_infos."""
    return {
        names[feature]: FeatureInfo(-1, -1, [-1])
        for tree in trees
        for feature, decision in zip(tree["split_feature"], tree["decision_type"], strict=True)
        if decision & CATEGORICAL
    }


def _flatten_tree(tree: dict[str, object]) -> dict[str, Any]:
    reject_unknown_fields(tree, TREE_FIELDS, "a LightGBM tree")
    nodes = [_convert_node(convert_field(tree.get("tree_structure"), dict[str, object], "tree"))]
    splits: dict[int, tuple[Split, int, int]] = {}
    leaves: dict[int, Leaf] = {}
    for node in nodes:
        if isinstance(node, Leaf):
            leaves[node.leaf_index] = node
        else:
            left, right = _convert_node(node.left_child), _convert_node(node.right_child)
            splits[node.split_index] = node, _get_reference(left), _get_reference(right)
            nodes += (left, right)
    check_model(
        len(splits) + len(leaves) == len(nodes)
        and all(table.keys() == set(range(len(table))) for table in (splits, leaves)),
        "a tree's split_index or leaf_index values are not consecutive",
    )
    return (
        {"num_leaves": [tree.get("num_leaves")]}
        | _collect_split_lists([splits[index] for index in range(len(splits))])
        | _collect_leaf_lists([leaves[index] for index in range(len(leaves))])
    )


def _convert_node(fields: dict[str, object]) -> Split | Leaf:
    if not NODE_FIELDS.issuperset(fields):
        reject_unknown_fields(fields, NODE_FIELDS, "a LightGBM node")
    if "split_index" in fields:
        return convert_field(fields, Split, "split")
    return convert_field(fields, Leaf, "leaf")


def _get_reference(node: Split | Leaf) -> int:
    return node.split_index if isinstance(node, Split) else ~node.leaf_index


def _collect_split_lists(splits: list[tuple[Split, int, int]]) -> dict[str, Any]:
    """Convert splits, each with the references of its left and right children, to lists."""
    decisions, thresholds, sets = [], [], []
    for split, _, _ in splits:
        decision_type = DECISION_TYPES[split.decision_type]
        if decision_type == CATEGORICAL:
            codes = [code for code in str(split.threshold).split("||") if code]
            sets.append(convert_field(codes, list[Int32], "category set"))
            thresholds.append(0.0)
        else:
            thresholds.append(convert_field(split.threshold, float, "threshold"))
        default = DEFAULT_LEFT if split.default_left else 0
        decisions.append(decision_type | default | MISSING_TYPES[split.missing_type])
    return {
        "split_feature": [split.split_feature for split, _, _ in splits],
        "split_gain": [split.split_gain for split, _, _ in splits if split.split_gain is not None],
        "decision_type": decisions,
        "threshold": thresholds,
        "left_child": [left for _, left, _ in splits],
        "right_child": [right for _, _, right in splits],
        "set_sizes": [len(codes) for codes in sets],
        "set_values": [code for codes in sets for code in codes],
    }


def _collect_leaf_lists(leaves: list[Leaf]) -> dict[str, Any]:
    lists: dict[str, Any] = {
        name: [getattr(leaf, name) for leaf in leaves]
        for name in ("leaf_value", "leaf_count", "leaf_const")
        if any(getattr(leaf, name) is not None for leaf in leaves)
    }
    if "leaf_const" in lists:
        lists["is_linear"] = [1]
        lists["num_features"] = [len(leaf.leaf_features) for leaf in leaves]
        lists["leaf_features"] = [feature for leaf in leaves for feature in leaf.leaf_features]
        lists["leaf_coeff"] = [value for leaf in leaves for value in leaf.leaf_coeff]
    return lists
