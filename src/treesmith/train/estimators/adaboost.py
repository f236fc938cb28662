"""AdaBoost, in the multi-class form SAMME (Zhu et al., 2009)."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from treesmith.errors import DataError
from treesmith.model.arrays import Array
from treesmith.model.ensemble import Aggregation, Ensemble, Output
from treesmith.train.estimators.base import Classifier, ClassWeight, make_label_rule, make_origin
from treesmith.train.estimators.forests import CRITERION_CONSTRAINTS, CartEstimator
from treesmith.train.jit.thread_pool import ThreadPool
from treesmith.train.progress import Callback, Progress, Round
from treesmith.train.tree.assembly import assemble_trees
from treesmith.train.tree.cart import CartGrower

_MIN_ERROR = 1e-10
"""The error assumed for a perfect tree, so that its weight is finite."""


@dataclass(kw_only=True, eq=False, repr=False)
class AdaBoostClassifier(Classifier, CartEstimator):
    """A weighted vote of small trees, each fitted with more weight on misclassified rows."""

    _constraints: ClassVar = CRITERION_CONSTRAINTS
    n_estimators: int = 50
    learning_rate: float = 1.0
    max_depth: int | None = 1
    class_weight: ClassWeight = None
    verbose: bool | int | None = None

    def fit(
        self,
        X: object,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        callback: Callback | None = None,
    ) -> Self:
        """Fit `n_estimators` trees, or stop at one that is perfect or no better than random."""
        seed = self._begin_fit()
        dataset, classes = self._read_dataset(self._infer_table(X), y, sample_weight)
        dataset, class_count = dataset.drop_zero_weights(), len(classes)
        binned = self._bin_dataset(dataset, ThreadPool(1))
        grower = CartGrower(self, binned, dataset.target, class_count)
        weight = sample_weights = dataset.get_weights()
        # The contribution of a unit vote for each class to the raw scores.
        class_votes = np.array([[-1.0], [1.0]]) if class_count == 2 else np.eye(class_count)
        trees, errors, votes = [], [], []
        with Progress(self.verbose, callback) as progress:
            for number in range(1, self.n_estimators + 1):
                tree, leaves = grower.grow_tree(weight, seed + number, route_all=True)
                predicted = tree.value.argmax(axis=1)
                is_wrong = predicted[leaves] != dataset.target
                error = float(np.average(is_wrong, weights=weight))
                odds = (1 - error) / max(error, _MIN_ERROR) * (class_count - 1)
                if odds <= 1:
                    break
                vote = self.learning_rate * math.log(odds)
                cover = np.bincount(leaves, sample_weights, len(predicted))
                trees.append(replace(tree, value=vote * class_votes[predicted], cover=cover))
                errors.append(error)
                votes.append(vote)
                if progress(Round(number, self.n_estimators)) or error == 0:
                    break
                weight = np.where(is_wrong, weight, weight * math.exp(-vote))
                weight /= weight.max()
        if not trees:
            raise DataError("the first tree is no better than random guessing; raise max_depth")

        signals, joined = assemble_trees(trees, binned)
        aggregation = Aggregation("float64", np.zeros(joined.leaf_vector_size))
        output = Output("sigmoid" if class_count == 2 else "softmax")
        label, origin = make_label_rule(classes), make_origin("adaboost", len(trees))
        ensemble = Ensemble(binned.inputs, signals, joined, aggregation, output, label, origin)
        attributes = {"estimator_errors_": np.array(errors), "estimator_weights_": np.array(votes)}
        return self._finish_fit(ensemble, classes, **attributes)

    def decision_function(self, X: object) -> Array:
        """Return each class's votes, or for two classes the second's minus the first's."""
        return self._call_predictor("predict_raw", X)
