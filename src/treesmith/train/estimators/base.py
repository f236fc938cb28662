"""Base classes of all estimators: parameter validation, the Ensemble and compiled prediction."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from sklearn import exceptions
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags

from treesmith import api
from treesmith.datasets.columns import read_numbers
from treesmith.datasets.parameters import Constraint, Seed, create_generator
from treesmith.datasets.weights import apply_class_weight, read_weights
from treesmith.errors import DataError
from treesmith.model.arrays import Array
from treesmith.model.ensemble import Ensemble, LabelRule
from treesmith.model.signature import Origin, Precision, Value
from treesmith.runtime.predictor import Predictor
from treesmith.train.dataset import Dataset, encode_classes, read_target
from treesmith.train.estimators.parameters import check_names, check_values
from treesmith.train.jit.thread_pool import get_thread_count
from treesmith.train.table import Table, infer_table
from treesmith.version import __version__

ClassWeight = Mapping[object, float] | str | None

# Stored outside the estimators, so that predicting changes neither their state nor their pickles.
_PREDICTORS: WeakKeyDictionary[Ensemble, Predictor] = WeakKeyDictionary()


class NotFittedError(DataError, exceptions.NotFittedError):
    pass


class Estimator(BaseEstimator):
    """Subclasses are dataclasses, whose fields are the parameters."""

    _constraints: ClassVar[dict[str, Constraint]] = {}
    ensemble_: Ensemble
    categorical_feature: Sequence[int | str] | None
    random_state: Seed

    def __new__(cls, *arguments: object, **parameters: object) -> Self:
        if "__dataclass_fields__" in vars(cls):
            check_names(cls.__name__, parameters, cls._get_param_names())
        return super().__new__(cls)

    def set_params(self, **parameters: object) -> Self:
        check_names(type(self).__name__, parameters, self._get_param_names())
        return super().set_params(**parameters)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    @property
    def predictor_(self) -> Predictor:
        """The compiled model, built on first use."""
        ensemble = self._get_ensemble()
        if (predictor := _PREDICTORS.get(ensemble)) is None:
            predictor = _PREDICTORS[ensemble] = api.compile(ensemble, cache=False)
        return predictor

    @property
    def feature_importances_(self) -> Array:
        """Each feature's fraction of the total split gain."""
        ensemble = self._get_ensemble()
        features = np.array([getattr(signal, "feature", 0) for signal in ensemble.signals])
        trees = ensemble.trees
        gains = np.bincount(features[trees.signal], trees.gain, self.n_features_in_)
        return gains / (gains.sum() or 1)

    def apply(self, X: object) -> Array:
        """Return the index of the leaf that each row reaches, with shape (rows, trees)."""
        return self._call_predictor("predict_leaves", X)

    def _get_ensemble(self) -> Ensemble:
        if "ensemble_" not in vars(self):
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")
        return self.ensemble_

    def _call_predictor(self, method: str, x: object, **options: object) -> Array:
        self._get_ensemble()
        if not hasattr(x, "shape") and hasattr(x, "__array__"):
            x = np.asarray(x)
        if isinstance(x, np.ndarray) and not x.dtype.names:
            if x.ndim == 1:
                raise DataError("X has one dimension. Reshape your data to (rows, features)")
            if x.ndim == 2 and x.shape[1] != self.n_features_in_:
                raise DataError(
                    f"X has {x.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input; pass those that it was trained on"
                )
        n_jobs = getattr(self, "n_jobs", None)
        return getattr(self.predictor_, method)(x, n_jobs and get_thread_count(n_jobs), **options)

    def _begin_fit(self) -> int:
        """Validate the parameters and return the seed of this fit."""
        check_values(self.get_params(deep=False), self._constraints)
        return int(create_generator(self.random_state or 0).integers(2**62))

    def _read_dataset(
        self, table: Table, y: ArrayLike, weights: ArrayLike | None, classes: Array | None = None
    ) -> tuple[Dataset, Array | None]:
        """Return the dataset and, for a classifier, its classes: `classes` if that is given."""
        target = read_numbers(read_target(y, len(table)), "y")
        return Dataset(table, target, read_weights(weights, len(table))), None

    def _finish_fit(self, ensemble: Ensemble, classes: Array | None, **attributes: object) -> Self:
        """Replace the fitted attributes. Called only after a fit has succeeded."""
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        self.ensemble_, inputs = ensemble, ensemble.inputs
        self.n_features_in_ = len(inputs.features)
        if inputs.named:
            self.feature_names_in_ = np.array([feature.name for feature in inputs.features], object)
        if classes is not None:
            self.classes_, self.n_classes_ = classes, len(classes)
        for name, value in attributes.items():
            setattr(self, name, value)
        return self

    def _infer_table(self, x: object, precision: Precision | None = None) -> Table:
        categorical = [] if self.categorical_feature is None else list(self.categorical_feature)
        return infer_table(x, categorical, precision)


class Classifier(ClassifierMixin, Estimator):
    class_weight: ClassWeight

    def predict(self, X: object) -> Array:
        labels = self._call_predictor("predict_label", X)
        return labels.astype(self.classes_.dtype, copy=False)

    def predict_proba(self, X: object) -> Array:
        """Return probabilities of shape (rows, classes), in the order of `classes_`."""
        return expand_binary(self._call_predictor("predict", X))

    def _read_dataset(
        self, table: Table, y: ArrayLike, weights: ArrayLike | None, classes: Array | None = None
    ) -> tuple[Dataset, Array]:
        target, classes = encode_classes(read_target(y, len(table)), classes)
        weight = read_weights(weights, len(table))
        weight = apply_class_weight(self.class_weight, target, classes.tolist(), weight)
        return Dataset(table, target, weight), classes


def expand_binary(probabilities: Array) -> Array:
    if probabilities.ndim > 1:
        return probabilities
    return np.column_stack([1 - probabilities, probabilities])


def to_labels(classes: Array) -> tuple[Value, ...]:
    labels = classes.tolist()  # An object array can still hold NumPy scalars.
    return tuple(label.item() if isinstance(label, np.generic) else label for label in labels)


def make_label_rule(classes: Array | None) -> LabelRule | None:
    if classes is None:
        return None
    return LabelRule("above" if len(classes) == 2 else "argmax", "raw", classes=to_labels(classes))


def make_origin(objective: str, rounds: int | None = None) -> Origin:
    return Origin("treesmith", __version__, objective, rounds, rounds)
