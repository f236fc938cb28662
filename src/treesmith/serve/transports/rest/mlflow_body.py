"""The bodies of MLflow's `/invocations`, and its `{"predictions": [...]}` response."""

import math
from dataclasses import replace
from itertools import chain
from typing import Self

import msgspec
import numpy as np

from treesmith.model.arrays import Array
from treesmith.runtime.inputs.columns import NUMBER_TYPES, is_in_exact_range
from treesmith.serve.inference.model import ServedModel
from treesmith.serve.inference.outputs import MLFLOW_OUTPUT
from treesmith.serve.inference.request import Decode, Rows, ValidatedRequest
from treesmith.serve.protocol.errors import InvalidRequestError, MessageTooLargeError
from treesmith.serve.protocol.tensors import CHUNK_SIZE
from treesmith.serve.transports.rest.json_parser import OBJECT_BYTES, VALUE_BYTES, parse_document
from treesmith.serve.transports.rest.json_writer import append_array
from treesmith.serve.transports.rest.records_body import Record, check_records


class _Split(msgspec.Struct, forbid_unknown_fields=True):
    data: list[object]
    columns: list[str | int] | None = None
    index: list[object] | None = None


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    dataframe_split: _Split | None = None
    dataframe_records: list[object] | None = None
    instances: list[object] | dict[str, object] | None = None
    inputs: list[object] | dict[str, object] | None = None
    params: dict[str, object] | None = None


FORMATS = _Request.__struct_fields__[:-1]


class MlflowBody:
    """`max_bytes` limits both the parsed rows and the response."""

    request_id = None

    def __init__(self, rows: Array | list[Record], max_bytes: int) -> None:
        self._rows, self._max_bytes = rows, max_bytes

    @classmethod
    def from_json(cls, body: bytes | bytearray, max_bytes: int) -> Self:
        try:
            request = msgspec.convert(parse_document(body, max_bytes), _Request)
        except ValueError as error:
            raise _build_format_error(str(error)) from None
        keys = [key for key in FORMATS if getattr(request, key) is not None]
        if len(keys) != 1:
            raise _build_format_error(f"it has {len(keys)} of them")
        if request.params:
            raise InvalidRequestError(
                f"`params` has {[*request.params]!r:.200}, but a compiled model takes none; omit it"
            )
        return cls(_read_rows(keys[0], getattr(request, keys[0]), max_bytes), max_bytes)

    @classmethod
    def from_csv(cls, body: bytes | bytearray, max_bytes: int, model: ServedModel) -> Self:
        """Read the dialect of `pandas.DataFrame.to_csv`, with each column in its feature's type."""
        from treesmith.io import CsvContent, ReadOptions, read_batches  # Imports Polars.

        records: list[Record] = []
        for batch in read_batches(
            CsvContent("the body", body),
            # With an explicit policy, the reader logs no unseen values. It does not apply it.
            replace(model.signature.inputs, unseen_policy="missing"),
            read_options=ReadOptions(",", ".", header=True, empty_rows=True, total_row=False),
            hash_texts=model.predictor.library.hash_texts,
        ):
            _check_size(len(records) + batch.features.height, model.feature_count, max_bytes)
            records += batch.features.iter_rows(named=True)
        return cls(records, max_bytes)

    def validate(self, model: ServedModel) -> tuple[ValidatedRequest, Decode]:
        rows = self._rows
        request = ValidatedRequest(
            model, len(rows), [MLFLOW_OUTPUT], object_count=model.feature_count
        )

        def decode_rows() -> tuple[Rows, None]:
            if isinstance(rows, list) and model.signature.inputs.absent_keys == "error":
                _fill_absent_keys(rows, self._max_bytes)
            return rows, None

        return request, decode_rows

    def encode_response(
        self, request: ValidatedRequest, results: list[Array]
    ) -> tuple[memoryview, None]:
        (result,) = results
        body = bytearray(b'{"predictions":')
        chunk_size = max(1, CHUNK_SIZE // math.prod(result.shape[1:]))
        starts = range(0, len(result), chunk_size)
        chunks = (result[start : start + chunk_size].tolist() for start in starts)
        append_array(body, chunks, self._max_bytes)
        body += b"}"
        return memoryview(body), None


def _build_format_error(cause: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"the body must be a JSON object with one of the keys {', '.join(FORMATS)}: {cause}"
    )


def _read_rows(
    key: str, data: _Split | list[object] | dict[str, object], max_bytes: int
) -> Array | list[Record]:
    if isinstance(data, _Split):
        return _read_split(data, max_bytes)
    if isinstance(data, dict):
        return _transpose_columns(data, key, max_bytes)
    if key == "dataframe_records" or not data or type(data[0]) is dict:
        return check_records(data, key)
    return _build_matrix(_check_rows(data, key))


def _read_split(split: _Split, max_bytes: int) -> Array | list[Record]:
    if not split.data:
        return []
    rows = _check_rows(split.data, "data")
    if split.index is not None and len(split.index) != len(rows):
        raise InvalidRequestError(f"`index` has {len(split.index)} labels for {len(rows)} rows")
    if (labels := split.columns) is None or labels == list(range(len(rows[0]))):
        return _build_matrix(rows)
    if not len(set(labels)) == len(labels) == len(rows[0]):
        raise InvalidRequestError(
            f"`columns` must have one distinct name for each of a row's {len(rows[0])} values"
        )
    _check_size(len(rows), len(labels), max_bytes)
    names = list(map(str, labels))
    return [dict(zip(names, row, strict=True)) for row in rows]


def _check_rows(items: list[object], key: str) -> list[list[object]]:
    for index, item in enumerate(items):
        if type(item) is not list or len(item) != len(items[0]):  # type: ignore[arg-type]
            raise InvalidRequestError(
                f"{key}[{index}] is not a row; send one list of values per row, all of one length"
            )
    return items  # type: ignore[return-value]


def _build_matrix(rows: list[list[object]]) -> Array:
    """Return float64 if that is exact, as NumPy does for a list. Otherwise keep the objects."""
    shape = len(rows), len(rows[0])
    matrix = np.fromiter(chain.from_iterable(rows), object, math.prod(shape)).reshape(shape)
    if set(map(type, matrix.flat)) <= NUMBER_TYPES:
        try:
            numbers = matrix.astype(np.float64)
        except OverflowError:
            return matrix
        if is_in_exact_range(numbers):
            return numbers
    return matrix


def _transpose_columns(columns: dict[str, object], key: str, max_bytes: int) -> list[Record]:
    """A value that is not a list applies to every row."""
    lists = {name: values for name, values in columns.items() if type(values) is list}
    if not lists:
        return [columns]
    if len(lengths := set(map(len, lists.values()))) > 1:
        raise InvalidRequestError(
            f"the lists in `{key}` have the lengths {sorted(lengths)!s:.100}; give each one value "
            "per row"
        )
    _check_size(lengths.pop(), len(columns), max_bytes)
    return [
        columns | dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)
    ]


def _fill_absent_keys(records: list[Record], max_bytes: int) -> None:
    """MLflow builds a frame, in which a key that only some records have is NaN in the others."""
    if len(records) > 1:
        missing_values: Record = dict.fromkeys(chain.from_iterable(records), math.nan)
        for index, record in enumerate(records):
            if len(record) < len(missing_values):
                _check_size(len(records), len(missing_values), max_bytes)
                records[index] = missing_values | record


def _check_size(row_count: int, key_count: int, max_bytes: int) -> None:
    if row_count * (OBJECT_BYTES + key_count * VALUE_BYTES) > max_bytes:
        raise MessageTooLargeError("decoded request", max_bytes)
