"""Checks an import against the fitted object, whose formulas a release or subclass may change."""

import joblib
import numpy as np
import sklearn

from treesmith.errors import ModelError
from treesmith.importers.composites.oracle import EstimatorOracle
from treesmith.model import reference
from treesmith.model.arrays import Array
from treesmith.model.boundary_inputs import generate_boundary_inputs
from treesmith.model.ensemble import Ensemble

MAX_ROW_COUNT, MIN_ROW_COUNT, MAX_CELL_COUNT = 256, 16, 2**18
TOLERANCE = 1e-4
"""Relative to the largest prediction. It detects another formula, not another rounding."""
MAX_MISMATCH_FRACTION = 0.02
NOISE_ULPS = 8
NOISE_SEEDS = (0, 1)


def verify_import(ensemble: Ensemble, oracle: EstimatorOracle) -> int:
    """Raise a ModelError if the fitted object predicts otherwise. Return the rows compared."""
    row_count = MAX_CELL_COUNT // max(len(ensemble.signals), len(ensemble.inputs.features))
    row_count = min(max(row_count, MIN_ROW_COUNT), MAX_ROW_COUNT)
    rows = oracle.clamp_rows(generate_boundary_inputs(ensemble, row_count))
    try:
        # Each call gets its own rows, since a step with copy=False overwrites them.
        with joblib.parallel_config(backend="sequential"):
            expected, expected_labels = oracle.predict(oracle.build_rows(rows)), None
            if ensemble.label:
                expected_labels = oracle.predict_class_index(oracle.build_rows(rows))
    except Exception:  # Refusing generated rows, with any error type, does not show a difference.
        return 0

    (predictions, labels), *perturbed = _evaluate_with_noise(ensemble, rows)
    finite = predictions[np.isfinite(predictions)]
    tolerance = TOLERANCE * float(np.abs(finite).max(initial=0))

    def find_differences(other: Array | None, other_labels: Array | None) -> Array:
        differs = np.zeros(len(rows), bool)
        if other is not None:
            differs |= ~np.isclose(predictions, other, 0, tolerance, equal_nan=True).all(axis=1)
        if labels is not None and other_labels is not None:
            differs |= (labels != other_labels).any(axis=1)
        return differs

    # On a tie or a steep isotonic segment, the last bit of `exp` decides. Such rows prove nothing.
    is_stable = np.ones(len(rows), bool)
    for result in perturbed:
        is_stable &= ~find_differences(*result)
    mismatch_count = int((find_differences(expected, expected_labels) & is_stable).sum())
    if mismatch_count > MAX_MISMATCH_FRACTION * len(rows):
        raise ModelError(
            f"this {type(oracle.model).__name__} predicts differently from its import on "
            f"{mismatch_count} of {len(rows)} test rows, so a part of it has custom code, or "
            f"scikit-learn {sklearn.__version__} computes it differently from 1.10; use "
            "scikit-learn 1.10's own classes, or compile the tree models inside it"
        )
    return int(is_stable.sum())


def measure_rounding_error(ensemble: Ensemble) -> float:
    """Return the largest change in a prediction that NOISE_ULPS in every operation causes."""
    rows = generate_boundary_inputs(ensemble, MAX_ROW_COUNT)
    (predictions, _), *perturbed = _evaluate_with_noise(ensemble, rows)
    errors = np.abs([other - predictions for other, _ in perturbed])
    return float(errors[np.isfinite(errors)].max(initial=0))


def _evaluate_with_noise(ensemble: Ensemble, rows: Array) -> list[tuple[Array, Array | None]]:
    """Return the predictions and class indices, followed by those under rounding noise."""
    if (expression := ensemble.expression) is None:
        predictions, label = reference.predict(ensemble, rows), ensemble.label
        results = [(predictions, reference.predict_class_index(ensemble, rows) if label else None)]
        if label and (label.rule, label.scores) == ("above", "prediction"):
            margin = NOISE_ULPS * np.finfo(predictions.dtype).eps
            results += [(predictions, predictions > label.cut + sign * margin) for sign in (1, -1)]
        return results
    accumulators = reference.compute_accumulators(ensemble, rows)
    registers, count = expression.prediction + expression.class_index, ensemble.output_count

    def compute_results(seed: int, ulps: int) -> tuple[Array, Array | None]:
        random = np.random.default_rng(seed)

        def add_noise(values: Array) -> Array:
            signs = random.choice([-1, 1], len(values))
            return values * (1 + ulps * float(np.finfo(values.dtype).eps) * signs)

        values = expression.evaluate(accumulators, registers, add_noise if ulps else None)
        return values[:, :count], values[:, count:] if ensemble.label else None

    noise = [(seed, sign * NOISE_ULPS) for seed in NOISE_SEEDS for sign in (1, -1)]
    return [compute_results(seed, ulps) for seed, ulps in [(0, 0), *noise]]
