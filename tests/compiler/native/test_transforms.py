"""Folded preprocessing on every kernel and variant, for both input types."""

from dataclasses import replace

import numpy as np
import pytest

from tests.compiler.native.test_kernels import BINNED, DIRECT, build_forced, score_rows
from tests.support.random_composites import add_transforms, derive_columns
from tests.support.random_models import generate_ensemble, with_statistics
from treesmith.compiler.native.build import build_library
from treesmith.errors import BuildError
from treesmith.model import reference
from treesmith.model.boundary_inputs import generate_boundary_inputs
from treesmith.model.signature import Feature
from treesmith.runtime.abi import Result

BARE_MODELS = {
    "numbers": generate_ensemble(features=12),
    "wide": generate_ensemble(1, features=150, thresholds=1, trees=60),
    "categories": generate_ensemble(2, categories=9, outputs=3),
    "oblivious": generate_ensemble(3, oblivious=True, features=20, precision="float64"),
    "statistics": with_statistics(generate_ensemble(4, features=8), with_tests=True),
}


def assert_exact(ensemble, kernels):
    libraries = {kernel: build_forced(ensemble, kernel) for kernel in kernels}
    for dtype, model in (("float32", ensemble.for_float32_input()), ("float64", ensemble)):
        rows = generate_boundary_inputs(ensemble, 530, dtype, seed=1).astype(dtype)
        expected = reference.predict_raw(model, rows)
        for kernel, library in libraries.items():
            for variant in library.iter_variants():
                for chunk in (rows, np.asfortranarray(rows), list(rows.T.copy())):
                    actual = library.score(chunk, Result.RAW, np.empty_like(expected))
                    assert actual.tobytes() == expected.tobytes(), (kernel, variant, dtype)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", BARE_MODELS)
def test_each_binned_kernel(name, seed):
    assert_exact(add_transforms(BARE_MODELS[name], seed), BINNED)


@pytest.mark.parametrize("seed", range(3))
def test_the_direct_kernel_takes_only_rising_transforms(seed):
    bare = generate_ensemble(seed, features=9, zero_missing=False)
    assert_exact(add_transforms(bare, seed, shapes=["rising"]), DIRECT)
    with pytest.raises(BuildError, match="does not support this model"):
        build_forced(add_transforms(bare, seed, shapes=["any"]), DIRECT[0])


@pytest.mark.parametrize("kernel", ["tree-parallel", "bit-sliced"])
def test_each_column_is_read_with_the_steps_of_its_type(kernel):
    ensemble = add_transforms(BARE_MODELS["wide"])
    rows = generate_boundary_inputs(ensemble, 100, "float32")
    narrow = ensemble.for_float32_input()
    pairs = zip(ensemble.signals, narrow.signals, strict=True)
    signals = [float32 if float64.feature == 0 else float64 for float64, float32 in pairs]
    expected = reference.predict_raw(replace(ensemble, signals=tuple(signals)), rows)
    assert (expected != reference.predict_raw(ensemble, rows)).any()
    columns = [rows[:, 0].astype(np.float32), *rows.T[1:5]]
    columns += list(np.nan_to_num(rows.T[5:], nan=-1).astype(np.int32))
    library = build_forced(ensemble, kernel)
    for _ in library.iter_variants():
        actual = library.score(columns, Result.RAW, np.empty_like(expected))
        np.testing.assert_array_equal(actual, expected)


def test_a_feature_whose_values_float32_cannot_hold():
    ensemble = add_transforms(
        BARE_MODELS["numbers"], features=(Feature("f", allowed_values=(0.1,)),)
    )
    rows = np.array([[0.1], [np.nan]])
    actual = score_rows(build_library(ensemble), ensemble, rows, Result.RAW)
    np.testing.assert_array_equal(actual, reference.predict_raw(ensemble, rows))


@pytest.mark.parametrize("name", BARE_MODELS)
def test_shap_values_are_the_sums_over_derived_columns(name):
    bare = BARE_MODELS[name]
    bare = replace(bare, inputs=replace(bare.inputs, precision="float64", zero_band=0.0))
    folded = add_transforms(bare)
    rows = generate_boundary_inputs(folded, 67)
    columns, features = derive_columns(bare, folded, rows)
    derived, actual = (
        score_rows(build_library(model, explain=True), model, x, Result.CONTRIBUTIONS).reshape(
            len(rows), model.output_count, -1
        )
        for model, x in ((bare, columns), (folded, rows))
    )
    expected = np.zeros_like(actual)
    for column, feature in (features | {-1: -1}).items():
        expected[..., feature] += derived[..., column]
    np.testing.assert_allclose(actual, expected, atol=2e-5)
