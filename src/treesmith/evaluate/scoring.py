"""Resolves the `scoring` and `positive_class` arguments."""

from collections.abc import Callable

from treesmith.datasets.targets import Targets
from treesmith.errors import DataError
from treesmith.extras import require_extra
from treesmith.metrics.builtin import get_builtin_metric, get_default_metrics
from treesmith.metrics.metric import Metric
from treesmith.model.classes import find_classes

Scoring = str | Callable[..., float] | None
"""A built-in metric's name, a scikit-learn scorer or its name, or None for the default."""


def resolve_metric(scoring: Scoring, targets: Targets) -> Metric:
    defaults = get_default_metrics(targets)
    if scoring is None:
        return defaults[0]
    metric = get_builtin_metric(scoring) if isinstance(scoring, str) else None
    if metric is None:
        require_extra("train", "sklearn")
        from treesmith.evaluate.scorers import wrap_scorer

        return wrap_scorer(scoring)
    if (metric.input_kind == "values") != (targets.classes is None):
        kind = "a regressor" if targets.classes is None else "a classifier"
        names = ", ".join(default.name for default in defaults)
        raise DataError(f"{metric.name} does not measure {kind}; choose a metric such as {names}")
    return metric


def resolve_positive_class(scoring: Scoring, positive_class: object) -> object:
    """Return `positive_class` or the scorer's `pos_label`, which must agree."""
    pos_label = getattr(scoring, "_kwargs", {}).get("pos_label")
    if positive_class is None:
        return pos_label
    if pos_label is not None and find_classes([positive_class], [pos_label])[0] < 0:
        raise DataError(
            f"positive_class is {positive_class!r}, but the scorer's pos_label is {pos_label!r}; "
            "give only one of them"
        )
    return positive_class
