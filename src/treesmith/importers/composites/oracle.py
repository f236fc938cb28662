"""Scores the reference evaluator's rows with the fitted pipeline or meta-estimator."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from treesmith.importers.pipelines.containers import Container
from treesmith.importers.pipelines.raw import RawSchema
from treesmith.importers.raw_columns import decode_columns, list_category_values
from treesmith.model.arrays import Array
from treesmith.model.classes import find_classes
from treesmith.model.ensemble import Ensemble

MAX_MAGNITUDE = 1e15
"""Greater values may overflow float32 in a step, so that an estimator refuses the whole batch."""


@dataclass(frozen=True)
class EstimatorOracle:
    model: Any
    schema: RawSchema
    ensemble: Ensemble
    categorical: frozenset[int]
    """The features that the model takes only as pandas categories."""
    object_features: frozenset[int] = frozenset()
    """The features that it takes only as Python objects, such as booleans with missing values."""

    def clamp_rows(self, rows: Array) -> Array:
        """Replace each value that the model may refuse with a valid one of the same column."""
        rows = rows.copy()
        for index, feature in enumerate(self.ensemble.inputs.features):
            column = rows[:, index]
            if feature.categories is None:
                is_refused, fallback = np.abs(column) > MAX_MAGNITUDE, np.nan
            else:
                # A pandas category column cannot tell None from NaN.
                excluded = [feature.none_code] if index in self.categorical else []
                codes = np.setdiff1d(list(list_category_values(feature)), excluded)
                is_refused, fallback = ~np.isin(column, codes) & ~np.isnan(column), 0
            valid = column[~is_refused]
            column[is_refused] = np.resize(valid, is_refused.sum()) if valid.size else fallback
        return rows

    def build_rows(self, rows: Array, precision: str = "float64") -> Container:
        """Return `rows` as the model takes them: a frame, an array or dicts of raw values."""
        inputs = self.ensemble.inputs
        columns = decode_columns(inputs, rows, {})
        for index, feature in enumerate(inputs.features):
            if columns[index].dtype != object:
                dtype = "int64" if feature.integers_only else precision
                columns[index] = columns[index].astype(dtype)
                if index in self.object_features:
                    columns[index] = np.array(
                        [value if value == value else np.nan for value in columns[index].tolist()],
                        object,
                    )
        data = self.schema.build_rows(columns)
        for index in self.categorical if self.schema.container == "frame" else ():
            name = self.schema.names[index]
            data[name] = data[name].infer_objects().astype("category")
        return data

    def predict(self, data: Container) -> Array | None:
        """Return (rows, outputs) predictions, or None for a classifier that gives only labels."""
        methods = ("predict_proba", "score_samples") if self.ensemble.label else ("predict",)
        if not (method := next((name for name in methods if hasattr(self.model, name)), None)):
            return None
        with warnings.catch_warnings(action="ignore"):
            result = getattr(self.model, method)(data)
        if isinstance(result, list):  # MultiOutputClassifier gives an array for each target.
            result = np.column_stack([probabilities[:, -1] for probabilities in result])
        return np.reshape(result, (len(result), -1))[:, -self.ensemble.output_count :]

    def predict_class_index(self, data: Container) -> Array:
        assert self.ensemble.label
        with warnings.catch_warnings(action="ignore"):
            labels = np.asarray(self.model.predict(data))
        classes = self.ensemble.label.classes or range(self.ensemble.class_count)
        return find_classes(labels.ravel().tolist(), classes).reshape(len(labels), -1)
