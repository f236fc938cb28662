"""Converts a batch to the rows of the prediction log, in the form that `treesmith predict` reads.

A file holds category values, never codes, and each number in the type that the library read it in.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from treesmith.errors import TreesmithError
from treesmith.formatting import escape_surrogates
from treesmith.io.results import ResultColumns
from treesmith.model.arrays import Array
from treesmith.model.signature import Feature, Inputs, Value
from treesmith.runtime.inputs.columns import DictionaryColumn, as_dictionary_column
from treesmith.runtime.inputs.frames.polars import RecordFrame
from treesmith.runtime.inputs.values import format_category, parse_number
from treesmith.runtime.predictor import Predictor
from treesmith.serve.inference.request import Rows, select_rows
from treesmith.serve.observation.batches import Batch
from treesmith.serve.observation.features import RawColumn, RawColumnReader, is_absent_value

MAX_REPEATED_TEXT_BYTES = 32 << 20


class RepeatedTextError(Exception):
    """The rows' text exceeds the size of their requests by more than MAX_REPEATED_TEXT_BYTES."""


class LogRows(NamedTuple):
    frame: pl.DataFrame
    is_exact: Array
    """For each row, whether scoring its logged values reproduces its prediction."""
    needs_float32: bool
    """Whether the predictions depend on a column's being float32, which JSON cannot state."""


def build_log_rows(batch: Batch, indices: Array) -> LogRows:
    """Convert the rows of `batch` at the ascending `indices`."""
    predictor, signature = batch.model.predictor, batch.model.signature
    x = batch.x if len(indices) == batch.row_count else select_rows(batch.x, indices)
    features = _build_feature_columns(predictor, x)
    predictions = batch.predictions[indices].reshape(len(indices), -1)
    offset = None if batch.offset is None else batch.offset[indices]

    answer_indices = np.searchsorted(np.cumsum(batch.row_counts), indices, side="right")
    times = np.array([answer[5] for answer in batch.answers]) + (time.time() - time.perf_counter())
    microseconds = pl.Series((times[answer_indices] * 1e6).astype(np.int64))
    request_ids = pl.Series([answer[4] or None for answer in batch.answers], dtype=pl.String)
    columns = {
        "request_time": microseconds.cast(pl.Datetime("us", "UTC")),
        "request_id": request_ids.gather(answer_indices),
        "model_name": pl.repeat(batch.model.name, len(indices), eager=True),
        "model_version": pl.repeat(batch.model.version, len(indices), eager=True),
    }
    for name, column in zip(ResultColumns(signature).names, predictions.T, strict=True):
        columns[f"served_{name}"] = pl.Series(column)
    for index, column in enumerate(() if offset is None else offset.T):
        columns["offset" if signature.outputs == 1 else f"offset_{index}"] = pl.Series(column)
    columns = {_make_unique_name(name, features): column for name, column in columns.items()}
    _check_text_size([*columns.values(), *features.values()], batch.size + MAX_REPEATED_TEXT_BYTES)

    is_exact = _check_replay(predictor, features, offset, predictions)
    has_float32 = any(column.dtype == pl.Float32 for column in features.values())
    needs_float32 = has_float32 and bool(signature.inputs.type_groups)
    return LogRows(pl.DataFrame(columns | features), is_exact, needs_float32)


def _check_text_size(columns: list[pl.Series], max_bytes: int) -> None:
    """Rows share a request's id and its scalars in memory, but a file repeats them in each row."""
    texts = (column.alias("") for column in columns if column.dtype == pl.String)
    if sum(int(text.str.len_bytes().cast(pl.Int64).sum()) for text in texts) > max_bytes:
        raise RepeatedTextError


def _make_unique_name(name: str, features: dict[str, pl.Series]) -> str:
    return _make_unique_name(f"_{name}", features) if name in features else name


def _check_replay(
    predictor: Predictor, features: dict[str, pl.Series], offset: Array | None, predictions: Array
) -> Array:
    if predictor.signature.inputs.codes_unconfirmed:  # It took a matrix, which is logged unchanged.
        return np.ones(len(predictions), bool)
    try:
        replayed = predictor.predict(RecordFrame(features), 1, offset).reshape(predictions.shape)
    except TreesmithError:
        return np.zeros(len(predictions), bool)
    is_equal = (replayed == predictions) | (np.isnan(replayed) & np.isnan(predictions))
    return np.all(is_equal, axis=1)


def _build_feature_columns(predictor: Predictor, x: Rows) -> dict[str, pl.Series]:
    inputs = predictor.signature.inputs
    reader, encoded = RawColumnReader(inputs), predictor.encode(x).to_columns()
    raw_columns = dict(zip(reader.used_indices, reader.read(x), strict=True))
    columns = {}
    for index, feature in enumerate(inputs.features):
        if (raw := raw_columns.get(index)) is None:
            if not inputs.named:  # Columns are matched by position; a boolean promotes no type.
                columns[feature.name] = pl.repeat(False, len(encoded[index]), eager=True)
        elif feature.categories is not None:
            column = _decode_categories(feature, raw, encoded[index])
            if column.dtype.is_numeric() and _is_in_float32_group(inputs, index, encoded):
                column = column.cast(pl.Float32)
            columns[feature.name] = column
        elif feature.kind == "hashed" or (inputs.unplaced_categories and _has_text(raw)):
            dictionary = as_dictionary_column(raw.column)
            texts = [None if is_absent_value(v) else format_category(v) for v in dictionary.values]
            columns[feature.name] = _build_text_series([*texts, None])[dictionary.codes]
        else:
            columns[feature.name] = pl.Series(encoded[index], nan_to_null=True)
    return columns


def _build_text_series(values: Sequence[object]) -> pl.Series:
    texts = [None if value is None else escape_surrogates(str(value)) for value in values]
    return pl.Series(texts, dtype=pl.String)


def _has_text(raw: RawColumn) -> bool:
    return isinstance(raw.column, DictionaryColumn) and raw.column.has_text


def _is_in_float32_group(inputs: Inputs, index: int, encoded: list[Array]) -> bool:
    groups = (group for group in inputs.type_groups if index in group)
    return any(encoded[other].dtype == np.float32 for group in groups for other in group)


def _decode_categories(feature: Feature, raw: RawColumn, codes: Array) -> pl.Series:
    """Return a known code's value, and an unseen value as it was sent."""
    categories = feature.categories or ()
    is_text = not categories or any(isinstance(value, str) for value in categories)
    is_missing = np.isnan(codes) | ((codes == -1) & (codes.dtype.kind == "i"))
    if feature.none == "category":
        is_missing |= codes == feature.none_code
    is_known = (codes >= 0) & (codes < len(categories))
    known_codes, known_indices = np.unique(codes[is_known].astype(np.intp), return_inverse=True)
    values: list[object] = [None, _create_unseen_value(categories, is_text)]
    values += [categories[code] for code in known_codes.tolist()]
    indices = np.where(is_missing, 0, 1)
    indices[is_known] = known_indices + 2
    if not raw.holds_codes and (rows := np.flatnonzero(~is_known)).size:
        sent = as_dictionary_column(raw.column)
        sent_codes, sent_indices = np.unique(sent.codes[rows], return_inverse=True)
        value_indices = np.zeros(len(sent_codes), np.intp)
        for index, code in enumerate(sent_codes.tolist()):
            value = None if code < 0 or is_absent_value(sent.values[code]) else sent.values[code]
            if (value := value if is_text or value is None else parse_number(value)) is not None:
                value_indices[index] = len(values)
                values.append(value)
        row_indices = value_indices[sent_indices]
        indices[rows] = np.where(row_indices, row_indices, indices[rows])
    if is_text:
        return _build_text_series(values)[indices]
    numbers = [int(value) if isinstance(value, bool) else value for value in values]
    return pl.Series(numbers, strict=False)[indices]


def _create_unseen_value(categories: Sequence[Value], is_text: bool) -> Value:
    """Return a value for a row that was sent only as unseen: by a code, or by an absent key."""
    if not is_text:
        return 2 * int(max(abs(float(value)) for value in categories)) + 2
    value = "<unseen>"
    while value in categories:
        value = f"<{value}>"
    return value
