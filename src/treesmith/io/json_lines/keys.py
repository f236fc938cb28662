"""Discovers the keys of JSON Lines, which has no header, and checks that its records agree."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import chain

import numpy as np
import polars as pl

from treesmith.errors import DataError
from treesmith.formatting import format_list, format_value
from treesmith.io.base import Request
from treesmith.runtime.inputs.names import match_keys, normalize_name

Record = dict[str, object]
Records = Sequence[Record]

_POSITIONAL_REMEDY = (
    "the model has no feature names, so give every record the same keys in the same order, or "
    "name the features with --feature-names"
)


def _collect_key_tuples(records: Records) -> Iterable[tuple[str, ...]]:
    """Return the distinct key sequences. Most files have few."""
    return dict.fromkeys(map(tuple, records))


class KeyIndex:
    """The keys seen so far."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.keys: dict[str, None] = {}
        self.longest_record: tuple[str, ...] = ()
        self.absent_values: Record = {}
        """If the model allows absent keys, what each stands for."""
        if (inputs := request.inputs) and inputs.absent_keys != "error":
            for feature in inputs.features:
                is_zero = inputs.absent_keys == "zero" and feature.categories is None
                self.absent_values[feature.name] = 0 if is_zero else None
            self.keys = dict.fromkeys(self.absent_values)

    def add_records(self, records: Records) -> None:
        key_tuples = _collect_key_tuples(records)
        self.keys |= dict.fromkeys(chain.from_iterable(key_tuples))
        self.longest_record = max([self.longest_record, *key_tuples], key=len)

    def is_positional(self) -> bool:
        """Return whether keys are matched to features by position instead of by name."""
        inputs = self.request.inputs
        if inputs is None or inputs.named:
            return False
        return not all(feature.name in self.keys for feature in inputs.features)

    def is_complete(self) -> bool:
        """Return whether every column that the request needs has appeared."""
        names = set(map(normalize_name, self.request.names))
        feature_count = len(self.request.inputs.features) if self.request.inputs else 0
        if self.is_positional() and len(self.longest_record) < feature_count + len(names):
            return False
        return names <= set(map(normalize_name, self.keys))

    def get_column_names(self) -> list[str]:
        return list(dict.fromkeys([*self.longest_record, *self.keys]))


class KeyValidator:
    """Rejects records whose keys would put a value in the wrong column, or in none."""

    def __init__(
        self, index: KeyIndex, read_keys: Collection[str], feature_keys: list[str]
    ) -> None:
        self.feature_keys, self.is_positional = feature_keys, index.is_positional()
        self._index, self._read_keys = index, read_keys
        self._spellings = {normalize_name(key): key for key in read_keys}
        self._has_variants = bool(self._find_variants(index.keys))
        if self.is_positional and not set(feature_keys) <= set(index.longest_record):
            raise DataError(
                f"no record has all of the keys {format_list(feature_keys)}, so their order is "
                f"unknown; {_POSITIONAL_REMEDY}"
            )

    def validate_records(self, records: Records) -> None:
        key_tuples = _collect_key_tuples(records)
        if self._index.request.loads_all_rows:
            self._check_column_spellings(key_tuples)
        elif variants := self._find_variants(set(chain.from_iterable(key_tuples))):
            for keys in map(set, key_tuples):
                for variant in sorted(keys & variants.keys()):
                    if variants[variant] not in keys:
                        raise _build_spelling_error(variants[variant], variant)
        if self.is_positional:
            self._check_order(key_tuples)
        if (inputs := self._index.request.inputs) and inputs.key_separator is not None:
            match_keys(inputs, list(dict.fromkeys(chain.from_iterable(key_tuples))))

    def find_featureless(self, records: Records) -> list[int]:
        """Return the indices of the records that have no feature's key, not even with null."""
        if not (features := set(self.feature_keys)):
            return []
        return [index for index, record in enumerate(records) if features.isdisjoint(record)]

    def allows_nulls(self, frame: pl.DataFrame) -> bool:
        """Return whether the nulls in `frame`, which has only known keys, are missing values."""
        all_missing = np.ones(frame.height, bool)
        for key in self.feature_keys:
            all_missing &= frame.get_column(key).is_null().to_numpy()
        return not self._has_variants and not all_missing.any()

    def _find_variants(self, keys: Iterable[str]) -> dict[str, str]:
        """Map each unread key that differs only in case or padding from a read key to that key."""
        return {
            key: self._spellings[spelling]
            for key in keys
            if key not in self._read_keys and (spelling := normalize_name(key)) in self._spellings
        }

    def _check_column_spellings(self, key_tuples: Iterable[tuple[str, ...]]) -> None:
        """Reject case variants of a key, unless a record has both and so they are two columns."""
        groups = defaultdict(list)
        for key in self._read_keys:
            groups[normalize_name(key)].append(key)
        variants = {key: group for group in groups.values() if len(group) > 1 for key in group}
        distinct: set[str] = set()
        for keys in key_tuples if variants else ():
            counts = Counter(variants[key][0] for key in keys if key in variants)
            distinct.update(key for key, count in counts.items() if count > 1)
        for group in variants.values():
            if group[0] not in distinct:
                raise _build_spelling_error(*group[:2])

    def _check_order(self, key_tuples: Iterable[tuple[str, ...]]) -> None:
        positions = {key: position for position, key in enumerate(self.feature_keys)}
        for keys in key_tuples:
            if unknown := [key for key in keys if key not in self._index.keys]:
                raise DataError(
                    f"only some records have {format_list(unknown)}; {_POSITIONAL_REMEDY}"
                )
            order = [positions[key] for key in keys if key in positions]
            if order != sorted(order):
                raise DataError(
                    f"one record has the keys {format_list(self.feature_keys)}, another "
                    f"{format_list(keys)}; {_POSITIONAL_REMEDY}"
                )


def _build_spelling_error(key: str, variant: str) -> DataError:
    return DataError(
        f"some rows have the key {format_value(key)}, others {format_value(variant)}; use one"
    )
