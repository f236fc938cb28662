"""The input values at which the outcome of a split changes. This module needs only NumPy."""

import numpy as np

from treesmith.model import reference
from treesmith.model.arrays import Array, compute_segment_ids, group_indices
from treesmith.model.ensemble import Ensemble
from treesmith.model.signals import Category, KeyPart, Number, Reader
from treesmith.model.signature import Feature, Inputs
from treesmith.model.sortable_keys import find_last_float

ZERO_EDGES = np.array([0, np.nextafter(0, 1)])
"""They isolate zero, which a sparse matrix omits."""


def find_edges(ensemble: Ensemble) -> dict[int, Array]:
    """For each feature that is read, return the cast values at which some outcome changes."""
    trees = ensemble.trees
    numeric_splits = np.flatnonzero(~ensemble.is_set_split)
    set_signals = trees.signal[compute_segment_ids(trees.set_start)]
    values = np.concatenate([trees.threshold[numeric_splits], trees.set_values])
    signals = np.concatenate([trees.signal[numeric_splits], set_signals])
    edges: dict[int, list[Array]] = {}
    for signal, indices in zip(
        ensemble.signals, group_indices(signals, len(ensemble.signals)), strict=True
    ):
        if isinstance(signal, Number | Category) and indices.size:
            edges.setdefault(signal.feature, []).append(list_edges(signal, values[indices]))
    for table in ensemble.key_tables:
        for part in table.parts:
            edges.setdefault(part.feature, []).append(list_edges(part, np.array([part.value])))
    return {index: np.unique(np.concatenate(arrays)) for index, arrays in edges.items()}


def list_edges(reader: Reader, tested: Array) -> Array:
    """`tested` holds the reader's thresholds, or the members of its sets."""
    missing = None if isinstance(reader, KeyPart) else reader.missing
    points, thresholds = np.array([] if missing is None else [missing]), np.unique(tested)
    if isinstance(reader, Category):
        members = np.append(thresholds, reader.known or ())
        shifts = [0] if reader.rounding == "none" else [-1, 0, 1]
        points, thresholds = np.append(points, np.add.outer(members, shifts)), thresholds[:0]
    return np.append(points, np.nextafter(np.append(points, thresholds), np.inf))


def move_through_cast(inputs: Inputs, edges: Array) -> Array:
    """Return the first float64 whose cast reaches each edge, followed by `ZERO_EDGES`."""
    rules = Inputs((Feature(""),), False, inputs.precision, inputs.zero_band)
    last_below = find_last_float(
        lambda values: reference.cast_feature(rules, 0, values) < edges, len(edges), "float64"
    )
    return np.append(np.nextafter(last_below, np.inf), ZERO_EDGES)
