"""Transforms: what a pipeline's preprocessing does to one feature, as a step function.

A split only asks on which side of a threshold a value lies, so between two thresholds any value
can stand for all. That reduces any per-column preprocessing to finitely many steps.
"""

from dataclasses import dataclass

import numpy as np

from treesmith.model.arrays import Array, check_model, check_shapes, freeze_arrays


@dataclass(frozen=True, eq=False)
class StepFunction:
    """Maps `x` to `values[i]`, where `edges[i - 1] <= x < edges[i]`. A value may be NaN."""

    edges: Array
    values: Array
    missing_value: float
    """The result for NaN."""

    def __post_init__(self) -> None:
        freeze_arrays(self, edges=np.float64, values=np.float64)
        check_shapes(self, (self.edges.size,), "edges")
        check_shapes(self, (self.edges.size + 1,), "values")
        is_ascending = (self.edges[1:] > self.edges[:-1]).all() and not np.isnan(self.edges).any()
        check_model(is_ascending, "the edges of a step function must ascend")

    def evaluate(self, column: Array) -> Array:
        values = self.values[np.searchsorted(self.edges, column, side="right")]
        return np.where(np.isnan(column), self.missing_value, values)


@dataclass(frozen=True, eq=False)
class Transform:
    """scikit-learn computes in the type of its input, so the steps can depend on that type."""

    steps: StepFunction
    float32_steps: StepFunction | None = None
    """The steps for float32 input, if they differ. `Ensemble.for_float32_input` selects them."""
