import dataclasses

import numpy as np
import pytest

from tests.support.random_models import generate_ensemble
from treesmith import TreesmithError
from treesmith.model import reference
from treesmith.model.ensemble import Aggregation, Ensemble, LabelRule, Output
from treesmith.model.nodes import Nodes
from treesmith.model.signals import Category, Number
from treesmith.model.signature import Feature, Inputs, Origin, Signature

# x <= 1 ? (kind in {0, 2} ? 10 : 20) : 30, with nodes out of order and one unreachable.
NODES = Nodes(
    tree_sizes=np.array([6]),
    tree_output=np.array([0]),
    left=np.array([3, -1, -1, 5, -1, -1]),
    right=np.array([1, -1, -1, 4, -1, -1]),
    signal=np.array([0, 0, 99, 1, 0, 0]),
    threshold=np.array([1.0, 0, 0, 0, 0, 0]),
    missing_left=np.array([False, False, False, True, False, False]),
    value=np.array([0.0, 30, 99, 0, 20, 10]),
    set_start=np.array([0, 0, 0, 0, 2, 2, 2]),
    set_values=np.array([0.0, 2.0]),
)
MODEL = Ensemble(
    Inputs((Feature("x"), Feature("kind", "category", ("a", "b", "c"))), True, "float32"),
    (Number(0), Category(1, "toward_zero")),
    NODES.to_trees(),
    Aggregation("float64", np.array([0.5])),
    Output(),
    LabelRule("above", "raw", 15.0, ("low", "high")),
    Origin("tests"),
)


def test_a_small_tree_gives_the_worked_answers():
    rows = np.array([[1, 0], [1, 1], [1.5, 0], [np.nan, 0], [0, np.nan], [0, -0.5], [0, 7]])
    assert reference.predict_raw(MODEL, rows).ravel().tolist() == [
        10.5, 20.5, 30.5, 30.5, 10.5, 10.5, 20.5,
    ]  # fmt: skip
    assert reference.predict_leaves(MODEL, rows).ravel().tolist() == [5, 4, 1, 1, 5, 5, 4]
    assert reference.predict_class_index(MODEL, rows).ravel().tolist() == [0, 1, 1, 1, 0, 0, 1]


def test_input_is_cast_before_it_is_compared():
    assert reference.predict_raw(MODEL, np.array([[1 + 1e-12, 0]])).item() == 10.5


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"left": np.array([3, -1, -1, 0, -1, -1])}, "two parents"),
        ({"right": np.array([3, -1, -1, 4, -1, -1])}, "two parents"),
        ({"right": np.array([6, -1, -1, 4, -1, -1])}, "outside its tree"),
        ({"threshold": np.full(6, np.nan)}, "is NaN"),
        ({"value": np.zeros(5)}, "has shape"),
    ],
)
def test_malformed_trees_are_refused(change, fault):
    with pytest.raises(TreesmithError, match=fault):
        dataclasses.replace(NODES, **change).to_trees()


def test_trees_that_are_not_in_order_are_refused():
    trees = generate_ensemble().trees
    with pytest.raises(TreesmithError, match=r"tree \d+: .* cannot span the leaves"):
        dataclasses.replace(trees, left=trees.right, right=trees.left)


def test_a_signature_survives_json():
    import json

    stored = json.loads(json.dumps(MODEL.signature.to_dict()))
    assert Signature.from_dict(stored) == MODEL.signature
