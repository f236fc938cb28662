"""Derives a composite's inputs from its members', so that it accepts what they all accept."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from treesmith.errors import ModelError
from treesmith.importers.catboost.hashing import hash_categories, merge_hashed_features
from treesmith.importers.composites.conversion import convert_ensemble, find_hashed_integers
from treesmith.model.ensemble import Ensemble
from treesmith.model.signature import Feature, Inputs, IntegerRule, Value

_REMEDY = "train them on the same encoding of it, or compile them separately"


def merge_inputs(
    members: Sequence[Ensemble], columns: Sequence[Sequence[int]], names: Sequence[str], named: bool
) -> list[Ensemble]:
    """Return the members with equal inputs. `columns` has each one's indices into `names`."""
    all_inputs = [member.inputs for member in members]
    if any(inputs.unplaced_categories for inputs in all_inputs) and len(set(all_inputs)) > 1:
        raise ModelError(
            "a LightGBM member does not show which of its features were pandas categories; list "
            "their names in category_columns"
        )
    if len(set(all_inputs)) == 1 and all(list(item) == [*range(len(names))] for item in columns):
        pairs = zip(all_inputs[0].features, names, strict=True)
        features = tuple(replace(feature, name=name) for feature, name in pairs)
        inputs = replace(all_inputs[0], features=features, named=named)
        return [replace(member, inputs=inputs) for member in members]

    readings: list[list[Feature]] = [[] for _ in names]
    for inputs, indices in zip(all_inputs, columns, strict=True):
        for feature, index in zip(inputs.features, indices, strict=True):
            if not (
                inputs.accepts_missing or _is_missing_always_refused(inputs, indices, len(names))
            ):
                feature = replace(feature, accepts_missing=False)
            if feature.is_used:
                readings[index].append(_resolve_unseen_rule(feature, inputs))
    merged = list(map(_merge_feature, names, readings, strict=True))
    inputs = replace(_merge_rules(all_inputs, columns, merged), named=named)
    if any(_has_numeric_and_stored(features) for features in readings):
        inputs = replace(inputs, codes_are_values=True)
    return [
        convert_ensemble(member, inputs, indices)
        for member, indices in zip(members, columns, strict=True)
    ]


def _merge_rules(
    all_inputs: Sequence[Inputs], columns: Sequence[Sequence[int]], features: list[Feature]
) -> Inputs:
    def get_common_value[T](name: str, default: T) -> T:
        values = {getattr(inputs, name) for inputs in all_inputs}
        return values.pop() if len(values) == 1 else default

    # Where one rule serves all features, `Inputs.unseen_category` states it.
    rejects_unseen = {item.unseen == "error" for item in features if item.categories is not None}
    has_feature_rules = any(item.unseen != "inherit" for x in all_inputs for item in x.features)
    if rejects_unseen == {True} and not has_feature_rules:
        features = [replace(feature, unseen="inherit") for feature in features]
    type_groups = {
        tuple(sorted(indices[index] for index in group))
        for inputs, indices in zip(all_inputs, columns, strict=True)
        for group in inputs.type_groups
    }
    narrowing = [x.narrows_integer_arrays for x in all_inputs if x.precision == "float64"]
    integer_rules = [
        replace(rule, features=tuple(indices[index] for index in rule.features))
        for inputs, indices in zip(all_inputs, columns, strict=True)
        for rule in inputs.integer_rules
    ]
    integer_rules += [
        IntegerRule(tuple(indices), narrowing="matrices")
        for inputs, indices in zip(all_inputs, columns, strict=True)
        if inputs.narrows_integer_arrays and not all(narrowing)
    ]
    return Inputs(
        tuple(features),
        named=True,
        precision=get_common_value("precision", "float64"),
        zero_band=get_common_value("zero_band", 0.0),
        accepts_missing=not any(
            _is_missing_always_refused(inputs, indices, len(features))
            for inputs, indices in zip(all_inputs, columns, strict=True)
        ),
        absent=get_common_value("absent", "error"),
        unseen_category="error" if rejects_unseen == {True} else "missing",
        narrows_integer_arrays=bool(narrowing) and all(narrowing),
        codes_are_values=any(inputs.codes_are_values for inputs in all_inputs),
        unseen_policy=get_common_value("unseen_policy", "default"),
        codes_unconfirmed=any(inputs.codes_unconfirmed for inputs in all_inputs),
        type_groups=tuple(sorted(type_groups)),
        absent_keys=get_common_value("absent_keys", "error"),
        key_separator=get_common_value("key_separator", None),
        integer_rules=tuple(dict.fromkeys(integer_rules)),
    )


def _is_missing_always_refused(inputs: Inputs, indices: Sequence[int], feature_count: int) -> bool:
    """Whether a member refuses a missing value in every one of the composite's features."""
    return not inputs.accepts_missing and len(set(indices)) == feature_count


def _resolve_unseen_rule(feature: Feature, inputs: Inputs) -> Feature:
    """Return the feature with `unseen="error"` if its library refuses unseen categories."""
    is_closed = inputs.unseen_category == "error" and inputs.unseen_policy != "missing"
    if is_closed and feature.categories and feature.unseen == "inherit":
        return replace(feature, unseen="error")
    return feature


def _has_numeric_and_stored(features: Sequence[Feature]) -> bool:
    return any(item.categories is not None for item in features) and any(map(_is_numeric, features))


def _is_numeric(feature: Feature) -> bool:
    return feature.kind != "hashed" and feature.categories is None


def _merge_feature(name: str, features: Sequence[Feature]) -> Feature:
    """`features` are the members' descriptions of one column."""
    if not features:
        return Feature(name, is_used=False)
    if len({replace(feature, name=name) for feature in features}) == 1:
        return replace(features[0], name=name)
    if len({item.missing_text for item in features if item.kind == "hashed"}) > 1:
        raise ModelError(f"the members impute feature {name!r} with different texts; {_REMEDY}")
    accepts_missing = all(
        item.accepts_missing and (item.kind != "hashed" or item.missing_text is not None)
        for item in features
    )
    if any(map(_is_numeric, features)):
        return replace(_merge_numeric_feature(name, features), accepts_missing=accepts_missing)
    hashed = [feature for feature in features if feature.kind == "hashed"]
    stored = [feature for feature in features if feature.categories is not None]
    categories, is_closed = _merge_categories(stored)
    merged = merge_hashed_features(name, hashed)
    hashes = merged.hashes
    is_listed = hashes is not None and set(hashes) <= set(hash_categories(categories).tolist())
    if hashed and not (stored and (is_closed or is_listed)):
        if hashes is not None:
            hashes = tuple(sorted({*hashes, *hash_categories(categories).tolist()}))
        return replace(merged, hashes=hashes, missing_text=hashed[0].missing_text)

    unseen: Literal["inherit", "code", "error"] = "error" if is_closed else "inherit"
    if not is_closed and (hashed or any(feature.unseen == "code" for feature in stored)):
        unseen = "code"
    none_rules = ("missing", "code", "category", "error")
    none = max((feature.none for feature in stored), key=none_rules.index)
    if hashed and not accepts_missing:
        none = "missing"
    return Feature(
        name, "category", categories, accepts_missing=accepts_missing, unseen=unseen, none=none
    )


def _merge_categories(features: Sequence[Feature]) -> tuple[tuple[Value, ...], bool]:
    """Return the categories that no member refuses, and whether one refuses all others."""
    closed = [set(item.categories or ()) for item in features if item.unseen == "error"]
    values = dict.fromkeys(value for feature in features for value in feature.categories or ())
    return tuple(value for value in values if all(value in known for known in closed)), bool(closed)


def _merge_numeric_feature(name: str, features: Sequence[Feature]) -> Feature:
    """Merge a column that some member takes as a number. Other members look that number up."""
    values = [value for feature in features for value in feature.categories or ()]
    hashed = [feature for feature in features if feature.kind == "hashed"]
    are_numbers = all(not isinstance(value, str) and float(value) == value for value in values)
    if not are_numbers or any(find_hashed_integers(item.hashes) is None for item in hashed):
        raise ModelError(
            f"one member takes feature {name!r} as text, and another as numbers or codes; {_REMEDY}"
        )
    closed = [item.categories or () for item in features if item.unseen == "error"]
    closed += [item.allowed_values for item in features if item.allowed_values is not None]
    allowed = sorted(map(float, set.intersection(*map(set, closed)))) if closed else None
    bounds = np.array([feature.bounds for feature in features if feature.bounds is not None])
    excluded = {feature.excluded_value for feature in features} - {None}
    if len(excluded) > 1:
        raise ModelError(
            f"the members compute infinities for different values of feature {name!r}; {_REMEDY}"
        )
    encoded = [item.encoded_values for item in features if item.encoded_values is not None]
    encoded += [tuple(map(float, values))] * bool(values)
    return Feature(
        name,
        "number" if any(feature.kind == "number" for feature in features) else "category",
        integers_only=bool(hashed) or any(feature.integers_only for feature in features),
        bounds=(float(bounds[:, 0].max()), float(bounds[:, 1].min())) if bounds.size else None,
        excluded_value=next(iter(excluded), None),
        allowed_values=None if allowed is None else tuple(v for v in allowed if v not in excluded),
        encoded_values=tuple(sorted(set().union(*encoded))) * all(encoded) if encoded else None,
    )
