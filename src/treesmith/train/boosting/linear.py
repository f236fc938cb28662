"""Linear leaves: a Newton step in the numeric features on each leaf's path."""

from functools import cache

import numpy as np

from treesmith.model.arrays import Array, compute_offsets, group_indices
from treesmith.model.trees import LinearLeaves
from treesmith.train.binning.binner import BinnedTable
from treesmith.train.binning.mappers import NumberMapper
from treesmith.train.boosting.settings import BoostingSettings
from treesmith.train.table import Table
from treesmith.train.tree.grower import GrownTree
from treesmith.train.tree.structs import NONE, TreeParams

# Relative to each feature's variance: just enough to solve for collinear features.
_RIDGE = 1e-9


class LinearLeafFitter:
    """Fits and evaluates linear leaves on a table's unbinned feature values."""

    def __init__(self, table: Table, binned: BinnedTable, settings: BoostingSettings) -> None:
        self._penalty, self._rate = float(settings.linear_lambda), float(settings.learning_rate)
        self._table, self._mappers = table, binned.mappers
        self._get_column = self._read_column if table.is_sparse else cache(self._read_column)
        self._can_use = cache(self._is_usable)

    def fit(
        self, tree: GrownTree, leaves: Array, derivatives: Array, params: TreeParams
    ) -> LinearLeaves:
        """Fit each leaf's linear model. A leaf with too few complete rows stays constant."""
        constants, paths = tree.nodes["value"].copy(), self._collect_path_features(tree)
        terms: list[tuple[list[int], Array]] = [([], np.zeros(0))] * len(constants)
        for leaf, rows in enumerate(group_indices(leaves, len(paths))):
            if not (len(rows) and (path := paths[leaf])):
                continue
            x = np.array([self._get_column(feature)[rows] for feature in path], np.float64)
            complete = ~np.isnan(x).any(axis=0) & (derivatives[1, rows] > 0)
            if complete.sum() > len(path):
                gradient, hessian = derivatives[:, rows[complete]].astype(np.float64)
                x = x[:, complete]
                constant, slopes = _solve_ridge(x, gradient, hessian, params, self._penalty)
                if np.isfinite(constant):
                    constants[leaf], terms[leaf] = constant, (path, slopes)
        return LinearLeaves(
            constants * self._rate,
            compute_offsets([len(path) for path, _ in terms]),
            np.array([feature for path, _ in terms for feature in path], np.int32),
            np.concatenate([slopes for _, slopes in terms]) * self._rate,
        )

    def predict(self, linear: LinearLeaves, values: Array, leaves: Array) -> Array:
        predictions = values[leaves]
        for leaf, rows in enumerate(group_indices(leaves, len(values))):
            total = np.full(len(rows), linear.constant[leaf])
            for term in range(*linear.term_start[leaf : leaf + 2]):
                total += linear.coefficient[term] * self._get_column(int(linear.signal[term]))[rows]
            predictions[rows] = np.where(np.isnan(total), values[leaf], total)
        return predictions

    def _collect_path_features(self, tree: GrownTree) -> list[list[int]]:
        paths: list[list[int]] = [[]] * len(tree.nodes)
        for index, left in enumerate(tree.nodes["left"].tolist()):
            if left != NONE:
                feature = int(tree.splits["feature"][index])
                is_new = feature not in paths[index] and self._can_use(feature)
                paths[left] = paths[left + 1] = paths[index] + [feature] * is_new
        return paths

    def _read_column(self, feature: int) -> Array:
        return np.ascontiguousarray(self._table.get_column(self._mappers[feature].feature))

    def _is_usable(self, feature: int) -> bool:
        is_number = isinstance(self._mappers[feature], NumberMapper)
        return is_number and not np.isinf(self._get_column(feature)).any()


@np.errstate(all="ignore")
def _solve_ridge(
    x: Array, gradient: Array, hessian: Array, params: TreeParams, penalty: float
) -> tuple[float, Array]:
    """Return the intercept and slopes. Unlike BLAS, einsum is independent of the thread count."""
    varies = x.min(axis=1) < x.max(axis=1)
    center = np.einsum("ir,r", x, hessian) / hessian.sum()
    x = (x - center[:, None]) * varies[:, None]
    moments = np.einsum("ir,jr", x * hessian, x)
    moments += np.diag(moments.diagonal() * _RIDGE + penalty + (moments.diagonal() == 0))
    if not np.isfinite(moments).all():
        return np.nan, center
    slopes = np.linalg.solve(moments, -np.einsum("ir,r", x, gradient))
    intercept = -gradient.sum() / (hessian.sum() + params.l2)
    if params.max_step < np.inf:
        largest_step = np.abs(intercept + np.einsum("i,ir", slopes, x)).max()
        scale = min(params.max_step / largest_step, 1.0)
        intercept, slopes = intercept * scale, slopes * scale
    return intercept - (slopes * center).sum(), slopes
