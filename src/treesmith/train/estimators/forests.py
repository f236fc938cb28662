"""Single CART trees, and forests of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from treesmith.datasets.parameters import Seed, require_choice
from treesmith.errors import DataError
from treesmith.model.arrays import Array
from treesmith.model.ensemble import Aggregation, Ensemble, LabelRule, Output
from treesmith.train.binning.binner import BinnedTable, bin_table
from treesmith.train.binning.packing import PackingOptions
from treesmith.train.dataset import Dataset
from treesmith.train.estimators import base
from treesmith.train.estimators.base import Classifier, ClassWeight, Estimator
from treesmith.train.jit.thread_pool import ThreadPool, get_thread_count
from treesmith.train.progress import Callback, Progress, Round
from treesmith.train.tree.assembly import Tree, assemble_trees
from treesmith.train.tree.cart import CartGrower, CartSettings

CRITERION_CONSTRAINTS = {"criterion": require_choice("gini", "entropy")}
_TREES_PER_THREAD = 4
"""Between batches, trees are collected in order and progress is reported."""


@dataclass(kw_only=True, eq=False, repr=False)
class CartEstimator(CartSettings, Estimator):
    categorical_feature: Sequence[int | str] | None = None
    random_state: Seed = None

    def _bin_dataset(self, dataset: Dataset, pool: ThreadPool) -> BinnedTable:
        packing = PackingOptions(bundle=False, by_row=False)
        return bin_table(dataset.table, pool, int(self.max_bin), 1, packing)

    def _build_ensemble(
        self, trees: list[Tree], binned: BinnedTable, classes: Array | None
    ) -> Ensemble:
        signals, joined = assemble_trees(trees, binned)
        start, hidden = np.zeros(joined.leaf_vector_size), int(joined.leaf_vector_size == 2)
        aggregation = Aggregation("float64", start, divisor=float(len(trees)), hidden=hidden)
        label = None
        if classes is not None:
            label = LabelRule("argmax", "raw", classes=base.to_labels(classes))
        origin = base.make_origin(self.criterion)
        return Ensemble(binned.inputs, signals, joined, aggregation, Output(), label, origin)


class _Tree(CartEstimator):
    def fit(self, X: object, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        seed = self._begin_fit()
        dataset, classes = self._read_dataset(self._infer_table(X), y, sample_weight)
        dataset = dataset.drop_zero_weights()
        binned = self._bin_dataset(dataset, ThreadPool(1))
        grower = CartGrower(self, binned, dataset.target, 0 if classes is None else len(classes))
        tree, _ = grower.grow_tree(dataset.get_weights(), seed)
        return self._finish_fit(self._build_ensemble([tree], binned, classes), classes)

    def get_depth(self) -> int:
        return int(self._get_ensemble().trees.depths[0])

    def get_n_leaves(self) -> int:
        return len(self._get_ensemble().trees.value)


@dataclass(kw_only=True, eq=False, repr=False)
class _Forest(CartEstimator):
    n_estimators: int = 100
    bootstrap: bool = True
    max_samples: int | float | None = None
    oob_score: bool = False
    n_jobs: int | None = None
    verbose: bool | int | None = None

    def fit(
        self,
        X: object,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        callback: Callback | None = None,
    ) -> Self:
        """`callback` receives a `Round` for each tree, and can end training by returning True."""
        seed = self._begin_fit()
        if not self.bootstrap and (self.oob_score or self.max_samples):
            raise DataError("oob_score and max_samples need bootstrap=True; change one of the two")
        original, classes = self._read_dataset(self._infer_table(X), y, sample_weight)
        dataset, class_count = original.drop_zero_weights(), 0 if classes is None else len(classes)
        trees, out_of_bag = [], _OutOfBag(dataset, class_count)
        worker_count = min(get_thread_count(self.n_jobs), self.n_estimators)
        with ThreadPool(worker_count) as pool, Progress(self.verbose, callback) as progress:
            binned = self._bin_dataset(dataset, pool)
            for tree, leaves, counts in self._grow_trees(dataset, binned, class_count, seed, pool):
                trees.append(tree)
                if self.oob_score:
                    out_of_bag.add_tree(tree, leaves, counts)
                if progress(Round(len(trees), self.n_estimators)):
                    break
        attributes = out_of_bag.compute_attributes(original) if self.oob_score else {}
        return self._finish_fit(self._build_ensemble(trees, binned, classes), classes, **attributes)

    def _grow_trees(
        self, dataset: Dataset, binned: BinnedTable, class_count: int, seed: int, pool: ThreadPool
    ) -> Iterator[tuple[Tree, Array, Array]]:
        """Yield each tree, with every row's leaf and bootstrap count."""
        idle = [CartGrower(self, binned, dataset.target, class_count) for _ in range(pool.size)]
        rows, size = len(dataset), self.max_samples or 1.0
        sample_size = int(size) if isinstance(size, Integral) else max(round(size * rows), 1)
        if sample_size > rows:
            raise DataError(f"max_samples is {sample_size}, but there are {rows} rows; lower it")

        def grow_tree(index: int) -> tuple[Tree, Array, Array]:
            rng, counts = np.random.default_rng([seed, index]), np.ones(rows)
            if self.bootstrap:
                counts[:] = np.bincount(rng.integers(rows, size=sample_size), minlength=rows)
            weight = counts * dataset.get_weights()
            grower = idle.pop()
            tree, leaves = grower.grow_tree(weight, int(rng.integers(2**62)), self.oob_score)
            idle.append(grower)
            return tree, leaves, counts

        batch = _TREES_PER_THREAD * pool.size
        for first in range(0, self.n_estimators, batch):
            yield from pool.map_items(grow_tree, range(self.n_estimators)[first : first + batch])


class _OutOfBag:
    """Accumulates each row's mean prediction over the trees that did not sample it."""

    def __init__(self, dataset: Dataset, class_count: int) -> None:
        self._dataset, self._class_count = dataset, class_count
        self._sums = np.zeros((len(dataset), class_count or 1))
        self._counts = np.zeros(len(dataset))

    def add_tree(self, tree: Tree, leaves: Array, counts: Array) -> None:
        indices = np.flatnonzero(counts == 0)
        self._sums[indices] += tree.value[leaves[indices]]
        self._counts[indices] += 1

    def compute_attributes(self, original: Dataset) -> dict[str, object]:
        """Return the fitted attributes. Rows never out of bag, or of zero weight, get NaN."""
        from sklearn.metrics import accuracy_score, r2_score

        is_scored = self._counts > 0
        if not is_scored.any():
            raise DataError("no sample was ever out of bag; add trees, or drop oob_score")
        scored = self._dataset.select_rows(is_scored)
        means = self._sums[is_scored] / self._counts[is_scored, None]
        rows = np.flatnonzero(original.get_weights())
        predictions = np.full((len(original), means.shape[1]), np.nan)
        predictions[rows[is_scored]] = means
        if self._class_count:
            score = accuracy_score(scored.target, means.argmax(axis=1), sample_weight=scored.weight)
            return {"oob_score_": float(score), "oob_decision_function_": predictions}
        score = r2_score(scored.target, means[:, 0], sample_weight=scored.weight)
        return {"oob_score_": float(score), "oob_prediction_": predictions[:, 0]}


class _Regressor(RegressorMixin, Estimator):
    _constraints: ClassVar = {"criterion": require_choice("squared_error")}

    def predict(self, X: object) -> Array:
        return self._call_predictor("predict", X)


@dataclass(kw_only=True, eq=False, repr=False)
class DecisionTreeClassifier(Classifier, _Tree):
    """One CART tree. docs/training.md describes the parameters."""

    _constraints: ClassVar = CRITERION_CONSTRAINTS
    class_weight: ClassWeight = None


@dataclass(kw_only=True, eq=False, repr=False)
class DecisionTreeRegressor(_Regressor, _Tree):
    """One CART tree. docs/training.md describes the parameters."""

    criterion: str = "squared_error"


@dataclass(kw_only=True, eq=False, repr=False)
class RandomForestClassifier(Classifier, _Forest):
    """The mean of CART trees on bootstrap samples. With `max_features=None`, plain bagging."""

    _constraints: ClassVar = CRITERION_CONSTRAINTS
    max_features: Literal["sqrt", "log2"] | int | float | None = "sqrt"
    class_weight: ClassWeight = None


@dataclass(kw_only=True, eq=False, repr=False)
class RandomForestRegressor(_Regressor, _Forest):
    """The mean of CART trees on bootstrap samples. By default, each node tries every feature."""

    criterion: str = "squared_error"
