"""CatBoost's features, and the numbered conditions that its splits refer to."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from treesmith.importers.catboost import stored
from treesmith.importers.catboost.category_hashes import find_training_hashes
from treesmith.importers.catboost.metadata import read_one_hot_max_size
from treesmith.importers.validation import build_damage_error, check_size
from treesmith.model.arrays import Array, check_model
from treesmith.model.signals import Category, KeyPart, KeyTable, Number, Signal, Statistic
from treesmith.model.signature import Feature, Inputs


@dataclass(frozen=True)
class Conditions:
    """A condition is true if its signal is above `value`, or with `equals` if it is `value`."""

    signals: tuple[Signal, ...]
    key_tables: tuple[KeyTable, ...]
    signal: Array
    value: Array
    equals: Array
    missing_passes: Array


def read_inputs(model: stored.StoredModel, tables: Sequence[KeyTable]) -> Inputs:
    columns = {column.flat_feature_index: column for column in [*model.floats, *model.categoricals]}
    check_model(columns, "it has no features")
    column_count = len(model.floats) + len(model.categoricals)
    check_model(len(columns) == column_count, "two features have the same flat_feature_index")
    check_model(min(columns) >= 0, "a feature has no column")
    check_size(max(columns) + 1, model.bias.size)
    names = {index: column.feature_id or column.feature_name for index, column in columns.items()}
    named = any(name not in ("", str(index)) for index, name in names.items())
    flat_indices = {item.feature_index: item.flat_feature_index for item in model.categoricals}
    one_hots = {flat_indices[index]: hashes for index, hashes in model.one_hots}
    hashed = find_training_hashes(
        [item.flat_feature_index for item in model.categoricals], one_hots, tables
    )
    counted = {part.feature for table in tables for part in table.parts if part.test == "none"}
    one_hot_max_size = read_one_hot_max_size(model.info)

    def count_max_unlisted(index: int) -> int | None:
        """Bound the training categories not in `hashed`. Only a CTR lists all of them."""
        if (hashes := hashed.get(index)) is None:
            return None
        if index in counted:
            return 0
        # With no split on the feature, it may have had any number of categories.
        return max(0, one_hot_max_size - len(hashes)) if hashes and one_hot_max_size else None

    # `drop_unused_features` leaves gaps in the indices, which an input matrix must still fill.
    features = tuple(
        Feature(
            (named and names.get(index)) or str(index),
            "hashed" if index in hashed else "number",
            hashes=hashed.get(index),
            max_unlisted_categories=count_max_unlisted(index),
        )
        for index in range(max(columns) + 1)
    )
    return Inputs(features, named, "float32")


def read_conditions(model: stored.StoredModel) -> Conditions:
    groups: list[tuple[Signal, Sequence[float], bool]] = [
        (Number(column.flat_feature_index), column.borders, column.missing_passes)
        for column in model.floats
        if column.borders
    ]
    keys = _CtrTables(model)
    for index, hashes in model.one_hots:
        groups.append((Category(keys.get_flat_index(index)), hashes, False))
    groups += [(keys.make_statistic(ctr), ctr.borders or [], False) for ctr in model.ctrs]
    signals = tuple(signal for signal, _, _ in groups)
    sizes = np.array([len(values) for _, values, _ in groups], int)
    equals = np.array([isinstance(signal, Category) for signal in signals], bool).repeat(sizes)
    values = np.array([value for _, values, _ in groups for value in values], float)
    return Conditions(
        signals=signals,
        key_tables=tuple(keys.tables),
        signal=np.arange(len(groups), dtype=np.int32).repeat(sizes),
        value=np.where(equals, values, values.astype(np.float32)),
        equals=equals,
        missing_passes=np.array([passes for _, _, passes in groups], bool).repeat(sizes),
    )


class _CtrTables:
    """Precomputes CTRs. Those with the same keys share a KeyTable."""

    def __init__(self, model: stored.StoredModel) -> None:
        self.tables: list[KeyTable] = []
        self._counts = model.counts
        self._floats = {column.feature_index: column for column in model.floats}
        self._categoricals = {column.feature_index: column for column in model.categoricals}
        self._count_columns: dict[object, tuple[int, Array]] = {}
        self._table_indices: dict[tuple[KeyPart, ...], list[int]] = {}

    def get_flat_index(self, index: int) -> int:
        check_model(index in self._categoricals, "a split is on an unknown feature")
        return self._categoricals[index].flat_feature_index

    def make_statistic(self, ctr: stored.Ctr) -> Statistic:
        check_model(ctr.identifier in self._counts, "the counts behind a CTR are missing")
        counts = self._counts[ctr.identifier]
        if ctr.identifier not in self._count_columns:
            order = np.argsort(counts.keys)
            parts = tuple(map(self._make_key_part, ctr.elements))
            table = self._add_table(parts, counts.keys[order])
            # An extra row of zeros stands for the keys that did not occur in training.
            columns = np.zeros((counts.rows.shape[1], len(order) + 1), counts.rows.dtype)
            columns[:, :-1] = counts.rows.take(order, axis=0).T
            self._count_columns[ctr.identifier] = table, columns
        table, columns = self._count_columns[ctr.identifier]
        return Statistic(table, _evaluate_ctr(ctr, columns, counts.denominator))

    def _add_table(self, parts: tuple[KeyPart, ...], keys: Array) -> int:
        candidates = self._table_indices.setdefault(parts, [])
        for index in candidates:
            if np.array_equal(self.tables[index].keys, keys):
                return index
        candidates.append(len(self.tables))
        self.tables.append(KeyTable(parts, keys))
        return candidates[-1]

    def _make_key_part(self, element: stored.Element) -> KeyPart:
        if element.combination_element == "float_feature":
            column = self._floats.get(element.float_feature_index)
            if column is None:
                raise build_damage_error(
                    f"a CTR reads the unknown feature {element.float_feature_index}"
                )
            border = float(np.float32(element.border))
            return KeyPart(column.flat_feature_index, "above", border, column.missing_passes)
        feature = self.get_flat_index(element.cat_feature_index)
        if element.combination_element == "cat_feature_value":
            return KeyPart(feature)
        return KeyPart(feature, "equals", float(element.value))


def _evaluate_ctr(ctr: stored.Ctr, columns: Array, denominator: int) -> Array:
    border = ctr.target_border_idx
    if ctr.ctr_type in stored.MEAN_TYPES:
        check_model(len(columns) == 2, "a CTR does not fit its counts")
        numerator, total = columns
    elif ctr.ctr_type in stored.COUNTER_TYPES:
        check_model(len(columns) == 1, "a CTR does not fit its counts")
        numerator, total = columns[0], np.array(denominator)
    else:
        check_model(0 <= border < len(columns), "a CTR does not fit its counts")
        total = columns.sum(axis=0, dtype=columns.dtype)
        if ctr.ctr_type == "Buckets":
            numerator = columns[border]
        else:
            numerator = columns[border + 1 :].sum(axis=0, dtype=columns.dtype)
    numerator = numerator.astype(np.float32) + np.float32(ctr.prior_numerator)
    total = total.astype(np.float32) + np.float32(ctr.prior_denomerator)
    return (numerator / total + np.float32(ctr.shift)) * np.float32(ctr.scale)
