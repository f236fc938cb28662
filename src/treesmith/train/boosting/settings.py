"""Gradient boosting's parameters. docs/training.md describes each."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from treesmith.datasets.parameters import Seed
from treesmith.errors import DataError
from treesmith.model.arrays import Array
from treesmith.model.signature import Inputs
from treesmith.train.boosting.losses import Loss, Objective
from treesmith.train.table import get_feature_index
from treesmith.train.tree.structs import BEST, SHALLOWEST, TreeParams

MAX_LEAVES = 2**16
MAX_OBLIVIOUS_DEPTH = 16
DEFAULT_NUM_LEAVES = 31
DEFAULT_MAX_DEPTH = 6
DEFAULT_MIN_CHILD_SAMPLES = 20
MAX_LOG_SCALE_UPDATE = 1.0
"""The default bound on one tree's update of a logit or log rate, after shrinkage."""
MIN_DEFAULT_DELTA_STEP = 2.0


@dataclass(kw_only=True, eq=False, repr=False)
class BoostingSettings:
    objective: str | Objective | None = None
    n_estimators: int = 100
    learning_rate: float = 0.1
    growth: Literal["leafwise", "depthwise", "oblivious"] = "leafwise"
    num_leaves: int | None = None
    max_depth: int | None = None
    min_child_samples: int | None = None
    min_child_weight: float = 1e-3
    min_split_gain: float = 0.0
    reg_alpha: float = 0.0
    reg_lambda: float = 0.0
    max_delta_step: float = 0.0
    monotone_constraints: Sequence[int] | Mapping[int | str, int] | None = None
    linear_tree: bool = False
    linear_lambda: float = 0.0
    boosting_type: Literal["gbdt", "goss", "ordered"] = "gbdt"
    subsample: float = 1.0
    subsample_freq: int = 1
    colsample_bytree: float = 1.0
    top_rate: float = 0.2
    other_rate: float = 0.1
    max_bin: int = 255
    enable_bundle: bool = True
    categorical_feature: Sequence[int | str] | None = None
    categorical_encoding: Literal["auto", "native", "target"] = "auto"
    cat_smooth: float | None = None
    cat_l2: float = 10.0
    max_cat_threshold: int = 32
    early_stopping_rounds: int | None = None
    validation_fraction: float = 0.1
    eval_metric: str | Callable[..., float] | None = None
    higher_is_better: bool | None = None
    score_training: bool = False
    max_flash: str | int | None = None
    random_state: Seed = None
    n_jobs: int | None = None
    verbose: bool | int | None = None


def get_min_target_categories(settings: BoostingSettings) -> float:
    """Return the category count from which a feature is encoded by target statistics."""
    if settings.categorical_encoding == "auto":
        return 0 if settings.growth == "oblivious" else settings.max_bin + 1
    return 0 if settings.categorical_encoding == "target" else math.inf


def get_max_step(settings: BoostingSettings, loss: Loss) -> float:
    """Return the bound on a leaf value before shrinkage.

    On a log scale the hessian vanishes where a class is rare or separable, and an unbounded
    Newton step overshoots by orders of magnitude.
    """
    if settings.max_delta_step:
        return float(settings.max_delta_step)
    if loss.output.link == "identity":
        return math.inf
    return max(MAX_LOG_SCALE_UPDATE / float(settings.learning_rate), MIN_DEFAULT_DELTA_STEP)


def build_tree_params(settings: BoostingSettings, row_count: int) -> TreeParams:
    leaves, depth = settings.num_leaves, max(settings.max_depth or 0, 0)
    if settings.growth == "leafwise":
        leaves = leaves or DEFAULT_NUM_LEAVES
    elif not leaves:
        depth = depth or DEFAULT_MAX_DEPTH
        leaves = 2 ** min(depth, MAX_OBLIVIOUS_DEPTH + 1)
    leaves, depth = int(leaves), int(min(depth or leaves, leaves))
    if settings.growth == "oblivious":
        depth = min(depth, leaves.bit_length() - 1)
        if depth > MAX_OBLIVIOUS_DEPTH:
            raise DataError(f"for oblivious trees, give max_depth up to {MAX_OBLIVIOUS_DEPTH}")
        leaves = 2**depth
    else:
        leaves = min(leaves, MAX_LEAVES, max(row_count, 2))
    default_min_rows = min(row_count // DEFAULT_MIN_CHILD_SAMPLES, DEFAULT_MIN_CHILD_SAMPLES)
    min_rows, smoothing = settings.min_child_samples, settings.cat_smooth
    return TreeParams(
        max_leaves=leaves,
        max_depth=depth,
        min_rows=int(min(max(default_min_rows if min_rows is None else min_rows, 1), row_count)),
        min_hessian=float(settings.min_child_weight),
        min_gain=float(settings.min_split_gain),
        l1=float(settings.reg_alpha),
        l2=float(settings.reg_lambda),
        category_smoothing=float(default_min_rows / 2 if smoothing is None else smoothing),
        category_l2=float(settings.cat_l2),
        max_set_size=int(settings.max_cat_threshold),
        order=SHALLOWEST if settings.growth == "depthwise" else BEST,
    )


def get_monotone_constraints(settings: BoostingSettings, inputs: Inputs) -> Array:
    """Return each feature's constraint: 1 for increasing, -1 for decreasing, 0 for none."""
    requested, names = settings.monotone_constraints, [feature.name for feature in inputs.features]
    constraints = np.zeros(len(names), np.int64)
    if requested is None:
        return constraints
    if not isinstance(requested, Mapping):
        if len(requested) != len(names):
            raise DataError(
                f"monotone_constraints has {len(requested)} entries; "
                f"pass one for each of {len(names)} features"
            )
        requested = dict(enumerate(requested))
    for feature, direction in requested.items():
        index = get_feature_index(feature, names, "monotone_constraints")
        if direction not in (-1, 0, 1):
            raise DataError(f"monotone_constraints holds {direction!r}; use -1, 0 or 1")
        if direction and inputs.features[index].kind != "number":
            raise DataError(f"{names[index]!r} is categorical, so it cannot be monotone; use 0")
        constraints[index] = direction
    return constraints


def check_combination(settings: BoostingSettings, loss: Loss) -> None:
    """Raise DataError if `settings` combine incompatible options."""
    ordered, goss = settings.boosting_type == "ordered", settings.boosting_type == "goss"
    monotone = settings.monotone_constraints is not None
    uses_newton, pointwise = loss.quantile is None, loss.is_pointwise
    is_linear, rates = settings.linear_tree, settings.top_rate + settings.other_rate
    is_oblivious, is_native = settings.growth == "oblivious", get_min_target_categories(settings)
    conflicts = {
        "linear_tree with monotone_constraints": is_linear and monotone,
        "linear_tree with an absolute or quantile loss": is_linear and not uses_newton,
        "boosting_type='goss' with subsample": goss and settings.subsample < 1,
        "top_rate and other_rate that add up to over 1": goss and rates > 1,
        "boosting_type='ordered' without growth='oblivious'": ordered and not is_oblivious,
        "boosting_type='ordered' with native categories": ordered and is_native,
        "boosting_type='ordered' with monotone_constraints": ordered and monotone,
        "boosting_type='ordered' with linear_tree": ordered and is_linear,
        "boosting_type='ordered' with this objective": ordered and not (uses_newton and pointwise),
    }
    for conflict, applies in conflicts.items():
        if applies:
            raise DataError(f"cannot train {conflict}; change one of the two")
