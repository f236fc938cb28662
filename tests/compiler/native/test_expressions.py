"""Composites' expressions and mixed-precision accumulators, on every kernel and variant."""

from dataclasses import replace

import numpy as np
import pytest

from tests.compiler.native.test_kernels import KERNELS, build_forced, list_supported, score_rows
from tests.support.random_composites import add_expression, pad_leaves
from tests.support.random_models import generate_ensemble
from treesmith.compiler.native.build import build_library
from treesmith.compiler.native.expression_check import compute_expected_results
from treesmith.errors import DataError, ModelError
from treesmith.model import reference
from treesmith.model.boundary_inputs import generate_boundary_inputs
from treesmith.runtime.abi import Result


def generate_mixed(float32_count=2, **shape):
    """Its float64 leaves are not exact in float32, so a missing rounding shows."""
    ensemble = generate_ensemble(
        **{"outputs": 3, "zero_missing": False} | shape, precision="float64"
    )
    if shape.get("trees"):
        trees = replace(ensemble.trees, output=np.sort(ensemble.trees.output))
        ensemble = pad_leaves(replace(ensemble, trees=trees))
    return add_expression(ensemble, float32_count=float32_count)


COMPOSITES = {
    "float32 sums, float64 results": add_expression(generate_ensemble(outputs=4)),
    "float64 sums, float32 results": add_expression(
        generate_ensemble(outputs=2, precision="float64"), 1, "float32"
    ),
    "vector leaves": add_expression(generate_ensemble(outputs=5, vector=True), 2, "float32"),
    "padded leaves": add_expression(pad_leaves(generate_ensemble(outputs=3), 3), 3),
    "mixed members": generate_mixed(),
    "mixed members with padded leaves": generate_mixed(trees=150),
    "mixed vector leaves": generate_mixed(vector=True),
    "mixed linear leaves": generate_mixed(linear=True),
    "one oblivious float32 member": generate_mixed(1, outputs=1, oblivious=True),
}


def strip_expression(ensemble):
    return replace(ensemble, expression=None, label=None)


@pytest.mark.parametrize("name", COMPOSITES)
def test_arithmetic_is_exact_on_each_kernel(name):
    ensemble = COMPOSITES[name]
    rows = generate_boundary_inputs(ensemble, 581, "float32", seed=1).clip(-64, 64)
    with np.errstate(over="ignore"):
        expected = {
            Result.RAW: reference.predict_raw(ensemble, rows),
            Result.PREDICTION: reference.predict(ensemble, rows),
            Result.CLASS_INDEX: reference.predict_class_index(ensemble, rows),
            Result.LEAVES: reference.predict_leaves(ensemble, rows),
        }
    for kernel in list_supported(ensemble, KERNELS):
        library = build_forced(ensemble, kernel)
        for variant in library.iter_variants():
            for result, values in expected.items():
                actual = score_rows(library, ensemble, rows, result, "float32")
                np.testing.assert_array_equal(actual, values, f"{kernel}, {variant}", strict=True)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_every_operator_and_link_in_both_precisions(precision, seed):
    bare = generate_ensemble(seed, outputs=3, trees=3, precision=precision)
    ensemble = add_expression(bare, seed, is_exact=False)
    rows = generate_boundary_inputs(ensemble, 200, seed=1)
    actual = score_rows(build_library(ensemble), ensemble, rows, Result.PREDICTION)
    is_close = np.isclose(actual, reference.predict(ensemble, rows), 1e-4, 1e-5, equal_nan=True)
    # Some compositions are ill-conditioned for a few rows.
    assert is_close.mean(axis=0).min() > 0.97


def test_the_self_check_tolerates_only_transcendental_functions():
    accumulators = np.random.default_rng(0).normal(size=(50, 3))
    for is_exact in (True, False):
        expression = add_expression(generate_ensemble(outputs=3), is_exact=is_exact).expression
        results = compute_expected_results(expression, accumulators)
        assert not results[Result.RAW][1].any()
        assert results[Result.PREDICTION][1].any() != is_exact
        assert np.median(results[Result.PREDICTION][1]) < 1e-5


@pytest.mark.parametrize("name", [name for name in COMPOSITES if "linear" not in name])
def test_shap_values_are_weighted_as_the_raw_scores(name):
    ensemble = COMPOSITES[name]
    bare, expression = strip_expression(ensemble), ensemble.expression
    rows = generate_boundary_inputs(ensemble, 67)
    members, actual = (
        score_rows(build_library(model, explain=True), model, rows, Result.CONTRIBUTIONS).reshape(
            len(rows), model.output_count, -1
        )
        for model in (bare, ensemble)
    )
    count = bare.accumulator_count
    responses = expression.evaluate(np.eye(count + 1, count), expression.raw)
    expected = (responses[:-1] - responses[-1]).T @ members
    expected[..., -1] += responses[-1]
    assert actual.dtype == expression.precision
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_shap_values_of_a_nonlinear_raw_score_are_refused():
    ensemble = COMPOSITES["vector leaves"]
    expression = replace(ensemble.expression, raw=ensemble.expression.prediction)
    with pytest.raises(ModelError, match=r"raw score \(a weighted sum\) is not a weighted sum"):
        build_library(replace(ensemble, expression=expression), explain=True)


def test_an_offset_is_refused():
    ensemble = COMPOSITES["vector leaves"]
    rows, offset = np.zeros((1, 5)), np.zeros((1, ensemble.output_count))
    with pytest.raises(DataError, match="takes no offset"):
        score_rows(build_library(ensemble), ensemble, rows, Result.RAW, offset=offset)
