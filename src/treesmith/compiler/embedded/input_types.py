"""Chooses or validates the C type of a row's values, from the model's thresholds."""

from collections.abc import Iterator

import numpy as np

from treesmith.compiler.passes.accepted_ranges import list_accepted_ranges
from treesmith.compiler.passes.fold_transforms import fold_transforms
from treesmith.errors import ModelError
from treesmith.model.arrays import Array, floor_to_float32, group_indices
from treesmith.model.ensemble import Ensemble
from treesmith.model.signals import Number, Statistic

# Libraries separate missing values from all others by a threshold of at least this magnitude.
MIN_SENTINEL = float(np.finfo(np.float32).max)
# Thresholds this many float32 steps apart have training values too dense for float32 between them.
DENSE_ULPS = 64


def find_float64_feature(ensemble: Ensemble) -> str | None:
    """Return the name of a feature whose training data float32 evidently cannot hold."""
    if ensemble.inputs.precision == "float32":
        return None
    features = _iter_thresholds(ensemble)
    return next((name for name, thresholds in features if _needs_float64(thresholds)), None)


def check_integer_type(ensemble: Ensemble, input_type: str) -> None:
    """Raise ModelError if a feature's thresholds are in units that `input_type` cannot express."""
    limits, features = np.iinfo(input_type), list(_iter_thresholds(ensemble))
    for feature in ensemble.inputs.features:
        if feature.is_used and feature.kind == "category" and feature.categories:
            max_code = len(feature.categories) - 1
            if feature.unseen != "inherit":
                max_code = int(list_accepted_ranges(feature).max())
            if max_code > limits.max:
                raise ModelError(
                    f"--input-type {input_type} cannot hold the codes of the feature "
                    f"{feature.name!r}, which reach {max_code}; use a wider type"
                )
    # Integer data gives multiples of 0.5, except in extremely randomized trees.
    on_grid = [np.allclose(values, np.rint(2 * values) / 2, 0, 1e-4) for _, values in features]
    fractional = [np.abs(values).max() < 1 for _, values in features]
    may_be_random = not any(on_grid) and not all(fractional)
    for (name, values), is_on_grid, is_fractional in zip(
        features, on_grid, fractional, strict=True
    ):
        if not ((values >= limits.min) & (values < limits.max)).any():
            cause = f"outside the range {limits.min}..{limits.max}"
        elif is_fractional and not is_on_grid and not may_be_random:
            cause = "fractions between -1 and 1"
        else:
            continue
        raise ModelError(
            f"--input-type {input_type} cannot resolve the thresholds of the feature {name!r} "
            f"({values[0]:.6g} to {values[-1]:.6g}): all are {cause}; use a wider or a "
            "floating-point type, or fit the model, with any scaler in its pipeline, on the "
            "device's own integer readings"
        )


def _iter_thresholds(ensemble: Ensemble) -> Iterator[tuple[str, Array]]:
    """Yield each numeric feature's name and its sorted, distinct thresholds, sentinels excluded.

    They are in the raw feature's units: a transform contributes its edges.
    """
    ensemble = fold_transforms(ensemble, "float64")
    trees, features = ensemble.trees, ensemble.inputs.features
    signal_features = [
        signal.feature if isinstance(signal, Number) and not signal.transform else -1
        for signal in ensemble.signals
    ]
    split_features = np.array(signal_features, np.int64)[trees.signal]
    splits = np.flatnonzero(split_features >= 0)
    groups = group_indices(split_features[splits], len(features))
    thresholds = [[trees.threshold[splits[positions]]] for positions in groups]
    for index in np.unique(trees.signal):
        signal = ensemble.signals[index]
        if not isinstance(signal, Statistic) and signal.transform:
            thresholds[signal.feature].append(np.nextafter(signal.transform.steps.edges, -np.inf))
    for feature, arrays in zip(features, thresholds, strict=True):
        values = np.unique(np.concatenate(arrays))
        values = values[np.abs(values) < MIN_SENTINEL]
        if len(values) and feature.unseen == "inherit" and feature.allowed_values is None:
            yield feature.name, values


def _needs_float64(thresholds: Array) -> bool:
    # Midpoints of float32 values need only a few more bits than float32 has.
    mantissas = np.ldexp(np.frexp(thresholds)[0], 28)
    thresholds = thresholds[np.abs(mantissas - np.rint(mantissas)) > 2**-23]
    ulps = np.spacing(np.abs(floor_to_float32(thresholds)))
    is_dense = (np.diff(thresholds) < DENSE_ULPS * ulps[1:]).any()
    skips_integers = (ulps > 1).any()
    # Decimal data, such as coordinates, with more significant digits than float32 keeps.
    is_long_decimal = _has_digits(thresholds, 11) & ~_has_digits(thresholds, 8)
    return bool(is_dense or skips_integers or 4 * is_long_decimal.sum() > len(thresholds))


@np.errstate(all="ignore")
def _has_digits(values: Array, digit_count: int) -> Array:
    """Whether each value is a decimal of at most `digit_count` significant digits."""
    scaled = values * 10.0 ** (digit_count - 1 - np.floor(np.log10(np.abs(values))))
    return np.abs(scaled - np.rint(scaled)) <= 1e-15 * np.abs(scaled)
