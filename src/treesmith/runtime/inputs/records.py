"""Reads labeled rows: dicts, namedtuples and pandas Series."""

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache

from treesmith.runtime.inputs.frames import is_instance
from treesmith.runtime.inputs.names import normalize_name

Record = tuple[tuple[Hashable, ...], Sequence[object]]
"""A row's labels and its cells."""


def read_record(row: object, feature_names: tuple[str, ...]) -> Record | None:
    """Return the labels and cells of `row`, or None if it has no labels."""
    if isinstance(row, Mapping):
        return tuple(row), list(row.values())
    if is_instance(row, "pandas", "Series"):
        labels = tuple(row.index.tolist())  # type: ignore[attr-defined]
        is_default_index = labels == tuple(range(len(labels)))
        return None if is_default_index else (labels, row.tolist())  # type: ignore[attr-defined]
    # `_fields` is namedtuple's and SQLAlchemy's attribute, and `__fields__` is Spark's.
    if isinstance(row, Sequence) and (
        fields := getattr(row, "_fields", None) or getattr(row, "__fields__", None)
    ):
        return _restore_field_names(tuple(fields), feature_names), row
    return None


@lru_cache(maxsize=16)
def _restore_field_names(fields: tuple[str, ...], names: tuple[str, ...]) -> tuple[str, ...]:
    """Undo namedtuple's replacement of an invalid identifier with its index, as in `_3`.

    Such fields are taken by position only if every other field is at its feature's position.
    """
    in_model_order = len(fields) == len(names) and all(
        field == f"_{index}" or normalize_name(field) == normalize_name(name)
        for index, (field, name) in enumerate(zip(fields, names, strict=True))
    )
    return names if in_model_order else fields
