"""A request that is valid for a model, whatever its body's format, and how it runs."""

import threading
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from treesmith.errors import DataError
from treesmith.model.arrays import Array
from treesmith.runtime.arguments import validate_offsets
from treesmith.runtime.inputs import CellError
from treesmith.runtime.inputs.selection import is_collection
from treesmith.serve.inference.admission import INLINE_MAX_BYTES, INLINE_MAX_SECONDS
from treesmith.serve.inference.model import BYTES_ELEMENT_SECONDS, ServedModel
from treesmith.serve.inference.reasons import Reasons
from treesmith.serve.protocol.errors import ClientDisconnectedError, InvalidRequestError
from treesmith.serve.protocol.tensors import Tensor

CHUNK_SECONDS = 0.1
"""The target duration of one chunk of a large batch. Cancellation is checked between chunks."""

Rows = Array | dict[str, object] | list[dict[str, object]]
"""A matrix, a dict of columns and scalars, or a list of records."""
Decoded = tuple[Rows, Array | None]
"""A request's rows and its offset."""
Decode = Callable[[], Decoded]


class ValidatedRequest:
    """A request's model, row count and outputs. It holds no values, so requests can share one.

    object_count: the values per row that are decoded to Python objects.
    decoded_bytes: the size of the inputs once they are decoded.
    """

    def __init__(
        self,
        model: ServedModel,
        row_count: int,
        output_names: Sequence[str],
        *,
        reasons: Reasons | None = None,
        has_offset: bool = False,
        object_count: int = 0,
        decoded_bytes: int = 0,
    ) -> None:
        self.model, self.row_count, self.decoded_bytes = model, row_count, decoded_bytes
        outputs = {name: model.get_output(name) for name in output_names}
        if has_offset:
            _check_offset(model, explains="contributions" in outputs or reasons is not None)
        self._computes = [output.compute for output in outputs.values()]
        self._reasons = reasons
        self.outputs = [
            Tensor(name, output.datatype, (row_count, *output.row_shape))
            for name, output in outputs.items()
        ]
        self._row_seconds = sum(output.row_seconds for output in outputs.values())
        self.reply_bytes = row_count * sum(output.row_bytes for output in outputs.values())
        if reasons:
            self.outputs += reasons.describe_outputs(row_count)
            self._row_seconds += reasons.row_seconds
            self.reply_bytes += row_count * reasons.row_bytes
        self.output_names = [tensor.name for tensor in self.outputs]
        decode_seconds = object_count * BYTES_ELEMENT_SECONDS
        self.estimated_seconds = row_count * (self._row_seconds + decode_seconds)
        is_slow = self.estimated_seconds > INLINE_MAX_SECONDS
        self.max_inline_bytes = -1 if is_slow else INLINE_MAX_BYTES - self.reply_bytes
        """The largest request with this header that runs on the event loop."""

    def run(self, x: Rows, offset: Array | None, threads: int) -> list[Array]:
        """Return an array for each of `outputs`."""
        rows: object = x
        if self.row_count > 1 and type(x) is dict and len(self.outputs) > 1:
            rows = self.model.predictor.encode(x)
        if offset is not None:
            return [compute(rows, threads, offset=offset) for compute in self._computes]
        results = [compute(rows, threads) for compute in self._computes]
        return results + self._reasons.compute(x, threads) if self._reasons else results

    def run_in_chunks(
        self, x: Rows, offset: Array | None, threads: int, cancelled: threading.Event
    ) -> list[Array]:
        signature = self.model.signature
        chunk_size = max(threads, int(CHUNK_SECONDS * threads / max(self._row_seconds, 1e-9)))
        # Without feature names, the first record defines the key order of all the others.
        if self.row_count <= chunk_size or (type(x) is list and not signature.inputs.named):
            return self.run(x, offset, threads)
        if offset is not None:  # Expand a scalar, so that it can be sliced by row.
            offset = validate_offsets(offset, self.row_count, signature.outputs)
        chunk_results = []
        for start in range(0, self.row_count, chunk_size):
            if cancelled.is_set():
                raise ClientDisconnectedError()
            rows = slice(start, start + chunk_size)
            chunk_offset = None if offset is None else offset[rows]
            try:
                chunk_results.append(self.run(select_rows(x, rows), chunk_offset, threads))
            except CellError as error:
                raise CellError(start + error.row, error.column, error.problem) from None
            except DataError:
                self.model.predictor.encode(x)  # Raises with the row's index in all of `x`.
                raise
        return [np.concatenate(chunks) for chunks in zip(*chunk_results, strict=True)]


def select_rows(x: Rows, rows: slice | Array) -> Rows:
    """Return the rows of a slice, or of an array of indices."""
    if isinstance(x, list):
        return x[rows] if isinstance(rows, slice) else [x[index] for index in rows.tolist()]
    if not isinstance(x, dict):
        return x[rows]
    return {
        name: cast(Array, values)[rows] if is_collection(values) else values
        for name, values in x.items()
    }


def _check_offset(model: ServedModel, explains: bool) -> None:
    if model.signature.raw_description is not None:
        raise InvalidRequestError("`offset` does not apply to a composite model; omit it")
    if explains:
        raise InvalidRequestError("`offset` does not apply to `contributions` or reasons; omit it")
