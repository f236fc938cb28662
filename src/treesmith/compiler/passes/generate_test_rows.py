"""Boundary inputs for both back ends' self-checks."""

import numpy as np

from treesmith.model.arrays import Array
from treesmith.model.boundary_inputs import generate_boundary_inputs
from treesmith.model.ensemble import Ensemble

MAX_ROWS = 256


def generate_test_rows(ensemble: Ensemble, count: int, input_type: str) -> Array:
    """Return rows on and beside the model's thresholds, whose values `input_type` holds."""
    if "float" in input_type:
        return generate_boundary_inputs(ensemble, count, input_type)
    rows, limits = generate_boundary_inputs(ensemble, count), np.iinfo(input_type)
    rounded = np.floor(rows) + np.random.default_rng(0).integers(2, size=rows.shape)
    is_hashed = [feature.kind == "hashed" for feature in ensemble.inputs.features]
    return np.where(is_hashed, rows, np.clip(np.nan_to_num(rounded), limits.min, limits.max))
