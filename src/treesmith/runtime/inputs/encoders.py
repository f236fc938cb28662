"""Encodes one feature's column as the numbers, codes or hashes that the model was trained on."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from treesmith.errors import DataError
from treesmith.formatting import format_list, format_value
from treesmith.model.arrays import Array
from treesmith.model.signature import Feature, Inputs, Value
from treesmith.runtime.abi import FLOAT_TYPES
from treesmith.runtime.inputs.categories import (
    LIBRARY_REMEDY,
    HashedCategories,
    HashTexts,
    StoredCategories,
)
from treesmith.runtime.inputs.columns import (
    MAX_EXACT_INTEGER,
    CellError,
    Column,
    DictionaryColumn,
    as_dictionary_column,
    is_missing,
)
from treesmith.runtime.inputs.nulls import Sentinel
from treesmith.runtime.inputs.values import InvalidValueError, format_category, parse_number

MIN_UNKNOWN_ROWS = 50
"""From this row count, a hashed column of several values must hold one that the model knows."""
_CACHE_PROBE_ROWS, _SAMPLE_ROWS = 8, 1024


class Encoder:
    """Encodes a feature that takes numbers, which may be category codes."""

    encodes_categories = False

    def __init__(self, feature: Feature, inputs: Inputs) -> None:
        self.feature, self.inputs = feature, inputs

    def __call__(self, column: Column) -> Array:
        if not isinstance(column, DictionaryColumn):
            return as_floats(column, self.inputs.precision)
        if column.categorical and not self.inputs.codes_are_values:
            raise DataError(
                f"the column {self.feature.name!r} is categorical, but the model stores no "
                "category values for it; pass the numbers or codes that it was trained on (in "
                "pandas, `.cat.set_categories(training_categories).cat.codes`, with NaN for -1)"
            )
        return column.expand_table(np.array(self._encode_values(column, np.nan), np.float64))

    def encode_value(self, value: object) -> float | str:
        """Encode a value that is not missing."""
        if isinstance(value, str) and self.inputs.absent_keys != "error":
            raise InvalidValueError(
                f"{format_value(value)} is text, which the DictVectorizer would ignore, since "
                "this key held numbers in training; pass a number"
            )
        number = parse_number(value)
        if number is None:
            remedy = "; correct it, or leave it missing"
            if self.feature.kind == "category":
                remedy = ", and the model stores no category values; pass its code from training"
            raise InvalidValueError(f"{format_value(value)} is not a number{remedy}")
        try:
            return float(number)
        except OverflowError:
            raise InvalidValueError(f"{format_value(value)} is too large for a float") from None

    def _encode_values(self, column: DictionaryColumn, missing: object) -> list[Any]:
        """Encode each distinct value, and append `missing`, which code -1 selects."""
        encoded, problems = [], {}
        for code, value in enumerate(column.values):
            try:
                encoded.append(missing if is_missing(value) else self.encode_value(value))
            except InvalidValueError as error:
                encoded.append(missing)
                problems[code] = str(error)
        self._raise_first_problem(column, problems)
        return [*encoded, missing]

    def _raise_first_problem(self, column: DictionaryColumn, problems: dict[int, str]) -> None:
        """Raise for the first row whose code is in `problems`. Unused values are ignored."""
        if problems and (invalid := np.isin(column.codes, list(problems))).any():
            row = int(invalid.argmax())
            raise CellError(row, self.feature.name, problems[column.codes[row]])


class CategoryEncoder(Encoder):
    """Encodes a feature whose category values the model stores."""

    encodes_categories = True

    def __init__(self, feature: Feature, inputs: Inputs, categories: Sequence[Value]) -> None:
        super().__init__(feature, inputs)
        self.categories = StoredCategories(categories, inputs, feature)

    def __call__(self, column: Column) -> Array:
        column = as_dictionary_column(column)
        codes = np.array(self._encode_values(column, -1), np.int32)
        if self.feature.kind == "number":
            return column.expand_table(np.where(codes < 0, np.nan, codes))
        return column.expand_table(codes)

    def encode_value(self, value: object) -> int:
        return self.categories.encode_value(value)

    def get_cell_codes(self) -> dict[object, float]:
        """Return the codes of the cells that need no normalization, with NaN for missing."""
        codes: dict[object, float] = dict.fromkeys([None, np.nan, math.nan], np.nan)
        known = self.categories.codes | self.categories.sentinel_codes
        return codes | {value: float(code) for value, code in known.items()}


class CodeEncoder(Encoder):
    """Encodes the column of a matrix that holds a feature's category codes."""

    def __init__(self, encoder: CategoryEncoder) -> None:
        super().__init__(encoder.feature, encoder.inputs)
        self._categories = encoder.categories

    def encode_value(self, value: object) -> float | str:
        if isinstance(value, Sentinel):
            return self._categories.encode_value(value)
        return super().encode_value(value)


class HashEncoder(Encoder):
    """Encodes a CatBoost categorical feature. Integer columns are left for C to hash."""

    encodes_categories = True

    def __init__(self, feature: Feature, inputs: Inputs, hash_texts: HashTexts) -> None:
        super().__init__(feature, inputs)
        self.hash_texts = hash_texts
        self.categories = categories = HashedCategories(feature, inputs, hash_texts)
        self._requires_known_value = feature.max_unlisted_categories is not None and not (
            categories.accepts_any_text or categories.is_identifier
        )
        self.min_checked_rows = (
            1 if categories.rejects_unseen else MIN_UNKNOWN_ROWS * self._requires_known_value
        )
        """The shortest column of integers that can be rejected; 0 if none can."""
        self._known_integers: set[float] = set()

    def __call__(self, column: Column) -> Array:
        if isinstance(column, DictionaryColumn) or not _has_exact_integers(column):
            return self._hash_column(as_dictionary_column(column))
        self.check_integers(column)
        return as_floats(column, "float64")

    def check_integers(self, column: Array) -> None:
        """Apply the rules for unknown categories to a column that C will hash."""
        if not 0 < self.min_checked_rows <= len(column):
            return
        if not self.categories.rejects_unseen and (
            not self._known_integers.isdisjoint(column[:_CACHE_PROBE_ROWS].tolist())
            or self._find_known_integer(column[:_SAMPLE_ROWS])
            or (column == column[0]).all()
        ):
            return
        if column.dtype.kind == "f":  # C rejects any other float, and hashes these as integers.
            if not ((np.abs(column) < np.float64(2**63)) & (column == np.trunc(column))).all():
                return
            column = column.astype(np.int64)
        self._hash_column(as_dictionary_column(column))

    def _find_known_integer(self, sample: Array) -> bool:
        """Return whether `sample` holds a known category. Hits are cached for later batches."""
        if not self._known_integers.isdisjoint(numbers := sample.tolist()):
            return True
        texts = {text: number for number in set(numbers) if (text := format_category(number))}
        known = self.categories.filter_known(list(texts))
        self._known_integers.update(texts[text] for text in known)
        return bool(known)

    def _hash_column(self, column: DictionaryColumn) -> Array:
        texts = self._encode_values(column, self.feature.missing_text)
        if self.feature.missing_text is not None:
            codes = np.where(column.codes < 0, len(column.values), column.codes.astype(np.intp))
            column, texts = DictionaryColumn(texts, codes), [*texts, None]
        elif None in texts[:-1] or column.codes.min(initial=0) < 0:
            is_absent = np.array([text is None for text in texts]).take(column.codes)
            if is_absent.any():
                problem = "this category cannot be missing; fill it as it was filled for training"
                raise CellError(int(is_absent.argmax()), self.feature.name, problem)
        texts = [text or "" for text in texts[:-1]]
        hashes = np.array(self.hash_texts(texts), np.int32)
        if not self.categories.accepts_any_text:
            self._normalize_hashes(column, texts, hashes)
        return column.expand_table(hashes)

    def _normalize_hashes(self, column: DictionaryColumn, texts: list[str], hashes: Array) -> None:
        """Replace, in place, the hash of each text that is another spelling of a known one."""
        known = self.categories.hashes
        unknown = [index for index, value in enumerate(hashes.tolist()) if value not in known]
        if not unknown:
            return
        is_known, problems = np.ones(len(texts), bool), {}
        for index in unknown:
            try:
                if (replacement := self.categories.encode_unknown(texts[index])) is None:
                    is_known[index] = False
                else:
                    hashes[index] = replacement
            except InvalidValueError as error:
                problems[index] = str(error)
        self._raise_first_problem(column, problems)
        if self._requires_known_value and len(column) >= MIN_UNKNOWN_ROWS:
            self._require_known_value(column, texts, is_known)

    def _require_known_value(
        self, column: DictionaryColumn, texts: list[str], is_known: Array
    ) -> None:
        if is_known[column.codes[0]] or column.expand_table(is_known).any():
            return
        present = sorted({texts[code] for code in np.unique(column.codes)})
        if len(present) > max(1, self.feature.max_unlisted_categories or 0):
            raise DataError(
                f"the model knows none of the values in the column {self.feature.name!r} "
                f"({format_list(present)}); pass them as in training, not as codes or, if they "
                f"are all new categories, {LIBRARY_REMEDY}"
            )

    def encode_value(self, value: object) -> str:
        if (text := format_category(value)) is None:
            raise InvalidValueError(
                f"{format_value(value)} cannot be a category; pass text or a whole number"
            )
        return text


def create_encoder(feature: Feature, inputs: Inputs, hash_texts: HashTexts) -> Encoder:
    if not feature.is_used:
        return Encoder(feature, inputs)
    if feature.kind == "hashed":
        return HashEncoder(feature, inputs, hash_texts)
    if feature.categories is not None:
        return CategoryEncoder(feature, inputs, feature.categories)
    return Encoder(feature, inputs)


def as_floats(array: Array, precision: str) -> Array:
    """Return `array` if C can read it, and otherwise a copy in `precision`."""
    if array.dtype in FLOAT_TYPES:
        return array if array.flags.aligned else array.copy()
    with np.errstate(over="ignore"):
        return array.astype(precision)


def _has_exact_integers(array: Array) -> bool:
    if array.dtype.kind != "f" and array.itemsize < 8:
        return True
    if array.dtype.kind == "f" and (array != np.trunc(array)).any():
        return False
    return not array.size or max(-float(array.min()), float(array.max())) < MAX_EXACT_INTEGER
