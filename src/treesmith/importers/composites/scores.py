"""What a model inside a composite gives, as symbolic values."""

from collections.abc import Sequence
from dataclasses import dataclass

from treesmith.errors import ModelError
from treesmith.importers.composites.functions import compute_average, find_argmax
from treesmith.importers.composites.values import (
    Node,
    Value,
    apply_link,
    apply_operator,
    replay_operations,
)
from treesmith.model.ensemble import Ensemble, LabelRule
from treesmith.model.signature import Value as Label


@dataclass(frozen=True)
class RawScores:
    values: Sequence[Value]
    """One per output; for a binary classifier, one."""
    scale: str
    """Raw scores can be averaged only if this is equal. For a tree model, it is the link."""
    description: str = "the tree model's raw score"
    model_count: int = 1


@dataclass(frozen=True)
class Scores:
    predictions: Sequence[Value]
    """A regressor's outputs, or the probabilities of all of a classifier's classes."""
    raw: RawScores | None = None
    """None if there is no common scale, so that the predictions stand in."""
    class_indices: Sequence[Value] = ()
    """Empty for a regressor, and several for a multi-label classifier."""
    classes: tuple[Label, ...] | None = None
    keeps_first_class: bool = False
    """Whether a binary classifier has an output for both classes, as after a softmax."""
    label_rule: LabelRule | None = None
    """After a threshold: the rule that gives `class_indices` from the outputs or raw scores."""

    @property
    def is_binary(self) -> bool:
        return len(self.class_indices) == 1 and len(self.predictions) == 2

    @property
    def outputs(self) -> Sequence[Value]:
        """The predictions as treesmith gives them: a binary classifier's second class only."""
        return self.predictions[self.is_binary and not self.keeps_first_class :]

    def get_decision_values(self, estimator: object) -> Sequence[Value]:
        """Return the result of `estimator.decision_function`."""
        if self.raw is None:
            raise ModelError(
                f"the decision_function of this {type(estimator).__name__} cannot be compiled; "
                "make the estimator around it use predict_proba"
            )
        return self.raw.values


@dataclass(frozen=True)
class Member:
    """An imported model, and its scores as a function of its symbolic accumulators."""

    ensemble: Ensemble
    accumulators: Sequence[Value]
    scores: Scores

    @classmethod
    def from_ensemble(cls, ensemble: Ensemble) -> Member:
        aggregation = ensemble.aggregation
        precisions = [aggregation.precision] * ensemble.accumulator_count
        precisions[: aggregation.float32_count] = ["float32"] * aggregation.float32_count
        accumulators = [Value(Node("accumulator", precision)) for precision in precisions]
        evaluate = _evaluate_composite if ensemble.expression else _evaluate_tree_model
        raw, predictions, class_indices = evaluate(ensemble, accumulators)
        has_both_classes = len(class_indices) == 1 and ensemble.output_count == 2
        if class_indices and len(predictions) == 1:
            predictions = [1 - predictions[0], predictions[0]]
        classes = ensemble.label.classes if ensemble.label else None
        scores = Scores(predictions, raw, class_indices, classes, has_both_classes)
        return cls(ensemble, accumulators, scores)


def compute_mean_predictions(
    members: Sequence[Scores], weights: Sequence[float] | None = None
) -> list[Value]:
    columns = zip(*(member.predictions for member in members), strict=True)
    return [compute_average(column, weights) for column in columns]


def compute_mean_raw_scores(
    members: Sequence[Scores], weights: Sequence[float] | None = None
) -> RawScores | None:
    """Return the members' mean raw scores, if they are on one scale."""
    all_raw = [member.raw for member in members if member.raw is not None]
    if len(all_raw) < len(members) or len({(raw.scale, len(raw.values)) for raw in all_raw}) > 1:
        return None
    if len(all_raw) == 1:
        return all_raw[0]
    columns = zip(*(raw.values for raw in all_raw), strict=True)
    means = [compute_average(column, weights) for column in columns]
    count = sum(raw.model_count for raw in all_raw)
    mean = "mean" if weights is None else "weighted mean"
    return RawScores(means, all_raw[0].scale, f"the {mean} raw score of {count} models", count)


def _evaluate_tree_model(
    ensemble: Ensemble, accumulators: Sequence[Value]
) -> tuple[RawScores, list[Value], list[Value]]:
    """Return the raw scores, predictions and class indices, as the reference evaluator does."""
    aggregation, output, label = ensemble.aggregation, ensemble.output, ensemble.label
    raw = [_apply_scale(total, aggregation.divisor, 1, 0) for total in accumulators]
    if aggregation.curve == "exp2":
        raw = [apply_operator("power", 2, score) for score in raw]
    biases = [0.0] * len(raw) if aggregation.bias is None else aggregation.bias.tolist()
    raw = [
        _apply_scale(score, 1, aggregation.scale, bias)
        for score, bias in zip(raw, biases, strict=True)
    ]
    scaled = [_apply_scale(score, output.divisor, output.scale, output.shift) for score in raw]
    predictions = apply_link(output.link, scaled)
    label_scores = raw if label and label.scores == "raw" else predictions
    if label is None:
        class_indices = []
    elif label.rule == "argmax":
        class_indices = [find_argmax(label_scores)]
    else:
        class_indices = [score.astype("float64") > label.cut for score in label_scores]
    return RawScores(raw[aggregation.hidden :], output.link), predictions, class_indices


def _evaluate_composite(
    ensemble: Ensemble, accumulators: Sequence[Value]
) -> tuple[RawScores, list[Value], list[Value]]:
    expression = ensemble.expression
    assert expression
    registers = replay_operations(expression.operations, accumulators)
    raw, predictions = (
        [registers[index].astype(expression.precision) for index in indices]
        for indices in (expression.raw, expression.prediction)
    )
    description = expression.raw_description
    class_indices = [registers[index] for index in expression.class_index]
    scale = "identity" if expression.is_raw_probability else description
    return RawScores(raw, scale, description), predictions, class_indices


def _apply_scale(value: Value, divisor: float, factor: float, shift: float) -> Value:
    value = value if divisor == 1 else value / float(divisor)
    value = value if factor == 1 else value * float(factor)
    return value + float(shift) if shift else value
