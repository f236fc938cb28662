"""Matches a table's column labels to the model's features."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence

from treesmith.errors import DataError
from treesmith.formatting import format_list
from treesmith.model.signature import Inputs

_INDEX_LABELS = ("", "Unnamed: 0", "Index", "__index_level_0__")
"""pandas' row index, as `to_csv`, `read_csv`, `itertuples` and `to_parquet` label it."""
_POSITION_LABEL = re.compile(r"(?:f|Column_|input__)?([0-9]{1,9})")
_MIN_MISSPELLING_SIMILARITY = 0.8


def match_features(
    inputs: Inputs,
    labels: Sequence[Hashable],
    skipped_indices: Collection[int] = (),
    reserved: Collection[str] = (),
) -> list[int | None]:
    """Return the index in `labels` of each feature's column, or None if an unused one is absent.

    A model without names takes its columns in order, and labels that contradict that order are an
    error. The columns at `skipped_indices` have another use. `reserved` are labels with a
    meaning of their own, such as `offset`; a misspelling of one is not taken as a feature.
    """
    names = [feature.name for feature in inputs.features]
    if inputs.named:
        matches = find_names(names, labels)
        pairs = zip(inputs.features, matches, strict=True)
        _check_present([f.name for f, index in pairs if f.is_used and index is None], labels)
        return matches
    if set(names) <= set(map(str, labels)):
        indices = match_names(names, labels)
        if indices != sorted(indices):
            raise _make_order_error([labels[index] for index in sorted(indices)])
        return [*indices]
    indices = [index for index in range(len(labels)) if index not in skipped_indices]
    selected = [labels[index] for index in indices]
    if len(indices) != len(names):
        raise DataError(
            f"the model has no feature names, so it takes exactly {len(names)} columns in order, "
            f"but the data has {len(indices)} ({format_list(selected)}); "
            "pass just those columns, or load the model with its feature names"
        )
    _check_positional_labels([str(label).strip() for label in selected], reserved)
    return [*indices]


def match_keys(inputs: Inputs, keys: Sequence[Hashable]) -> list[int | None]:
    """Match a DictVectorizer's record. Any key may be absent, so only exact names match."""
    indices = {key: index for index, key in enumerate(keys)}
    matches = [indices.pop(feature.name, None) for feature in inputs.features]
    if (separator := inputs.key_separator) is not None and indices:
        prefixes = tuple(feature.name + separator for feature in inputs.features)
        for key in indices:
            if isinstance(key, str) and key.startswith(prefixes):
                raise DataError(
                    f"the key {key!r} is a feature's name and the DictVectorizer's separator "
                    f"{separator!r}; pass the category as that feature's value, or fit with a "
                    "separator that no key contains"
                )
    return matches


def _check_positional_labels(labels: list[str], reserved: Collection[str]) -> None:
    matches = [_POSITION_LABEL.fullmatch(label) for label in labels]
    numbers = [int(match[1]) for match in matches if match]
    ascending = sorted(numbers)
    is_permutation = any(ascending == list(range(start, start + len(labels))) for start in (0, 1))
    if is_permutation and numbers != ascending:
        raise _make_order_error(labels)
    for label in labels:
        if label in _INDEX_LABELS and any(labels):
            raise _make_label_error(label, "labels a row index; drop it (in pandas, index=False)")
        if reserved and (similar := _find_misspelled(label, reserved)):
            raise _make_label_error(label, f"resembles {similar[0]!r}; correct or rename it")


def _find_misspelled(label: str, words: Collection[str]) -> list[str]:
    from difflib import get_close_matches

    return get_close_matches(label[:100].casefold(), words, 1, _MIN_MISSPELLING_SIMILARITY)


def _make_order_error(labels: Sequence[Hashable]) -> DataError:
    return DataError(
        f"the model has no feature names, so it takes columns in order, but their labels "
        f"({format_list(labels)}) give another order; sort the columns by number, or load "
        "the model with feature_names (--feature-names) in the order of training"
    )


def _make_label_error(label: str, problem: str) -> DataError:
    return DataError(
        f"the model has no feature names, so it would take the column {label!r} as a feature, but "
        f"that name {problem}, or load the model with feature_names (--feature-names)"
    )


def match_names(names: Sequence[str], labels: Sequence[Hashable]) -> list[int]:
    """Return the index in `labels` of each name. A missing or duplicate column is an error."""
    indices = find_names(names, labels)
    pairs = zip(names, indices, strict=True)
    _check_present([name for name, index in pairs if index is None], labels)
    return [index for index in indices if index is not None]


def _check_present(missing: Sequence[str], labels: Sequence[Hashable]) -> None:
    if missing:
        raise DataError(
            f"the data has no column {format_list(missing)}; its columns are "
            f"{format_list(labels)}. Add or rename {'it' if len(missing) == 1 else 'them'}"
        )


def find_names(names: Sequence[str], labels: Sequence[Hashable]) -> list[int | None]:
    """Like `match_names`, but return None for a missing column. The strictest match wins."""
    if list(names) == list(labels):
        return list(range(len(names)))
    matches: list[int | None] = [None] * len(names)
    for normalize in str, _as_xgboost_name, _as_lightgbm_name, normalize_name:
        if None not in (matched := set(matches)):
            break
        names_by_key, labels_by_key = defaultdict(list), defaultdict(list)
        for index, name in enumerate(names):
            if matches[index] is None:
                names_by_key[normalize(name)].append(index)
        for index, label in enumerate(labels):
            if index not in matched:
                labels_by_key[normalize(label)].append(index)
        for key, name_indices in names_by_key.items():
            if not (label_indices := labels_by_key[key]):
                continue
            if len(label_indices) > 1:
                raise DataError(
                    f"the data has {len(label_indices)} columns for {names[name_indices[0]]!r} "
                    f"({format_list([labels[index] for index in label_indices])}); keep only one"
                )
            if len(name_indices) > 1:
                raise DataError(
                    f"the column {labels[label_indices[0]]!r} could be any of "
                    f"{format_list([names[index] for index in name_indices])}; use the exact names"
                )
            matches[name_indices[0]] = label_indices[0]
    return matches


def _as_xgboost_name(label: Hashable) -> str:
    return " ".join(map(str, label)) if isinstance(label, tuple) else str(label)


def _as_lightgbm_name(label: Hashable) -> str:
    return str(label).replace(" ", "_")


def normalize_name(label: Hashable) -> str:
    return "_".join(str(label).replace("_", " ").casefold().split())
