"""The parameters that an XGBoost dump omits, from `booster.save_config()` or from options."""

from dataclasses import dataclass

import msgspec
import numpy as np

from treesmith.errors import DataError, ModelError
from treesmith.importers.validation import check_size
from treesmith.importers.xgboost.document import LearnerParameters, TreeCounts
from treesmith.importers.xgboost.objectives import LATEST_VERSION, Objective
from treesmith.importers.xgboost.translate import parse_base_scores, validate_version
from treesmith.model.arrays import Array
from treesmith.options import LoadOptions

STATED_OPTIONS = ("objective", "base_score", "booster", "tree_count")


class _DartParameters(msgspec.Struct):
    rate_drop: float = 0.0
    one_drop: bool = False


class _TrainParameters(msgspec.Struct):
    num_parallel_tree: int = 1


class _Booster(msgspec.Struct):
    name: str
    gbtree_model_param: TreeCounts | None = None
    gbtree_train_param: _TrainParameters = msgspec.field(default_factory=_TrainParameters)
    dart_train_param: _DartParameters = msgspec.field(default_factory=_DartParameters)


class _Objective(msgspec.Struct):
    name: str


class _Learner(msgspec.Struct):
    gradient_booster: _Booster
    learner_model_param: LearnerParameters
    learner_train_param: dict[str, object]
    """Distinguishes a configuration from a model file, which has the other fields too."""
    objective: _Objective
    metrics: list[object] = []


class _Config(msgspec.Struct):
    learner: _Learner
    version: tuple[int, int, int]


@dataclass(frozen=True)
class DumpConfig:
    objective: Objective
    base_scores: Array
    """One per output."""
    tree_count: int
    version: str = ""
    parallel_tree_count: int | None = None
    """XGBoost's `num_parallel_tree`, if known."""
    feature_count: int | None = None


def read_dump_config(options: LoadOptions, leaf_size: int) -> DumpConfig:
    if (text := options.get("config")) is None:
        return _read_options(options, leaf_size)
    config = _decode_config(str(text))
    booster = config.learner.gradient_booster
    # From version 3.3, dart is gbtree with dropout.
    has_dropout = booster.dart_train_param.rate_drop or booster.dart_train_param.one_drop
    _check_booster("dart" if has_dropout else booster.name)
    if "booster" not in options and _has_lost_dropout(config):
        raise DataError(
            "config is from a booster that was loaded from a file, so it does not record whether "
            "training used dropout (dart), whose weights a dump omits; load that model file "
            "instead, or state booster='gbtree'"
        )
    learner = config.learner
    sizes, counts = learner.learner_model_param, booster.gbtree_model_param
    output_count = max(sizes.num_class, sizes.num_target)
    check_size(sizes.num_feature, output_count)
    # Older versions keep num_parallel_tree among the training parameters, and omit num_trees.
    tree_count = counts.num_trees if counts else options.get("tree_count")
    if tree_count is None:
        raise DataError("this config omits the number of trees; give the option tree_count too")
    result = DumpConfig(
        objective=Objective(learner.objective.name, config.version),
        base_scores=parse_base_scores(sizes.base_score, output_count),
        tree_count=tree_count,
        version=validate_version(config.version),
        parallel_tree_count=(counts and counts.num_parallel_tree)
        or booster.gbtree_train_param.num_parallel_tree,
        feature_count=sizes.num_feature,
    )
    _reject_conflicts(result, options)
    return result


def _decode_config(text: str) -> _Config:
    try:
        return msgspec.json.decode(text.encode(errors="replace"), type=_Config, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DataError(
            f"config is not an XGBoost configuration ({error!s:.200}); pass the result of "
            "booster.save_config()"
        ) from error


def _has_lost_dropout(config: _Config) -> bool:
    """Detect a reloaded booster. Its training parameters are defaults, and it has no metrics."""
    learner = config.learner
    has_default_metric = learner.learner_train_param.get("disable_default_eval_metric") == "0"
    return config.version >= (3, 3) and has_default_metric and not learner.metrics


def _check_booster(booster: str | None) -> None:
    if booster not in ("gbtree", None):
        raise ModelError(
            f"a dump of the booster {booster!r:.60} omits or rounds its weights; "
            "use booster.save_model('model.json')"
        )


def _reject_conflicts(config: DumpConfig, options: LoadOptions) -> None:
    scores = set(_get_base_scores(options).tolist())
    agreements = {
        "objective": options.get("objective") == config.objective.name,
        "base_score": scores == set(config.base_scores.tolist()),
        "booster": options.get("booster") == "gbtree",
        "tree_count": options.get("tree_count") == config.tree_count,
    }
    for name, agrees in agreements.items():
        if name in options and not agrees:
            raise DataError(f"the option {name} contradicts config; leave one of them out")


def _read_options(options: LoadOptions, leaf_size: int) -> DumpConfig:
    _check_booster(options.get("booster"))
    objective, tree_count = options.get("objective"), options.get("tree_count")
    if objective is None or tree_count is None or not options.keys() >= {*STATED_OPTIONS}:
        omitted = ", ".join(name for name in STATED_OPTIONS if name not in options)
        raise DataError(
            "an XGBoost dump holds only trees; load the file of booster.save_model('model.json'), "
            "or give the option config (--config), the result of booster.save_config(). Without "
            f"either, also state {omitted}; booster='gbtree' states that training used neither "
            "dropout nor, with several outputs, num_parallel_tree"
        )
    scores = _get_base_scores(options)
    output_count = _count_outputs(objective, len(scores), leaf_size, options)
    base_scores = np.broadcast_to(scores, output_count)
    return DumpConfig(Objective(objective, LATEST_VERSION), base_scores, tree_count)


def _get_base_scores(options: LoadOptions) -> Array:
    return np.atleast_1d(np.array(options.get("base_score"), np.float32))


def _count_outputs(objective: str, score_count: int, leaf_size: int, options: LoadOptions) -> int:
    is_multiclass = objective.startswith("multi:")
    class_count = len(list(options.get("classes") or ())) if is_multiclass else 1
    counts = {score_count, leaf_size, class_count} - {0, 1}
    if len(counts) > 1:
        raise DataError(
            "base_score, classes and the dump's leaves disagree on the number of outputs; "
            "give one base score and one class for each"
        )
    if is_multiclass and not counts:
        raise DataError(
            "an XGBoost dump omits the number of classes; give the option classes, "
            "or a base_score for each class"
        )
    return max(counts, default=1)
