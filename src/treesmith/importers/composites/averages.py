"""The weighted mean of several models' predictions: a list of models, or LightGBM's CVBooster."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from treesmith.errors import DataError, ModelError
from treesmith.formatting import format_count, format_list
from treesmith.importers.composites.functions import find_argmax
from treesmith.importers.composites.inputs import merge_inputs
from treesmith.importers.composites.merging import merge_members
from treesmith.importers.composites.scores import (
    Member,
    Scores,
    compute_mean_predictions,
    compute_mean_raw_scores,
)
from treesmith.importers.options import apply_member_options
from treesmith.model.classes import find_classes
from treesmith.model.ensemble import Ensemble
from treesmith.model.signature import Value as Label
from treesmith.options import LoadOptions


def load_models[T](
    models: Sequence[T],
    options: LoadOptions,
    load_member: Callable[[T, LoadOptions], Ensemble],
) -> Ensemble:
    """Load each of `models` with `options`, and return their weighted mean."""
    if not models:
        raise ModelError("the list of models is empty; pass at least one fitted model")
    member_options = options.copy()
    weights = member_options.pop("weights", None)
    members = []
    for index, model in enumerate(models):
        try:
            members.append(apply_member_options(load_member(model, member_options), options))
        except ModelError as error:
            raise ModelError(f"model {index} of the list: {error}") from error
        except DataError as error:
            raise DataError(
                f"model {index} of the list: {error}. To give one model its own options, list "
                "treesmith.load(model, ...) in its place"
            ) from error
    return _build_mean_model(members, None if weights is None else tuple(weights))


def _build_mean_model(ensembles: Sequence[Ensemble], weights: Sequence[float] | None) -> Ensemble:
    """Return the model whose prediction is `np.average(predictions, axis=0, weights=weights)`."""
    if weights is not None and len(weights) != len(ensembles):
        raise DataError(
            f"weights lists {len(weights)}, but there are {len(ensembles)} models; give one each"
        )
    if len(ensembles) == 1:
        return ensembles[0]
    _check_tasks(ensembles)
    members = list(map(Member.from_ensemble, merge_inputs(ensembles, *_match_features(ensembles))))
    classes = _select_classes(ensembles)
    all_scores = [_order_classes(member.scores, classes) for member in members]
    predictions = compute_mean_predictions(all_scores, weights)
    keeps_first_class = all(scores.keeps_first_class for scores in all_scores)
    raw = compute_mean_raw_scores(all_scores, weights)
    label_count = len(all_scores[0].class_indices)
    if all_scores[0].is_binary and not keeps_first_class:
        class_indices = [predictions[1] > 0.5]
    elif label_count == 1:
        class_indices = [find_argmax(predictions)]
    else:
        class_indices = [prediction > 0.5 for prediction in predictions[:label_count]]
    scores = Scores(predictions, raw, class_indices, classes, keeps_first_class)
    objectives = dict.fromkeys(ensemble.origin.objective for ensemble in ensembles)
    return merge_members(
        members, scores, f"mean of {len(members)} models ({', '.join(objectives)})"
    )


def _check_tasks(ensembles: Sequence[Ensemble]) -> None:
    tasks = list(map(_describe_task, ensembles))
    for index, (ensemble, task) in enumerate(zip(ensembles, tasks, strict=True)):
        if task != tasks[0]:
            raise ModelError(
                f"model 0 is {tasks[0]}, but model {index} is {task}; list models of one target"
            )
        if ensemble.signature.score_kind == "path_length":
            raise ModelError(
                f"model {index} is an IsolationForest, whose labels do not follow from a mean of "
                "scores; compile each forest separately"
            )


def _describe_task(ensemble: Ensemble) -> str:
    if (label_count := ensemble.signature.labels) == 0:
        return f"a regressor with {format_count(ensemble.output_count, 'output')}"
    if label_count > 1:
        return f"a classifier with {label_count} labels"
    return f"a classifier of {ensemble.class_count} classes"


def _match_features(ensembles: Sequence[Ensemble]) -> tuple[list[list[int]], list[str], bool]:
    """Return each model's column indices, the columns' names, and whether those are real names.

    Features are matched by name, where LightGBM's underscores may stand for spaces.
    """
    all_names = [[item.name for item in ensemble.inputs.features] for ensemble in ensembles]
    named = [names for names, item in zip(all_names, ensembles, strict=True) if item.inputs.named]
    spellings = {name.replace(" ", "_"): name for names in named for name in names if " " in name}

    def restore_spaces(names: list[str]) -> list[str]:
        present = set(names)
        return [name if spellings.get(name, name) in present else spellings[name] for name in names]

    named = list(map(restore_spaces, named))
    if len(named) == len(ensembles):
        columns: dict[str, int] = {}
        indices = [[columns.setdefault(name, len(columns)) for name in names] for names in named]
        return indices, list(columns), True
    if len(counts := set(map(len, all_names))) > 1 or len(set(map(tuple, named))) > 1:
        index = [ensemble.inputs.named for ensemble in ensembles].index(False)
        raise ModelError(
            f"model {index} has no feature names, and the models differ in their "
            f"{'number' if len(counts) > 1 else 'names or order'} of features; load it with "
            "treesmith.load(model, feature_names=...), and list the result"
        )
    names = (named or all_names)[0]
    return [list(range(len(names)))] * len(ensembles), names, bool(named)


def _select_classes(ensembles: Sequence[Ensemble]) -> tuple[Label, ...] | None:
    """Return the first real class labels. XGBoost's are only the indices of the sorted labels."""
    stored = [item.label.classes for item in ensembles if item.label and item.label.classes]
    labelled = [classes for classes in stored if not _is_index_list(classes)]
    if not labelled:
        return stored[0] if stored else None
    if len(labelled) < len(ensembles) and len(set(labelled)) > 1:
        raise ModelError(
            "some models store no class labels, and the others disagree on them; load each with "
            "treesmith.load(model, classes=...), and list the results"
        )
    return labelled[0]


def _is_index_list(classes: Sequence[Label]) -> bool:
    return all(type(label) is int and label == index for index, label in enumerate(classes))


def _order_classes(scores: Scores, classes: tuple[Label, ...] | None) -> Scores:
    """Return `scores` with its predictions in the order of `classes`."""
    stored = scores.classes
    if classes is None or stored is None or stored == classes:
        return scores
    indices = find_classes(classes, stored).tolist()
    if sorted(indices) != list(range(len(stored))) or len(scores.class_indices) > 1:
        if _is_index_list(stored):
            return scores
        raise ModelError(
            f"one model has the classes {format_list(classes)}, and another {format_list(stored)}; "
            "if they are the same, rename them with treesmith.load(model, classes=...)"
        )
    raw = scores.raw
    if raw and len(raw.values) == len(indices):
        raw = replace(raw, values=[raw.values[index] for index in indices])
    elif indices != sorted(indices):
        raw = None
    return replace(scores, predictions=[scores.predictions[index] for index in indices], raw=raw)
