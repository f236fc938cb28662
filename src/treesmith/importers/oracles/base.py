"""What every oracle provides."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from treesmith.errors import TreesmithError
from treesmith.model.arrays import Array

POWER_TOLERANCE = 1e-15
MAX_FINITE_INPUT = 1e38


class NoOracleError(TreesmithError):
    """The library is not installed, or cannot read the model."""


@dataclass(frozen=True)
class Oracle:
    """Scores rows in the reference evaluator's form. For timing, `prepare` them first."""

    title: str
    score: Callable[[Any], Any]
    """The library's prediction call, which takes prepared rows."""
    prepare: Callable[[Array], Any] = np.asarray
    clamp: Callable[[Array], Array] = np.asarray
    """Replaces values that the library rejects, such as infinities, with the nearest valid ones."""
    result_kind: Literal["raw", "prediction", "class_index"] = "raw"
    tolerance: float = 0.0
    """Relative to the result, or to 1 if that is greater."""
    absolute_tolerance: float = 0.0
    """A smaller difference passes too. The error of a sum that cancels is relative to its terms."""
    takes_raw_input: bool = False
    """Whether the prepared rows hold raw values, in a container that a Predictor takes too."""
    label_oracle: Oracle | None = None
    """For a model whose labels do not follow from its raw scores alone."""

    @property
    def method_name(self) -> str:
        """The Predictor's method that gives the same result."""
        return "predict" if self.result_kind == "prediction" else f"predict_{self.result_kind}"

    def __call__(self, rows: Array) -> Array:
        """Return scores in the shape of a Predictor's results."""
        scores = np.reshape(self.score(self.prepare(rows)), (len(rows), -1))
        return scores[:, 0] if scores.shape[1] == 1 else scores
