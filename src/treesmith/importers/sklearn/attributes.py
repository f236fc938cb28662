"""Reads the attributes that scikit-learn's estimators have in common."""

import math
from typing import Any

import numpy as np
import sklearn
from sklearn.exceptions import NotFittedError
from sklearn.tree import BaseDecisionTree
from sklearn.utils.validation import check_is_fitted

from treesmith.errors import ModelError
from treesmith.importers.overrides import reject_overrides
from treesmith.importers.validation import check_fitted
from treesmith.model.signature import Origin, Value

JUST_BELOW_ZERO = math.nextafter(0, -1)
"""`score > JUST_BELOW_ZERO` equals `score >= 0`."""


def check_estimator_fitted(model: Any) -> None:
    try:
        check_is_fitted(model)
    except NotFittedError:
        check_fitted(model, False)


def make_origin(model: Any, rounds: int | None = None, stored_rounds: int | None = None) -> Origin:
    loss = getattr(model, "loss", None) or getattr(model, "criterion", "")
    objective = f"{type(model).__name__} {loss if isinstance(loss, str) else ''}".strip()
    return Origin("scikit-learn", sklearn.__version__, objective, rounds, stored_rounds)


def read_classes(model: Any) -> tuple[Value, ...]:
    labels = tuple(item.item() if isinstance(item, np.generic) else item for item in model.classes_)
    if not all(isinstance(label, Value) for label in labels):
        raise ModelError("the classes are neither text nor numbers; convert them and fit again")
    return labels


def supports_missing(tree: Any) -> bool:
    return bool(tree._support_missing_values(np.empty((1, 1))))


def get_member_trees(model: Any) -> list[Any]:
    """Return the members of a meta-estimator, which must all be decision trees."""
    for member in model.estimators_:
        if not isinstance(member, BaseDecisionTree):
            raise ModelError(
                f"the {type(model).__name__} is made of {type(member).__name__} estimators, and "
                "treesmith takes only decision trees; fit it with a decision tree as its estimator"
            )
        reject_overrides(member)
    return list(model.estimators_)
