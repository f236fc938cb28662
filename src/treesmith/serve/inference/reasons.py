"""Each row's top reasons: the features with the largest SHAP values."""

import json
from typing import TYPE_CHECKING, cast, override

import numpy as np

from treesmith.model.arrays import Array
from treesmith.model.reasons import DIRECTIONS, Direction, rank_features
from treesmith.model.signature import Feature
from treesmith.runtime.inputs.columns import Column, DictionaryColumn
from treesmith.runtime.inputs.nulls import Sentinel
from treesmith.runtime.inputs.reader import InputReader
from treesmith.serve.inference.model import BYTES_ELEMENT_SECONDS, ServedModel
from treesmith.serve.protocol.errors import InvalidRequestError
from treesmith.serve.protocol.tensors import INFINITIES, REASON_OUTPUTS, Tensor

if TYPE_CHECKING:
    from scipy.sparse import sparray

_REASON_BYTES = 80
"""The approximate size of one reason in a response."""
_REASON_SECONDS = 5 * BYTES_ELEMENT_SECONDS


class Reasons:
    """The reasons that `treesmith.evaluate.explain(model, x).reasons(count, direction)` gives."""

    def __init__(self, model: ServedModel, count: int, direction: Direction) -> None:
        self._model, self._direction = model, direction
        self._contributions = model.get_output("contributions")
        if model.signature.outputs > 1 and model.signature.labels != 1:
            raise InvalidRequestError(
                f"model {model.name!r} has {model.signature.outputs} independent outputs, so a "
                "row has no single list of reasons; request the output `contributions`"
            )
        self._count = min(count, model.feature_count)
        self.row_seconds = self._contributions.row_seconds + self._count * _REASON_SECONDS
        self.row_bytes = self._contributions.row_bytes + self._count * _REASON_BYTES

    def describe_outputs(self, row_count: int) -> list[Tensor]:
        datatypes = "BYTES", "BYTES", self._contributions.datatype
        pairs = zip(REASON_OUTPUTS, datatypes, strict=True)
        return [Tensor(name, datatype, (row_count, self._count)) for name, datatype in pairs]

    def compute(self, x: object, threads: int) -> list[Array]:
        """Return an array for each of REASON_OUTPUTS."""
        predictor, features = self._model.predictor, self._model.signature.inputs.features
        shap = predictor.explain(x, threads)[..., :-1]
        if shap.ndim == 3:
            shap = shap[np.arange(len(shap)), predictor.predict_class_index(x, threads)]
        indices = rank_features(shap, self._count, self._direction)
        columns = _CellReader(self._model.signature.inputs).read(x)
        names, values = np.full((2, *indices.shape), None)
        for row, row_indices in enumerate(indices.tolist()):
            for rank, index in enumerate(row_indices):
                if index >= 0:
                    names[row, rank] = features[index].name
                    values[row, rank] = _encode_cell(columns[index], row)
        return [names, values, np.where(indices >= 0, np.take_along_axis(shap, indices, 1), 0)]


def parse_reasons(model: ServedModel, count: object, direction: object) -> Reasons | None:
    """Validate a request's `reasons` and `direction`. None stands for an absent parameter."""
    if count is not None and (type(count) is not int or count < 0):
        raise InvalidRequestError(f"`reasons` is {count!r:.60}; send a non-negative integer")
    if direction is not None and direction not in DIRECTIONS:
        raise InvalidRequestError(f"`direction` is {direction!r:.60}; choose any, up or down")
    if not count:
        if direction is not None:
            raise InvalidRequestError("`direction` filters the reasons; add `reasons`")
        return None
    return Reasons(model, count, cast(Direction, direction or "any"))


class _CellReader(InputReader[list[Column]]):
    """Reads each feature's values as the request sent them, and a matrix's codes as values."""

    @override
    def convert_columns(self, columns: list[Column]) -> list[Column]:
        return columns

    @override
    def convert_matrix(self, matrix: Array) -> list[Column]:
        return list(map(_decode_codes, self.inputs.features, matrix.T, strict=True))

    @override
    def convert_sparse(self, matrix: sparray) -> list[Column]:
        return self.convert_matrix(matrix.toarray())

    @override
    def _convert_rows(self, rows: list[list[object]]) -> list[Column]:
        return list(np.array(rows, object).T)


def _decode_codes(feature: Feature, column: Array) -> Array:
    if not feature.categories:
        return column
    categories: dict[object, object] = dict(enumerate(feature.categories))
    cells = [cell if type(cell) is str else categories.get(cell) for cell in column.tolist()]
    return np.array(cells, object)


def _encode_cell(column: Column, row: int) -> str:
    value: object
    if isinstance(column, DictionaryColumn):
        value = None if (code := column.codes[row]) < 0 else column.values[code]
    else:
        value = column[row]
    if isinstance(value, np.generic):
        # Converting through text keeps a float32's shortest representation.
        value = float(str(value)) if isinstance(value, np.floating) else value.item()
    is_missing = isinstance(value, Sentinel) or value != value
    return json.dumps(None if is_missing else INFINITIES.get(value, value))
