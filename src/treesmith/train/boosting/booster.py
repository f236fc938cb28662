"""The boosting loop."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from treesmith.errors import DataError
from treesmith.model.arrays import Array
from treesmith.train.binning.binner import BinnedTable, bin_like, bin_table
from treesmith.train.binning.packing import PackingOptions
from treesmith.train.binning.target_statistics import TargetStatistics
from treesmith.train.boosting.linear import LinearLeafFitter
from treesmith.train.boosting.losses import Huber, Loss, compute_quantiles
from treesmith.train.boosting.metrics import Metric
from treesmith.train.boosting.ordered import OrderedGrower
from treesmith.train.boosting.sampling import Sampler
from treesmith.train.boosting.settings import (
    BoostingSettings,
    build_tree_params,
    get_max_step,
    get_min_target_categories,
    get_monotone_constraints,
)
from treesmith.train.dataset import Dataset
from treesmith.train.jit.thread_pool import ThreadPool, get_thread_count
from treesmith.train.progress import Progress, Round
from treesmith.train.tree.assembly import Tree
from treesmith.train.tree.grower import Grower, GrownTree, find_leaves, limit_threads
from treesmith.train.tree.structs import DIVERGED_MESSAGE, BinnedMatrix

LOSS_TOLERANCE = 1e-3
SAMPLED_LOSS_TOLERANCE = 1.0
"""Trees that memorize the noise in a row sample double the squared loss of the other rows."""


@dataclass(frozen=True)
class Problem:
    """The data, loss and binning that are shared by all boosting runs of one fit."""

    training: Dataset
    validation: Dataset | None
    loss: Loss
    metric: Metric
    base_scores: Array
    binned: BinnedTable
    validation_matrix: BinnedMatrix | None
    order: Array
    """The row permutation for target statistics and ordered boosting."""
    seed: int

    @classmethod
    def from_datasets(
        cls,
        settings: BoostingSettings,
        training: Dataset,
        validation: Dataset | None,
        loss: Loss,
        metric: Metric,
        seed: int,
    ) -> Self:
        monotone = get_monotone_constraints(settings, training.table.inputs)
        order, statistics = np.zeros(0, np.intp), None
        categorical = any(feature.kind == "category" for feature in training.table.inputs.features)
        if categorical or settings.boosting_type == "ordered":
            order = np.random.default_rng([seed, 1]).permutation(len(training))
            target, min_categories = training.target, get_min_target_categories(settings)
            targets = target[None] if loss.outputs == 1 else target == np.c_[: loss.outputs]
            statistics = TargetStatistics(targets, training.get_weights(), order, min_categories)
        min_rows = build_tree_params(settings, len(training)).min_rows
        packing = PackingOptions(settings.enable_bundle, by_row=True)
        with ThreadPool(get_thread_count(settings.n_jobs)) as pool:
            max_bin = int(settings.max_bin)
            binned = bin_table(training.table, pool, max_bin, min_rows, packing, statistics)
        binned.matrix.features["monotone"] = monotone[[mapper.feature for mapper in binned.mappers]]
        has_offset = training.offset is not None
        base_scores = np.zeros(loss.outputs) if has_offset else loss.compute_base_scores(training)
        matrix = bin_like(binned, validation.table) if validation else None
        return cls(training, validation, loss, metric, base_scores, binned, matrix, order, seed)


@dataclass(frozen=True)
class BoostingResult:
    settings: BoostingSettings
    initial_loss: float
    """The mean training loss, or 0 if the loss is not pointwise."""
    final_loss: float = np.nan
    rounds: list[list[Tree]] = field(default_factory=list)
    kept_count: int = 0
    """The number of `rounds` that the model keeps."""
    curve: list[float] = field(default_factory=list)
    """The validation metric after each round."""
    training_curve: list[float] = field(default_factory=list)


def run_boosting(
    problem: Problem,
    settings: BoostingSettings,
    progress: Progress,
    should_stop: Callable[[list[list[Tree]]], bool] | None = None,
) -> BoostingResult:
    worker_count = limit_threads(problem.binned.matrix, get_thread_count(settings.n_jobs))
    metric, stopping_rounds = problem.metric, settings.early_stopping_rounds
    best, best_round = np.inf, 0
    with ThreadPool(worker_count) as pool:
        booster = _Booster(problem, settings, pool)
        result = BoostingResult(settings, booster.compute_training_loss())
        for number in range(1, settings.n_estimators + 1):
            result.rounds.append(booster.add_round(number - 1))
            score = None
            if booster.validation:
                result.curve.append(score := booster.validation.compute_metric(metric))
                if (signed_score := -score if metric.maximize else score) < best:
                    best, best_round = signed_score, number
            if settings.score_training:
                result.training_curve.append(booster.training.compute_metric(metric))
            current = Round(number, settings.n_estimators, metric.name, score)
            if progress(current) or (stopping_rounds and number - best_round >= stopping_rounds):
                break
            if should_stop and should_stop(result.rounds):
                break
    if not np.isfinite(booster.training.scores).all():
        raise DataError(DIVERGED_MESSAGE)
    kept_count = metric.find_best_round(result.curve) if stopping_rounds else len(result.rounds)
    return replace(result, kept_count=kept_count, final_loss=booster.compute_training_loss())


def check_convergence(problem: Problem, result: BoostingResult) -> None:
    """Raise DataError if the kept rounds leave the training loss above its initial value."""
    loss, settings = problem.loss, result.settings
    if loss.refits_leaves and settings.learning_rate <= 1 and not settings.linear_tree:
        return  # Each step stays within the range of the residuals, so it cannot diverge.
    is_sampled = settings.subsample < 1 or settings.boosting_type == "goss"
    tolerance = SAMPLED_LOSS_TOLERANCE if is_sampled else LOSS_TOLERANCE
    initial_loss, final_loss = result.initial_loss, result.final_loss
    magnitude = max(abs(initial_loss), initial_loss - loss.compute_minimum(problem.training))
    limit = initial_loss + tolerance * magnitude + np.finfo(float).eps
    if not final_loss <= limit and result.kept_count < len(result.rounds):
        # Training is deterministic, and this rare replay saves computing the loss in every round.
        with ThreadPool(1) as pool:
            booster = _Booster(problem, settings, pool)
            for index in range(result.kept_count):
                booster.add_round(index)
        final_loss = booster.compute_training_loss()
    if not final_loss <= limit:
        raise DataError(
            f"training diverged: the {loss.name} loss rose from {initial_loss:.6g} to "
            f"{final_loss:.6g}; lower learning_rate ({settings.learning_rate:g}) or "
            f"max_delta_step, or raise reg_lambda{' or the row sampling rate' * is_sampled}"
        )


class _ScoredDataset:
    """A dataset with its current raw scores, of shape (outputs, rows)."""

    def __init__(
        self, dataset: Dataset, matrix: BinnedMatrix, problem: Problem, settings: BoostingSettings
    ) -> None:
        self.dataset, self.matrix = dataset, matrix
        self.scores = np.repeat(problem.base_scores[:, None], len(dataset), axis=1)
        if dataset.offset is not None:
            self.scores += dataset.offset.T
        self.linear_fitter = LinearLeafFitter(dataset.table, problem.binned, settings)

    def add_tree(self, tree: Tree, leaves: Array) -> None:
        if tree.linear:
            self.scores[tree.output] += self.linear_fitter.predict(tree.linear, tree.value, leaves)
        else:
            self.scores[tree.output] += tree.value.take(leaves)

    @np.errstate(over="ignore", invalid="ignore")
    def compute_metric(self, metric: Metric) -> float:
        return metric.measure(self.dataset, self.scores)


class _Booster:
    def __init__(self, problem: Problem, settings: BoostingSettings, pool: ThreadPool) -> None:
        self._problem, self._settings, self._pool = problem, settings, pool
        matrix, rows = problem.binned.matrix, len(problem.training)
        self.training = _ScoredDataset(problem.training, matrix, problem, settings)
        self.validation = None
        if (dataset := problem.validation) and problem.validation_matrix:
            self.validation = _ScoredDataset(dataset, problem.validation_matrix, problem, settings)
        max_step = get_max_step(settings, problem.loss)
        self._params = build_tree_params(settings, rows)._replace(max_step=max_step)
        self._derivatives = np.zeros((2, problem.loss.outputs, rows), np.float32)
        row_buffers = None if settings.linear_tree else self._derivatives[:, 0]
        self._grower = (
            OrderedGrower(matrix, self._params, problem.order, self.training.scores, pool)
            if settings.boosting_type == "ordered"
            else Grower(matrix, self._params, settings.growth == "oblivious", pool, row_buffers)
        )
        self._sampler = Sampler(settings, problem.seed)

    @np.errstate(over="ignore", invalid="ignore")
    def compute_training_loss(self) -> float:
        loss, training = self._problem.loss, self.training
        return loss.compute_mean(training.dataset, training.scores) if loss.is_pointwise else 0.0

    def add_round(self, index: int) -> list[Tree]:
        loss, dataset = self._problem.loss, self._problem.training
        loss.fill_derivatives(dataset, self.training.scores, self._derivatives, self._pool)
        if isinstance(self._grower, OrderedGrower):
            self._grower.begin_round(loss, dataset)
        row_mask = self._sampler.sample_rows(index, self._derivatives)
        return [self._add_tree(output, row_mask) for output in range(loss.outputs)]

    def _add_tree(self, output: int, row_mask: Array) -> Tree:
        problem, settings, training = self._problem, self._settings, self.training
        rate, weight = float(settings.learning_rate), problem.training.weight
        derivatives = self._derivatives[:, output]
        feature_mask = self._sampler.sample_features(len(problem.binned.mappers))
        # Without sampling, weights or refitting, the grower updates the scores itself.
        is_fused = not (len(row_mask) or settings.linear_tree or problem.loss.refits_leaves)
        is_fused &= weight is None and isinstance(self._grower, Grower)
        if isinstance(self._grower, OrderedGrower):
            grown = self._grower.grow_tree(output, derivatives, row_mask, feature_mask, rate)
        else:
            scores = training.scores[output] if is_fused else None
            grown = self._grower.grow_tree(derivatives, row_mask, feature_mask, scores, rate)

        linear = None
        if is_fused:
            cover = grown.nodes["packed"].astype(np.float64)
        else:
            leaves = find_leaves(training.matrix, grown, self._pool)
            if problem.loss.refits_leaves:
                newton_values = grown.nodes["value"].copy()
                self._refit_leaves(grown, leaves, row_mask)
                if settings.linear_tree:  # Shift each linear leaf's intercept equally.
                    shifts = (grown.nodes["value"] - newton_values)[leaves]
                    derivatives[0] -= shifts * derivatives[1]
            if settings.linear_tree:
                sampled = derivatives * row_mask if len(row_mask) else derivatives
                linear = training.linear_fitter.fit(grown, leaves, sampled, self._params)
            cover = np.bincount(leaves, weight, len(grown.nodes)).astype(np.float64)
        tree = Tree.from_grown(grown, problem.binned, grown.nodes["value"] * rate, cover)
        tree = replace(tree, output=output, linear=linear)
        if not is_fused:
            training.add_tree(tree, leaves)
        if self.validation:
            self.validation.add_tree(tree, find_leaves(self.validation.matrix, grown, self._pool))
        return tree

    def _refit_leaves(self, grown: GrownTree, leaves: Array, row_mask: Array) -> None:
        """Replace the Newton steps with the robust loss's estimate from the residuals."""
        dataset, nodes, loss = self._problem.training, grown.nodes, self._problem.loss
        rows = row_mask if row_mask.any() else slice(None)
        residuals = (dataset.target - self.training.scores[0])[rows]
        weight = None if dataset.weight is None else dataset.weight[rows]
        if isinstance(loss, Huber):
            l2 = self._params.l2
            values = loss.compute_leaf_values(residuals, weight, leaves[rows], len(nodes), l2)
            if self._params.l1:
                totals = np.bincount(leaves[rows], weight, len(nodes)) + l2
                threshold = self._params.l1 / np.where(totals > 0, totals, 1)
                values -= np.clip(values, -threshold, threshold)
        else:
            quantile = loss.quantile or 0.5
            values = compute_quantiles(residuals, weight, leaves[rows], len(nodes), quantile)
        if self._settings.growth == "oblivious":
            values[nodes["packed"] < self._params.min_rows] = 0
        nodes["value"] = np.clip(np.nan_to_num(values), nodes["lower"], nodes["upper"])
