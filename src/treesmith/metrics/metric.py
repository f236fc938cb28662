"""The interface of a metric, and the predictions that it reads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from treesmith.errors import DataError
from treesmith.model.arrays import Array

if TYPE_CHECKING:
    from treesmith.datasets.targets import Targets

EMPTY: Array = np.empty(0)

BoundMetric = Callable[[Array | None], float]
"""Maps each row's multiplicity in a resample (None for all 1) to the value; NaN if undefined."""

InputKind = Literal["values", "probabilities", "scores", "labels", "all"]


@dataclass(frozen=True)
class Predictions:
    scores: Array
    """Regression values, or one score per class. With two classes, only the second's score."""
    labels: Array
    """Class indices. Empty for a regressor, and if the metric does not read them."""

    def select_rows(self, rows: Array) -> Predictions:
        arrays = self.scores, self.labels
        return Predictions(*(array[rows] if array.size else array for array in arrays))

    def replace_rows(self, rows: Array, replacement: Predictions) -> Predictions:
        scores, labels = self.scores.copy(), self.labels.copy()
        for destination, source in (scores, replacement.scores), (labels, replacement.labels):
            if source.size:
                destination[rows] = source
        return Predictions(scores, labels)


@dataclass(frozen=True)
class Metric:
    name: str
    input_kind: InputKind
    greater_is_better: bool
    bind: Callable[[Targets, Predictions], BoundMetric]
    """Does the work that is common to all resamples, such as sorting the scores."""

    @property
    def sign(self) -> int:
        """The factor that turns a difference of two values into a gain."""
        return 1 if self.greater_is_better else -1

    def __call__(self, targets: Targets, predictions: Predictions) -> float:
        with np.errstate(all="ignore"):
            return self.bind(targets, predictions)(None)

    def is_applicable(self, predictions: Predictions) -> bool:
        return self.input_kind != "probabilities" or is_probability_array(predictions.scores)

    def compute_finite(self, targets: Targets, predictions: Predictions, model_name: str) -> float:
        """Return the value, or raise a DataError that says why it is undefined."""
        if not self.is_applicable(predictions):
            raise DataError(
                f"{self.name} needs probabilities, which {model_name} does not output; "
                "choose roc_auc or accuracy"
            )
        if not np.isfinite(value := self(targets, predictions)):
            raise DataError(
                f"{self.name} has no value for {model_name} on these {len(targets):,} rows (a "
                "class is absent, the target is constant or out of range, or a prediction is not "
                "finite); use more rows, fewer folds or another metric"
            )
        return value


def is_probability_array(scores: Array) -> bool:
    is_in_range = bool(scores.min() >= 0 and scores.max() <= 1)
    return is_in_range and (scores.ndim == 1 or np.allclose(scores.sum(axis=1), 1, atol=1e-3))
