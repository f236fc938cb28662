"""Restores category values from the untyped cells of a text file.

Saving a table turns the boolean 1 into `True`, 3 into `3.0`, `007` into `7` and a missing value
into `NA`. This module undoes only that. Padding, letter case and unseen values are left to the
category normalizer in `runtime.inputs.categories`, as on every other interface.
"""

import re
from collections.abc import Collection, Sequence

import polars as pl

from treesmith.formatting import format_list, format_value
from treesmith.io.cells import BOOLEANS
from treesmith.model.signature import Feature
from treesmith.runtime.inputs import CellError
from treesmith.runtime.inputs.categories import HashTexts, list_letter_cases, list_paddings

MAX_ZERO_PADDED_LENGTH = 10
MAX_FAILED_SEARCHES = 50_000

_CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
_INTEGRAL_NUMBER = re.compile(r"([-+]?[0-9]{1,30})(?:[.,]0+)?")


class CategoryRestorer:
    """Replaces the cells of one column, chunk by chunk, with the model's form of each value."""

    def __init__(
        self, feature: Feature, markers: tuple[str, ...], hash_texts: HashTexts | None
    ) -> None:
        self._name, self._markers = feature.name, markers
        self._is_hashed = feature.kind == "hashed"
        self._refuses_missing = self._is_hashed and feature.missing_text is None
        self._hash_texts = hash_texts if self._is_hashed and feature.hashes is not None else None
        self._known = set((feature.hashes if self._is_hashed else feature.categories) or ())
        self._verbatim_cell: str | None = None
        """A cell that proves that the column's text is unchanged since training."""
        self._restored_cell: str | None = None
        self._search_count = 0

    def restore_column(self, column: pl.Series) -> pl.Series:
        column = column.fill_null("")
        texts = column.unique(maintain_order=True).to_list()
        if self._is_hashed and self._hash_texts is None:  # The known values cannot be looked up.
            missing = [text for text in texts if text.strip() in self._markers]
            for text in texts:
                if text in missing:
                    if self._refuses_missing:
                        raise self._build_missing_error(column, text)
                elif _to_canonical_text(text) != text:
                    raise self._build_ambiguity_error(column, text, [_to_canonical_text(text)])
            return column.replace(dict.fromkeys(missing)) if missing else column
        known = self._find_known(texts)
        replacements: dict[str, str | None] = {}
        numeric, padded = [], []
        for text in self._limit_search([text for text in texts if text not in known]):
            stripped = text.strip()
            is_missing, forms = stripped in self._markers, _list_equivalent_forms(stripped)
            checks_padding = is_missing or forms or not self._verbatim_cell
            if checks_padding and self._find_known(list_paddings(stripped)):
                padded.append(text)
            elif is_missing and self._refuses_missing:
                raise self._build_missing_error(column, text)
            elif is_missing:
                replacements[text] = None
            elif forms:
                numeric.append((text, forms))
        self._record_verbatim_cell(column, [text for text in texts if text in known] + padded)
        for text, forms in () if self._verbatim_cell else numeric:
            if len(matches := self._find_known(forms)) > 1:
                raise self._build_ambiguity_error(column, text, matches)
            if matches:
                replacements[text], self._restored_cell = matches.pop(), text
        return column.replace(replacements) if replacements else column

    def _find_known(self, texts: Sequence[str]) -> set[str]:
        keys = self._hash_texts(texts).tolist() if self._hash_texts else texts
        return {text for text, key in zip(texts, keys, strict=True) if key in self._known}

    def _limit_search(self, unknown: list[str]) -> list[str]:
        """Return the cells to search for. An identifier column can have millions of new values."""
        if self._restored_cell or self._search_count < MAX_FAILED_SEARCHES:
            self._search_count += len(unknown)
            return unknown
        return [
            text for text in unknown if text in self._markers or _to_canonical_text(text) != text
        ]

    def _record_verbatim_cell(self, column: pl.Series, known: list[str]) -> None:
        candidates = (text for text in known if not _CANONICAL_INTEGER.fullmatch(text.strip()))
        self._verbatim_cell = self._verbatim_cell or next(filter(None, candidates), None)
        if self._verbatim_cell and self._restored_cell:
            problem = (
                f"is written as in training, but {format_value(self._restored_cell)} above was "
                "not; write them all as in training"
            )
            raise self._build_error(column, self._verbatim_cell, problem)

    def _build_ambiguity_error(
        self, column: pl.Series, text: str, forms: Collection[str]
    ) -> CellError:
        problem = f"may be a category of its own, or stand for {format_list(sorted(forms))}"
        return self._build_error(column, text, f"{problem}; write it as in training")

    def _build_missing_error(self, column: pl.Series, text: str) -> CellError:
        problem = "means missing, which this category cannot be; fill it as in training"
        return self._build_error(column, text, problem)

    def _build_error(self, column: pl.Series, text: str, problem: str) -> CellError:
        remedy = "or save the data as Parquet or JSON Lines, which distinguish text from numbers"
        message = f"{format_value(text)} {problem}, {remedy}"
        return CellError(column.index_of(text) or 0, self._name, message)


def _to_canonical_text(text: str) -> str:
    return _to_integer_text(text.strip()) or text.strip()


def _to_integer_text(text: str) -> str | None:
    if text.lower() in BOOLEANS:
        return str(BOOLEANS[text.lower()])
    match = _INTEGRAL_NUMBER.fullmatch(text)
    return str(int(match[1])) if match else None


def _list_equivalent_forms(text: str) -> list[str]:
    """Return the texts that denote the same boolean or number as `text`."""
    if (integer := _to_integer_text(text)) is None:
        return [text.replace(",", ".")] if re.fullmatch(r"-?\d+,\d+", text) else []
    booleans = [word for word, number in BOOLEANS.items() if str(number) == integer]
    padded = [integer.zfill(width) for width in range(len(integer), MAX_ZERO_PADDED_LENGTH + 1)]
    words = [form for word in booleans for form in list_letter_cases(word)]
    return [integer, f"{integer}.0", *padded, *words]
