"""Applies the load options whose meaning does not depend on the source library."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from treesmith.errors import DataError, ModelError
from treesmith.formatting import format_list
from treesmith.model.arrays import check_model
from treesmith.model.ensemble import Ensemble, LabelRule
from treesmith.model.signature import Feature, Inputs, Value
from treesmith.options import LoadOptions

COMMON_OPTIONS = (
    "classes",
    "feature_names",
    "category_columns",
    "category_codes",
    "unseen_category",
    "threshold",
)


def reject_inapplicable_options(
    options: LoadOptions, applicable: Iterable[str], title: str
) -> None:
    """Raise a DataError for an option that would have no effect on the model that `title` names."""
    for name in sorted(options.keys() - {*COMMON_OPTIONS, *applicable, "trust_pickle"}):
        raise DataError(f"the option {name} does not apply to {title}; leave it out")


def select_round_count(options: LoadOptions, stored_rounds: int, best: int | None = None) -> int:
    """Return the option `rounds`, else early stopping's `best`, else `stored_rounds`."""
    if stored_rounds == 0:
        raise ModelError("the model has no trees; train it for at least one round")
    if (rounds := options.get("rounds")) is None:
        is_valid = best is None or 0 < best <= stored_rounds
        check_model(is_valid, f"its best iteration {best} is outside the range 1..{stored_rounds}")
        return best or stored_rounds
    if rounds > stored_rounds:
        raise DataError(f"rounds is {rounds}, but the model has only {stored_rounds}; use fewer")
    return rounds


def apply_common_options(ensemble: Ensemble, options: LoadOptions) -> Ensemble:
    if options.keys().isdisjoint(COMMON_OPTIONS):
        return ensemble
    inputs, label = ensemble.inputs, ensemble.label
    if (names := options.get("feature_names")) is not None:
        inputs = _rename_features(inputs, tuple(names))
    if (columns := options.get("category_columns")) is not None:
        inputs = _assign_category_lists(inputs, tuple(columns))
    if options.get("category_codes"):
        if not any(item.kind == "category" and item.categories is None for item in inputs.features):
            raise DataError(
                "category_codes does not apply: the model has no categorical feature without "
                "stored values; leave it out"
            )
        inputs = replace(inputs, codes_unconfirmed=False)
    if (policy := options.get("unseen_category")) is not None:
        _check_unseen_policy(inputs, policy)
        inputs = replace(inputs, unseen_policy=policy)
        if policy == "error":
            inputs = replace(inputs, features=tuple(map(_close_encoded_values, inputs.features)))
    if (classes := options.get("classes")) is not None:
        label = _rename_classes(ensemble, tuple(classes))
    ensemble = replace(ensemble, inputs=inputs, label=label)
    if (threshold := options.get("threshold")) is None:
        return ensemble
    from treesmith.importers.composites.thresholds import apply_threshold_option

    return apply_threshold_option(ensemble, threshold)


def apply_member_options(member: Ensemble, options: LoadOptions) -> Ensemble:
    """Apply the common options that decide how a member's inputs merge with other members'."""
    inputs = member.inputs
    if inputs.unplaced_categories and (columns := options.get("category_columns")) is not None:
        inputs = _assign_category_lists(inputs, tuple(columns))
    if policy := options.get("unseen_category"):
        inputs = replace(inputs, unseen_policy=policy)
    return member if inputs is member.inputs else replace(member, inputs=inputs)


def _check_unseen_policy(inputs: Inputs, policy: str) -> None:
    """Reject a policy that needs to know which categories occurred in training, if unknown."""
    names = []
    for feature in inputs.features:
        if feature.kind == "hashed":
            is_invalid = policy == "error" and feature.max_unlisted_categories != 0
        else:
            # A library that does not raise for unseen categories already treats them as missing.
            needs_values = policy != "library" and "error" in (policy, inputs.unseen_category)
            has_no_values = feature.kind == "category" and feature.categories is None
            is_invalid = needs_values and has_no_values and not inputs.unplaced_categories
        if policy == "missing" and feature.is_used and feature.allowed_values is not None:
            raise DataError(
                f"unseen_category='missing' cannot be applied: an encoder or member refuses unseen "
                f"numbers in {feature.name!r}; leave the option out, or fit the encoder with "
                "another handle_unknown"
            )
        if (
            feature.is_used
            and feature.encoded_values is not None
            and feature.allowed_values is None
        ):
            if policy == "missing":
                raise DataError(
                    f"unseen_category='missing' cannot be applied: the categories of "
                    f"{feature.name!r} are numbers, whose unseen values the encoder handles; leave "
                    "the option out, or convert the column to text and fit again"
                )
            is_invalid = policy == "error" and not feature.encoded_values
        if is_invalid:
            names.append(feature.name)
    if names:
        raise DataError(
            f"unseen_category={policy!r} cannot be applied: the model does not list all categories "
            f"of {format_list(names)}; leave the option out, or use 'library'"
        )


def _close_encoded_values(feature: Feature) -> Feature:
    """Make any number that the feature's encoder does not know an error."""
    if not feature.encoded_values or feature.allowed_values is not None:
        return feature
    allowed = tuple(value for value in feature.encoded_values if value != feature.excluded_value)
    return replace(feature, allowed_values=allowed)


def _rename_features(inputs: Inputs, names: Sequence[str]) -> Inputs:
    _check_count("feature_names", len(names), len(inputs.features), "features")
    if inputs.named:
        _check_order("feature_names", names, [feature.name for feature in inputs.features])
    pairs = zip(inputs.features, names, strict=True)
    features = tuple(replace(feature, name=name) for feature, name in pairs)
    return replace(inputs, features=features, named=True)


def _rename_classes(ensemble: Ensemble, classes: tuple[Value, ...]) -> LabelRule:
    if (label := ensemble.label) is None:
        raise DataError("this model is not a classifier, so it has no classes; leave them out")
    _check_count("classes", len(classes), ensemble.class_count, "classes")
    if (stored := label.classes) is not None:
        # Stored indices 0, 1, 2 may stand for the labels 1, 2, 3, which is no reordering.
        are_indices = stored == tuple(range(len(stored)))
        if not are_indices or set(map(_normalize_name, stored)) == set(
            map(_normalize_name, classes)
        ):
            _check_order("classes", classes, stored)
    return replace(label, classes=classes)


def _check_order(option: str, values: Sequence[Value], stored: Sequence[Value]) -> None:
    """Reject a stored name at another index: the option renames, and cannot reorder."""
    indices = {_normalize_name(value): index for index, value in enumerate(stored)}
    for index, (value, stored_value) in enumerate(zip(values, stored, strict=True)):
        key = _normalize_name(value)
        if key in indices and key != _normalize_name(stored_value):
            raise DataError(
                f"{option} has {value!r} at index {index}, but the model stores it at index "
                f"{indices[key]}; list them in the model's order, or leave the option out"
            )


def _normalize_name(value: Value) -> str:
    """Return a key that is equal for the spellings of one name, such as `A b` and `a_b`."""
    text = str(value).strip().casefold().replace(" ", "_").removesuffix(".0")
    return {"false": "0", "true": "1"}.get(text, text)


def _assign_category_lists(inputs: Inputs, columns: Sequence[str]) -> Inputs:
    """Give `columns` the category lists that LightGBM stored in order, but without their names."""
    indices = {feature.name: index for index, feature in enumerate(inputs.features)}
    # LightGBM turns the spaces in names into underscores.
    columns = [name if name in indices else name.replace(" ", "_") for name in columns]
    if unknown := [name for name in columns if name not in indices]:
        raise DataError(f"category_columns lists {unknown[0]!r}, which is no feature; correct it")
    if not (lists := inputs.unplaced_categories):
        if set(columns) != {item.name for item in inputs.features if item.categories is not None}:
            raise DataError("this model shows which its category columns are; leave them out")
        return inputs
    _check_count("category_columns", len(set(columns)), len(lists), "lists of categories")
    features = list(inputs.features)
    for index, values in zip(sorted({indices[name] for name in columns}), lists, strict=True):
        features[index] = replace(features[index], kind="category", categories=values)
    return replace(inputs, features=tuple(features), unplaced_categories=())


def _check_count(option: str, count: int, expected: int, noun: str) -> None:
    if count != expected:
        raise DataError(
            f"{option} lists {count}, but the model has {expected} {noun}; give one for each"
        )
