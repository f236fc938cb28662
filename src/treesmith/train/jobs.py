"""Training jobs: reads data files and infers the task, the features and default parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from treesmith import io, train
from treesmith.errors import DataError
from treesmith.formatting import format_list
from treesmith.io.columns import (
    find_excluded_columns,
    find_missing_targets,
    is_temporal,
    is_text,
    matches_mostly,
)
from treesmith.io.inferred import MAX_CODE_COUNT, infer_table
from treesmith.model.classes import find_positive_class
from treesmith.model.ensemble import Ensemble
from treesmith.model.signature import Value

MAX_INTEGER_CLASSES = 10
MAX_CLASSES = 1000
DEFAULT_MAX_ROUNDS = 2000
DEFAULT_EARLY_STOPPING_ROUNDS = 50
MIN_HOLDOUT_ROWS = 100
"""A tenth of fewer rows than this is too small a sample to select a round on."""

# Such as 1,250.50, $80 or 12%.
_FORMATTED_NUMBER = (
    r"^[-+(]?(\p{Sc}|Rs\.?|USD|EUR|GBP)?\s?\d+([,.'\s]\d{3})*([.,]\d+)?\s?[%\p{Sc})]?$"
)
# Such as 12.5 kg or $3M.
_NUMBER_WITH_UNIT = r"^[-+<>~]?\p{Sc}?\d[\d.,]*\s?[^\d]{0,10}$"

_CLASS_PREFIXES = {
    "boosting": "GradientBoosting",
    "forest": "RandomForest",
    "tree": "DecisionTree",
    "adaboost": "AdaBoost",
}
_CLASS_SUFFIXES = {"classification": "Classifier", "regression": "Regressor", "ranking": "Ranker"}


@dataclass(frozen=True)
class Roles:
    """The columns with a special role, and the overrides of feature inference."""

    target: str
    weight: str | None
    group: str | None
    offset: str | None
    categorical: list[str]
    dropped: list[str]
    features: Sequence[str] = ()
    """Features to keep even if they look like identifiers."""
    split: str | None = None
    """The column that assigns rows to cross-validation folds."""

    def __post_init__(self) -> None:
        names = [*self.special, *dict.fromkeys([*self.categorical, *self.features]), *self.dropped]
        if len(set(names)) < len(names):
            raise DataError(f"a column has two roles among {format_list(names)}; assign only one")

    @property
    def special(self) -> list[str]:
        names = self.target, self.weight, self.group, self.offset, self.split
        return [name for name in names if name]

    def with_model_features(self, model: Ensemble) -> Roles:
        """Return roles that read the features of `model` with the types that it was trained on."""
        features = model.inputs.features if model.inputs.named else ()
        text = [
            feature.name
            for feature in features
            if any(isinstance(value, str) for value in feature.categories or ())
        ]
        return replace(
            self,
            categorical=list(dict.fromkeys([*self.categorical, *text])),
            features=[*self.features, *(feature.name for feature in features)],
        )

    def select_rows(self, path: str, frame: pl.DataFrame) -> pl.DataFrame:
        """Return the rows that have a target, ordered by query. Other special cells must be set."""
        if not frame.height:
            raise DataError(f"{path} has no data rows")
        has_target = ~find_missing_targets(frame[self.target])
        if not has_target.any():
            raise DataError(f"{path}: the target {self.target!r} is empty in every row; fill it")
        for column in frame[self.special]:
            is_valid = column.is_finite() if column.dtype.is_float() else column.is_not_null()
            if (is_invalid := has_target & ~is_valid.fill_null(False)).any():
                raise DataError(
                    f"{path}: the column {column.name!r} is empty, NaN or infinite in "
                    f"{is_invalid.sum()} of its rows, first in data row "
                    f"{is_invalid.arg_true()[0] + 1}; fill or remove them"
                )
        frame = frame.filter(has_target)
        return frame.sort(self.group, maintain_order=True) if self.group else frame

    def get_fit_options(self, frame: pl.DataFrame) -> dict[str, Any]:
        """Return the keyword arguments of `fit` other than X and y."""
        columns = {"sample_weight": self.weight, "offset": self.offset}
        options = {key: frame[name].to_numpy() for key, name in columns.items() if name}
        if self.group:
            options["group"] = frame[self.group].rle().struct.field("len").to_numpy()
        return options


@dataclass(frozen=True)
class Job:
    task: str
    features: pl.DataFrame
    target: pl.Series
    options: dict[str, Any]
    """Keyword arguments for `fit`."""
    notes: list[str]
    """Report lines that describe each inferred choice."""
    split_keys: pl.Series | None = None
    skipped_row_count: int = 0
    classes: tuple[Value, ...] | None = None
    """If set, `target` holds indices into these labels."""

    def create_estimator(self, method: str, parameters: dict[str, Any]) -> Any:
        class_name = _CLASS_PREFIXES[method] + _CLASS_SUFFIXES[self.task]
        if not (estimator_class := getattr(train, class_name, None)):
            raise DataError(f"--method {method} cannot do {self.task}; use boosting")
        defaults: dict[str, Any] = {}
        if method == "boosting":
            if len(self.target) >= MIN_HOLDOUT_ROWS or "eval_set" in self.options:
                defaults = {
                    "n_estimators": DEFAULT_MAX_ROUNDS,
                    "early_stopping_rounds": DEFAULT_EARLY_STOPPING_ROUNDS,
                }
        elif method == "forest":
            defaults = {"oob_score": parameters.get("bootstrap", True)}
        if self.classes and isinstance(weights := parameters.get("class_weight"), Mapping):
            indexed = {self._get_class_index(label): weight for label, weight in weights.items()}
            parameters = parameters | {"class_weight": indexed}
        return estimator_class(**defaults | parameters)

    def apply_positive_class(self, label: str | None, init_model: Ensemble | None) -> Job:
        """Return a job in which `label` is class 1, whose probability the model predicts."""
        stored = init_model.label.classes if init_model and init_model.label else None
        classes = stored
        if not stored and self.task == "classification":
            classes = tuple(sorted(self.target.unique()))
        index = find_positive_class(classes, label)
        if index is None or classes is None:
            return self
        job = replace(self, notes=[*self.notes, f"positive class: {classes[index]!r}"])
        if index == 1:
            return job
        if stored:
            raise DataError(
                f"the model to continue has the positive class {stored[1]!r}; "
                "leave --positive-class out"
            )
        job, options = replace(job, classes=classes[::-1]), dict(self.options)
        if "eval_set" in options:
            features, labels = options["eval_set"]
            options["eval_set"] = features, list(map(job._get_class_index, labels.tolist()))
        return replace(job, target=(self.target == classes[0]).cast(pl.UInt8), options=options)

    def restore_labels(self, model: Ensemble) -> Ensemble:
        """Return `model`, fitted to this job, with the labels that the data file has."""
        if not (self.classes and model.label):
            return model
        return replace(model, label=replace(model.label, classes=self.classes))

    def _get_class_index(self, label: Value) -> int:
        classes = self.classes or ()
        if label not in classes:
            raise DataError(f"{label!r} is not a class; use only {format_list(classes)}")
        return classes.index(label)


def read_job(
    path: str, validation: str | None, roles: Roles, task: str | None, read_options: io.ReadOptions
) -> Job:
    table = infer_table(
        path,
        needed=[*roles.special, *roles.features],
        text=roles.categorical,
        skip=roles.dropped,
        read_options=read_options,
    )
    frame = roles.select_rows(path, table.frame)
    target = frame[roles.target]
    if task != "classification":
        _reject_formatted_numbers(path, target, "pass --task classification")
        if is_temporal(target):
            raise DataError(
                f"{path}: the target {target.name!r} holds dates or times; convert it to a "
                "number, or pass --task classification"
            )
    task, reason = _choose_task(target, task, has_group=bool(roles.group))
    notes = [f"task: {task} ({reason})", *_describe_skipped_rows(path, table.frame, frame)]
    if table.unnamed_positions:
        notes.append(f"left out, as it has no name: column {format_list(table.unnamed_positions)}")
    features, feature_notes = _select_features(path, frame, roles)
    notes += feature_notes

    options = roles.get_fit_options(frame)
    if validation:
        all_rows = _read_validation(validation, roles, [*features, target], read_options)
        eval_rows = roles.select_rows(validation, all_rows)
        notes += _describe_skipped_rows(validation, all_rows, eval_rows)
        options["eval_set"] = (eval_rows[features.columns], eval_rows[roles.target].to_numpy())
        options |= {f"eval_{key}": value for key, value in roles.get_fit_options(eval_rows).items()}
    split_keys = frame[roles.split] if roles.split else None
    return Job(task, features, target, options, notes, split_keys, len(table.frame) - len(frame))


def _select_features(
    path: str, frame: pl.DataFrame, roles: Roles
) -> tuple[pl.DataFrame, list[str]]:
    """Return the feature columns, and notes that name each column left out."""
    declared = {*roles.special, *roles.categorical, *roles.features}
    candidates = pl.DataFrame([column for column in frame if column.name not in declared])
    for column in candidates:
        if not is_temporal(column):
            _reject_formatted_numbers(path, column, "name it in --categorical or --drop")
    for name in roles.features:
        if name not in roles.categorical and is_temporal(frame[name]):
            raise DataError(
                f"{path}: the column {name!r} holds dates or times; add numeric columns such as "
                "its month or weekday, and leave it out of --feature"
            )
    excluded = find_excluded_columns(candidates)
    notes = [
        f"left out, as {reason}: {', '.join(map(repr, names))}"
        for reason, names in excluded.items()
    ]
    unused = set(roles.special).union(*excluded.values())
    features = pl.DataFrame([column for column in frame if column.name not in unused])
    if not features.width:
        problem = f"{path} has no feature to predict {roles.target!r} from"
        remedy = "add a column" + ", or name one in --feature" * bool(excluded)
        raise DataError("; ".join([problem, *notes, remedy]))
    categorical = [column.name for column in features if is_text(column)]
    kinds = f"; categorical: {format_list(categorical)}" if categorical else ""
    return features, [*notes, f"data: {features.height:,} rows, {features.width:,} features{kinds}"]


def _read_validation(
    path: str, roles: Roles, training_columns: list[pl.Series], read_options: io.ReadOptions
) -> pl.DataFrame:
    """Read only the columns that training uses, with the types that they have there."""
    text = [column.name for column in training_columns if is_text(column)]
    excluded = {*text, roles.target}
    numbers = [column.name for column in training_columns if column.name not in excluded]
    return infer_table(
        path, needed=roles.special, text=text, numbers=numbers, skip=None, read_options=read_options
    ).frame


def _describe_skipped_rows(path: str, all_rows: pl.DataFrame, kept_rows: pl.DataFrame) -> list[str]:
    if not (count := len(all_rows) - len(kept_rows)):
        return []
    return [f"skipped, as the target is empty: {count:,} of {len(all_rows):,} rows in {path}"]


def _reject_formatted_numbers(path: str, column: pl.Series, alternative: str) -> None:
    """Reject numbers with separators or units, which would silently become categories."""
    if column.dtype != pl.String or not matches_mostly(column, _FORMATTED_NUMBER):
        return
    if column.n_unique() <= min(MAX_CODE_COUNT, len(column) // MAX_CODE_COUNT):
        return  # A few repeated levels, such as discounts of 5% and 10%, work as categories.
    numbers = column.filter(column.str.contains(_FORMATTED_NUMBER))
    if len(formatted := numbers.filter(~numbers.str.contains(r"^[-+]?\d+(\.\d+)?$"))):
        raise DataError(
            f"{path}: the column {column.name!r} holds numbers written like {formatted[0]!r}; "
            f"save them without thousands separators or units, or else {alternative}"
        )


def _choose_task(target: pl.Series, requested: str | None, has_group: bool) -> tuple[str, str]:
    if has_group != ((requested or "ranking" * has_group) == "ranking"):
        raise DataError("ranking needs --group, the column of queries, and no other task takes it")
    count, name = target.n_unique(), repr(target.name)
    if requested or has_group:
        task, reason = requested or "ranking", "as requested"
    elif not target.dtype.is_numeric():
        task, reason = "classification", f"{name} holds {count} labels"
        if count > MAX_CODE_COUNT and (
            2 * count > len(target) or matches_mostly(target, _NUMBER_WITH_UNIT)
        ):
            raise DataError(
                f"{name} has {count:,} different values, such as {target[0]!r}, in "
                f"{len(target):,} rows; if they are numbers, save them without units, or else "
                "pass --task classification"
            )
    else:
        is_small = count <= MAX_INTEGER_CLASSES and 2 * count <= len(target)
        is_integer = is_small and bool((target.cast(pl.Float64) % 1 == 0).all())
        task = "classification" if is_integer else "regression"
        reason = f"{name} holds {count:,} different numbers; --task chooses another"
    if task == "classification" and (count > MAX_CLASSES or count == len(target) > 2):
        raise DataError(
            f"{name} has {count:,} different values in {len(target):,} rows, too many for "
            "classes; choose another target, or --task regression if it is a number"
        )
    return task, reason
