"""The tables with which C encodes dicts and frames (codegen/library/python_records.h)."""

import sys
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from treesmith.model.signature import Inputs
from treesmith.runtime.inputs.columns import NUMBER_TYPES
from treesmith.runtime.inputs.encoders import (
    MIN_UNKNOWN_ROWS,
    CategoryEncoder,
    Encoder,
    HashEncoder,
)
from treesmith.runtime.inputs.nulls import Sentinel
from treesmith.runtime.inputs.type_groups import list_read_features
from treesmith.runtime.inputs.values import InvalidValueError

_CELL_NUMBER_TYPES = (int, *NUMBER_TYPES - {int, type(None)}, bool)
"""Exact types, since anything with `__float__`, such as a timedelta, would convert."""
_MAX_CACHED_CELLS = 1024


class FieldKind(IntEnum):
    UNUSED = 0
    NUMBER = 1
    CATEGORY = 2
    HASHED = 3


class RecordField(NamedTuple):
    name: str
    kind: FieldKind
    is_required: bool
    absent_value: float
    none_is_missing: bool
    """Otherwise the meaning of a column's None or null depends on its container."""
    table: dict[object, float] | frozenset[int] | None = None
    """The code of each category value, or the known hashes; None accepts every hash."""
    encode_unseen: Callable[[str | float], float | None] | None = None
    """Returns the code of a cell that `table` lacks, or None to keep its hash. It may raise."""
    rejects_unseen: bool = False


class RecordLayout(NamedTuple):
    fields: tuple[RecordField, ...]
    number_types: tuple[type, ...]
    unsupported_scalar_types: tuple[type, ...]
    """Broadcast scalars whose dtype would affect how a pipeline computes."""
    min_unknown_rows: int
    accepts_keys: bool
    allows_extra_keys: bool
    accepts_columns: bool
    accepts_float32: bool
    accepts_integers: bool


def create_record_layout(
    inputs: Inputs, encoders: Sequence[Encoder], absent_cells: Sequence[float | Sentinel]
) -> RecordLayout | None:
    """Return None if every dict and frame of this model needs the general path.

    absent_cells: for each feature, the cell that replaces an absent key, if the model allows that.
    """
    names = {feature.name for feature in inputs.features}
    has_ambiguous_names = not inputs.named or len(names) != len(inputs.features)
    has_unknown_codes = inputs.unplaced_categories or inputs.codes_unconfirmed
    # C borrows the cells of a dict, which is safe only under the GIL.
    if has_unknown_codes or not sys._is_gil_enabled():
        return None
    requires_keys = inputs.absent_keys == "error"
    pairs = zip(encoders, absent_cells, strict=True)
    fields = tuple(_create_field(encoder, cell, requires_keys) for encoder, cell in pairs)
    typed_features = list_read_features(inputs).union(
        *(rule.features for rule in inputs.integer_rules)
    )
    accepts_float32 = not (inputs.type_groups or inputs.integer_rules)
    integer_types = (np.int32, np.int64) if inputs.integer_rules else ()
    return RecordLayout(
        fields=fields,
        number_types=_CELL_NUMBER_TYPES,
        unsupported_scalar_types=() if accepts_float32 else (np.float32, *integer_types),
        min_unknown_rows=MIN_UNKNOWN_ROWS,
        accepts_keys=not has_ambiguous_names,
        allows_extra_keys=requires_keys,
        accepts_columns=all(inputs.features[index].is_used for index in typed_features),
        accepts_float32=accepts_float32,
        accepts_integers=not inputs.integer_rules,
    )


def _create_field(
    encoder: Encoder, absent_cell: float | Sentinel, requires_key: bool
) -> RecordField:
    feature = encoder.feature
    create = partial(
        RecordField, sys.intern(str(feature.name)), none_is_missing=feature.none == "missing"
    )
    if isinstance(encoder, HashEncoder):
        categories = encoder.categories
        return create(
            FieldKind.HASHED,
            is_required=True,
            absent_value=0.0,
            table=None if categories.accepts_any_text else categories.hashes,
            encode_unseen=lambda cell: categories.encode_unknown(str(cell)),
            rejects_unseen=categories.rejects_unseen,
        )
    if isinstance(encoder, CategoryEncoder):
        codes = encoder.get_cell_codes()
        if feature.none == "category":
            codes[None] = codes[Sentinel.NONE]
        return create(
            FieldKind.CATEGORY,
            is_required=requires_key,
            absent_value=0.0 if requires_key else codes[absent_cell],
            table=codes,
            encode_unseen=lru_cache(_MAX_CACHED_CELLS)(partial(_encode_unseen, encoder)),
        )
    assert not isinstance(absent_cell, Sentinel)
    kind = FieldKind.NUMBER if feature.is_used else FieldKind.UNUSED
    return create(kind, is_required=requires_key and feature.is_used, absent_value=absent_cell)


def _encode_unseen(encoder: CategoryEncoder, cell: str | float) -> float:
    if not (isinstance(cell, str) or encoder.categories.all_numbers):
        raise InvalidValueError("the category that a number spells depends on its type")
    code = encoder.encode_value(cell if isinstance(cell, str) else float(cell))
    return np.nan if code < 0 else float(code)
