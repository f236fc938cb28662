"""Scores the reference evaluator's rows with ONNX Runtime."""

import math
from types import ModuleType

import numpy as np
import onnx

from treesmith.importers.onnx.preprocessing import find_missing_text, get_row_shape
from treesmith.importers.onnx.translate import translate_model
from treesmith.importers.raw_columns import UNSEEN_TEXT, decode_columns
from treesmith.model.arrays import Array
from treesmith.model.feature_rules import has_rules

MAX_INTEGER_INPUT = 1e9
Batch = Array | dict[str, Array]
"""The graph's only input, or all inputs by name."""
Output = Array | list[Array] | list[dict[object, float]]


class ScoreSession:
    """A single-threaded session for the part of a graph that the imported model predicts."""

    def __init__(self, onnxruntime: ModuleType, content: bytes) -> None:
        model = onnx.load_model_from_string(content)
        with np.errstate(all="ignore"):
            translation = translate_model(model)
        if not translation.score_names:
            raise ValueError("the graph outputs no scores")
        self._signature = translation.ensemble.signature
        self._inputs = translation.graph.inputs
        self._dtypes = [
            onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            for value in self._inputs
        ]
        names = [value.name for value in self._inputs]
        extracted = onnx.utils.Extractor(model).extract_model(names, list(translation.score_names))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self._session = onnxruntime.InferenceSession(
            extracted.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        shape = self._session.get_inputs()[0].shape
        self._batch_size = shape[0] if len(shape) > 1 and isinstance(shape[0], int) else None

    def clamp_rows(self, rows: Array) -> Array:
        """Make the rows integers, if the graph takes those but its features have no such rule."""
        if (
            len(self._dtypes) > 1
            or self._dtypes[0].kind != "i"
            or any(map(has_rules, self._signature.inputs.features))
        ):
            return rows
        return np.trunc(np.clip(np.nan_to_num(rows), -MAX_INTEGER_INPUT, MAX_INTEGER_INPUT))

    @np.errstate(over="ignore")
    def prepare_rows(self, rows: Array) -> Batch:
        if len(self._inputs) == 1 and self._dtypes[0].kind != "O":
            is_column = rows.shape[1] == 1 and len(self._session.get_inputs()[0].shape) == 1
            return np.asarray(rows[:, 0] if is_column else rows, self._dtypes[0])
        inputs, batch, start = self._signature.inputs, {}, 0
        columns = decode_columns(inputs, rows, {})
        for value, dtype in zip(self._inputs, self._dtypes, strict=True):
            shape = get_row_shape(value)
            indices = range(start, start := start + math.prod(shape))
            parts = [
                _fill_missing_texts(columns[index], inputs.features[index].categories or ())
                if dtype.kind == "O"
                else columns[index]
                for index in indices
            ]
            batch[value.name] = np.column_stack(parts).astype(dtype).reshape(-1, *shape[1:])
        return batch

    def score_rows(self, batch: Batch) -> Array:
        feeds = batch if isinstance(batch, dict) else {self._inputs[0].name: batch}
        row_count = len(feeds[self._inputs[0].name])
        if (size := self._batch_size) is None:
            return self._run_session(feeds, row_count)
        parts = []
        for start in range(0, row_count, size):
            indices = np.arange(start, start + size) % row_count
            parts.append(self._run_session({name: feeds[name][indices] for name in feeds}, size))
        return np.concatenate(parts)[:row_count]

    def _run_session(self, feeds: dict[str, Array], row_count: int) -> Array:
        outputs = self._session.run(None, feeds)
        scores = np.hstack([self._to_matrix(output, row_count) for output in outputs])
        return scores if scores.shape[1] == self._signature.outputs else scores[:, 1::2]

    def _to_matrix(self, output: Output, row_count: int) -> Array:
        """Convert a tensor, a sequence of tensors, or ZipMap's dictionaries."""
        if not isinstance(output, list):
            return output.reshape(row_count, -1)
        if not (rows := [row for row in output if isinstance(row, dict)]):
            return np.hstack(output)  # type: ignore[arg-type]
        classes = self._signature.classes or ()
        is_by_class = set(classes) == set(rows[0])
        return np.array([[row[key] for key in (classes if is_by_class else row)] for row in rows])


def _fill_missing_texts(column: Array, categories: tuple[object, ...]) -> Array:
    missing_text = find_missing_text(categories)
    fill = UNSEEN_TEXT if missing_text is None else missing_text
    return np.array([text if isinstance(text, str) else fill for text in column], object)
