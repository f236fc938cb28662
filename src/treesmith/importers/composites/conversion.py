"""Rewrites a member for a composite's inputs, which may be cast or encoded unlike its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from treesmith.errors import ModelError
from treesmith.importers.catboost.hashing import hash_categories
from treesmith.importers.pipelines.edges import find_edges, move_through_cast
from treesmith.importers.raw_columns import UNSEEN_TEXT
from treesmith.model import reference
from treesmith.model.arrays import Array, compute_segment_ids, group_indices
from treesmith.model.ensemble import Ensemble
from treesmith.model.signals import Category, KeyPart, Number, Reader, Statistic
from treesmith.model.signature import Feature, Inputs
from treesmith.model.transforms import StepFunction, Transform
from treesmith.model.trees import Trees

SEARCHED_INTEGER_STOPS = (2**8, 2**12, 2**17)


def convert_ensemble(ensemble: Ensemble, inputs: Inputs, columns: Sequence[int]) -> Ensemble:
    """Return a model of `inputs` that predicts alike. `columns` has each feature's index there.

    Thresholds and category sets are rewritten where that suffices for all readers of a feature.
    Otherwise they share one Transform, so that SHAP values still treat them as one feature.
    """
    ensemble = _drop_unused_signals(ensemble)
    original = ensemble.inputs
    changes_cast = (original.precision, original.zero_band) != (inputs.precision, inputs.zero_band)
    if changes_cast and ensemble.trees.linear:
        raise ModelError(
            "linear leaves cannot share their inputs with a model that rounds them differently; "
            "compile the members separately, and combine their predictions"
        )
    read = {reader.feature for reader in ensemble.readers}
    lookups = {
        index: lookup
        for index in read
        if (lookup := _build_lookup(original.features[index], inputs.features[columns[index]]))
    }
    recast = {index for index in read if changes_cast and _is_cast(original.features[index])}
    transformed = {
        reader.feature
        for reader in ensemble.readers
        if (reader.feature in recast and not _is_comparison(reader))
        or (reader.feature in lookups and not lookups[reader.feature].is_invertible(reader))
    }
    edges = find_edges(ensemble) if transformed & recast else {}
    steps = {}
    for index in transformed:
        if (feature := inputs.features[columns[index]]).kind == "hashed":
            raise ModelError(
                f"CatBoost knows categories of feature {feature.name!r} that another member's "
                "encoding does not list; train them on the same categories"
            )
        if index in lookups:
            steps[index] = lookups[index].to_step_function()
        else:
            steps[index] = _build_cast_steps(original, index, edges.get(index, np.empty(0)))
    lookups = {index: lookup for index, lookup in lookups.items() if index not in transformed}
    recast -= transformed
    build_chained_transform = cache(_build_chained_transform)

    def convert_reader[R: Reader](reader: R) -> R:
        index = reader.feature
        if index in steps:
            reader = replace(
                reader, transform=build_chained_transform(steps[index], reader.transform)
            )
        elif index in lookups and isinstance(reader, Category):
            known = tuple(lookups[index].select_known(reader).keys.tolist())
            reader = replace(reader, rounding="none", missing=None, known=known)
        elif index in recast and isinstance(reader, KeyPart):
            reader = replace(
                reader, value=_move_thresholds(original, np.array([reader.value])).item()
            )
        return replace(reader, feature=columns[index])

    signals = [s if isinstance(s, Statistic) else convert_reader(s) for s in ensemble.signals]
    key_tables = [
        replace(table, parts=tuple(map(convert_reader, table.parts)))
        for table in ensemble.key_tables
    ]
    trees = _convert_splits(ensemble, recast, lookups) if recast or lookups else ensemble.trees
    return replace(
        ensemble, inputs=inputs, signals=tuple(signals), trees=trees, key_tables=tuple(key_tables)
    )


def _convert_splits(ensemble: Ensemble, recast: set[int], lookups: dict[int, _Lookup]) -> Trees:
    """Move the thresholds on the `recast` features, and recode the sets on those in `lookups`."""
    trees = ensemble.trees
    is_recast = [isinstance(item, Number) and item.feature in recast for item in ensemble.signals]
    splits, thresholds = np.array(is_recast, bool)[trees.signal], trees.threshold.copy()
    thresholds[splits] = _move_thresholds(ensemble.inputs, thresholds[splits])

    set_splits, set_values = compute_segment_ids(trees.set_start), trees.set_values.copy()
    groups = group_indices(trees.signal[set_splits], len(ensemble.signals))
    for signal, indices in zip(ensemble.signals, groups, strict=True):
        if isinstance(signal, Category) and signal.feature in lookups:
            known = lookups[signal.feature].select_known(signal)
            set_values[indices] = known.find_keys(set_values[indices])
    order = np.lexsort((set_values, set_splits))
    order = order[~np.isnan(set_values[order])]
    set_start = np.searchsorted(set_splits[order], np.arange(len(thresholds) + 1))
    return replace(trees, threshold=thresholds, set_start=set_start, set_values=set_values[order])


def _is_comparison(reader: Reader) -> bool:
    """Whether the reader only compares the feature's own value with thresholds."""
    if isinstance(reader, KeyPart):
        return reader.test == "above" and not reader.transform
    return reader == Number(reader.feature)


def _build_cast_steps(inputs: Inputs, index: int, edges: Array) -> StepFunction:
    """Return the input cast as a step function that is exact with respect to `edges`."""
    starts = np.unique(move_through_cast(inputs, edges))
    starts = starts[~np.isnan(starts)]
    values = reference.cast_feature(inputs, index, np.append(-np.inf, starts))
    return StepFunction(starts, values, np.nan)


@cache
def find_hashed_integers(hashes: tuple[int, ...] | None) -> Array | None:
    """Return the integers that have these hashes, or None unless all are found."""
    for stop in SEARCHED_INTEGER_STOPS if hashes is not None else ():
        integers = np.arange(-min(stop, 1000), stop)
        found = integers[np.isin(hash_categories(integers.tolist()), hashes or ())]
        if len(found) >= len(hashes or ()):
            return found
    return None


@dataclass(frozen=True)
class _Lookup:
    """Maps a composite's encoding of a feature (code, hash or number) to a member's."""

    keys: Array
    values: Array
    default: float
    missing_value: float = np.nan

    def is_invertible(self, reader: Reader) -> bool:
        """Whether the reader has sets that can hold keys, with all other keys as missing."""
        values = self.values[~np.isnan(self.values)]
        is_partial = bool(np.isnan([self.default, self.missing_value]).all())
        has_sets = isinstance(reader, Category) and not reader.transform
        return has_sets and is_partial and len(set(values)) == len(values)

    def select_known(self, signal: Category) -> _Lookup:
        """Return the entries that are not missing for `signal`, by ascending key."""
        indices = np.flatnonzero(~np.isnan(reference.read_signal(signal, self.values)))
        indices = indices[np.argsort(self.keys[indices])]
        return replace(self, keys=self.keys[indices], values=self.values[indices])

    def find_keys(self, values: Array) -> Array:
        keys = dict(zip(self.values.tolist(), self.keys.tolist(), strict=True))
        return np.array([keys.get(value, np.nan) for value in values.tolist()])

    def to_step_function(self) -> StepFunction:
        order = np.argsort(self.keys)
        edges = np.column_stack([self.keys, np.nextafter(self.keys, np.inf)])[order].ravel()
        values = np.full(len(edges) + 1, self.default)
        values[1::2] = self.values[order]
        return StepFunction(edges, values, self.missing_value)


def _build_lookup(original: Feature, merged: Feature) -> _Lookup | None:
    """Return None if both features encode values alike."""
    if original.kind == "hashed":
        if merged.kind == "hashed":
            return None
        if merged.categories is None:
            keys = find_hashed_integers(original.hashes)
            assert keys is not None
            hashes = hash_categories(keys.tolist())
        else:
            keys, hashes = np.arange(len(merged.categories)), hash_categories(merged.categories)
        fill = UNSEEN_TEXT if original.missing_text is None else original.missing_text
        unseen, missing = hash_categories([UNSEEN_TEXT, fill]).astype(np.float64)
        return _Lookup(keys.astype(np.float64), hashes.astype(np.float64), unseen, missing)
    if original.categories is None or not original.is_used:
        return None

    unseen = float(original.unseen_code) if original.unseen == "code" else np.nan
    none = float(original.none_code) if original.none in ("code", "category") else np.nan
    codes = np.arange(len(original.categories), dtype=np.float64)
    if merged.categories is None:
        encode = hash_categories if merged.kind == "hashed" else np.array
        keys = np.array(encode(original.categories), np.float64)
        if len(set(keys)) < len(codes):
            raise ModelError(
                f"two categories of feature {merged.name!r} have the same CatBoost hash; rename one"
            )
        return _Lookup(keys, codes, unseen)
    has_extra_codes = merged.unseen == "code" or merged.none in ("code", "category")
    has_same_rules = (original.unseen, original.none) == (merged.unseen, merged.none)
    if original.categories == merged.categories and (has_same_rules or not has_extra_codes):
        return None
    member_codes = dict(zip(original.categories, codes.tolist(), strict=True))
    values = [*(member_codes.get(value, unseen) for value in merged.categories), unseen, none]
    return _Lookup(np.arange(len(values), dtype=np.float64), np.array(values), np.nan)


def _build_chained_transform(first: StepFunction, second: Transform | None) -> Transform:
    def build_chained_steps(steps: StepFunction) -> StepFunction:
        values = steps.evaluate(np.append(first.values, first.missing_value))
        return StepFunction(first.edges, values[:-1], float(values[-1]))

    if second is None:
        return Transform(first)
    float32_steps = second.float32_steps and build_chained_steps(second.float32_steps)
    return Transform(build_chained_steps(second.steps), float32_steps)


def _is_cast(feature: Feature) -> bool:
    """Whether the input cast can change the feature's values. Codes and hashes are exact."""
    return feature.kind != "hashed" and feature.categories is None


def _move_thresholds(inputs: Inputs, thresholds: Array) -> Array:
    """Return the last float64 whose cast is at most each threshold."""
    distinct, inverse = np.unique(thresholds, return_inverse=True)
    edges = move_through_cast(inputs, np.nextafter(distinct, np.inf))[: len(distinct)]
    return np.where(distinct == np.inf, np.inf, np.nextafter(edges, -np.inf))[inverse]


def _drop_unused_signals(ensemble: Ensemble) -> Ensemble:
    trees = ensemble.trees
    used, indices = np.unique(trees.signal, return_inverse=True)
    if trees.linear or not used.size:
        return ensemble
    signals = tuple(ensemble.signals[index] for index in used)
    return replace(ensemble, signals=signals, trees=replace(trees, signal=indices))
