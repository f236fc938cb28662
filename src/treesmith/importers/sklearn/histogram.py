"""Converts the trees of HistGradientBoosting."""

from typing import Any

import numpy as np

from treesmith.importers.node_arrays import unpack_bitsets
from treesmith.importers.sklearn.columns import Columns
from treesmith.model.arrays import compute_offsets
from treesmith.model.nodes import Nodes
from treesmith.model.signals import Signal
from treesmith.model.signature import Inputs
from treesmith.model.trees import Trees

MAX_CODES = 256


def read_trees(model: Any, rounds: int) -> tuple[Inputs, tuple[Signal, ...], Trees]:
    predictors = [predictor for stage in model._predictors[:rounds] for predictor in stage]
    nodes = np.concatenate([predictor.nodes for predictor in predictors])
    sizes = np.array([len(predictor.nodes) for predictor in predictors])
    is_leaf = nodes["is_leaf"].astype(bool)
    is_set = nodes["is_categorical"].astype(bool) & ~is_leaf

    columns = Columns(model)
    signals = np.arange(len(columns))
    numbers = np.empty((0, MAX_CODES))
    if model._preprocessor is not None:
        # The preprocessor moves the categorical columns to the front.
        signals = np.argsort(~model.is_categorical_, kind="stable")
        encoded = model._preprocessor.named_transformers_["encoder"].categories_
        numbers = np.full((len(encoded), MAX_CODES), np.nan)
        for index, categories in enumerate(encoded):
            signals[index], known = columns.add_category(int(signals[index]), categories)
            numbers[index, : len(known)] = known

    bitsets = [predictor.raw_left_cat_bitsets for predictor in predictors]
    first_set = compute_offsets([len(bitset) for bitset in bitsets])[:-1].repeat(sizes)
    goes_left = unpack_bitsets(np.concatenate(bitsets)[(first_set + nodes["bitset_idx"])[is_set]])
    split, code = np.nonzero(goes_left)
    split = np.flatnonzero(is_set)[split]
    members = numbers[nodes["feature_idx"][split], code]
    is_known = ~np.isnan(members)
    trees = Nodes(
        tree_sizes=sizes,
        tree_output=np.arange(len(sizes)) % model.n_trees_per_iteration_,
        left=np.where(is_leaf, -1, nodes["left"].astype(np.int64)),
        right=nodes["right"].astype(np.int64),
        signal=signals[nodes["feature_idx"]],
        threshold=np.where(is_set, 0.0, nodes["num_threshold"]),
        missing_left=nodes["missing_go_to_left"],
        value=nodes["value"],
        set_start=compute_offsets(np.bincount(split[is_known], minlength=len(nodes))),
        set_values=members[is_known],
        cover=nodes["count"],
        gain=nodes["gain"],
    ).to_trees()
    return columns.make_inputs("float64"), columns.signals, trees
