"""Users' metric functions of `(y, prediction)`."""

import inspect
from collections.abc import Callable
from functools import partial

from treesmith.errors import DataError
from treesmith.model.arrays import Array


class MetricFunction:
    """Wraps a function. `greater_is_better` is None unless scikit-learn's naming implies it."""

    def __init__(self, function: Callable[..., float]) -> None:
        self._function = function
        unwrapped = function.func if isinstance(function, partial) else function
        self.name: str = getattr(unwrapped, "__name__", "metric")
        self.greater_is_better: bool | None = None
        if getattr(unwrapped, "__module__", "").startswith("sklearn.metrics."):
            directions = {"score": True, "loss": False, "error": False, "deviance": False}
            self.greater_is_better = directions.get(self.name.rpartition("_")[2])

    def __call__(self, y: Array, predictions: Array, weights: Array | None) -> float:
        if weights is None:
            return float(self._function(y, predictions))
        try:
            inspect.signature(self._function).bind_partial(sample_weight=None)
        except TypeError:
            raise DataError(
                f"the rows have weights, but the metric {self.name} has no sample_weight "
                "parameter; define it as a function of (y, prediction, sample_weight)"
            ) from None
        return float(self._function(y, predictions, sample_weight=weights))
