"""Every kernel of every variant gives the Shapley values that their definition gives."""

import dataclasses
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treesmith as ts
from tests.compiler.native.shap.brute_force import compute_by_enumeration
from tests.support.random_models import generate_ensemble, with_statistics
from treesmith.compiler.native.build import build_library
from treesmith.compiler.native.self_check import SelfCheck, as_chunk
from treesmith.compiler.native.shap.self_check import check_shap_values
from treesmith.model import reference
from treesmith.model.boundary_inputs import generate_boundary_inputs
from treesmith.model.ensemble import LabelRule
from treesmith.model.nodes import Nodes
from treesmith.runtime.abi import Result, from_buffer

TOLERANCE = {"float32": 2e-6, "float64": 1e-13}


def explain_rows(library, ensemble, rows, offset=None):
    shape = len(rows), ensemble.output_count, len(ensemble.inputs.features) + 1
    out = np.full(shape, np.nan, ensemble.aggregation.precision)
    return library.score(as_chunk(ensemble, rows, "float64"), Result.CONTRIBUTIONS, out, offset)


def assert_shapley(ensemble, count=70, compute_expected=compute_by_enumeration):
    rows = generate_boundary_inputs(ensemble, count, seed=1)
    expected = compute_expected(ensemble, rows)
    tolerance = TOLERANCE[ensemble.aggregation.precision] * max(np.abs(expected).max(), 1)
    library = build_library(ensemble, explain=True)
    for variant in library.iter_variants():
        single = np.concatenate([explain_rows(library, ensemble, row[None]) for row in rows[:8]])
        for values in explain_rows(library, ensemble, rows), single:
            np.testing.assert_allclose(
                values, expected[: len(values)], 0, tolerance, err_msg=variant
            )


def with_trees(ensemble, **changes):
    return dataclasses.replace(ensemble, trees=dataclasses.replace(ensemble.trees, **changes))


def with_rule(ensemble, label=None, **changes):
    aggregation = dataclasses.replace(ensemble.aggregation, **changes)
    return dataclasses.replace(ensemble, aggregation=aggregation, label=label)


@settings(max_examples=80)
@given(
    seed=st.integers(0, 10**6),
    count=st.sampled_from([1, 3, 4, 5, 15, 17, 63, 64, 65, 68, 130]),
    empty_fraction=st.sampled_from([0, 0.6]),
    shape=st.fixed_dictionaries(
        {
            "trees": st.integers(1, 5),
            "leaves": st.sampled_from([1, 2, 3, 8, 16, 33, 64]),
            "features": st.integers(1, 4),
            "thresholds": st.sampled_from([1, 3, 40]),
            "categories": st.sampled_from([0, 1, 9]),
            "outputs": st.integers(1, 3),
            "vector": st.booleans(),
            "oblivious": st.booleans(),
            "precision": st.sampled_from(["float32", "float64"]),
        }
    ),
)
def test_random_models_at_block_edges(seed, count, empty_fraction, shape):
    ensemble = generate_ensemble(seed, **shape)
    trees = ensemble.trees
    reached = np.random.default_rng(seed).random(len(trees.cover)) >= empty_fraction
    reached[trees.leaf_start[:-1]] = True
    assert_shapley(with_trees(ensemble, cover=trees.cover * reached), count)


@pytest.mark.parametrize(
    "shape",
    [
        dict(features=10, leaves=500, trees=2, precision="float64"),
        dict(features=2, leaves=40, trees=300, outputs=2),
        dict(features=6, leaves=1024, trees=2, oblivious=True, precision="float64"),
        dict(features=3, leaves=2048, trees=2, oblivious=True),
    ],
    ids=["several passes", "several stages", "the deepest table", "too deep for a table"],
)
def test_large_shapes(shape):
    assert_shapley(generate_ensemble(1, **shape), 9)


@pytest.mark.parametrize("oblivious", [False, True])
def test_a_statistic_divides_its_value_among_its_categories(oblivious):
    assert_shapley(with_statistics(generate_ensemble(oblivious=oblivious, trees=8)))


@pytest.mark.parametrize("oblivious", [False, True])
@pytest.mark.parametrize("vector", [False, True])
def test_hidden_sums_divisor_scale_and_bias(vector, oblivious):
    ensemble = generate_ensemble(outputs=2, vector=vector, oblivious=oblivious, trees=6)
    changes = dict(hidden=1, divisor=6.0, scale=-0.7, bias=np.array([5.0, 3.0]))
    assert_shapley(with_rule(ensemble, LabelRule("argmax", "raw"), **changes))


def test_subtrees_whose_leaves_agree():
    ensemble = generate_ensemble(outputs=3, vector=True, leaves=60, trees=6)
    assert_shapley(with_trees(ensemble, value=(ensemble.trees.value > 1.2) * [1, 1, 0]))


def test_a_rare_huge_leaf_does_not_blur_other_rows():
    ensemble = generate_ensemble(trees=4, leaves=30, features=3, seed=2)
    rows = generate_boundary_inputs(ensemble, 70, seed=1)
    reached = reference.find_leaves(ensemble, reference.read_signals(ensemble, rows))
    rare = np.setdiff1d(np.arange(len(ensemble.trees.value)), reached)[-1]
    value, cover = ensemble.trees.value.copy(), ensemble.trees.cover.copy()
    value[rare], cover[rare] = 1e6, 1e-6
    assert_shapley(with_trees(ensemble, value=value, cover=cover))


def generate_chain(length, features, precision):
    """Each split has a leaf on its left. Only the last leaf, at the far right, is worth 1."""
    ensemble = generate_ensemble(features=features, trees=1, precision=precision)
    node = np.arange(2 * length + 1)
    left = np.where((node % 2 == 0) & (node < 2 * length), node + 1, -1)
    nodes = Nodes(
        tree_sizes=np.array([len(node)]),
        tree_output=np.array([0]),
        left=left,
        right=left + 1,
        signal=node // 2 % features,
        threshold=np.zeros(len(node)),
        missing_left=np.zeros(len(node), bool),
        value=(node == node[-1]) * 1.0,
        cover=np.where(node == node[-1], 1, 0.5 / length),
    )
    return with_rule(dataclasses.replace(ensemble, trees=nodes.to_trees()), start=np.zeros(1))


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_a_path_of_many_features(precision):
    """One leaf's value function is a product, whose polynomial can be integrated term by term."""
    ensemble = generate_chain(41, 41, precision)
    weights = np.cumsum(ensemble.trees.cover[::-1])[::-1]
    fractions = weights[1:] / weights[:-1]

    def compute_by_subset_size(ensemble, rows):
        values = np.full((len(rows), 1, 42), fractions.prod())
        orders = [41 * math.comb(40, size) for size in range(41)]
        for row, passes in enumerate(~(reference.read_signals(ensemble, rows)[:, :41] <= 0)):
            for feature in range(41):
                sizes = [1.0]
                for other in np.delete(np.arange(41), feature):
                    sizes = np.convolve(sizes, [fractions[other], passes[other]])
                values[row, 0, feature] = (passes[feature] - fractions[feature]) * sum(
                    sizes / orders
                )
        return values

    assert_shapley(ensemble, 9, compute_by_subset_size)


def test_a_very_deep_tree():
    ensemble = generate_chain(3000, 2, "float64")
    values = ts.compile(ensemble, explain=True, cache=False).explain(np.ones((5, 2)))
    np.testing.assert_allclose(values, np.tile([1 / 6, 1 / 6, 2 / 3], (5, 1)), atol=1e-4)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_an_offset_moves_only_the_expected_value(precision):
    ensemble = with_rule(generate_ensemble(outputs=2, precision=precision), divisor=3.0, scale=2.0)
    library, rows = build_library(ensemble, explain=True), generate_boundary_inputs(ensemble, 66)
    offset = np.random.default_rng(0).normal(size=(66, 2))
    unshifted, moved = (explain_rows(library, ensemble, rows, item) for item in (None, offset))
    np.testing.assert_array_equal(moved[..., :-1], unshifted[..., :-1])
    raw = reference.predict_raw(ensemble, rows, offset)
    np.testing.assert_allclose(moved.sum(axis=2), raw, atol=1e-5)


@pytest.mark.parametrize("rows", [1, 64])
@pytest.mark.parametrize("shape", [dict(leaves=900), dict(leaves=2), dict(oblivious=True)])
def test_the_kernels_stay_within_their_workspace_and_expect_nothing_of_it(shape, rows):
    ensemble = generate_ensemble(precision="float64", features=12, **shape)
    library, x = build_library(ensemble, explain=True), generate_boundary_inputs(ensemble, rows)
    size, expected = (
        library.load_function("workspace_size")(rows),
        explain_rows(library, ensemble, x),
    )
    for _ in library.iter_variants():
        workspace, out = np.full(size + 8192, 0xFF, np.uint8), np.empty_like(expected)
        arguments = from_buffer(x), 1, *x.strides, rows, from_buffer(np.zeros(rows))
        buffers = from_buffer(out), from_buffer(workspace), size
        assert (
            library.load_function("predict_matrix")(*arguments, Result.CONTRIBUTIONS, *buffers) == 0
        )
        assert (workspace[size:] == 0xFF).all()
        np.testing.assert_allclose(out, expected, atol=1e-12)


def test_threads_change_nothing():
    ensemble = generate_ensemble(trees=100, leaves=64)
    predictor, rows = (
        ts.compile(ensemble, explain=True, cache=False),
        generate_boundary_inputs(ensemble, 3001),
    )
    np.testing.assert_array_equal(predictor.explain(rows, 3), predictor.explain(rows, 1))


def fill_leaves(value):
    return np.full(len(generate_ensemble().trees.value), value)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: with_trees(generate_ensemble(), cover=None), "does not store"),
        (lambda: with_trees(generate_ensemble(), cover=fill_leaves(0)), "does not store"),
        (lambda: with_trees(generate_ensemble(), cover=fill_leaves(-1)), "negative"),
        (lambda: with_trees(generate_ensemble(), value=fill_leaves(np.inf)[:, None]), "not finite"),
        (lambda: generate_ensemble(linear=True), "linear"),
        (lambda: generate_ensemble(method="median"), "median"),
        (lambda: generate_ensemble(method="max"), "max"),
        (lambda: generate_chain(1001, 1001, "float32"), "1,000 different features"),
    ],
)
def test_what_cannot_be_explained_is_refused_by_name(make, cause):
    with pytest.raises(ts.TreesmithError, match=f"cannot be explained: .*{cause}"):
        build_library(make(), explain=True)


def test_the_self_check_notices_wrong_values():
    library = build_library(generate_ensemble(seed=1), explain=True)
    with pytest.raises(ts.TreesmithError, match="wrong SHAP values"):
        check_shap_values(SelfCheck.from_ensemble(generate_ensemble(seed=2)), library)
