"""Reads rows for a model. Each column gets its feature's type, so the category `007` stays text."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from treesmith.errors import DataError
from treesmith.files import StrPath
from treesmith.formatting import format_list
from treesmith.io.base import (
    DEFAULT_OPTIONS,
    ColumnSelection,
    LocateRow,
    ReadOptions,
    Request,
    is_numeric_feature,
    locate_errors,
)
from treesmith.io.cells import CellParser
from treesmith.io.features import FeatureParser, assign_categories, has_text_categories
from treesmith.io.opening import CsvContent, format_path, open_reader
from treesmith.model.signature import Inputs
from treesmith.runtime.inputs.categories import HashTexts
from treesmith.runtime.inputs.frames.polars import RecordFrame
from treesmith.runtime.inputs.names import match_features, match_names
from treesmith.runtime.inputs.type_groups import list_read_features


@dataclass(frozen=True)
class Batch:
    features: RecordFrame
    """The model's features, in its order and under its names. A Predictor accepts it directly.

    A feature that the model does not use holds zeros."""
    passthrough: pl.DataFrame
    """The `passthrough` columns, unparsed: all text if the file is CSV."""
    numbers: pl.DataFrame
    """The `numeric_columns`, such as offsets and weights, as Float64, with null for missing."""
    progress: float | None
    """The fraction of the file read so far, or None for a pipe."""
    locate_row: LocateRow

    def locate_errors(self) -> AbstractContextManager[None]:
        """Return a context in which an error about a cell gains its location in the file."""
        return locate_errors(self.locate_row)

    def split(self, max_rows: int) -> Iterator[Batch]:
        frames = self.features, self.passthrough, self.numbers
        for start in range(0, max(self.features.height, 1), max_rows):
            features, passthrough, numbers = (frame.slice(start, max_rows) for frame in frames)
            locate_row = partial(self._locate_row_from, start)
            yield Batch(RecordFrame(features), passthrough, numbers, self.progress, locate_row)

    def _locate_row_from(self, start: int, row: int) -> str:
        return self.locate_row(start + row)


def read_batches(
    path: StrPath | CsvContent,
    inputs: Inputs,
    *,
    passthrough: Sequence[str] = (),
    numeric_columns: Sequence[str] = (),
    read_options: ReadOptions = DEFAULT_OPTIONS,
    hash_texts: HashTexts | None = None,
) -> Generator[Batch]:
    """Stream a file in bounded memory. Yields at least one batch, which may have no rows.

    `passthrough` and `numeric_columns` name columns to read besides the features. Columns are
    matched as for a data frame. If the model has no feature names, the features are all the other
    columns. The library's `hash_texts` decides whether a hashed category such as `3.0` is text or
    a number; without it, such a cell is an error.
    """
    names = [feature.name for feature in inputs.features]
    required = [feature.name for feature in inputs.features if feature.is_used and inputs.named]
    request = Request([*required, *passthrough, *numeric_columns], inputs=inputs)
    with open_reader(path, read_options, request) as reader:
        if not reader.has_header and not set(required) <= set(reader.column_names):
            raise DataError(
                f"it has no header; add a first line with the names {format_list(required)}"
            )
        passthrough_indices = _find_columns(passthrough, reader.column_names)
        number_indices = _find_columns(numeric_columns, reader.column_names)
        skipped_indices = {*passthrough_indices.values(), *number_indices.values()}
        indices = match_features(inputs, reader.column_names, skipped_indices)
        selection = _select_columns(inputs, indices, passthrough_indices, number_indices)
        parsers: list[FeatureParser] = []
        for chunk in reader.read_chunks(selection):
            cells = CellParser(reader.decimal, read_options.missing_markers)
            columns = _get_feature_columns(inputs, indices, chunk.columns)
            parsers = parsers or [
                FeatureParser(feature, inputs, reader.is_typed, cells.markers, hash_texts)
                for feature in assign_categories(inputs, columns, cells)
            ]
            with locate_errors(chunk.locate_row):
                feature_columns = {
                    name: parser.parse_column(column, cells)
                    for name, parser, column in zip(names, parsers, columns, strict=True)
                }
                number_columns = {
                    name: _parse_floats(chunk.columns[index], name, cells)
                    for name, index in number_indices.items()
                }
            yield Batch(
                RecordFrame(feature_columns),
                pl.DataFrame({name: chunk.columns[i] for name, i in passthrough_indices.items()}),
                pl.DataFrame(number_columns),
                reader.get_progress(),
                partial(_locate_in_file, path, chunk.locate_row),
            )


def read_rows(
    path: StrPath,
    inputs: Inputs,
    *,
    passthrough: Sequence[str] = (),
    numeric_columns: Sequence[str] = (),
    read_options: ReadOptions = DEFAULT_OPTIONS,
    hash_texts: HashTexts | None = None,
) -> Batch:
    """Return the result of `read_batches` as one batch."""
    if (passthrough or numeric_columns) and read_options.empty_rows is None:
        read_options = replace(read_options, empty_rows=False)  # An empty row has no target.
    batches = read_batches(
        path,
        inputs,
        passthrough=passthrough,
        numeric_columns=numeric_columns,
        read_options=read_options,
        hash_texts=hash_texts,
    )
    frames = [(batch.features, batch.passthrough, batch.numbers) for batch in batches]
    features, passthrough_frame, number_frame = (
        pl.concat(parts, how="vertical_relaxed").rechunk() for parts in zip(*frames, strict=True)
    )
    locate_row = partial(_locate_in_file, path, lambda row: f"row {row + 1}")
    return Batch(RecordFrame(features), passthrough_frame, number_frame, 1.0, locate_row)


def _find_columns(names: Sequence[str], column_names: list[str]) -> dict[str, int]:
    distinct = list(dict.fromkeys(names))
    return dict(zip(distinct, match_names(distinct, column_names), strict=True))


def _select_columns(
    inputs: Inputs, indices: list[int | None], passthrough: dict[str, int], numbers: dict[str, int]
) -> ColumnSelection:
    columns, decimal_mark_indices, feature_indices = dict.fromkeys(numbers.values(), True), [], []
    read_features = list_read_features(inputs)
    for position, (index, feature) in enumerate(zip(indices, inputs.features, strict=True)):
        if index is None or position not in read_features:
            continue
        if not feature.is_used:
            columns.setdefault(index, False)
            continue
        feature_indices.append(index)
        # Any column may turn out to own one of LightGBM's unmatched category lists.
        columns[index] = is_numeric_feature(feature) and not inputs.unplaced_categories
        if feature.kind != "hashed" and not has_text_categories(feature):
            decimal_mark_indices.append(index)
    columns |= dict.fromkeys(passthrough.values(), False)
    return ColumnSelection(columns, [*decimal_mark_indices, *numbers.values()], feature_indices)


def _get_feature_columns(
    inputs: Inputs, indices: list[int | None], columns: Mapping[int, pl.Series]
) -> list[pl.Series]:
    """Replace each unused feature with zeros that have the same effect on type promotion."""
    row_count = len(next(iter(columns.values())))
    selected = []
    for index, feature in zip(indices, inputs.features, strict=True):
        column = None if index is None else columns.get(index)
        if column is None or not feature.is_used:
            dtype = column.dtype if column is not None and column.dtype.is_numeric() else pl.Boolean
            column = pl.zeros(row_count, dtype, eager=True)
        selected.append(column)
    return selected


def _locate_in_file(path: StrPath | CsvContent, locate_row: LocateRow, row: int) -> str:
    return f"{format_path(path)}: {locate_row(row)}"


def _parse_floats(column: pl.Series, name: str, cells: CellParser) -> pl.Series:
    column = cells.parse_numbers(column, name)
    if not (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null)):
        raise DataError(f"the column {name!r} has the type {column.dtype}; it must hold numbers")
    return column.cast(pl.Float64)
