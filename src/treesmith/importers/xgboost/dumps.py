"""XGBoost's text and JSON dumps. They contain only trees; `dump_config` supplies the rest."""

import re
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from treesmith.errors import DataError, ModelError
from treesmith.importers.options import select_round_count
from treesmith.importers.tree_lists import TreeLists
from treesmith.importers.validation import check_size
from treesmith.importers.xgboost.dump_config import DumpConfig, read_dump_config
from treesmith.importers.xgboost.dump_nodes import DumpNode, read_nodes
from treesmith.importers.xgboost.features import make_inputs
from treesmith.importers.xgboost.translate import build_ensemble, get_missing_value
from treesmith.importers.xgboost.trees import read_trees
from treesmith.model.arrays import check_model
from treesmith.model.ensemble import Ensemble
from treesmith.model.signature import Origin
from treesmith.options import LoadOptions

OVERFLOWED_THRESHOLDS = (-(2**31), 2**31 - 1)
"""Before version 3.5, out-of-range integer thresholds are dumped as these. No float is."""
MAX_INFERRED_FEATURES = 2**16
"""Bounds the memory that one large feature index in a dump can cause to be allocated."""


def from_bytes(content: bytes, options: LoadOptions) -> Ensemble:
    trees = read_nodes(content)
    leaf_size = max(len(node.leaf) for node in trees[0]) or 1
    config = read_dump_config(options, leaf_size)
    output_count = len(config.base_scores)
    parallel_count, group_count = _get_round_shape(trees, config, leaf_size)
    round_size = parallel_count * group_count
    stored_rounds = len(trees) // round_size
    rounds = select_round_count(options, stored_rounds)
    feature_names = list(options.get("feature_names") or ())
    columns, feature_count = _find_columns(trees, feature_names, config)
    check_size(feature_count, output_count)
    trees = trees[: rounds * round_size]
    lists = TreeLists([_to_tree_lists(nodes, columns, leaf_size) for nodes in trees])
    tree_output = np.arange(len(trees)) // parallel_count % group_count
    forest = read_trees(lists, tree_output, feature_count, leaf_size, get_missing_value(options))
    is_from_matrix = all(name == f"f{index}" for name, index in columns.items())
    inputs = make_inputs(feature_count, [], forest.signals, is_from_matrix)
    features = list(inputs.features)
    for name in _find_integer_features(trees):
        features[columns[name]] = replace(features[columns[name]], integers_only=True)
    inputs = replace(inputs, features=tuple(features))
    base_margins = config.objective.compute_base_margins(config.base_scores)
    origin = Origin("XGBoost", config.version, config.objective.name, rounds, stored_rounds)
    return build_ensemble(inputs, forest, config.objective, base_margins, origin)


def _get_round_shape(
    trees: list[list[DumpNode]], config: DumpConfig, leaf_size: int
) -> tuple[int, int]:
    """Return the number of parallel trees per output group, and of groups, in one round."""
    output_count = len(config.base_scores)
    if len(trees) != config.tree_count:
        raise ModelError(
            f"the dump has {len(trees):,} trees, but config or tree_count states "
            f"{config.tree_count:,}; it is cut short or from another model, so dump it again"
        )
    parallel_count, group_count = config.parallel_tree_count or 1, output_count // leaf_size
    if (
        leaf_size not in (1, output_count)
        or parallel_count < 1
        or len(trees) % (parallel_count * group_count)
    ):
        raise DataError(
            f"{len(trees):,} trees with {leaf_size} values per leaf are not whole rounds for "
            f"{output_count} outputs; check config, or base_score and classes"
        )
    if config.parallel_tree_count is None and _has_parallel_trees(trees, group_count):
        raise DataError(
            "consecutive trees of the dump are similar, as with num_parallel_tree, so it is "
            "unclear which output each feeds; give the option config, the result of "
            "booster.save_config()"
        )
    return parallel_count, group_count


def _has_parallel_trees(trees: list[list[DumpNode]], group_count: int) -> bool:
    """Guess whether most of the first trees split their root as the previous tree does.

    A forest's consecutive trees fit the same gradients; otherwise each fits another output's.
    """
    if not 1 < group_count < len(trees):
        return False
    roots = map(_describe_root, trees[: 2 * group_count])
    match_count = sum(bool(root) and root == following for root, following in pairwise(roots))
    return match_count >= group_count


def _describe_root(nodes: list[DumpNode]) -> tuple[str, bool] | None:
    """Return the root's feature, and whether the mean leaf value is greater on its yes side."""
    root = nodes[0]
    leaf_values: tuple[list[float], list[float]] = [], []
    is_yes_side = {root.yes: True, root.no: False}
    for node in nodes[1:]:  # Parents precede their children.
        side = is_yes_side[node.yes] = is_yes_side[node.no] = is_yes_side.get(node.nodeid, False)
        leaf_values[side].extend(node.leaf)
    if root.split is None or not all(leaf_values):
        return None
    return root.split, bool(np.mean(leaf_values[True]) > np.mean(leaf_values[False]))


def _find_columns(
    trees: list[list[DumpNode]], feature_names: list[str], config: DumpConfig
) -> tuple[dict[str, int], int]:
    """Return the column of each feature that the dump splits on, and the number of features."""
    used = {node.split for nodes in trees for node in nodes if node.split is not None}
    name_indices = {name: index for index, name in enumerate(feature_names)}
    if name_indices and used <= name_indices.keys():
        columns = {name: name_indices[name] for name in used}
    elif all(re.fullmatch(r"f?[0-9]{1,10}", name) for name in used):
        columns = {name: int(name.removeprefix("f")) for name in used}
    elif name_indices:
        raise DataError(
            f"the dump splits on {min(used - name_indices.keys())!r}; add it to feature_names"
        )
    else:
        raise DataError(
            "an XGBoost dump names its features but omits their order; give the option "
            "feature_names"
        )
    min_count = max(columns.values(), default=0) + 1
    feature_count = config.feature_count or len(name_indices) or min_count
    if not (config.feature_count or name_indices) and min_count > MAX_INFERRED_FEATURES:
        raise DataError(
            f"the dump splits on feature {min_count - 1:,}, and at most {MAX_INFERRED_FEATURES:,} "
            "features are inferred from a dump; give the option config or feature_names"
        )
    if feature_count < min_count:
        raise DataError(
            f"the dump splits on feature {min_count - 1:,}, but config or feature_names has only "
            f"{feature_count:,} features; give those of the model that was dumped"
        )
    return columns, feature_count


def _find_integer_features(trees: list[list[DumpNode]]) -> set[str]:
    """Return the features that may be typed `int`, whose thresholds a dump rounds up.

    A dump omits the types, so these are the features with only integer thresholds.
    """
    maybe_rounded, fractional = set(), set()
    for node in (node for nodes in trees for node in nodes):
        if node.split is None or not isinstance(threshold := node.split_condition, float):
            continue
        if threshold in OVERFLOWED_THRESHOLDS:
            raise ModelError(
                f"a threshold of the integer feature {node.split!r} overflowed 32 bits in the "
                "dump; use booster.save_model('model.json')"
            )
        if np.isfinite(threshold) and not threshold.is_integer():
            fractional.add(node.split)
        elif abs(threshold) <= 2**23:  # Any greater float32 is an integer already.
            maybe_rounded.add(node.split)
    return maybe_rounded - fractional


def _to_tree_lists(
    nodes: list[DumpNode], columns: dict[str, int], leaf_size: int
) -> dict[str, Any]:
    """Convert a tree to a model file's lists, closing the gaps that pruning leaves in node ids."""
    nodes = sorted(nodes, key=lambda node: node.nodeid)
    indices = {node.nodeid: index for index, node in enumerate(nodes)}
    check_model(len(indices) == len(nodes), "a tree has duplicate node ids")
    check_model(nodes[0].nodeid == 0, f"a tree's first node id is {nodes[0].nodeid}, not 0")
    rows, sets = [], {}
    for index, node in enumerate(nodes):
        if node.split is None:
            check_model(len(node.leaf) == leaf_size, "its leaves differ in size")
            rows.append((-1, -1, 0, node.leaf[0], False, False))
            continue
        check_model(not node.leaf, "a split has a leaf value")
        if node.split_condition is None:
            raise ModelError(
                f"the dump omits the threshold of the indicator feature {node.split!r}; "
                "use booster.save_model('model.json')"
            )
        left, right, condition = node.yes, node.no, node.split_condition
        if isinstance(condition, list):
            left, right, sets[index], condition = right, left, condition, 0.0
        check_model(node.missing in (left, right), "a split sends missing values to neither child")
        check_model(left in indices and right in indices, "a split's child is outside its tree")
        children = indices[left], indices[right]
        default_left = node.missing == left
        rows.append((*children, columns[node.split], condition, default_left, index in sets))
    names = "left_children right_children split_indices split_conditions default_left split_type"
    lists: dict[str, Any] = dict(zip(names.split(), zip(*rows, strict=True), strict=True))
    sizes = [len(members) for members in sets.values()]
    return lists | {
        "id_in_dump": list(indices),
        "base_weights": [value for node in nodes for value in node.leaf or [0.0] * leaf_size],
        "sum_hessian": [node.cover for node in nodes],
        "loss_changes": [node.gain if node.split is not None else 0.0 for node in nodes],
        "categories_nodes": list(sets),
        "categories_sizes": sizes,
        "categories_segments": np.cumsum([0, *sizes])[:-1],
        "categories": [code for members in sets.values() for code in members],
    }
