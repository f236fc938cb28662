"""Measures step functions, by passing probe values through the fitted steps.

The edges come from the trace. The fitted object transforms the first and last value of every
interval, which gives the interval's result and also confirms that the edges are complete.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from treesmith.errors import ModelError
from treesmith.importers.pipelines.columns import Column
from treesmith.importers.pipelines.containers import Container, iter_columns
from treesmith.importers.pipelines.members import Reading
from treesmith.importers.pipelines.raw import RawSchema
from treesmith.importers.pipelines.trace import FINAL_ESTIMATOR_REMEDY, Table
from treesmith.importers.raw_columns import UNSEEN_TEXT
from treesmith.model.arrays import Array, floor_to_float32
from treesmith.model.signature import Feature
from treesmith.model.transforms import StepFunction

MAX_BATCH_CELLS = 2**23
"""Limits the memory of the widest table in one call of the fitted steps."""


@dataclass(frozen=True)
class Probes:
    """Values of one raw feature that, between them, reach every outcome of the fitted object."""

    values: Array
    """The missing value if it is accepted, then ascending values."""
    edges: Array
    """The edge or code that each value starts. NaN if it is missing or the last of an interval."""
    has_missing: bool

    @classmethod
    def from_feature(cls, feature: Feature, column: Column, dtype: np.dtype) -> Probes:
        """`dtype` is that of the feature's sample."""
        if feature.categories is not None:
            values, edges = _list_categories(feature)
        elif feature.allowed_values is not None:
            edges = np.array(feature.allowed_values)
            edges = edges[edges.astype(dtype) == edges]
            values = edges.astype(dtype)
        else:
            values, edges = _list_intervals(
                column, np.dtype(float) if column.holds_objects else dtype
            )
            values = values.astype(dtype, copy=False)
        if feature.accepts_missing:
            values, edges = np.insert(values, 0, np.nan), np.insert(edges, 0, np.nan)
        return cls(values, edges, feature.accepts_missing)


def measure_step_functions(
    schema: RawSchema,
    features: Sequence[Feature],
    columns: Sequence[Column],
    samples: Sequence[Array],
    readings: Mapping[Reading, Array],
) -> dict[Reading, StepFunction]:
    """`columns` are the raw ones. `readings` has the edges at which a split's outcome changes."""
    if not readings:
        return {}
    probes = {
        index: Probes.from_feature(features[index], columns[index], samples[index].dtype)
        for index in {reading.column.feature for reading in readings}
    }
    width = max(table.count_max_cells() for table in {reading.table for reading in readings})
    batch_rows = max(MAX_BATCH_CELLS // width, 2)
    runs: dict[Reading, list[tuple[Array, Array]]] = defaultdict(list)
    for start in range(0, max(len(item.values) for item in probes.values()), batch_rows):
        batch = {
            index: item.values[start : start + batch_rows]
            for index, item in probes.items()
            if start < len(item.values)
        }
        rows = schema.build_rows([batch.get(index, value) for index, value in enumerate(samples)])
        active = [reading for reading in readings if reading.column.feature in batch]
        for reading, values in evaluate_readings(rows, active):
            results = reading.encode_values(values[: len(batch[reading.column.feature])])
            starts = _find_run_starts(reading.compute_bins(results, readings[reading]), 2)
            runs[reading].append((start + starts, results[starts]))

    functions = {}
    for reading, edges in readings.items():
        positions, results = map(np.concatenate, zip(*runs[reading], strict=True))
        index = reading.column.feature
        bins = reading.compute_bins(results, edges)
        starts = _find_run_starts(bins, 1 + probes[index].has_missing)
        functions[reading] = build_step_function(
            features[index].name, probes[index], positions[starts], results[starts]
        )
    return functions


def evaluate_readings(
    raw_rows: Container, readings: Sequence[Reading]
) -> Iterator[tuple[Reading, Array]]:
    """Yield each reading with the column that the fitted steps compute for it."""
    batches: dict[tuple[Table, str], list[Reading]] = defaultdict(list)
    for reading in readings:
        batches[reading.table, reading.inputs.absent].append(reading)
    tables: dict[Table, Container] = {}
    for (table, absent), batch in batches.items():
        data, indices = table.evaluate(raw_rows, tables), [reading.index for reading in batch]
        columns = iter_columns(data, indices, np.nan if absent == "missing" else 0.0)
        yield from zip(batch, columns, strict=True)


def _find_run_starts(bins: Array, leading_count: int) -> Array:
    """Return the indices at which `bins` changes, and the first `leading_count` ones."""
    is_start = np.append(True, bins[1:] != bins[:-1])
    is_start[:leading_count] = True
    return np.flatnonzero(is_start)


def build_step_function(
    name: str, probes: Probes, positions: Array, results: Array
) -> StepFunction:
    """`positions` are the indices of the probes at which the outcome changes."""
    missing_value = float(results[0]) if probes.has_missing else np.nan
    if len(positions) > probes.has_missing:
        positions, results = positions[probes.has_missing :], results[probes.has_missing :]
    edges = probes.edges[positions[1:]]
    for position in positions[1:][np.isnan(edges)][:1]:
        raise ModelError(
            f"the preprocessing of feature {name!r} is not monotone between "
            f"{probes.values[position - 1]} and {probes.values[position]}; {FINAL_ESTIMATOR_REMEDY}"
        )
    return StepFunction(edges, results, missing_value)


def _list_categories(feature: Feature) -> tuple[Array, Array]:
    by_code: dict[int, object] = dict(enumerate(feature.categories or ()))
    if feature.unseen == "code":
        by_code[feature.unseen_code] = UNSEEN_TEXT
    if feature.none != "error":
        by_code[feature.none_code] = None
    return np.array(list(by_code.values()), object), np.array(list(by_code), np.float64)


def _list_intervals(column: Column, dtype: np.dtype) -> tuple[Array, Array]:
    low, high = column.bounds
    edges = np.concatenate([[low, np.finfo(dtype).min, np.inf], column.get_edges()])
    if dtype == np.float32:
        edges, high = -floor_to_float32(-edges), float(floor_to_float32(high))
    edges = np.unique(edges[(edges >= np.float64(low)) & (edges <= np.float64(high))])
    lasts = np.append(np.nextafter(edges[1:], -np.inf), [high]).astype(dtype)
    starts = np.column_stack([edges, np.full(len(edges), np.nan)])
    return np.column_stack([edges, lasts]).ravel(), starts.ravel()
