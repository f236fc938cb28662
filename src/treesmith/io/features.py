"""Converts a file's column to the type that its feature takes."""

import logging
from dataclasses import replace
from itertools import chain

import polars as pl

from treesmith.formatting import format_list
from treesmith.io.base import is_numeric_feature
from treesmith.io.categories import CategoryRestorer
from treesmith.io.cells import MISSING_MARKERS, CellParser
from treesmith.io.columns import is_text
from treesmith.model.signature import Feature, Inputs
from treesmith.runtime.inputs.categories import HashTexts, StoredCategories
from treesmith.runtime.inputs.values import InvalidValueError

logger = logging.getLogger("treesmith")


def has_text_categories(feature: Feature) -> bool:
    return any(isinstance(value, str) for value in feature.categories or ())


def assign_categories(inputs: Inputs, columns: list[pl.Series], cells: CellParser) -> list[Feature]:
    """Give each feature whose column holds them the categories that LightGBM stored by order."""
    categories = tuple(chain.from_iterable(inputs.unplaced_categories))
    features = list(inputs.features)
    for index, column in enumerate(columns if categories else ()):
        if column.dtype == pl.String:
            values = cells.strip_cells(column).unique().drop_nulls()
            words = set(values.filter(cells.try_parse(values).is_null()))
            if words & set(categories) or (values.len() and set(values) <= set(categories)):
                features[index] = replace(features[index], categories=categories)
    return features


class FeatureParser:
    """Parses the column of one feature, chunk by chunk."""

    def __init__(
        self,
        feature: Feature,
        inputs: Inputs,
        is_typed: bool,
        markers: tuple[str, ...],
        hash_texts: HashTexts | None,
    ) -> None:
        self._feature, self._is_typed = feature, is_typed
        self._has_text_categories = has_text_categories(feature)
        self._categories = StoredCategories(feature.categories or (), inputs, feature)
        self._should_warn = (
            self._has_text_categories
            and inputs.unseen_policy == "default"
            and not self._categories.rejects_unseen
        )
        self._restorer = CategoryRestorer(feature, markers, hash_texts)

    def parse_column(self, column: pl.Series, cells: CellParser) -> pl.Series:
        if not self._feature.is_used:
            return column
        if is_numeric_feature(self._feature):
            return cells.parse_numbers(column, self._feature.name)
        column = self._mask_user_markers(column, cells)
        if not self._is_typed:
            column = self._parse_text(column, cells)
        if self._should_warn and is_text(column):
            self._warn_of_unseen(column.unique().drop_nulls().cast(pl.String))
        return column

    def _mask_user_markers(self, column: pl.Series, cells: CellParser) -> pl.Series:
        """Apply `--na` to categories of any type. Hashed categories cannot be missing."""
        markers = set(cells.markers).difference(MISSING_MARKERS)
        if markers:
            markers.difference_update(map(str, self._feature.categories or ()))
        if not markers or (self._feature.kind == "hashed" and not self._is_typed):
            return column
        return replace(cells, markers=tuple(markers)).mask_missing(column)

    def _parse_text(self, column: pl.Series, cells: CellParser) -> pl.Series:
        if self._feature.hashes == ():  # No tree reads this feature.
            return column.fill_null("")
        if self._feature.kind == "hashed" or self._has_text_categories:
            return self._restorer.restore_column(column)
        column = cells.strip_cells(column)
        return column.str.replace(",", ".", literal=True) if cells.decimal == "," else column

    def _warn_of_unseen(self, values: pl.Series) -> None:
        """Warn once. In a file, an unseen category is often a typo."""
        try:
            unseen = sorted(text for text in values if self._categories.find_code(text) is None)
        except InvalidValueError:  # The Predictor reports it, with its row.
            return
        if unseen:
            self._should_warn = False
            treatment = (
                "taken as missing" if self._categories.unseen_code < 0 else "encoded as such"
            )
            message = "warning: column %r has categories unseen in training, %s: %s"
            logger.warning(message, self._feature.name, treatment, format_list(unseen))
