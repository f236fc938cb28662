"""Detects a new model whose inputs would give its predecessor's requests another meaning.

A matrix carries neither feature names nor category values, so its sender cannot notice this.
"""

import hashlib
from collections.abc import Mapping, Sequence

from treesmith.errors import TreesmithError
from treesmith.model.signature import Inputs, Value
from treesmith.serve.repository.model_settings import ACCEPT_INPUTS


class InputsChangedError(TreesmithError):
    """A model stays offline until its settings accept its inputs."""


def check_inputs(old: Inputs, new: Inputs, settings: Mapping[str, object]) -> None:
    """Raises InputsChangedError for a difference that the model's `settings` do not name."""
    if difference := _find_difference(old, new, settings):
        fingerprint = _compute_fingerprint(new)
        if settings.get(ACCEPT_INPUTS) not in (fingerprint, "any"):
            raise InputsChangedError(
                f"its inputs differ from those of the served model: {difference}. Once the "
                f'clients are ready, add {ACCEPT_INPUTS} = "{fingerprint}" to its settings file'
            )


def _find_difference(old: Inputs, new: Inputs, settings: Mapping[str, object]) -> str | None:
    pairs = list(zip(old.features, new.features, strict=False))
    if "feature_names" in settings and old.named:
        old_features = {feature.name: feature for feature in old.features}
        pairs = [
            (old_features[feature.name], feature)
            for feature in new.features
            if feature.name in old_features
        ]
    elif len(old.features) != len(new.features) and "feature_names" not in settings:
        return f"it has {len(new.features)} features, not {len(old.features)}"
    for index, (before, after) in enumerate(pairs):
        if old.named and before.name != after.name:
            return f"feature {index} is {after.name!r}, not {before.name!r}"
        if not after.is_used:
            continue
        if not before.is_used:
            return f"feature {after.name!r} is now used, and requests may omit it"
        if before.kind != after.kind:
            if "category_columns" not in settings:
                return f"feature {after.name!r} is of kind {after.kind}, not {before.kind}"
        elif not _has_same_codes(before.categories, after.categories) or (
            before.unseen == "code" and before.unseen_code != after.unseen_code
        ):
            return f"the category codes of feature {after.name!r} have changed"
    if old.absent_keys not in ("error", new.absent_keys):
        return f"an absent key now means {new.absent_keys!r}, not {old.absent_keys!r}"
    if not all(
        map(_has_same_codes, old.unplaced_categories, new.unplaced_categories, strict=False)
    ):
        return "its category codes have changed"
    return None


def _has_same_codes(old: Sequence[Value] | None, new: Sequence[Value] | None) -> bool:
    """Adding or removing categories at the end leaves the other codes unchanged."""
    if old is None or new is None:
        return old is new
    return all(before == after for before, after in zip(old, new, strict=False))


def _compute_fingerprint(inputs: Inputs) -> str:
    features = [(f.name, f.kind if f.is_used else None, f.categories) for f in inputs.features]
    return hashlib.sha256(ascii((features, inputs.unplaced_categories)).encode()).hexdigest()[:12]
