"""Validates a request's tensors against a model, and decodes them to a Predictor's input."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from treesmith.model.arrays import Array
from treesmith.runtime.inputs.columns import MAX_EXACT_INTEGER
from treesmith.runtime.inputs.names import find_names, match_features
from treesmith.serve.inference.model import ServedModel
from treesmith.serve.inference.reasons import Reasons
from treesmith.serve.inference.request import Decoded, ValidatedRequest
from treesmith.serve.protocol.content_types import JSON_ELEMENTS
from treesmith.serve.protocol.errors import InvalidRequestError
from treesmith.serve.protocol.raw_records import RecordDecoder, create_record_decoder
from treesmith.serve.protocol.tensors import OFFSET_NAMES, REASON_OUTPUTS, Tensor

MAX_REPEATED_TEXT = 1 << 25
_SCALAR_SHAPES = ((), (1,), (1, 1))


class TensorRequest(ValidatedRequest):
    """A matrix, or one tensor per feature. A feature's single value applies to every row."""

    def __init__(
        self,
        model: ServedModel,
        inputs: list[Tensor],
        output_names: Sequence[str],
        reasons: Reasons | None,
    ) -> None:
        self.model, self.inputs = model, inputs
        indices = {tensor.name: index for index, tensor in enumerate(inputs)}
        for index, tensor in enumerate(inputs):
            if indices[tensor.name] != index:
                raise tensor.build_error("is sent twice")
        offset_names = [name for name in OFFSET_NAMES if name not in model.features]
        offset_name = next(filter(indices.__contains__, offset_names), None)
        self._offset_index = indices.pop(offset_name) if offset_name and len(indices) > 1 else None
        if not indices:
            raise InvalidRequestError(
                "the request has no inputs; send a matrix, or one tensor per feature"
            )
        first = inputs[min(indices.values())]
        is_column = first.shape[1:] in ((), (1,)) and not self._find_unknown_names([first.name])
        self._matrix_index = indices[first.name] if len(indices) == 1 and not is_column else None
        self._column_indices = indices
        is_matrix = self._matrix_index is not None
        row_count = self._check_matrix(first) if is_matrix else self._check_columns()
        if self._offset_index is not None and inputs[self._offset_index].datatype == "BYTES":
            raise inputs[self._offset_index].build_error("is BYTES; send the offset as numbers")
        names = output_names or model.default_outputs
        super().__init__(
            model,
            row_count,
            [name for name in names if not (reasons and name in REASON_OUTPUTS)],
            reasons=reasons,
            has_offset=self._offset_index is not None,
            object_count=sum(tensor.datatype == "BYTES" for tensor in inputs),
            decoded_bytes=sum(tensor.byte_count for tensor in inputs),
        )

    def decode_raw(self, contents: Sequence[bytes | memoryview]) -> Decoded:
        """`contents` has one entry for each of `inputs`."""
        if self._matrix_index is not None and self._offset_index is None:
            return self.inputs[0].from_raw(contents[0]), None
        if (decode_record := self._record_decoder) and (record := decode_record(contents)):
            return record, None
        return self.assemble_arrays(map(Tensor.from_raw, self.inputs, contents, strict=True))

    def assemble_arrays(self, decoded_inputs: Iterable[Array]) -> Decoded:
        arrays = list(decoded_inputs)
        offset = None if self._offset_index is None else arrays[self._offset_index]
        if self._matrix_index is not None:
            return arrays[self._matrix_index], offset
        columns = {name: arrays[index].reshape(-1) for name, index in self._column_indices.items()}
        if self.row_count == 1 and self._reads_as_record:
            record = {name: column.item() for name, column in columns.items()}
            if not any(
                type(cell) is int and abs(cell) >= MAX_EXACT_INTEGER for cell in record.values()
            ):
                return record, offset  # A record's larger integers would be rounded twice.
        return {
            name: column if len(column) == self.row_count else self._read_scalar(name, column)
            for name, column in columns.items()
        }, offset

    def _read_scalar(self, name: str, column: Array) -> object:
        value = column[0]
        if self._reasons and type(value) is str and len(value) * self.row_count > MAX_REPEATED_TEXT:
            raise InvalidRequestError(
                f"the reasons of {self.row_count} rows could repeat the value of {name!r:.200} for "
                f"more than {MAX_REPEATED_TEXT} characters; send fewer rows per request"
            )
        return value

    @cached_property
    def _reads_as_record(self) -> bool:
        """A pipeline reads a record's numbers as float64, but a column's type can matter."""
        inputs = self.model.signature.inputs
        datatypes = {tensor.datatype for tensor in self.inputs}
        if inputs.integer_rules:
            return datatypes <= {"FP64", "BYTES"}
        return not inputs.type_groups or datatypes.isdisjoint(("FP32", "FP16"))

    @cached_property
    def _record_decoder(self) -> RecordDecoder | None:
        is_record = self.row_count == 1 and self._matrix_index is self._offset_index is None
        return create_record_decoder(self.inputs) if is_record and self._reads_as_record else None

    def _check_matrix(self, tensor: Tensor) -> int:
        """Returns the row count."""
        if tensor.shape[1:] != (self.model.feature_count,):
            raise tensor.build_error(
                f"has the shape {list(tensor.shape)}, but model {self.model.name!r} takes "
                f"[rows, {self.model.feature_count}], or one tensor per feature"
            )
        if tensor.datatype == "BYTES" and tensor.content_type != JSON_ELEMENTS:
            raise tensor.build_error(
                "is a matrix of BYTES; send text as one tensor per feature, or encode each "
                f"element as JSON and set content_type to {JSON_ELEMENTS!r}"
            )
        return tensor.shape[0]

    def _find_unknown_names(self, names: list[str]) -> list[str]:
        """Return the `names` that match no feature, by the rule for a frame's column labels."""
        if self.model.features.keys() >= set(names):
            return []
        if self.model.signature.inputs.absent_keys != "error":
            return [name for name in names if name not in self.model.features]
        matches = set(find_names(list(self.model.features), names))
        return [name for index, name in enumerate(names) if index not in matches]

    def _check_columns(self) -> int:
        """Returns the row count."""
        names = list(self._column_indices)
        # Unlike a frame's extra column, an extra tensor is probably a misspelled `offset`.
        inputs = self.model.signature.inputs
        has_optional_features = inputs.absent_keys != "error" or (
            inputs.named and not all(feature.is_used for feature in inputs.features)
        )
        may_have_extra = has_optional_features or len(names) > self.model.feature_count
        if may_have_extra and (unknown_names := self._find_unknown_names(names)):
            raise self.inputs[self._column_indices[unknown_names[0]]].build_error(
                f"is neither `offset` nor a feature of model {self.model.name!r}; omit it"
            )
        if not inputs.named:  # Predictor does not know the reserved names.
            match_features(inputs, names, reserved=OFFSET_NAMES)
        tensors = [self.inputs[index] for index in self._column_indices.values()]
        columns = [tensor for tensor in tensors if tensor.shape not in _SCALAR_SHAPES]
        row_count = columns[0].shape[0] if columns else 1
        for tensor in columns:
            if tensor.shape not in ((row_count,), (row_count, 1)):
                raise tensor.build_error(
                    f"has the shape {list(tensor.shape)}, but each feature's must be "
                    f"[{row_count}] or [{row_count}, 1], or [1] for one value in every row; only "
                    "`offset` may accompany a matrix"
                )
        return row_count
