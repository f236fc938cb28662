"""Estimators that average their trees: single trees, forests, bagging and IsolationForest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.ensemble._iforest import _average_path_length

from treesmith.errors import ModelError
from treesmith.importers.sklearn import attributes
from treesmith.importers.sklearn.classic import Member, read_trees
from treesmith.model.arrays import Array
from treesmith.model.ensemble import Aggregation, Ensemble, LabelRule, Output


def read_tree(model: Any) -> Ensemble:
    return _build_average(model, [Member(model, _get_leaf_values(model))])


def read_forest(model: Any) -> Ensemble:
    members = [Member(tree, _get_leaf_values(tree)) for tree in model.estimators_]
    return _build_average(model, members)


def read_bagging(model: Any) -> Ensemble:
    members = []
    for tree, columns in zip(
        attributes.get_member_trees(model), model.estimators_features_, strict=True
    ):
        value = _get_leaf_values(tree)
        if is_classifier(model):  # A tree's bootstrap sample may lack some classes.
            partial_value, value = value, np.zeros((len(value), model.n_classes_))
            value[:, tree.classes_] = partial_value
        members.append(Member(tree, value, columns))
    return _build_average(model, members)


def read_isolation_forest(model: Any) -> Ensemble:
    """Convert so that the raw score is `decision_function` and the prediction `score_samples`."""
    subsampled = model._max_features != model.n_features_in_
    members = []
    for index, tree in enumerate(model.estimators_):
        depth = model._decision_path_lengths[index] + model._average_path_length_per_tree[index]
        columns = model.estimators_features_[index] if subsampled else None
        members.append(Member(tree, (depth - 1.0)[:, None], columns))
    expected = len(members) * float(_average_path_length([model._max_samples])[0])
    aggregation = Aggregation(
        "float64",
        # With one row per sample, path lengths are 0, and scikit-learn defines that 0/0 as 1.
        start=np.array([0.0 if expected else 1.0]),
        divisor=-(expected or 1.0),
        curve="exp2",
        scale=-1.0,
        bias=np.array([-model.offset_]),
    )
    trees = read_trees(model, members, accepts_missing=True)
    output = Output(shift=float(model.offset_))
    label = LabelRule("above", "raw", attributes.JUST_BELOW_ZERO, (-1, 1))
    return Ensemble(*trees, aggregation, output, label, attributes.make_origin(model))


def _get_leaf_values(tree: Any) -> Array:
    if not is_classifier(tree):
        return tree.tree_.value[:, :, 0]
    if tree.n_outputs_ > 1:
        raise ModelError(
            "a scikit-learn classifier with several targets has a set of classes for each, which "
            "treesmith cannot represent; fit one classifier for each target"
        )
    return tree.tree_.value[:, 0, :]


def _build_average(model: Any, members: Sequence[Member]) -> Ensemble:
    leaf_size = members[0].value.shape[1]
    label = None
    if is_classifier(model):
        label = LabelRule("argmax", "raw", classes=attributes.read_classes(model))
    # The two classes' sums need not add up to exactly 1, so the label depends on both.
    hidden = int(label is not None and leaf_size == 2)
    trees = read_trees(model, members, attributes.supports_missing(members[0].estimator))
    mean = Aggregation("float64", np.zeros(leaf_size), divisor=float(len(members)), hidden=hidden)
    return Ensemble(*trees, mean, Output(), label, attributes.make_origin(model))
