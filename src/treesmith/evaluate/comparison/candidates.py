"""The models in a comparison, and their predictions in a common class order."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from treesmith.datasets.labels import encode_labels
from treesmith.datasets.targets import Targets
from treesmith.errors import DataError
from treesmith.formatting import format_list
from treesmith.metrics.metric import EMPTY, Predictions
from treesmith.model.arrays import Array
from treesmith.model.classes import find_classes

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

Models = Mapping[str, object] | Sequence[object]


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model with its own tuning grid, features or name."""

    model: Any
    grid: Mapping[str, Sequence[object]] | None = None
    """Parameter values to search, separately within each training fold."""
    x: object = None
    """This model's features for the same rows, in the same order."""
    name: str | None = None
    """The name in reports, if the models are passed as a list."""


def resolve_candidates(models: Models, x: object) -> dict[str, Candidate]:
    """Return the candidates by unique name, baseline first, with `x` as the default features."""
    pairs = []
    if isinstance(models, Mapping):
        pairs = [(str(name), model) for name, model in models.items()]
    elif isinstance(models, list | tuple):
        pairs = [(_get_name(model), model) for model in models]
    if len(pairs) < 2:
        raise DataError("a comparison needs two or more models, as a dict or list, baseline first")
    candidates, counts = {}, Counter(name for name, _ in pairs)
    for number, (name, model) in enumerate(pairs, start=1):
        candidate = model if isinstance(model, Candidate) else Candidate(model)
        unique_name = name if counts[name] == 1 else f"{name} ({number})"
        candidates[unique_name] = replace(candidate, x=x) if candidate.x is None else candidate
    if len(candidates) < len(pairs):
        raise DataError(f"the names {format_list(list(counts))} clash; make each name unique")
    return candidates


def _get_name(model: object) -> str:
    if isinstance(model, Candidate):
        return model.name or _get_name(model.model)
    return os.fspath(model) if isinstance(model, str | os.PathLike) else type(model).__name__


def count_rows(x: Any, model_name: str) -> int:
    try:
        return int(x.shape[0] if hasattr(x, "shape") else len(x))
    except IndexError, TypeError:
        raise DataError(f"{model_name!r} has no rows; pass a matrix or a frame as x") from None


def predict_estimator(
    estimator: BaseEstimator, x: object, targets: Targets, class_subset: Array | None = None
) -> Predictions:
    """Predict with a fitted estimator. With `class_subset`, its label `i` is `class_subset[i]`."""
    predicted = estimator.predict(x)
    if targets.classes is None:
        return Predictions(np.asarray(predicted, float).reshape(targets.values.shape), EMPTY)
    classes: Sequence[object] = targets.classes
    model_classes = np.asarray(estimator.classes_).tolist()
    if class_subset is not None:
        classes = range(len(classes))
        predicted, model_classes = class_subset[predicted], class_subset[model_classes].tolist()
    labels = encode_labels(predicted, classes)
    if hasattr(estimator, "predict_proba"):
        scores = np.asarray(estimator.predict_proba(x))
    elif hasattr(estimator, "decision_function"):
        scores = np.asarray(estimator.decision_function(x))
        scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
    else:
        return Predictions(np.full(len(labels), np.nan), labels)
    return Predictions(align_scores(scores, model_classes, classes), labels)


def align_scores(scores: Array, source: Sequence[object], classes: Sequence[object]) -> Array:
    """Reorder score columns from the classes `source` to `classes`. An absent class scores 0."""
    indices = find_classes(source, classes)
    if indices.min() < 0:
        raise DataError(
            f"one model's classes are {format_list(source)}, and another's {format_list(classes)}; "
            "if a model stores no labels, list them with classes= (--classes)"
        )
    if scores.ndim == 1:
        scores = np.column_stack([1 - scores, scores])
    aligned = np.zeros((len(scores), len(classes)), np.result_type(scores, np.float32))
    aligned[:, indices] = scores
    return aligned[:, 1].copy() if len(classes) == 2 else aligned
