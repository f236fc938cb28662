"""The rule by which the firmware selects a class."""

from dataclasses import dataclass, replace

import numpy as np

from treesmith.compiler.embedded.fixed_point import FixedPoint
from treesmith.errors import ModelError
from treesmith.model import reference
from treesmith.model.arrays import Array, floor_to_float32
from treesmith.model.ensemble import Aggregation, Ensemble, LabelRule, Output
from treesmith.model.sortable_keys import SortableKeys

# Elementwise, non-decreasing links.
MONOTONE_LINKS = ("identity", "sigmoid", "exp", "wide_exp", "signed_square", "softplus", "step")
# Links that preserve the argmax.
ARGMAX_PRESERVING_LINKS = (
    "identity",
    "sigmoid",
    "exp",
    "wide_exp",
    "signed_square",
    "softplus",
    "softmax",
)


@dataclass(frozen=True)
class Decision:
    """The argmax or, given a `threshold`, class 1 for each score above it."""

    applies_link: bool = False
    """Whether the scores pass through the link first."""
    threshold: Array | None = None
    is_inverted: bool = False
    """Whether class 1 is for the scores that are not above the threshold."""


def to_majority_vote(ensemble: Ensemble) -> Ensemble:
    """Return the forest in which each leaf votes for its first most probable class."""
    trees, label = ensemble.trees, ensemble.label
    if label and label.rule == "above" and ensemble.signature.score_kind == "probability":
        raise ModelError(
            "a majority vote has no probability to compare with this forest's decision threshold; "
            "use --label-only --integer instead of --vote"
        )
    if not (
        label
        and label.rule == "argmax"
        and trees.leaf_vector_size == ensemble.accumulator_count > 1
    ) or (
        ensemble.aggregation.method != "sum"
        or (trees.value < 0).any()
        or not np.allclose(trees.value.sum(axis=1), trees.value[0].sum(), rtol=1e-4)
    ):
        raise ModelError(
            "only a forest whose leaves hold class probabilities can vote; "
            "use --label-only --integer for the model's own labels"
        )
    return replace(
        ensemble,
        trees=replace(trees, value=np.eye(trees.leaf_vector_size)[trees.value.argmax(axis=1)]),
        aggregation=Aggregation("float64", np.zeros(trees.leaf_vector_size)),
        output=Output(),
        label=replace(label, scores="raw"),
    )


def create_decision(ensemble: Ensemble, label: LabelRule, fixed: FixedPoint | None) -> Decision:
    output, precision = ensemble.output, ensemble.aggregation.precision
    applies_link = label.scores == "prediction" and output != Output()
    if label.rule == "above" and (not applies_link or output.link in MONOTONE_LINKS):
        return _find_raw_threshold(ensemble, label, fixed)
    if fixed is None:
        return Decision(
            applies_link, round_down(label.cut, precision) if label.rule == "above" else None
        )
    keeps_order = output.link in ARGMAX_PRESERVING_LINKS and output.scale * output.divisor > 0
    if label.rule == "above" or (applies_link and not keeps_order):
        raise _create_error(f"the {output.link} link")
    if ensemble.aggregation.curve != "none":
        raise _create_error("powers of two")
    return Decision()


@np.errstate(all="ignore")
def round_down(value: float, precision: str) -> Array:
    """Return the greatest number of this `precision` that does not exceed `value`."""
    return floor_to_float32(value) if precision == "float32" else np.array(value, np.float64)


def _create_error(cause: str) -> ModelError:
    return ModelError(
        f"an integer build cannot select a class by {cause}; export without --integer"
    )


@np.errstate(all="ignore")
def _find_raw_threshold(ensemble: Ensemble, label: LabelRule, fixed: FixedPoint | None) -> Decision:
    """Find the raw score at which the label changes, so that labels need no exponential."""
    aggregation = ensemble.aggregation
    keys = SortableKeys(np.dtype(np.int32 if fixed else aggregation.precision))
    has_exp2 = fixed is not None and aggregation.curve == "exp2"
    if has_exp2 and ensemble.accumulator_count > 1:
        raise _create_error("powers of two")

    def is_positive(scores: Array) -> Array:
        if fixed:
            scores = np.ldexp(scores.astype(np.float64), -fixed.fraction_bits)
        if has_exp2:
            bias = 0.0 if aggregation.bias is None else aggregation.bias[0]
            scores = 2**scores * aggregation.scale + bias
        scores = scores.astype(aggregation.precision)[:, None]
        if label.scores == "prediction":
            scores = reference.apply_link(ensemble, scores)
        return scores[:, 0].astype(np.float64) > label.cut

    is_inverted = bool(is_positive(keys.to_values(np.array([keys.lowest])))[0])
    change = keys.find_first(lambda scores: is_positive(scores) != is_inverted, 1)
    return Decision(threshold=keys.to_values(change - 1).reshape(()), is_inverted=is_inverted)
