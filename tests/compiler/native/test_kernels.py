"""Every kernel of every variant gives the reference evaluator's bits."""

import ctypes
import dataclasses
import mmap
import sys
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.random_models import generate_ensemble, stumps, with_statistics
from treesmith.compiler.native.build import build_library
from treesmith.compiler.native.cost_model import CostModel
from treesmith.compiler.native.kernel_selection import NEVER, KernelOptions
from treesmith.compiler.native.kernels import (
    BitSlicedKernel,
    DirectKernel,
    TraversalKernel,
    TreeParallelKernel,
)
from treesmith.compiler.native.self_check import as_chunk, is_within_ulps
from treesmith.errors import BuildError
from treesmith.model import reference
from treesmith.model.boundary_inputs import generate_boundary_inputs
from treesmith.model.ensemble import LabelRule, Output
from treesmith.model.links import LINKS
from treesmith.model.signals import Number
from treesmith.runtime.abi import Result


def force_bit_sliced(**costs):
    return KernelOptions(CostModel(**costs), block_kernel=BitSlicedKernel)


KERNELS = {
    "tree-parallel": KernelOptions(row_kernel=TreeParallelKernel, uses_blocks=False),
    "traversal across trees": KernelOptions(row_kernel=TraversalKernel, uses_blocks=False),
    "direct across trees": KernelOptions(row_kernel=DirectKernel, uses_blocks=False),
    "direct across rows": KernelOptions(block_kernel=DirectKernel),
    "bit-sliced": force_bit_sliced(selects_per_level=10**6, selects_per_subtree=1e9),
    "bit-sliced and fused": force_bit_sliced(selects_per_level=10**6, selects_per_subtree=-1e9),
    "bit-sliced in many stages": force_bit_sliced(
        stage_conditions=9, segment_boundaries=16, select_window=4
    ),
    "traversal across rows": force_bit_sliced(selects_per_level=0),
    "hot and cold": force_bit_sliced(
        selects_per_level=5, cold_start_levels=0, selects_per_subtree=-1e9
    ),
}
DIRECT = ["direct across trees", "direct across rows"]
BINNED = [kernel for kernel in KERNELS if kernel not in DIRECT]
BLOCK_EDGES = [1, 2, 15, 17, 31, 33, 63, 64, 65, 128, 129, 256, 257, 511, 512, 513, 514, 1030]
SHAPES = {
    "single leaves": dict(leaves=1),
    "stumps": dict(leaves=2, trees=300),
    "64 leaves": dict(leaves=64, trees=9),
    "256 leaves": dict(leaves=256, trees=5, precision="float64"),
    "2,000 leaves": dict(leaves=2000, trees=3, categories=20),
    "20,000 leaves": dict(leaves=20_000, trees=2, thresholds=9000),
    "oblivious": dict(oblivious=True, leaves=64, trees=140, categories=5, precision="float64"),
    "deep oblivious": dict(oblivious=True, leaves=1024, trees=6),
    "many trees": dict(trees=600, leaves=6, outputs=2),
    "most of a byte of features": dict(features=180, trees=60, thresholds=1),
    "most of a byte of categories": dict(categories=220, features=1, trees=30, leaves=12),
    "many features": dict(features=400, trees=60, thresholds=2),
    "very many features": dict(features=2600, trees=130, leaves=64, thresholds=1),
    "a hundred thresholds": dict(thresholds=110, trees=70, leaves=60, zero_missing=False),
    "thirty float64 thresholds": dict(thresholds=29, trees=40, precision="float64"),
    "many thresholds": dict(features=1, thresholds=20_000, trees=80, leaves=200),
    "many categories": dict(categories=700, trees=8),
    "many sets of many categories": dict(categories=100, features=1, trees=30, leaves=12),
    "very many categories": dict(categories=70_000, features=1, trees=2, leaves=4),
    "many classes": dict(outputs=40, trees=120),
    "pairs": dict(outputs=2, vector=True, leaves=64, precision="float64"),
    "short vector leaves": dict(outputs=3, vector=True),
    "pairs in large trees": dict(outputs=2, vector=True, leaves=300, trees=4, precision="float64"),
    "long vector leaves": dict(outputs=21, vector=True),
    "linear leaves": dict(linear=True, outputs=2, precision="float64"),
    "float32 linear leaves": dict(linear=True),
    "min": dict(method="min", outputs=2),
    "max": dict(method="max", outputs=2, vector=True),
    "median": dict(method="median", trees=600, leaves=4, precision="float64"),
}


def build_forced(ensemble, kernel):
    """Builds a library, and asserts that every variant dispatches to `kernel`."""
    options = KERNELS[kernel]
    library = build_library(ensemble, options=options)
    sizes = {None: (NEVER, NEVER), DirectKernel: (2, NEVER), BitSlicedKernel: (2, 2)}
    for choice in library.description["choices"].values():
        for layout in ["float_rows"] if kernel in DIRECT else ["float_rows", "any_input"]:
            dispatch = choice[layout]
            assert not options.row_kernel or options.row_kernel.json_name == dispatch["row_kernel"]
            assert (dispatch["block_from"], dispatch["sliced_from"]) == sizes[options.block_kernel]
    return library


def list_supported(ensemble, kernels):
    """The documented limits of each kernel, stated independently of the compiler."""
    trees, is_oblivious = ensemble.trees, False
    if (trees.leaf_counts == 2.0**trees.depths).all():
        levels = np.column_stack([trees.split_tree, trees.shape.depth])
        splits = np.column_stack([levels, trees.signal, trees.threshold])
        is_oblivious = len(np.unique(splits, axis=0)) == len(np.unique(levels, axis=0))
    signals = [ensemble.signals[index] for index in np.unique(trees.signal)]
    unsupported = []
    if trees.leaf_counts.max() > 256 and not is_oblivious:
        unsupported += ["tree-parallel"]
    if not all(isinstance(signal, Number) and signal.missing is None for signal in signals) or any(
        signal.transform for signal in signals
    ):
        unsupported += DIRECT
    if ensemble.aggregation.method != "sum":
        unsupported += [name for name, options in KERNELS.items() if options.uses_blocks]
    return [kernel for kernel in kernels if kernel not in unsupported]


def score_rows(library, ensemble, rows, result, precision="float64", offset=None):
    width, dtype = library.layouts[result]
    out = np.full((len(rows), width), 99, dtype)
    return library.score(as_chunk(ensemble, rows, precision), result, out, offset)


def assert_exact(ensemble, kernels, count, precision, seed=1):
    rows = generate_boundary_inputs(ensemble, count, precision, seed)
    raw, leaves = reference.predict_raw(ensemble, rows), reference.predict_leaves(ensemble, rows)
    for kernel in list_supported(ensemble, kernels):
        library = build_forced(ensemble, kernel)
        for variant in library.iter_variants():
            scores = score_rows(library, ensemble, rows, Result.RAW, precision)
            np.testing.assert_array_equal(scores, raw, err_msg=f"{kernel}, {variant}")
            actual = score_rows(library, ensemble, rows, Result.LEAVES, precision)
            np.testing.assert_array_equal(actual, leaves, err_msg=f"{kernel}, {variant}")


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_on_each_kernel(shape):
    assert_exact(generate_ensemble(**SHAPES[shape]), BINNED, 600, "float64")


@pytest.mark.parametrize("shape", [key for key in SHAPES if "categories" not in SHAPES[key]])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_each_shape_on_the_direct_kernel(shape, precision):
    ensemble = generate_ensemble(**SHAPES[shape] | {"zero_missing": False})
    assert list_supported(ensemble, DIRECT)
    assert_exact(ensemble, DIRECT, 600, precision)


@pytest.mark.parametrize("missing_left", [False, True])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_thresholds_at_the_ends_of_float32(missing_left, precision):
    ends = np.array([0, 1e-300, 1e-45, 1e-35, 1, np.finfo(np.float32).max, 1e300, np.inf])
    ensemble = stumps(np.concatenate([-ends, ends]), [missing_left] * 2 * len(ends), precision)
    with np.errstate(over="ignore"):
        assert_exact(ensemble, KERNELS, 600, "float32")


@pytest.mark.parametrize("outputs", [2, 5, 9, 12])
def test_repeated_leaves_on_each_kernel(outputs, monkeypatch):
    monkeypatch.setattr("treesmith.compiler.native.leaf_tables.MIN_DEDUPLICATED_BYTES", 0)
    ensemble = generate_ensemble(outputs=outputs, vector=True, leaves=300, precision="float64")
    pure = np.eye(outputs)[ensemble.trees.value.argmax(axis=1)]
    ensemble = dataclasses.replace(ensemble, trees=dataclasses.replace(ensemble.trees, value=pure))
    assert_exact(ensemble, KERNELS, 600, "float32")


@pytest.mark.parametrize("thresholds", [1, 31, 32, 127, 128, 255, 256, 511, 512, 2047, 2048, 4096])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_every_threshold_of_a_feature_is_told_apart(thresholds, precision):
    """Around each count at which the search for a value's rank changes its depth or algorithm."""
    edges = np.sort(np.random.default_rng(0).normal(size=thresholds))
    ensemble = stumps(edges, np.arange(thresholds) % 2 == 0, precision)
    rows = np.concatenate([edges, np.nextafter(edges, np.inf), [np.nan, -np.inf, np.inf]])[:, None]
    for kernel in ("tree-parallel", "bit-sliced"):
        library = build_forced(ensemble, kernel)
        for kind in ("float32", "float64"):
            expected = reference.predict_raw(ensemble, rows.astype(kind))
            for _ in library.iter_variants():
                scores = score_rows(library, ensemble, rows, Result.RAW, kind)
                np.testing.assert_array_equal(scores, expected)


@pytest.mark.parametrize("features", [32, 33, 49, 64, 65])
def test_one_row_around_each_page_of_masked_bins(features):
    shape = dict(features=features, trees=70, thresholds=1, zero_missing=False)
    assert_exact(generate_ensemble(**shape), ["tree-parallel"], 50, "float32")


@pytest.mark.parametrize("missing_left", ["00000", "11111", "00111", "01111", "11100", "01010"])
def test_missing_values_follow_the_default_direction_at_each_threshold(missing_left):
    assert_exact(stumps(np.arange(5.0), list(map(int, missing_left))), KERNELS, 100, "float32")


LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "list of columns": lambda rows: list(rows.T.copy()),
    "rows backwards": lambda rows: rows[::-1].copy()[::-1],
    "features backwards": lambda rows: rows[:, ::-1].copy()[:, ::-1],
    "part of wider rows": lambda rows: np.pad(rows, ((0, 0), (3, 2)))[:, 3:-2],
}


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("features", [1, 2, 3, 4, 5, 16, 17, 35])
@pytest.mark.parametrize("kernel", ["bit-sliced", "direct across rows"])
def test_each_layout_of_rows_in_blocks_of_each_size(features, precision, kernel):
    ensemble = generate_ensemble(features=features, precision=precision, zero_missing=False)
    library = build_forced(ensemble, kernel)
    for kind in ("float32", "float64"):
        rows = generate_boundary_inputs(ensemble, max(BLOCK_EDGES), kind).astype(kind)
        raw = reference.predict_raw(ensemble, rows)
        for variant in library.iter_variants():
            for (layout, arrange), count in product(LAYOUTS.items(), [*range(3, 10), *BLOCK_EDGES]):
                scores = library.score(
                    arrange(rows[:count]), Result.RAW, np.empty_like(raw[:count])
                )
                assert scores.tobytes() == raw[:count].tobytes(), (kind, variant, layout, count)


@pytest.mark.parametrize("count", [2, 100, 600])
def test_broadcast_values_in_blocks(count):
    ensemble = generate_ensemble(features=6, categories=5, precision="float64")
    library, rows = build_forced(ensemble, "bit-sliced"), generate_boundary_inputs(ensemble, count)
    rows[:, ::2] = rows[0, ::2]
    columns = [np.broadcast_to(c[0], count) if i % 2 == 0 else c for i, c in enumerate(rows.T)]
    raw = reference.predict_raw(ensemble, rows)
    for _ in library.iter_variants():
        np.testing.assert_array_equal(library.score(columns, Result.RAW, np.empty_like(raw)), raw)
        scores = library.score(np.broadcast_to(rows[0], rows.shape), Result.RAW, np.empty_like(raw))
        np.testing.assert_array_equal(scores, np.broadcast_to(raw[0], raw.shape))


def test_float64_edges_that_round_to_one_float32_are_told_apart():
    edges = np.concatenate([start + np.arange(5) * 1e-12 for start in (-1, 0, 0.1, 3)] + [[1e300]])
    ensemble = stumps(edges, np.arange(len(edges)) % 2 == 0, "float64")
    values = [edges, np.nextafter(edges, np.inf), edges - 1e-9, [np.nan, 1e200, np.inf, -np.inf]]
    rows = np.concatenate(values)[:, None]
    library = build_forced(ensemble, "bit-sliced")
    for _ in library.iter_variants():
        scores = score_rows(library, ensemble, rows, Result.RAW)
        np.testing.assert_array_equal(scores, reference.predict_raw(ensemble, rows))


@pytest.mark.skipif(sys.platform != "linux", reason="protects pages through the C library")
@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("features", [1, 3, 4, 18])
@pytest.mark.parametrize("kernel", ["bit-sliced", "direct across rows"])
def test_nothing_outside_the_rows_is_read(features, precision, kernel):
    ensemble = generate_ensemble(features=features, precision=precision, zero_missing=False)
    library, guard, size = build_forced(ensemble, kernel), 2**16, 2**18
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * guard), np.uint8)
    for page in (memory[:guard], memory[-guard:]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.ctypes.data), guard, 0) == 0
    for kind, order, count in product(("float32", "float64"), "CF", [3, 7, 9, *BLOCK_EDGES]):
        rows = generate_boundary_inputs(ensemble, count, kind).astype(kind)
        raw = reference.predict_raw(ensemble, rows)
        for start in (guard, guard + size - rows.nbytes):
            mapped = np.ndarray(rows.shape, kind, memory, start, order=order)
            mapped[:] = rows
            for _ in library.iter_variants():
                scores = library.score(mapped, Result.RAW, np.empty_like(raw))
                np.testing.assert_array_equal(scores, raw)


@pytest.mark.parametrize("with_tests", [False, True])
@pytest.mark.parametrize("max_entries", [0, 20, 2**18])
def test_statistics_on_each_kernel(with_tests, max_entries, monkeypatch):
    monkeypatch.setattr("treesmith.compiler.native.key_tables.MAX_INDEXED_ENTRIES", max_entries)
    ensemble = with_statistics(generate_ensemble(features=8), with_tests=with_tests)
    assert_exact(ensemble, KERNELS, 600, "float32")


@settings(max_examples=120)
@given(
    seed=st.integers(0, 10**6),
    kernel=st.sampled_from(list(KERNELS)),
    count=st.sampled_from(BLOCK_EDGES),
    input_precision=st.sampled_from(["float32", "float64"]),
    shape=st.fixed_dictionaries(
        {
            "trees": st.integers(1, 12),
            "leaves": st.sampled_from([2, 7, 8, 9, 16, 17, 32, 33, 65, 129, 257]),
            "features": st.integers(1, 20),
            "thresholds": st.sampled_from([1, 15, 16, 17, 300]),
            "categories": st.sampled_from([0, 1, 14, 15, 63, 255]),
            "outputs": st.integers(1, 5),
            "zero_missing": st.booleans(),
            "vector": st.booleans(),
            "oblivious": st.booleans(),
            "precision": st.sampled_from(["float32", "float64"]),
        }
    ),
)
def test_random_models_at_block_edges(seed, kernel, count, input_precision, shape):
    assert_exact(generate_ensemble(seed, **shape), [kernel], count, input_precision, seed)


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("link", LINKS)
def test_links_offsets_and_labels(link, precision):
    ensemble = generate_ensemble(outputs=3, trees=6, precision=precision)
    ensemble = dataclasses.replace(
        ensemble,
        aggregation=dataclasses.replace(
            ensemble.aggregation, divisor=3, scale=0.7, bias=np.ones(3)
        ),
        output=Output(link, divisor=7, scale=0.9, shift=0.1),
        label=LabelRule("argmax" if precision == "float32" else "above", "raw", 0.3),
    )
    library = build_library(ensemble)
    rows = generate_boundary_inputs(ensemble, 513)
    offset = np.random.default_rng(0).normal(size=(513, 3))
    raw, predictions, labels = (
        score_rows(library, ensemble, rows, result, offset=offset)
        for result in (Result.RAW, Result.PREDICTION, Result.CLASS_INDEX)
    )
    np.testing.assert_array_equal(raw, reference.predict_raw(ensemble, rows, offset))
    assert is_within_ulps(predictions, reference.predict(ensemble, rows, offset), 16)
    np.testing.assert_array_equal(labels, reference.predict_class_index(ensemble, rows, offset))


@pytest.mark.parametrize(
    ("shape", "kernel"),
    [
        ("2,000 leaves", "tree-parallel"),
        ("median", "bit-sliced"),
        ("median", "direct across rows"),
        ("many categories", "direct across trees"),
    ],
)
def test_forcing_an_unsupported_kernel_fails(shape, kernel):
    with pytest.raises(BuildError, match="does not support this model"):
        build_forced(generate_ensemble(**SHAPES[shape]), kernel)
