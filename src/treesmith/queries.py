"""Scores the batches of a query engine: what the Polars, DuckDB and Spark interfaces share."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from treesmith.api import open_model
from treesmith.errors import DataError
from treesmith.formatting import format_list, format_value
from treesmith.io.results import ResultColumns
from treesmith.model.arrays import Array
from treesmith.model.reasons import Direction, rank_features
from treesmith.model.signature import Signature
from treesmith.runtime.encoded_rows import EncodedRows
from treesmith.runtime.inputs import CellError, Converter
from treesmith.runtime.inputs.columns import make_type_error
from treesmith.runtime.inputs.frames import as_column
from treesmith.runtime.inputs.names import find_names, match_features, match_names
from treesmith.runtime.predictor import Predictor

if TYPE_CHECKING:
    import pyarrow as pa

Results = list[Array | pl.Series]
"""The columns that `QueryScorer.names` names."""


@dataclass(frozen=True)
class QueryScorer:
    """A model and the options of a query. Thread-safe, and can be pickled.

    A row's results, and whether it is rejected, do not depend on the other rows of its batch,
    except for the rounding of SHAP values.
    """

    predictor: Predictor
    results: ResultColumns
    offsets: Sequence[str]
    explain: bool
    reason_count: int
    direction: Direction
    output_name: str | None

    @classmethod
    def open(
        cls,
        model: object,
        *,
        raw: bool = False,
        labels: bool = False,
        leaves: bool = False,
        explain: bool = False,
        reasons: int = 0,
        direction: Direction = "any",
        offset: str | Sequence[str] = (),
        output_name: str | None = None,
        **load_options: Any,
    ) -> Self:
        """Compile or load `model`, and validate the options before any row is read."""
        if type(reasons) is not int or reasons < 0:
            raise DataError(f"reasons is {format_value(reasons)}; give the number of reasons a row")
        if direction != "any" and not reasons:
            raise DataError("direction filters the reasons; also give reasons, such as reasons=3")
        if output_name is not None and not (isinstance(output_name, str) and output_name):
            raise DataError(f"output_name is {format_value(output_name)}; give a column name")
        predictor = open_model(model, explain or reasons > 0, **load_options)
        signature = predictor.signature
        offsets = [offset] if isinstance(offset, str) else list(offset)
        results = ResultColumns(signature, raw=raw, labels=labels, leaves=leaves)
        results.check_options(other_columns=(), offsets=offsets)
        if reasons and signature.outputs > 1 and signature.labels != 1:
            raise DataError(
                f"reasons need one output or one predicted class, but the model has "
                f"{signature.outputs} independent outputs; use explain=True for their SHAP values"
            )
        reason_count = min(reasons, len(signature.inputs.features))
        return cls(predictor, results, offsets, explain, reason_count, direction, output_name)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_converter"}

    @cached_property
    def names(self) -> list[str]:
        """The result columns. `output_name` replaces the scores' stem, and prefixes the others."""
        names = [*self.results.names, *(self._list_shap_names() if self.explain else ())]
        for rank in range(1, self.reason_count + 1):
            names += [f"reason_{rank}", f"reason_{rank}_value", f"reason_{rank}_shap"]
        if self.output_name is None:
            return names
        stem, score_count = "raw" if self.results.raw else "prediction", self.signature.outputs
        return [
            self.output_name + (name.removeprefix(stem) if index < score_count else f"_{name}")
            for index, name in enumerate(names)
        ]

    @property
    def signature(self) -> Signature:
        return self.predictor.signature

    def check_sql_names(self, beside: Collection[str] = ()) -> None:
        """Check that the result columns are distinct in an engine that ignores letter case."""
        counts = Counter(map(str.lower, self.names))
        if duplicates := [name for name in self.names if counts[name.lower()] > 1]:
            raise DataError(
                f"the result columns {format_list(duplicates)} differ only in letter case, which "
                "SQL ignores; rename the model's classes or features"
            )
        if conflicts := [name for name in beside if name.lower() in counts]:
            raise DataError(
                f"the results would replace {format_list(conflicts)}; rename it in the data, or "
                "give another output_name"
            )

    def score_no_rows(self) -> Results:
        """Return empty result columns, from which an engine takes its result type."""
        features = self.signature.inputs.features
        matrix = np.empty((0, len(features)))
        return self._score_matrix(matrix, dict.fromkeys(self.offsets, np.empty(0)), 1)

    def score_columns(
        self, columns: pl.DataFrame | Mapping[str, pa.Array], threads: int | None = 1
    ) -> Results:
        """Score a batch, which holds the offsets, and either the features or one vector of them.

        A pipeline reads a frame as scikit-learn does, and a mapping as it reads a file's records.
        """
        is_frame = isinstance(columns, pl.DataFrame)
        if isinstance(columns, pl.DataFrame) and self.accepts_frames and columns.width > 1:
            return self.score_frame(columns, threads)
        arrays = columns.to_dict() if isinstance(columns, pl.DataFrame) else dict(columns)
        labels = list(arrays)
        offset_labels = [labels[index] for index in match_names(self.offsets, labels)]
        offsets = {label: _read_offsets(arrays[label], label) for label in offset_labels}
        features = {label: array for label, array in arrays.items() if label not in offsets}
        with _omit_row_index():
            if len(features) == 1:
                ((label, array),) = features.items()
                if isinstance((vectors := pl.Series("", array)).dtype, pl.List | pl.Array):
                    return self._score_vectors(vectors.alias(""), label, offsets, threads)
            if self.signature.inputs.named:  # An offset may also be a feature.
                features = arrays
            if self.signature.inputs.absent_keys != "error":
                features = self._label_by_feature(features)
            x = pl.DataFrame(features) if is_frame else features
            rows = self._encode(x)
            sources = self._match_sources(features) if self.reason_count else []
            return self._score_rows(rows, sources, offsets, threads)

    @cached_property
    def accepts_frames(self) -> bool:
        """Whether `score_frame` applies: a frame and a mapping of its columns score the same."""
        inputs = self.signature.inputs
        has_container_rules = inputs.type_groups or inputs.integer_rules
        return (
            not (self.offsets or self.reason_count or has_container_rules)
            and inputs.absent_keys == "error"
            and all(
                feature.none == "missing" and feature.max_unlisted_categories is None
                for feature in inputs.features
            )
        )

    def score_frame(self, frame: pl.DataFrame | pa.RecordBatch, threads: int | None = 1) -> Results:
        """Score several feature columns. Predictor reads them in C, with no Python per column."""
        with _omit_row_index():
            return self._score_rows(frame, [], {}, threads)

    def _score_vectors(
        self, vectors: pl.Series, label: str, offsets: dict[str, Array], threads: int | None
    ) -> Results:
        """Score vectors as the rows of a matrix. The results of a null vector are null."""
        feature_count = len(self.signature.inputs.features)
        present = vectors.drop_nulls()
        is_list = isinstance(vectors.dtype, pl.List)
        lengths = present.list.len() if is_list else present.arr.len()
        if len(wrong_lengths := lengths.filter(lengths != feature_count)):
            raise DataError(
                f"column {label!r}: a vector has {wrong_lengths[0]} elements, but the model "
                f"takes {feature_count} features; give every vector one element a feature"
            )
        values = present.explode(empty_as_null=False)
        if not (values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null)):
            raise make_type_error(label, vectors.dtype)
        if not values.dtype.is_float():  # A decimal's direct cast may round twice.
            values = (values.cast(pl.String) if values.dtype.is_decimal() else values).cast(float)
        matrix = values.to_numpy().reshape(-1, feature_count)
        if len(present) == len(vectors):
            return self._score_matrix(matrix, offsets, threads)
        is_present = vectors.is_not_null()
        offsets = {name: column[is_present.to_numpy()] for name, column in offsets.items()}
        results = self._score_matrix(matrix, offsets, threads)
        indices = (is_present.cum_sum().cast(pl.Int64) - 1).set(~is_present, None)
        return [pl.Series(column).gather(indices) for column in results]

    def _score_matrix(
        self, matrix: Array, offsets: dict[str, Array], threads: int | None
    ) -> Results:
        sources = list(map(pl.Series, matrix.T)) if self.reason_count else []
        return self._score_rows(self._encode(matrix), sources, offsets, threads)

    def _score_rows(
        self,
        rows: EncodedRows | pl.DataFrame | pa.RecordBatch,
        sources: list[pl.Series],
        offsets: dict[str, Array],
        threads: int | None,
    ) -> Results:
        """`sources` has each feature's original values, and is needed only for reasons."""
        predictor, output_count = self.predictor, self.signature.outputs
        results: Results = [
            *self.results.compute_columns(predictor, rows, offsets, threads).values()
        ]
        if not (self.explain or self.reason_count):
            return results
        value_count = len(self.signature.inputs.features) + 1
        values = predictor.explain(rows, threads).reshape(-1, output_count, value_count)
        if self.explain:
            results += list(values.reshape(-1, output_count * value_count).T)
        if self.reason_count:
            outputs: Array | int = 0
            if output_count > 1:
                offset = np.column_stack(list(offsets.values())) if offsets else None
                outputs = predictor.predict_class_index(rows, threads, offset)
            results += self._build_reasons(values[np.arange(len(values)), outputs, :-1], sources)
        return results

    def _build_reasons(self, values: Array, sources: list[pl.Series]) -> Results:
        """Return three columns per rank: the feature, its value as text, and its SHAP value."""
        names = pl.Series([feature.name for feature in self.signature.inputs.features])
        texts, shap = pl.concat(map(_format_values, sources)), pl.Series(values.T.ravel())
        rows, results = pl.Series(np.arange(len(values))), Results()
        for features in rank_features(values, self.reason_count, self.direction).T:
            indices = pl.Series(features).replace(-1, None)
            cells = indices * len(rows) + rows
            results += [names.gather(indices), texts.gather(cells), shap.gather(cells)]
        return results

    def _label_by_feature[T](self, arrays: Mapping[str, T]) -> dict[str, T]:
        """Match columns as in a frame. A DictVectorizer would take an unmatched key as absent."""
        inputs, labels = self.signature.inputs, list(arrays)
        pairs = zip(inputs.features, match_features(inputs, labels), strict=True)
        return {item.name: arrays[labels[index]] for item, index in pairs if index is not None}

    def _match_sources(self, arrays: Mapping[str, pl.Series | pa.Array]) -> list[pl.Series]:
        inputs, labels = self.signature.inputs, list(arrays)
        names = [feature.name for feature in inputs.features]
        indices = find_names(names, labels) if inputs.named else match_features(inputs, labels)
        nulls = pl.repeat(None, len(arrays[labels[0]]), eager=True)
        return [
            pl.Series(arrays[labels[index]]) if feature.is_used and index is not None else nulls
            for feature, index in zip(inputs.features, indices, strict=True)
        ]

    def _list_shap_names(self) -> list[str]:
        """List names in the order of `Predictor.explain`. Several outputs append their index."""
        features, output_count = self.signature.inputs.features, self.signature.outputs
        names = [*(f"shap_{feature.name}" for feature in features), "expected_value"]
        if output_count == 1:
            return names
        return [f"{name}_{output}" for output in range(output_count) for name in names]

    def _encode(self, x: object) -> EncodedRows:
        rows = self._converter.read(x)
        return EncodedRows(self.signature.inputs, rows.row_count, rows.chunks)

    @cached_property
    def _converter(self) -> Converter:
        """A converter without the one rule that depends on the batch.

        Predictor rejects a long hashed column that has no known value. An engine may cut such a
        batch from any valid table, for example one that is sorted by that column.
        """
        inputs = self.signature.inputs
        features = (replace(feature, max_unlisted_categories=None) for feature in inputs.features)
        inputs = replace(inputs, features=tuple(features))
        return Converter(inputs, self.predictor.library.hash_texts, streams=True)


def convert_to_arrow(results: Results, names: Sequence[str]) -> pa.Array:
    """Return the only result column, or a struct of several."""
    import pyarrow as pa

    arrays = [
        column.to_arrow() if isinstance(column, pl.Series) else pa.array(column)
        for column in results
    ]
    arrays = [
        array.cast(pa.string()) if array.type == pa.large_string() else array for array in arrays
    ]
    return arrays[0] if len(arrays) == 1 else pa.StructArray.from_arrays(arrays, names)


@contextmanager
def _omit_row_index() -> Iterator[None]:
    """The row index of a CellError is relative to a batch, which the user never sees."""
    try:
        yield
    except CellError as error:
        raise DataError(f"column {error.column!r}: {error.problem}") from None


def _read_offsets(array: pl.Series | pa.Array, label: str) -> Array:
    if not isinstance(column := as_column(array, label), np.ndarray):
        raise DataError(f"the offset column {label!r} is not numeric; cast it to a float type")
    return column.astype(np.float64, copy=False)


def _format_values(values: pl.Series) -> pl.Series:
    values = values.alias("")  # Polars reads a name such as "^a$" as a pattern.
    if values.dtype.is_float():
        return values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return values.cast(pl.String)
