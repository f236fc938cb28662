"""Decision thresholds. As in scikit-learn, a score that equals the threshold is positive."""

import math
from dataclasses import replace

import numpy as np

from treesmith.errors import DataError
from treesmith.importers.composites.merging import merge_members
from treesmith.importers.composites.scores import Member, Scores
from treesmith.importers.composites.values import Value, get_common_precision
from treesmith.model.ensemble import Ensemble, LabelRule
from treesmith.model.sortable_keys import find_last_float


def apply_threshold_option(ensemble: Ensemble, threshold: float) -> Ensemble:
    """Label a row as the second class where its probability is at least `threshold`."""
    lacks_link = ensemble.origin.library == "XGBoost" and not ensemble.expression
    lacks_link &= ensemble.output.link in ("identity", "step")
    if ensemble.class_count != 2 or lacks_link or ensemble.signature.score_kind == "path_length":
        actual = f"has {ensemble.class_count} classes" if ensemble.class_count > 2 else "is not one"
        raise DataError(
            "threshold applies to a binary classifier that predicts probabilities, and this model "
            f"{actual}; leave it out"
        )
    member = Member.from_ensemble(ensemble)
    scores = apply_threshold(member.scores, float(threshold))
    return merge_members([member], scores, ensemble.origin.objective)


def apply_threshold(
    scores: Scores,
    threshold: float | np.floating,
    positive_index: int = 1,
    decision: Value | None = None,
) -> Scores:
    """Predict class `positive_index` where its score is at least `threshold`.

    The score is the class's probability or, if given, `decision`, which favours the second class.
    As in NumPy, a Python float is compared in the score's type.
    """
    if decision is not None:
        compared = [decision if positive_index else -decision]
    else:
        compared = [scores.predictions[positive_index]] if scores.is_binary else [*scores.outputs]
    are_below = [score < threshold for score in compared]
    class_indices = [1 - is_below if positive_index else is_below for is_below in are_below]

    limit = np.dtype(get_common_precision([*compared, threshold])).type(threshold)
    if positive_index:
        cut = math.nextafter(float(limit), -math.inf)
    elif decision is not None:
        cut = -float(limit)
    else:
        cut = float(find_last_float(lambda p: 1 - p >= limit, 1, compared[0].precision)[0])
    rule = LabelRule("above", "prediction" if decision is None else "raw", cut, scores.classes)
    # A forest sums each class's probability, so the first need not be exactly `1 - p`.
    is_exact = positive_index or decision is not None or compared[0].node.operator == "subtract"
    return replace(scores, class_indices=class_indices, label_rule=rule if is_exact else None)
