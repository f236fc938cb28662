"""Compares a compiled model with its source library."""

import numpy as np

import treesmith as ts
from treesmith.compiler.native.self_check import as_chunk
from treesmith.importers.oracles import create_oracle
from treesmith.model.boundary_inputs import generate_boundary_inputs
from treesmith.runtime.abi import Result

TEST_ROW_COUNT = 200


def assert_matches(source, **options):
    """Compare on boundary inputs, in both precisions and on every variant.

    Returns the Predictor, and the last rows in the source library's input form.
    """
    ensemble, oracle = ts.load(source, **options), create_oracle(source, **options)
    predictor = ts.compile(ensemble, cache=False, all_variants=True)
    hashed = any(feature.kind == "hashed" for feature in ensemble.inputs.features)
    result = Result.RAW if oracle.result_kind == "raw" else Result.PREDICTION
    for precision in ("float32", "float64"):
        rows = oracle.clamp(generate_boundary_inputs(ensemble, TEST_ROW_COUNT, precision))
        rows = rows if hashed else rows.astype(precision)
        expected = oracle(rows).reshape(TEST_ROW_COUNT, -1)
        for _ in predictor.library.iter_variants():
            actual = np.empty(expected.shape, predictor.signature.precision)
            predictor.library.score(as_chunk(ensemble, rows, precision), result, actual)
            np.testing.assert_allclose(actual, expected, oracle.tolerance, oracle.tolerance)
    return predictor, oracle.prepare(rows)


def assert_near(actual, expected, ulps=4):
    """Allow `ulps` units in the last place of the result, or of 1 if that is greater."""
    tolerance = ulps * np.finfo(actual.dtype).eps
    np.testing.assert_allclose(actual, np.reshape(expected, actual.shape), tolerance, tolerance)
