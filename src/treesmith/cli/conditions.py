"""Formats a split behind a pipeline's preprocessing as a condition on the raw feature."""

from collections.abc import Sequence

import numpy as np

from treesmith.formatting import MAX_LISTED_ITEMS
from treesmith.importers.raw_columns import list_category_values
from treesmith.model import reference
from treesmith.model.arrays import Array
from treesmith.model.ensemble import Ensemble
from treesmith.model.signals import Category, Number
from treesmith.model.transforms import StepFunction


def join_values(values: Sequence[object]) -> str:
    more = f" and {len(values) - MAX_LISTED_ITEMS:,} more" * (len(values) > MAX_LISTED_ITEMS)
    return ", ".join(map(str, values[:MAX_LISTED_ITEMS])) + more


def format_raw_condition(
    ensemble: Ensemble, split: int, signal: Number | Category, steps: StepFunction
) -> tuple[str, bool | None]:
    """Return the condition for going left, and whether a missing value does, if one is accepted."""
    trees, feature = ensemble.trees, ensemble.inputs.features[signal.feature]

    def find_left(transformed: Array) -> Array:
        values = reference.read_signal(signal, transformed)
        members = trees.set_values[trees.set_start[split] : trees.set_start[split + 1]]
        is_set = isinstance(signal, Category)
        is_left = np.isin(values, members) if is_set else values <= trees.threshold[split]
        return np.where(np.isnan(values), trees.missing_left[split], is_left)

    missing_left = bool(find_left(np.array([steps.missing_value]))[0])
    choices: dict[float, object] = {
        value: f"{value:.16g}" for value in feature.allowed_values or ()
    }
    choices.update(list_category_values(feature).items())
    is_left = find_left(steps.evaluate(np.array(list(choices))) if choices else steps.values)
    if is_left.all() or not is_left.any():
        return f"{feature.name} is {'not missing' if is_left.all() else 'missing'}", None
    if choices:
        is_negated = 2 * is_left.sum() > len(is_left)
        listed = np.array(list(choices.values()), object)[is_left != is_negated].tolist()
        condition = f"{feature.name} {'not in' if is_negated else 'in'} {{{join_values(listed)}}}"
    else:
        condition = _format_intervals(feature.name, steps.edges, is_left)
    return condition, missing_left if feature.accepts_missing else None


def _format_intervals(name: str, edges: Array, is_included: Array) -> str:
    """`is_included` has an entry for each interval between `edges`."""
    limits = np.concatenate([[-np.inf], edges, [np.inf]])
    changes = np.flatnonzero(np.diff(is_included, prepend=False, append=False))
    conditions = []
    for start, stop in changes.reshape(-1, 2):
        low, high = limits[start], np.nextafter(limits[stop], -np.inf)
        if start == 0:
            conditions.append(f"{name} <= {high}")
        elif stop == len(is_included):
            conditions.append(f"{name} >= {low}")
        else:
            conditions.append(f"{name} == {low}" if low == high else f"{low} <= {name} <= {high}")
    return " or ".join(conditions)
