"""Loss functions. Scores have shape (outputs, rows), and derivatives are with respect to them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from treesmith.errors import DataError
from treesmith.model.arrays import Array, compute_offsets
from treesmith.model.ensemble import Output
from treesmith.train.boosting.gradients import compute_logistic_gradients
from treesmith.train.dataset import Dataset
from treesmith.train.jit.thread_pool import ThreadPool

# Blocks depend only on the row count, so results do not depend on the thread count.
_BLOCK_ROWS = 1 << 17
_MIN_MEAN = 1e-15

Objective = Callable[[Array, Array], tuple[Array, Array]]


class Loss:
    name: ClassVar[str]
    output: Output = Output()
    outputs: int = 1
    quantile: float | None = None
    refits_leaves: ClassVar[bool] = False
    """Whether leaf values are estimated from the residuals, replacing the Newton steps."""
    is_pointwise: ClassVar[bool] = True
    """Whether `compute_values` is defined."""

    def compute_base_scores(self, dataset: Dataset) -> Array:
        """Return the constant scores that minimize the loss."""
        return np.array([np.average(dataset.target, weights=dataset.weight)])

    def compute_values(self, y: Array, scores: Array) -> Array:
        raise NotImplementedError

    def compute_gradients(self, y: Array, scores: Array, gradient: Array, hessian: Array) -> None:
        raise NotImplementedError

    def compute_mean(self, dataset: Dataset, scores: Array) -> float:
        values = self.compute_values(dataset.target, scores)
        return float(np.average(values, weights=dataset.weight))

    def compute_minimum(self, dataset: Dataset) -> float:
        """Return the mean loss of perfect predictions."""
        return 0.0

    def check_target(self, target: Array) -> None:
        """Raise DataError if the loss is undefined for `target`."""

    def fill_derivatives(
        self, dataset: Dataset, scores: Array, out: Array, pool: ThreadPool
    ) -> None:
        """Write weighted gradients and hessians to `out`, of shape (2, outputs, rows)."""
        count, size = len(dataset), pool.size
        blocks = 1 << (count // _BLOCK_ROWS).bit_length()

        @np.errstate(over="ignore", invalid="ignore")
        def fill_blocks(worker: int) -> None:
            """Process the rows that this worker grows trees on, which are in its CPU cache."""
            for block in range(-(-blocks * worker // size), -(-blocks * (worker + 1) // size)):
                rows = slice(count * block // blocks, count * (block + 1) // blocks)
                output = out[:, :, rows]
                self.compute_gradients(dataset.target[rows], scores[:, rows], *output)
                if dataset.weight is not None:
                    output *= dataset.weight[rows]

        if blocks > 1:
            pool.run(fill_blocks)
        else:
            fill_blocks(0)


class Squared(Loss):
    name = "squared"

    def compute_values(self, y: Array, scores: Array) -> Array:
        return (scores[0] - y) ** 2

    def compute_gradients(self, y: Array, scores: Array, gradient: Array, hessian: Array) -> None:
        np.subtract(scores, y, out=gradient)
        hessian.fill(1)


@dataclass
class Huber(Loss):
    name = "huber"
    refits_leaves = True
    delta: float

    def compute_base_scores(self, dataset: Dataset) -> Array:
        return Absolute().compute_base_scores(dataset)

    def compute_values(self, y: Array, scores: Array) -> Array:
        error = np.abs(scores[0] - y)
        clipped = np.minimum(error, self.delta)
        return clipped * (error - clipped / 2)

    def compute_gradients(self, y: Array, scores: Array, gradient: Array, hessian: Array) -> None:
        np.clip(scores - y, -self.delta, self.delta, out=gradient)
        hessian.fill(1)

    def compute_leaf_values(
        self, residuals: Array, weight: Array | None, leaves: Array, node_count: int, l2: float
    ) -> Array:
        """Return Friedman's estimate: the median residual plus the mean clipped deviation from it.

        A Newton step is at most `delta`, so it cannot converge on a target of a larger scale.
        """
        medians = np.nan_to_num(compute_quantiles(residuals, weight, leaves, node_count, 0.5))
        estimates = medians[leaves] + np.clip(residuals - medians[leaves], -self.delta, self.delta)
        sums = np.bincount(leaves, estimates if weight is None else estimates * weight, node_count)
        totals = np.bincount(leaves, weight, node_count) + l2
        return np.divide(sums, totals, out=np.zeros(node_count), where=totals > 0)


class Quantile(Loss):
    name = "quantile"
    refits_leaves = True
    quantile: float

    def __init__(self, quantile: float) -> None:
        if quantile >= 1:
            raise DataError(f"alpha is {quantile}; the quantile loss needs 0 < alpha < 1")
        self.quantile = quantile

    def compute_base_scores(self, dataset: Dataset) -> Array:
        groups = np.zeros(len(dataset), np.intp)
        return compute_quantiles(dataset.target, dataset.weight, groups, 1, self.quantile)

    def compute_values(self, y: Array, scores: Array) -> Array:
        error = y - scores[0]
        return error * (self.quantile - (error < 0))

    def compute_gradients(self, y: Array, scores: Array, gradient: Array, hessian: Array) -> None:
        gradient[:] = (scores > y) - self.quantile
        gradient *= scores != y
        hessian.fill(1)


class Absolute(Quantile):
    name = "absolute"

    def __init__(self) -> None:
        super().__init__(0.5)

    def compute_values(self, y: Array, scores: Array) -> Array:
        return np.abs(scores[0] - y)

    def compute_gradients(self, y: Array, scores: Array, gradient: Array, hessian: Array) -> None:
        gradient[:] = np.sign(scores - y)
        hessian.fill(1)


class Poisson(Loss):
    name = "poisson"
    output = Output("exp")
    _HESSIAN_FACTOR = np.exp(0.7)
    """Inflates the hessian, since a Newton step from a low rate overshoots."""

    def check_target(self, target: Array) -> None:
        if target.min() < 0:
            raise DataError(f"y holds {target.min()}, but Poisson targets cannot be negative")

    def compute_base_scores(self, dataset: Dataset) -> Array:
        return np.log(np.maximum(super().compute_base_scores(dataset), _MIN_MEAN))

    def compute_values(self, y: Array, scores: Array) -> Array:
        return np.exp(scores[0]) - y * scores[0]

    def compute_minimum(self, dataset: Dataset) -> float:
        return self.compute_mean(dataset, np.log(np.maximum(dataset.target, _MIN_MEAN))[None])

    def compute_gradients(self, y: Array, scores: Array, gradient: Array, hessian: Array) -> None:
        rate = np.exp(scores)
        np.subtract(rate, y, out=gradient)
        np.multiply(rate, self._HESSIAN_FACTOR, out=hessian)


class Logistic(Loss):
    name = "logistic"
    output = Output("sigmoid")

    def compute_base_scores(self, dataset: Dataset) -> Array:
        return np.diff(_compute_log_priors(dataset, 2))

    def compute_values(self, y: Array, scores: Array) -> Array:
        return np.log1p(np.exp(-np.abs(scores[0]))) + np.maximum(scores[0], 0) - y * scores[0]

    def compute_gradients(self, y: Array, scores: Array, gradient: Array, hessian: Array) -> None:
        compute_logistic_gradients(y, scores[0], gradient[0], hessian[0])


class Exponential(Loss):
    name = "exponential"
    output = Output("sigmoid", scale=2.0)

    def compute_base_scores(self, dataset: Dataset) -> Array:
        return np.diff(_compute_log_priors(dataset, 2)) / 2

    def compute_values(self, y: Array, scores: Array) -> Array:
        return np.exp((1 - 2.0 * y) * scores[0])

    def compute_gradients(self, y: Array, scores: Array, gradient: Array, hessian: Array) -> None:
        hessian[:] = self.compute_values(y, scores)
        np.multiply(hessian, 1 - 2.0 * y, out=gradient)


class Softmax(Loss):
    name = "softmax"
    output = Output("softmax")

    def __init__(self, class_count: int) -> None:
        self.outputs = class_count

    def compute_base_scores(self, dataset: Dataset) -> Array:
        return _compute_log_priors(dataset, self.outputs)

    def compute_values(self, y: Array, scores: Array) -> Array:
        shifted = scores - scores.max(axis=0)
        return np.log(np.exp(shifted).sum(axis=0)) - shifted[y, np.arange(len(y))]

    def compute_gradients(self, y: Array, scores: Array, gradient: Array, hessian: Array) -> None:
        probability = gradient
        np.subtract(scores, scores.max(axis=0), out=probability)
        np.exp(probability, out=probability)
        probability /= probability.sum(axis=0)
        # Friedman's factor K / (K - 1) accounts for updating all classes at once.
        factor = self.outputs / (self.outputs - 1)
        np.multiply(probability, (1 - probability) * factor, out=hessian)
        gradient -= y == np.arange(self.outputs)[:, None]


class Custom(Loss):
    """A user's `objective(y, raw_scores) -> (gradient, hessian)`, with `builtin`'s link."""

    name = "custom"
    is_pointwise = False

    def __init__(self, objective: Objective, builtin: Loss) -> None:
        self.objective, self.builtin = objective, builtin
        self.output, self.outputs = builtin.output, builtin.outputs

    def compute_base_scores(self, dataset: Dataset) -> Array:
        return np.zeros(self.outputs)

    def fill_derivatives(
        self, dataset: Dataset, scores: Array, out: Array, pool: ThreadPool
    ) -> None:
        raw_scores = scores[0] if self.outputs == 1 else scores.T
        result = self.objective(dataset.target.astype(np.float64), raw_scores.copy())
        try:
            gradient, hessian = (np.asarray(array, np.float64) for array in result)
        except TypeError, ValueError:
            gradient = hessian = np.empty(0)
        if not gradient.shape == hessian.shape == raw_scores.shape:
            raise DataError(
                f"the objective must return a gradient and a hessian of shape {raw_scores.shape}"
            )
        if not (np.isfinite(gradient).all() and (hessian >= 0).all()):
            raise DataError("the objective must return finite gradients and no negative hessian")
        out[0], out[1] = gradient.T, hessian.T
        if dataset.weight is not None:
            out *= dataset.weight


def compute_quantiles(
    values: Array, weight: Array | None, group: Array, group_count: int, quantile: float
) -> Array:
    """Return each group's weighted quantile: the midpoint if two values qualify, NaN if empty."""
    order = np.argsort(values)
    order = order[np.argsort(group[order].astype(np.min_scalar_type(group_count)), kind="stable")]
    cumulative = np.arange(len(order) + 1.0)
    if weight is not None:
        cumulative[1:] = np.cumsum(weight[order])
    starts = compute_offsets(np.bincount(group, minlength=group_count))
    first, end = starts[:-1], starts[1:]
    thresholds = cumulative[first] + quantile * (cumulative[end] - cumulative[first])
    lower, upper = (
        values[order[np.clip(np.searchsorted(cumulative, thresholds, side) - 1, first, end - 1)]]
        for side in ("left", "right")
    )
    return np.where(first < end, lower / 2 + upper / 2, np.nan)


def _compute_log_priors(dataset: Dataset, class_count: int) -> Array:
    totals = np.bincount(dataset.target, dataset.weight, class_count)
    return np.log(np.maximum(totals / totals.sum(), _MIN_MEAN))
