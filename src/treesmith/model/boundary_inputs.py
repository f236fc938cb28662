"""Generates rows on and next to a model's thresholds and categories, where errors show."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from treesmith.model.arrays import Array, compute_segment_ids, floor_to_float32, group_indices
from treesmith.model.ensemble import Ensemble
from treesmith.model.feature_rules import find_accepted_value, list_allowed_values
from treesmith.model.signals import Category, Statistic
from treesmith.model.signature import Inputs

SPECIAL_VALUE_FRACTION = 0.08
MAX_HASHES_PER_TABLE = 1000


def generate_boundary_inputs(
    ensemble: Ensemble, row_count: int, precision: str = "float64", seed: int = 0
) -> Array:
    """Return rows for the reference evaluator, whose numbers are exact in `precision`.

    The array itself is float64, since float32 cannot hold a hash.
    """
    random = np.random.default_rng(seed)
    boundaries = _collect_boundaries(ensemble)
    special_values = [0.0, -0.0, -0.5, -1.0, 1e30, np.inf, -np.inf]
    special_values += [np.nan] * 4 * ensemble.inputs.accepts_missing
    # Features that the model never reads share one column of small integers.
    rows = np.tile(random.choice([0.0, 1.0, 2.0], (row_count, 1)), len(ensemble.inputs.features))
    for index in sorted(boundaries):
        values = random.choice(np.concatenate([[0.0], *boundaries[index]]), row_count)
        if ensemble.inputs.features[index].kind != "hashed":
            is_special = random.random(row_count) < SPECIAL_VALUE_FRACTION
            values[is_special] = random.choice(special_values, is_special.sum())
            values = _move_to_neighbours(values, precision, random)
        is_integer = ensemble.inputs.features[index].integers_only
        rows[:, index] = np.floor(values) if is_integer else values
    return _replace_refused_values(ensemble.inputs, rows, precision, random)


@np.errstate(over="ignore")
def _replace_refused_values(
    inputs: Inputs, rows: Array, precision: str, random: np.random.Generator
) -> Array:
    """Replace the values that a pipeline's own rules for a feature refuse."""
    for feature, column in zip(inputs.features, rows.T, strict=True):
        if not feature.accepts_missing:
            column[np.isnan(column)] = 0
        if (allowed := list_allowed_values(feature)) is not None:
            choices = allowed[allowed.astype(precision) == allowed]
            # If `precision` holds none of them, the rows can only be read as float64.
            choices = choices if choices.size else allowed
            is_refused = ~np.isin(column, choices) & ~np.isnan(column)
            column[is_refused] = random.choice(choices, is_refused.sum())
        elif feature.bounds is not None:
            low, high = feature.bounds
            np.clip(column, -floor_to_float32(-low), floor_to_float32(high), out=column)
        if feature.excluded_value is not None:
            column[column == feature.excluded_value] = find_accepted_value(feature)
    return rows


@np.errstate(over="ignore")
def _move_to_neighbours(values: Array, precision: str, random: np.random.Generator) -> Array:
    """Move half of the values to an adjacent float, in float32 or in `precision`."""
    towards = random.choice([-np.inf, np.inf], len(values))
    choices = [values.astype(precision)] * 2 + [
        np.nextafter(values.astype(dtype), towards.astype(dtype))
        for dtype in ("float32", precision)
    ]
    return np.choose(random.integers(len(choices), size=len(values)), choices)


def _collect_boundaries(ensemble: Ensemble) -> dict[int, list[Array]]:
    """Return, by feature index, the values at which the outcome of some split changes."""
    trees = ensemble.trees
    is_numeric = ~ensemble.is_set_split
    values = np.concatenate([trees.threshold[is_numeric], trees.set_values])
    set_signals = trees.signal[compute_segment_ids(trees.set_start)]
    signals = np.concatenate([trees.signal[is_numeric], set_signals])
    boundaries: dict[int, list[Array]] = defaultdict(list)
    for signal, indices in zip(
        ensemble.signals, group_indices(signals, len(ensemble.signals)), strict=True
    ):
        if isinstance(signal, Statistic) or signal.transform:
            continue
        tested = values[indices]
        boundaries[signal.feature].append(tested)
        if isinstance(signal, Category) and signal.rounding != "none":
            boundaries[signal.feature] += [tested[::2] + 1, tested[::8] + 0.5]
        if signal.missing is not None:
            boundaries[signal.feature].append(np.full(1 + len(tested) // 8, signal.missing))
    for table in ensemble.key_tables:
        for part in table.parts:
            if part.transform:
                continue
            if part.test != "none":
                boundaries[part.feature].append(np.array([part.value]))
            elif (sample := replace(table, keys=table.keys[:MAX_HASHES_PER_TABLE])).is_solvable:
                boundaries[part.feature].append(sample.solve_hashes().astype(np.float64))
    for reader in ensemble.readers:
        if reader.transform:
            steps = filter(None, (reader.transform.steps, reader.transform.float32_steps))
            boundaries[reader.feature] += [function.edges for function in steps]
    return boundaries
