"""Quantization: step functions and conditions must route values as the reference evaluator does."""

import numpy as np
import pytest

from tests.support.random_models import generate_ensemble
from treesmith.compiler.passes.deduplicate_conditions import (
    deduplicate_sets,
    deduplicate_thresholds,
)
from treesmith.compiler.passes.quantize import (
    convert_edges_to_float32,
    convert_edges_to_keys,
    quantize_splits,
)
from treesmith.model import reference
from treesmith.model.boundary_inputs import generate_boundary_inputs
from treesmith.model.sortable_keys import SortableKeys


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_bins_and_conditions_route_rows_as_the_reference_does(precision):
    ensemble = generate_ensemble(categories=9, precision=precision, trees=6)
    trees, rows = ensemble.trees, generate_boundary_inputs(ensemble, 300, precision)
    signals = reference.read_signals(ensemble, rows)
    quantized = quantize_splits(ensemble, np.arange(len(trees.signal)))
    assert sum(len(signal.splits) for signal in quantized) == len(trees.signal)
    for signal in quantized:
        function = signal.quantizer.compute_step_function(ensemble.inputs)
        (edges, bins), column = function.merge_missing(), rows[:, signal.quantizer.feature]
        row_bins = bins[np.searchsorted(edges, column, "right") - 1]
        row_bins[np.isnan(column)] = function.nan_bin
        conditions = signal.conditions
        for split, index in zip(signal.splits, signal.split_condition, strict=True):
            values = signals[:, trees.signal[split]]
            if conditions.is_set[index]:
                actual = np.isin(row_bins, conditions.list_left_bins(np.array([index]))[1])
                members = trees.set_values[trees.set_start[split] : trees.set_start[split + 1]]
                expected = np.isin(values, members)
            else:
                actual = row_bins & conditions.mask[index] < conditions.min_bin[index]
                expected = values <= trees.threshold[split]
            expected[np.isnan(values)] = trees.missing_left[split]
            np.testing.assert_array_equal(actual, expected)


def test_a_missing_value_shares_a_bin_only_where_the_directions_agree():
    ranks = np.array([0, 1, 1, 2])
    conditions, inverse, missing_bin = deduplicate_thresholds(ranks, ranks > 0, 3)
    assert (conditions.min_bin.tolist(), inverse.tolist()) == ([1, 2, 3], [0, 1, 1, 2])
    assert (missing_bin, conditions.mask.tolist()) == (1, [3, 3, 3])
    conditions, _, missing_bin = deduplicate_thresholds(ranks, ranks == 0, 3)
    assert (missing_bin, conditions.mask.tolist()) == (4, [3, 7, 7])


def test_sets_are_equal_in_any_order_but_not_with_another_default_direction():
    bins, default_left = np.array([0, 2, 2, 0, 0, 2]), np.array([False, False, True])
    conditions, inverse = deduplicate_sets(bins, np.array([2, 2, 2]), default_left, 4)
    assert len(conditions) == 2
    assert inverse[0] == inverse[1] != inverse[2]


def test_edges_round_up_to_the_input_type():
    edges = np.array([-np.inf, -0.5, 1 + 2.0**-30, 300])
    assert convert_edges_to_float32(edges).tolist() == [-np.inf, -0.5, 1 + 2.0**-23, 300]
    keys = convert_edges_to_keys(edges, "float64", SortableKeys(np.dtype("int8")))
    assert keys.tolist() == [-128, 0, 2, 128]
