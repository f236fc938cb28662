"""The body of `/records`: JSON objects in, and an object of named outputs for each."""

from collections.abc import Iterator

import msgspec
import numpy as np

from treesmith.model.arrays import Array
from treesmith.serve.inference.model import ServedModel
from treesmith.serve.inference.reasons import parse_reasons
from treesmith.serve.inference.request import Decode, ValidatedRequest
from treesmith.serve.protocol.errors import InvalidRequestError
from treesmith.serve.protocol.tensors import CHUNK_SIZE, REASON_OUTPUTS
from treesmith.serve.transports.rest.json_parser import parse_document
from treesmith.serve.transports.rest.json_writer import append_array, start_response

Record = dict[str, object]


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    records: list[object]
    id: str | None = None
    outputs: list[str] | None = None
    reasons: object = None
    direction: object = None
    offset: float | list[float | list[float]] | None = None


class RecordsBody:
    """`max_bytes` limits both the parsed records and the response."""

    def __init__(self, body: bytes | bytearray, max_bytes: int) -> None:
        try:
            self._request = msgspec.convert(parse_document(body, max_bytes), _Request)
            offset = self._request.offset
            self._offset = None if offset is None else np.array(offset, np.float64)
        except ValueError as error:
            raise InvalidRequestError(
                f'the body must be JSON like {{"records": [{{"age": 31}}]}}: {error}'
            ) from None
        self._records = check_records(self._request.records, "records")
        self.request_id, self._max_bytes = self._request.id, max_bytes

    def validate(self, model: ServedModel) -> tuple[ValidatedRequest, Decode]:
        request = ValidatedRequest(
            model,
            len(self._records),
            self._request.outputs or model.record_outputs,
            reasons=parse_reasons(model, self._request.reasons, self._request.direction),
            has_offset=self._offset is not None,
            object_count=model.feature_count,
        )
        return request, lambda: (self._records, self._offset)

    def encode_response(
        self, request: ValidatedRequest, results: list[Array]
    ) -> tuple[memoryview, None]:
        body = start_response(request.model.name, request.model.version, self.request_id)
        body += b',"records":'
        append_array(body, _generate_records(request, results), self._max_bytes)
        body += b"}"
        return memoryview(body), None


def check_records(items: list[object], key: str) -> list[Record]:
    """`key` is the body's member that holds `items`."""
    for index, item in enumerate(items):
        if type(item) is not dict:
            raise InvalidRequestError(
                f"{key}[{index}] is not an object; send each row as an object of feature names "
                "and values"
            )
    return items  # type: ignore[return-value]


def _generate_records(request: ValidatedRequest, results: list[Array]) -> Iterator[list[object]]:
    """Yield the response's records, in consecutive lists."""
    value_count = sum(result.size for result in results)
    chunk_size = max(1, CHUNK_SIZE * request.row_count // max(value_count, 1))
    for start in range(0, request.row_count, chunk_size):
        values = [result[start : start + chunk_size].tolist() for result in results]
        columns = dict(zip(request.output_names, values, strict=True))
        if REASON_OUTPUTS[0] in columns:
            reason_columns = map(columns.pop, REASON_OUTPUTS)
            columns["reasons"] = list(map(_list_reasons, *reason_columns, strict=True))
        yield [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _list_reasons(
    features: list[str | None], values: list[str], shap_values: list[float]
) -> list[Record]:
    return [
        {"feature": feature, "value": msgspec.Raw(value), "shap": shap}
        for feature, value, shap in zip(features, values, shap_values, strict=True)
        if feature is not None
    ]
