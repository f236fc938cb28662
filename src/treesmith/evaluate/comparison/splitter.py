"""The CV splitter. Tuning and early stopping use it again within each training fold."""

import re
import warnings
from dataclasses import dataclass

import numpy as np
from sklearn import model_selection

from treesmith.datasets.columns import check_row_count, encode_distinct, read_groups
from treesmith.datasets.splits import Split
from treesmith.datasets.targets import Targets
from treesmith.errors import DataError
from treesmith.formatting import format_value
from treesmith.model.arrays import Array

_SPLITTER_TYPES = {  # Keyed by (is_stratified, is_grouped).
    (False, False): model_selection.KFold,
    (False, True): model_selection.GroupKFold,
    (True, False): model_selection.StratifiedKFold,
    (True, True): model_selection.StratifiedGroupKFold,
}


@dataclass(frozen=True)
class Splitter:
    targets: Targets
    groups: Array | None
    """Each row's group index."""
    time_indices: Array | None
    """Each row's rank among the distinct times."""
    gap: int
    seed: int

    @property
    def kind(self) -> str:
        if self.time_indices is not None:
            return "time-ordered"
        kinds = {"stratified": bool(self.targets.classes), "grouped": self.groups is not None}
        return ", ".join(kind for kind, applies in kinds.items() if applies) or "shuffled"

    def split(self, rows: Array, fold_count: int, repeat: int = 0) -> list[Split]:
        """Return each fold's training and test rows, as subsets of `rows`."""
        try:
            if self.time_indices is not None:
                return self._split_by_time(rows, self.time_indices[rows], fold_count)
            cv_type = _SPLITTER_TYPES[bool(self.targets.classes), self.groups is not None]
            cv = cv_type(fold_count, shuffle=True, random_state=self.seed + repeat)
            return self.split_with(cv, rows)
        except ValueError as error:
            raise DataError(
                f"cannot make {fold_count} {self.kind} folds of {len(rows):,} rows ({error}); "
                "use fewer folds or more rows"
            ) from None

    def split_with(self, cv: model_selection.BaseCrossValidator, rows: Array) -> list[Split]:
        groups = {} if self.groups is None else {"groups": self.groups[rows]}
        indices = cv.split(rows[:, None], self.targets.values[rows], **groups)
        splits = [(rows[train], rows[test]) for train, test in indices]
        for train, test in splits:
            self._check_split(train, test)
        return splits

    def split_validation(self, rows: Array, fraction: float) -> Split:
        """Return training rows, and about `fraction` of `rows` for early stopping."""
        if self.time_indices is None:
            train, validation = self._split_last_fold(rows, fraction)
        else:
            train, validation = self._split_last_times(rows, self.time_indices[rows], fraction)
        if self.targets.classes is None:
            return train, validation
        # The libraries reject a validation label that is absent from the training rows.
        is_seen = np.isin(self.targets.values[validation], self.targets.values[train])
        if self.groups is None and self.time_indices is None:
            train = np.concatenate([train, validation[~is_seen]])
        return train, validation[is_seen]

    def _split_last_fold(self, rows: Array, fraction: float) -> Split:
        max_folds = len(rows if self.groups is None else np.unique(self.groups[rows]))
        if self.targets.classes:  # Stratification needs a class with a row for every fold.
            max_folds = min(max_folds, int(np.bincount(self.targets.values[rows]).max()))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            return self.split(rows, max(min(round(1 / fraction), max_folds), 2))[-1]

    def _split_last_times(self, rows: Array, times: Array, fraction: float) -> Split:
        distinct = np.unique(times)
        count = max(round(len(distinct) * fraction), 1)
        if len(distinct) - count - self.gap < 1:
            raise DataError(
                f"a training fold has {len(distinct)} distinct times, too few to hold out {count} "
                f"after a gap of {self.gap}; use fewer folds, a smaller gap or no early stopping"
            )
        return rows[times < distinct[-count - self.gap]], rows[times >= distinct[-count]]

    def _split_by_time(self, rows: Array, times: Array, fold_count: int) -> list[Split]:
        """Split the distinct times rather than the rows, so that no time is on both sides."""
        order = times.argsort(kind="stable")
        rows, (distinct, times) = rows[order], np.unique(times[order], return_inverse=True)
        splits = model_selection.TimeSeriesSplit(fold_count, gap=self.gap).split(distinct)
        return [(rows[np.isin(times, train)], rows[np.isin(times, test)]) for train, test in splits]

    def _check_split(self, train: Array, test: Array) -> None:
        if not (len(train) and len(test)):
            raise DataError("a fold is empty")
        if np.isin(test, train).any():
            raise DataError("a row is in both the training and the test set")
        if self.groups is not None and np.isin(self.groups[test], self.groups[train]).any():
            raise DataError("a group is in both the training and the test set")
        times = self.time_indices
        if times is not None and times[train].max() + self.gap >= times[test].min():
            raise DataError("a training set does not end before its test set")


def create_splitter(
    targets: Targets, groups: object, time: object, gap: int, seed: int
) -> Splitter:
    if groups is not None and time is not None:
        raise DataError("groups and time are mutually exclusive; pass only one of the two")
    if gap and time is None:
        raise DataError(f"gap is {gap}, which needs folds in time order; pass time too")
    group_indices = None if groups is None else read_groups(groups, len(targets))
    time_indices = None if time is None else _rank_times(time, len(targets))
    return Splitter(targets, group_indices, time_indices, gap, seed)


def _rank_times(time: object, row_count: int) -> Array:
    times = np.asarray(time)
    if times.ndim != 1:
        raise DataError(f"time is {format_value(time)}; pass one number or date per row")
    check_row_count(times, "time", row_count)
    if times.dtype.kind not in "fiumM":
        column = encode_distinct(times, "time")
        times = _parse_dates(list(map(str, column.values)))[column.codes]
    if (is_missing := times != times).any():
        raise DataError(f"time is missing in row {is_missing.argmax()} (counting from 0); fill it")
    return np.unique(times, return_inverse=True)[1]


def _parse_dates(texts: list[str]) -> Array:
    """Accept only ISO 8601. Other formats could sort wrongly and leak future rows into training."""
    try:
        for text in texts:
            if not re.match(r"\d{4}-\d\d", text):
                raise ValueError(f"it holds {format_value(text)}")
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Zones become UTC.
            return np.array(texts, "datetime64[us]")
    except ValueError as error:
        raise DataError(
            f"the time column cannot be put in order ({error}); use numbers, or dates such as "
            "2024-12-31 or 2024-12-31T23:59"
        ) from None
