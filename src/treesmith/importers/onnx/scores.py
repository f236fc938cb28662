"""How ONNX Runtime aggregates leaves into scores, which the standard largely leaves undefined."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from treesmith.errors import ModelError
from treesmith.importers.onnx.operators import Mode, Operator, Weights
from treesmith.importers.validation import check_size
from treesmith.model.arrays import Array, check_model
from treesmith.model.ensemble import Aggregation, LabelRule, Output
from treesmith.model.signature import Precision, Value
from treesmith.model.trees import Trees

LINKS = {"NONE": "identity", "LOGISTIC": "sigmoid", "SOFTMAX": "softmax"}
RARE_LINKS = {"SOFTMAX_ZERO": "softmax_zero", "PROBIT": "probit"}
MAX_LEAF_VALUES = 2**29


@dataclass(frozen=True)
class Scores:
    weights: Weights
    aggregation: Aggregation
    output: Output
    is_final: bool = False
    """True if the graph's tensor has other columns than the Ensemble's outputs."""

    @property
    def output_count(self) -> int:
        return len(self.aggregation.start)


@dataclass(frozen=True)
class Labels:
    rule: LabelRule
    scores: Scores

    def with_classes(self, classes: list[Value]) -> Self:
        return replace(self, rule=replace(self.rule, classes=tuple(classes)))

    def cast_to(self, dtype: np.dtype[Any]) -> Self | None:
        classes = np.array(self.rule.classes)
        if (classes.dtype.kind == "U") != (dtype.kind == "O"):
            return None
        return self.with_classes(classes.astype(dtype).tolist())


def read_scores(operator: Operator, precision: Precision) -> tuple[Labels | Scores, ...]:
    """Return the operator's outputs."""
    check_size(1, operator.targets)
    if operator.classes is None:
        return (_read_regressor(operator, precision),)
    if operator.targets < 2:
        raise _build_undefined_error("has only one class")
    if operator.targets == 2:
        labels = _read_binary_classifier(operator, precision)
    else:
        rule = LabelRule("argmax", "raw", classes=operator.classes)
        labels = Labels(rule, _read_regressor(operator, precision))
    return labels, labels.scores


def _read_regressor(operator: Operator, precision: Precision) -> Scores:
    weights, transform = operator.weights, operator.transform
    check_model(operator.base.size in (0, operator.targets), "base_values has the wrong length")
    if operator.targets == 1:  # ONNX Runtime ignores later weights and most transforms.
        weights = _select_first_weights(operator)
        transform = transform if transform == "PROBIT" else "NONE"
    method: Any = {"MIN": "min", "MAX": "max"}.get(operator.aggregate, "sum")
    aggregation = Aggregation(
        precision,
        np.full(operator.targets, {"min": np.inf, "max": -np.inf, "sum": 0.0}[method]),
        method,
        divisor=float(len(operator.branches.roots)) if operator.aggregate == "AVERAGE" else 1.0,
        bias=operator.base if operator.base.size else None,
    )
    return Scores(weights, aggregation, Output((LINKS | RARE_LINKS)[transform]))


def _select_first_weights(operator: Operator) -> Weights:
    """Return each leaf's first weight, or for a leaf without weights its node's threshold."""
    weights, branches = operator.weights, operator.branches
    leaves = np.flatnonzero(branches.mode == Mode.LEAF)
    leaf, first = np.unique(np.append(weights.leaf, leaves), return_index=True)
    return Weights(leaf, 0 * leaf, np.append(weights.value, branches.value[leaves])[first])


def _read_binary_classifier(operator: Operator, precision: Precision) -> Labels:
    """Return the second class's score, which most converters store under the first class."""
    weights, base, classes = operator.weights, operator.base, operator.classes or ()
    check_model(base.size <= 2, f"it has {base.size} base values for 2 classes")
    if operator.transform in RARE_LINKS:
        raise _build_undefined_error(f"has two classes and the {operator.transform} transform")
    is_second, link = weights.target == 1, LINKS[operator.transform]
    has_both = is_second.any() and not is_second.all()
    output = Output("identity" if link == "identity" else "sigmoid")
    if is_second.any() and not np.isin(weights.leaf, weights.leaf[is_second]).all():
        raise _build_undefined_error("has weights for its second class in only some leaves")
    if not is_second.any():
        if base.size == 2:
            raise _build_undefined_error(
                "has weights for its first class only, but two base values"
            )
        is_used, output = ~is_second, Output() if link == "softmax" else output
    elif base.size == 2:
        # The score is the first class's sum plus the second base, paired with its negative.
        is_used, base = ~is_second, base[1:]
        output = replace(output, scale=2.0 if link == "softmax" and has_both else 1.0)
    elif link == "softmax" and has_both:
        raise _build_undefined_error("takes a softmax of two sums, but its label from one")
    else:
        is_used, base = is_second, base[:0]
    if has_both and not isinstance(classes[0], str):
        classes = (0, 1)
    threshold = 0.0 if has_both or (weights.value < 0).any() else 0.5
    scores = Scores(
        Weights(weights.leaf[is_used], 0 * weights.target[is_used], weights.value[is_used]),
        Aggregation(precision, np.zeros(1), bias=base if base.size else None),
        output,
        is_final=True,
    )
    return Labels(LabelRule("above", "raw", threshold, classes), scores)


def find_first_class_rule(operator: Operator) -> Literal["complement", "negation", "unknown"]:
    """Return whether a binary classifier's first score is `1 - s` or `-s`, for the second `s`."""
    if operator.weights.target.any():
        return "unknown"
    is_signed = (operator.weights.value < 0).any() and operator.transform != "LOGISTIC"
    return "negation" if is_signed else "complement"


def fill_leaves(trees: Trees, scores: Scores, operator: Operator) -> Trees:
    """Replace the leaf values, which are leaf indices in the operator, with the weights."""
    weights, aggregation = scores.weights, scores.aggregation
    leaf, leaves = trees.value[:, 0].astype(np.int64), len(operator.branches.leaf_id)
    min_target, max_target = np.full(leaves, scores.output_count), np.full(leaves, -1)
    np.minimum.at(min_target, weights.leaf, weights.target)
    np.maximum.at(max_target, weights.leaf, weights.target)
    first = np.minimum.reduceat(min_target[leaf], trees.leaf_start[:-1])
    last = np.maximum.reduceat(max_target[leaf], trees.leaf_start[:-1])
    # Boosted trees each add to one output, so they need only scalar leaves.
    leaf_size = 1 if (first >= last).all() else scores.output_count
    if leaf_size * max(leaves, len(leaf)) > MAX_LEAF_VALUES:
        raise ModelError(f"the leaves would hold over {MAX_LEAF_VALUES:,} values; use fewer")
    output = np.maximum(last, 0) if leaf_size == 1 else np.zeros(len(trees), int)
    cell = weights.leaf * leaf_size + weights.target % leaf_size
    value = np.full(leaves * leaf_size, aggregation.start[0])
    combine = {"sum": np.add, "min": np.minimum, "max": np.maximum}[aggregation.method]
    combine.at(value, cell, weights.value)
    trees = replace(trees, output=output, value=value.reshape(leaves, leaf_size)[leaf])

    # A target without any weight is zero in a minimum or maximum, and is never the label.
    affects_label = operator.classes is not None and operator.targets > 2 and not operator.base.size
    if aggregation.method != "sum" or affects_label:
        has_weight = np.bincount(cell, minlength=len(value)).reshape(leaves, leaf_size)[leaf] > 0
        is_positive = (weights.value > 0).all() and has_weight.any(axis=1).all()
        is_never_maximum = affects_label and is_positive
        if not is_never_maximum and not _has_weights_for_all_outputs(
            trees, has_weight, scores.output_count
        ):
            raise _build_undefined_error("can leave an output without any weight")
    return trees


def _has_weights_for_all_outputs(trees: Trees, has_weight: Array, output_count: int) -> bool:
    tree, column = np.nonzero(np.logical_and.reduceat(has_weight, trees.leaf_start[:-1]))
    return len(np.unique(trees.output[tree] + column)) == output_count


def _build_undefined_error(problem: str) -> ModelError:
    return ModelError(
        f"the ONNX tree operator {problem}, and ONNX Runtime's result for that is not a score that "
        "treesmith can represent; pass the model that it was converted from"
    )
