"""XGBoost's features, with the category values that it stores from version 3.1."""

from itertools import pairwise
from typing import Any

import numpy as np

from treesmith.importers.parsing import Int64
from treesmith.importers.tree_lists import join_lists
from treesmith.importers.validation import convert_field, reject_unknown_fields
from treesmith.importers.xgboost.objectives import LATEST_VERSION, Version
from treesmith.model.arrays import check_model, is_offset_array
from treesmith.model.signals import Category, Signal
from treesmith.model.signature import Feature, Inputs, Value

# UBJSON has no wide unsigned types, so XGBoost stores the bits of these as signed.
_UNSIGNED_TYPES = {12: np.uint16, 14: np.uint32, 16: np.uint64}

BYTE_OFFSETS_VERSION: Version = (3, 4)
"""Older versions compute offsets in characters but apply them to bytes, which corrupts the first
non-ASCII name and all later names. Those categories can then be passed only as codes."""


def make_inputs(
    feature_count: int,
    names: list[str],
    signals: tuple[Signal, ...],
    codes_are_values: bool,
    types: list[str] | None = None,
    encodings: list[dict[str, Any]] | None = None,
    version: Version = LATEST_VERSION,
) -> Inputs:
    lists = {"feature_names": names, "feature_types": types, "cats": encodings}
    for field, entries in lists.items():
        count = len(entries or ())
        check_model(count in (0, feature_count), f"{field} has {count} of {feature_count} entries")
    features = [Feature(name) for name in names or (f"f{index}" for index in range(feature_count))]
    categorical = {signal.feature for signal in signals if isinstance(signal, Category)}
    categorical |= {index for index, kind in enumerate(types or ()) if kind == "c"}
    for index in categorical:
        values = _read_categories(encodings[index], version) if encodings else ()
        features[index] = Feature(features[index].name, "category", values or None)
    return Inputs(
        tuple(features),
        named=bool(names),
        precision="float32",
        absent="missing",
        unseen_category="error",
        codes_unconfirmed=not codes_are_values
        and any(features[index].categories is None for index in categorical),
    )


def has_unencoded_categories(
    names: list[str], types: list[str], encodings: list[dict[str, Any]] | None
) -> bool:
    """Return whether the model proves that training received category numbers without encoding.

    Before version 3.1, a frame's categories became codes and their values were dropped. Saving
    such a model again leaves `encodings` empty, as training on a matrix does. But a frame always
    has feature names, and never the feature type `q`.
    """
    return not names or bool(encodings) or (encodings == [] and "q" in types)


def _read_integer_categories(encoding: dict[str, Any]) -> tuple[int, ...]:
    values = encoding.get("values")
    if not isinstance(values, np.ndarray):
        values = np.array(convert_field(values, list[Int64], "list of categories"), np.int64)
    type_number = convert_field(encoding.get("type"), int, "category type")
    return tuple(values.astype(_UNSIGNED_TYPES.get(type_number, np.int64)).tolist())


def _read_categories(encoding: dict[str, Any], version: Version) -> tuple[Value, ...]:
    known = ("offsets", "type", "values", "utf8_bytes")
    reject_unknown_fields(encoding, known, "XGBoost's categories")
    if "offsets" not in encoding:
        return _read_integer_categories(encoding)
    offsets, _ = join_lists([encoding["offsets"]], np.int64)
    name_bytes = encoding.get("utf8_bytes", encoding.get("values"))  # Renamed in version 3.5.
    text = join_lists([name_bytes], np.int64)[0].astype(np.uint8).tobytes()
    if not offsets.size:
        return ()
    is_complete = is_offset_array(offsets, len(offsets) - 1, len(text))
    check_model(is_complete, "its category names are cut short")
    names = [text[start:end] for start, end in pairwise(offsets.tolist())]
    intact_count = len(names)
    if version < BYTE_OFFSETS_VERSION and not text.isascii():
        intact_count = [name.isascii() for name in names].index(False)
    return tuple(
        name.decode() if code < intact_count else f"<name {code}, which XGBoost saved garbled>"
        for code, name in enumerate(names)
    )
