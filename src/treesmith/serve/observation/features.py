"""Reads the values of a request as they were sent: encoding can make an unseen one missing."""

from contextlib import suppress
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple, override

import numpy as np

from treesmith.model.arrays import Array
from treesmith.model.signature import Feature, Inputs
from treesmith.runtime.inputs.categories import HashedCategories, HashTexts, StoredCategories
from treesmith.runtime.inputs.columns import (
    Column,
    DictionaryColumn,
    as_dictionary_column,
    from_cells,
    is_missing,
)
from treesmith.runtime.inputs.nulls import Sentinel
from treesmith.runtime.inputs.reader import InputReader
from treesmith.runtime.inputs.values import format_category

if TYPE_CHECKING:
    from scipy.sparse import sparray


class RawColumn(NamedTuple):
    column: Column
    holds_codes: bool
    """Whether a category is given as its code, as in a matrix, and not as its value."""


class RawColumnReader(InputReader[list[RawColumn]]):
    """Returns a column for each used feature."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.used_indices = [index for index, f in enumerate(inputs.features) if f.is_used]
        self.used_features = [inputs.features[index] for index in self.used_indices]
        self._used_names = [feature.name for feature in self.used_features]

    @override
    def read(self, x: object) -> list[RawColumn]:
        if isinstance(x, list) and len(names := self._used_names) > 1:
            with suppress(KeyError):  # Records with exact names are transposed much faster.
                cells = zip(*map(itemgetter(*names), x), strict=True)
                return [RawColumn(column, False) for column in map(from_cells, cells, names)]  # noqa: B912
        return super().read(x)

    @override
    def convert_columns(self, columns: list[Column]) -> list[RawColumn]:
        return [RawColumn(columns[index], False) for index in self.used_indices]

    @override
    def convert_matrix(self, matrix: Array) -> list[RawColumn]:
        columns = (self.selector.read_matrix_column(matrix, index) for index in self.used_indices)
        return [
            RawColumn(column, not (isinstance(column, DictionaryColumn) and column.has_text))
            for column in columns
        ]

    @override
    def convert_sparse(self, matrix: sparray) -> list[RawColumn]:
        return self.convert_matrix(matrix.toarray())


def is_absent_value(value: object) -> bool:
    return isinstance(value, Sentinel) or is_missing(value)


class FeatureCounter:
    """Counts the missing and the unseen values of rows that the model has accepted."""

    def __init__(self, inputs: Inputs, hash_texts: HashTexts) -> None:
        self._reader, self._hash_texts = RawColumnReader(inputs), hash_texts
        self._categories: dict[int, StoredCategories | HashedCategories] = {}
        for index, feature in enumerate(self._reader.used_features):
            if feature.categories:
                self._categories[index] = StoredCategories(feature.categories, inputs, feature)
            elif feature.hashes:
                self._categories[index] = HashedCategories(feature, inputs, hash_texts)

    def count_values(self, x: object) -> Array:
        """Return the missing and unseen counts, of shape (used features, 2)."""
        reader = self._reader
        counts = np.zeros((len(reader.used_features), 2))
        if isinstance(x, np.ndarray) and x.dtype != object:
            if (is_nan := np.isnan(x)).any():
                counts[:, 0] = np.count_nonzero(is_nan, axis=0)[reader.used_indices]
            columns = {i: RawColumn(x[:, reader.used_indices[i]], True) for i in self._categories}
        else:
            columns = dict(enumerate(reader.read(x)))
        for index, raw in columns.items():
            counts[index] = self._count_column(index, raw)
        return counts

    def _count_column(self, index: int, raw: RawColumn) -> tuple[int, int]:
        categories = self._categories.get(index)
        if categories is None and not isinstance(raw.column, DictionaryColumn):
            return int(np.count_nonzero(np.isnan(raw.column))), 0
        column = as_dictionary_column(raw.column)
        _, *counts = np.bincount(column.codes + 1, None, len(column.values) + 1).tolist()
        present = [
            (value, count)
            for value, count in zip(column.values, counts, strict=True)
            if count and not is_absent_value(value)
        ]
        missing_count = len(column) - sum(count for _, count in present)
        values, feature = [value for value, _ in present], self._reader.used_features[index]
        if isinstance(categories, HashedCategories):
            is_unseen = self._find_unknown_hashes(values, categories)
        elif categories is None:
            return missing_count, 0
        elif raw.holds_codes:
            is_unseen = [not _is_known_code(value, feature) for value in values]
        else:
            is_unseen = [categories.find_code(value) is None for value in values]
        pairs = zip(present, is_unseen, strict=True)
        return missing_count, sum(count for (_, count), unseen in pairs if unseen)

    def _find_unknown_hashes(self, values: list[object], known: HashedCategories) -> list[bool]:
        texts = [format_category(value) or "" for value in values]
        return [
            code not in known.hashes
            and (
                text == text.strip() or known.accepts_any_text or known.encode_unknown(text) is None
            )
            for text, code in zip(texts, self._hash_texts(texts).tolist(), strict=True)
        ]


def _is_known_code(value: object, feature: Feature) -> bool:
    is_none = feature.none == "category" and value == feature.none_code
    return is_none or (isinstance(value, int | float) and 0 <= value < feature.unseen_code)
