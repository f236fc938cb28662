"""Checks the SHAP values of a new library."""

import numpy as np

from treesmith.compiler.native.self_check import SelfCheck, as_chunk, create_failure
from treesmith.compiler.native.shap.inputs import compute_scale_and_start
from treesmith.compiler.native.shap.score_weights import compute_score_weights
from treesmith.model import reference
from treesmith.model.arrays import Array
from treesmith.runtime.abi import Result
from treesmith.runtime.library import Library

# The block has more rows than the widest vector has lanes.
BLOCK_ROWS, SINGLE_ROWS = 19, 2


def check_shap_values(self_check: SelfCheck, library: Library) -> None:
    """Values must sum to the reference evaluator's score, and agree between all kernels."""
    ensemble, trees = self_check.ensemble, self_check.ensemble.trees
    precision = ensemble.signature.precision
    rows, totals = self_check.rows[-BLOCK_ROWS:], self_check.raw[-BLOCK_ROWS:]
    scale, start = compute_scale_and_start(ensemble)
    if ensemble.aggregation.curve != "none":
        leaves = reference.find_leaves(ensemble, reference.read_signals(ensemble, rows))
        totals = trees.value[leaves].sum(axis=1) * scale
    max_sum = np.maximum.reduceat(np.abs(trees.value), trees.leaf_start[:-1]).max(axis=1).sum()
    magnitude = max_sum * abs(scale) + np.abs(start[np.isfinite(start)]).max(initial=0)
    # Any member or operation of a composite may round to float32.
    is_composite = ensemble.expression or ensemble.aggregation.float32_count
    limits = np.finfo("float32" if is_composite else precision)
    if ensemble.expression:
        weights, bias = compute_score_weights(ensemble, ensemble.expression)
        magnitude = magnitude * np.abs(weights).sum(axis=1).max() + np.abs(bias).max()
    tolerance = magnitude * limits.eps**0.5 + limits.tiny

    def explain_rows(batch: Array) -> Array:
        out = np.empty(
            (len(batch), ensemble.output_count, len(ensemble.inputs.features) + 1), precision
        )
        return library.score(as_chunk(ensemble, batch, "float64"), Result.CONTRIBUTIONS, out)

    first = explain_rows(rows)
    for variant in library.iter_variants():
        block = explain_rows(rows)
        single = np.concatenate([explain_rows(row[None]) for row in rows[:SINGLE_ROWS]])
        pairs = (block.sum(axis=2), totals), (block, first), (single, first[:SINGLE_ROWS])
        if not all(np.allclose(actual, expected, 0, tolerance) for actual, expected in pairs):
            raise create_failure("SHAP values", variant)
