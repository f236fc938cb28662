"""Permutation importance: the loss in a held-out metric when a feature is shuffled."""

from typing import Any

import numpy as np

from treesmith.datasets.parameters import Seed, create_generator, require_integer
from treesmith.datasets.targets import read_targets
from treesmith.evaluate.importances.feature_groups import Groups, group_features
from treesmith.evaluate.importances.result import Importances
from treesmith.evaluate.loaded_model import LoadedModel
from treesmith.evaluate.scoring import Scoring, resolve_metric, resolve_positive_class
from treesmith.formatting import format_count
from treesmith.metrics.metric import Predictions
from treesmith.model.arrays import Array
from treesmith.model.attribution import get_input_features
from treesmith.runtime.arguments import validate_offsets

MAX_REPEATS = 10_000
MAX_PARTIAL_FRACTION = 0.85
"""If a shuffle changes at most this fraction of the rows, only those rows are scored again."""


def permutation_importance(
    model: object,
    x: object,
    y: object,
    *,
    scoring: Scoring = None,
    positive_class: object = None,
    n_repeats: int = 10,
    groups: Groups = None,
    sample_weight: object = None,
    offset: object = None,
    random_state: Seed = 0,
    threads: int | None = None,
    **load_options: Any,
) -> Importances:
    """Measure how much the metric worsens when each feature is shuffled. Pass held-out rows.

    model: a Predictor, a built library, or any source that `treesmith.load` accepts.
    scoring: a metric's name or a scikit-learn scorer; by default, log loss or RMSE.
    positive_class: which of two classes metrics such as f1 detect; by default, the second.
    groups: features to shuffle together, as lists or as a mapping of names to lists; or a number,
        to group features whose rank correlation is at least that.
    """
    require_integer(1, MAX_REPEATS).check_value("n_repeats", n_repeats)
    generator = create_generator(random_state)
    loaded = LoadedModel.open(model, **load_options)
    columns = loaded.encode_columns(x)
    positive_class = resolve_positive_class(scoring, positive_class)
    targets = read_targets(y, len(columns[0]), loaded.classes, sample_weight, positive_class)
    loaded.check_targets(targets, scoring)
    metric = resolve_metric(scoring, targets)
    names, members = group_features(groups, loaded.predictor.signature.inputs.features, columns)
    output_count = loaded.predictor.signature.outputs
    offsets = None if offset is None else validate_offsets(offset, len(targets), output_count)
    original = loaded.predict_columns(columns, metric.input_kind, offsets, threads)
    baseline = metric.compute_finite(targets, original, "the model")

    def predict_shuffled(features: list[int], permutation: Array) -> Predictions:
        shuffled, is_changed = columns.copy(), np.zeros(len(targets), bool)
        for feature in features:
            shuffled[feature] = columns[feature].take(permutation)
            bits = f"u{columns[feature].itemsize}"  # Compared as bits, NaN equals NaN.
            is_changed |= shuffled[feature].view(bits) != columns[feature].view(bits)
        if np.count_nonzero(is_changed) > MAX_PARTIAL_FRACTION * len(targets):
            return loaded.predict_columns(shuffled, metric.input_kind, offsets, threads)
        rows = np.flatnonzero(is_changed)
        subset = [column.take(rows) for column in shuffled]
        subset_offsets = None if offsets is None else offsets[rows]
        changed = loaded.predict_columns(subset, metric.input_kind, subset_offsets, threads)
        return original.replace_rows(rows, changed)

    is_used = _find_used_features(loaded)
    losses = np.zeros((len(names), n_repeats))
    for repeat in range(n_repeats):
        permutation = generator.permutation(len(targets))
        for index, features in enumerate(members):
            if is_used[features].any():
                value = metric(targets, predict_shuffled(features, permutation))
                losses[index, repeat] = metric.sign * (baseline - value)
    measure = (
        f"{'Fall' if metric.greater_is_better else 'Rise'} in {metric.name} from {baseline:.4g} "
        f"when shuffled ({len(targets):,} rows, {format_count(n_repeats, 'repeat')})"
    )
    return Importances(measure, names, losses, baseline, targets.positive_class)


def _find_used_features(model: LoadedModel) -> Array:
    """Return a mask that is False for each feature that cannot change a prediction."""
    if (ensemble := model.ensemble) is None or ensemble.trees.linear:
        return np.ones(len(model.names), bool)
    is_used = np.zeros(len(model.names), bool)
    for index in np.unique(ensemble.trees.signal):
        is_used[list(get_input_features(ensemble, ensemble.signals[index]))] = True
    return is_used
