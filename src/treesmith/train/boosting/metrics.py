"""Validation metrics for boosting."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from treesmith.errors import DataError
from treesmith.metrics.functions import MetricFunction
from treesmith.model.arrays import Array
from treesmith.model.links import LINKS
from treesmith.train.boosting.losses import Custom, Loss
from treesmith.train.boosting.ranking import LambdaRank, compute_ndcg
from treesmith.train.boosting.settings import BoostingSettings
from treesmith.train.dataset import Dataset


class Metric(NamedTuple):
    name: str
    measure: Callable[[Dataset, Array], float]
    maximize: bool | None = False
    """None if the direction is unknown, so that no best round can be selected."""

    def find_best_round(self, curve: list[float]) -> int:
        """Return the round count with the best score in `curve`; the lowest in a tie."""
        signed = np.negative(curve) if self.maximize else np.array(curve)
        return int(np.where(np.isnan(signed), np.inf, signed).argmin()) + 1


def choose_metric(settings: BoostingSettings, loss: Loss, top_k: int) -> Metric:
    """Return the validation metric, checking that it can select a round if `settings` need one."""
    metric = _build_metric(settings.eval_metric, loss, top_k)
    if (higher_is_better := settings.higher_is_better) is not None:
        if metric.maximize not in (None, higher_is_better):
            raise DataError(
                f"higher_is_better={higher_is_better} contradicts the metric {metric.name}; "
                "leave higher_is_better out"
            )
        metric = metric._replace(maximize=bool(higher_is_better))
    if settings.early_stopping_rounds or settings.max_flash:
        is_custom = isinstance(loss, Custom) and not isinstance(loss.builtin, LambdaRank)
        if is_custom and settings.eval_metric is None:
            raise DataError(
                "a custom objective has no loss value for early_stopping_rounds or max_flash to "
                "compare; pass eval_metric, a function of (y, prediction)"
            )
        if metric.maximize is None:
            raise DataError(
                f"the direction of eval_metric {metric.name} is unknown; pass "
                "higher_is_better=True for a score, or higher_is_better=False for a loss"
            )
    return metric


def _build_metric(eval_metric: str | Callable[..., float] | None, loss: Loss, top_k: int) -> Metric:
    builtin = loss.builtin if isinstance(loss, Custom) else loss

    def compute_predictions(scores: Array) -> Array:
        linked = LINKS[builtin.output.link](scores.T * builtin.output.scale)
        return linked[:, 0] if builtin.outputs == 1 else linked

    def compute_auc(dataset: Dataset, scores: Array) -> float:
        from sklearn.metrics import roc_auc_score

        if dataset.target.min() == dataset.target.max():
            raise DataError("the validation rows contain one class, so AUC is undefined; add rows")
        return float(roc_auc_score(dataset.target, scores[0], sample_weight=dataset.weight))

    if callable(eval_metric):
        function = MetricFunction(eval_metric)
        return Metric(
            function.name,
            lambda data, scores: function(data.target, compute_predictions(scores), data.weight),
            function.greater_is_better,
        )
    if eval_metric == "auc":
        if builtin.output.link != "sigmoid":
            raise DataError("eval_metric='auc' needs two classes; leave it out to use the loss")
        return Metric("auc", compute_auc, maximize=True)
    if isinstance(builtin, LambdaRank):
        return Metric(f"ndcg@{top_k}", partial(compute_ndcg, top_k=top_k), True)
    return Metric(f"{builtin.name} loss", builtin.compute_mean)
