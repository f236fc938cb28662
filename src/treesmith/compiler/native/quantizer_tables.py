"""Packs the step functions from features' values to bins (codegen/engine/quantize_row.h)."""

from itertools import groupby

import numpy as np

from treesmith.compiler.native.analysis import Analysis
from treesmith.compiler.native.key_tables import build_key_table
from treesmith.compiler.native.search_trees import pack_search_trees
from treesmith.compiler.native.struct_packing import Fields, StructArray
from treesmith.compiler.native.workspace import INDICATOR_LANES
from treesmith.compiler.passes.quantize import Quantizer, StepFunction
from treesmith.model.arrays import Array
from treesmith.model.signals import KeyPart
from treesmith.model.signature import Inputs


def build_quantizer_tables(analysis: Analysis) -> Fields:
    """Return the fields of ts_plan that map input values to bins."""
    inputs, key_tables = analysis.ensemble.inputs, []
    quantizers: list[Quantizer] = []
    for index, group in groupby(analysis.quantizers, lambda quantizer: quantizer.key_table):
        if index is None:
            quantizers += group
        else:
            table, parts = analysis.ensemble.key_tables[index], analysis.key_parts[index]
            key_tables.append(
                build_key_table(table, parts, analysis.quantizers[parts[0]], [*group])
            )
    packed = packed32 = _pack_quantizers(inputs, quantizers, is_float32=False)
    if any(q.transform and q.transform.float32_steps for q in quantizers):
        packed32 = _pack_quantizers(inputs, quantizers, is_float32=True)
    return {
        "feature_count": len(inputs.features),
        "reads_float64": inputs.precision == "float64",
        "zero_band": inputs.zero_band,
        "quantizer_count": len(quantizers),
        "quantizers": packed,
        "float32_quantizers": packed32,
        "key_table_count": len(key_tables),
        "key_tables": StructArray.from_rows("ts_key_table", key_tables),
    }


def _pack_quantizers(inputs: Inputs, quantizers: list[Quantizer], is_float32: bool) -> StructArray:
    """Return one ts_quantizer per signal. The first of a run of indicators serves all of them."""
    functions = {q: q.compute_step_function(inputs, is_float32) for q in quantizers if q.transform}
    rows: list[Fields] = []
    for (feature, is_indicator), group in groupby(
        quantizers, lambda q: (q.feature, q in functions and _is_indicator(functions[q]))
    ):
        if len(run := list(group)) > 1 and is_indicator:
            rows.append(_pack_indicators(inputs, feature, [functions[q] for q in run]))
            rows += [{"feature": feature}] * (len(run) - 1)
        else:
            rows += [
                _pack_quantizer(inputs, quantizer, functions.get(quantizer)) for quantizer in run
            ]
    return StructArray.from_rows("ts_quantizer", rows)


def _pack_quantizer(inputs: Inputs, quantizer: Quantizer, function: StepFunction | None) -> Fields:
    feature, source = quantizer.feature, quantizer.source
    is_hashed = inputs.features[feature].kind == "hashed"
    if is_hashed and isinstance(source, KeyPart) and source.test == "none":
        return {
            "feature": feature,
            "hashed": True,
            "keeps_hash": True,
            "bins": np.zeros(1, np.uint32),
        }
    function = function or quantizer.compute_step_function(inputs)
    edges, bins = function.merge_missing()
    if (codes := _list_codes(inputs, feature)) is not None:
        bins = bins[np.searchsorted(edges, codes, side="right") - 1]
    elif not is_hashed and quantizer.has_ascending_bins(bins):
        # An edge is repeated for each bin that no value has, so that the rank is the bin.
        search = _pack_search(inputs, feature, np.repeat(edges, np.diff(bins, prepend=0)))
        return search | {"missing_bin": function.nan_bin}
    # The first edge separates NaN from all else.
    table = np.append([function.nan_bin], bins).astype(np.uint32)
    return _pack_search(inputs, feature, edges) | {"bins": table}


def _is_indicator(function: StepFunction) -> bool:
    """Whether it has one bin for an interval and one for all other values, as a one-hot column."""
    return len(function.bins) < 3 or (
        len(function.bins) == 3 and function.bins[0] == function.bins[2]
    )


def _pack_indicators(inputs: Inputs, feature: int, functions: list[StepFunction]) -> Fields:
    """One search among all their edges gives a rank, which each compares with its own range."""
    if (edges := _list_codes(inputs, feature)) is None:
        edges = np.unique(np.concatenate([function.edges for function in functions]))
    table = np.zeros((5, len(functions) + INDICATOR_LANES), np.int64)
    for index, function in enumerate(functions):
        ranks, bins = 1 + np.searchsorted(edges, function.edges), function.bins
        first, end = [*ranks[1:], len(edges) + 1, len(edges) + 1][:2]
        table[:, index] = first, end, bins[min(1, len(bins) - 1)], bins[0], function.nan_bin
    return _pack_search(inputs, feature, edges) | {
        "indicator_count": len(functions),
        "bins": table.astype(np.uint32),
    }


def _list_codes(inputs: Inputs, index: int) -> Array | None:
    """Return a range that holds all of a feature's values, if its rules allow only codes."""
    feature = inputs.features[index]
    is_code = feature.is_used and feature.kind == "category" and feature.unseen != "inherit"
    return np.arange(feature.none_code + 1.0) if is_code else None


def _pack_search(inputs: Inputs, feature: int, edges: Array) -> Fields:
    if (codes := _list_codes(inputs, feature)) is not None:
        return {"feature": feature, "reads_codes": True, "edge_count": len(codes)}
    is_hashed = inputs.features[feature].kind == "hashed"
    needs_float64 = is_hashed or inputs.precision == "float64"
    return {"feature": feature, "hashed": is_hashed} | pack_search_trees(edges, needs_float64)
