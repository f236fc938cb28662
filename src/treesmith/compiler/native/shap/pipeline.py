"""Lowers an analysed ensemble to the tables of codegen/shap/plan.h."""

from dataclasses import dataclass

import numpy as np

from treesmith.compiler.native.analysis import Analysis
from treesmith.compiler.native.shap.inputs import ShapInputs
from treesmith.compiler.native.shap.lookup_tables import TableTrees, build_table_trees, can_tabulate
from treesmith.compiler.native.shap.outcomes import build_outcome_tables
from treesmith.compiler.native.shap.quadrature import QuadratureTrees, build_quadrature_trees
from treesmith.compiler.native.struct_packing import ALIGNMENT, Fields, StructArray, get_constant
from treesmith.compiler.native.workspace import INDICATOR_LANES, allocate_arrays
from treesmith.model.arrays import compute_offsets

ROWS, POINTS = get_constant("shap_rows"), get_constant("shap_points")
# A stage makes at least this many additions, and enough to outweigh attributing them to features.
MIN_STAGE_ADDITIONS, MIN_STAGE_ADDITIONS_PER_GROUP = 4096, 64
# For a row in a batch; only the number of threads depends on them.
NANOSECONDS_PER_POINT_BYTE, NANOSECONDS_PER_VALUE = 0.02, 0.3


@dataclass(frozen=True)
class ShapPlan:
    """The defaults are those of a library that does not explain."""

    tables: StructArray | None = None
    workspace_size: int = 0
    row_nanoseconds: float | None = None


def create_shap_plan(analysis: Analysis) -> ShapPlan:
    ensemble = analysis.ensemble
    inputs = ShapInputs.from_ensemble(ensemble)
    outcomes, split_condition = build_outcome_tables(analysis)
    is_tabulated = can_tabulate(analysis)
    quadrature = build_quadrature_trees(analysis, inputs, ~is_tabulated, split_condition)
    lookup = build_table_trees(ensemble, inputs, is_tabulated, split_condition)
    stages = _list_stages(quadrature, lookup, len(inputs.groups))
    attributions = [
        {"group": group, "feature": feature, "weight": 1 / len(features)}
        for group, features in enumerate(inputs.groups)
        for feature in features
    ]
    # The workspace grows with the largest tree, not with the number of trees or outputs.
    block_bytes, node_count = (
        ROWS * quadrature.weights.itemsize,
        quadrature.sizes.max(initial=0) + 1,
    )
    frame_bytes = (2 * POINTS + 1) * block_bytes + 3 * ALIGNMENT
    layout, workspace_size = allocate_arrays(
        bins=4 * ROWS * len(analysis.quantizers),
        low_bytes=len(analysis.quantizers) + INDICATOR_LANES,
        outcomes=8 * (len(analysis.conditions) + 1),
        contributions=block_bytes * len(inputs.groups),
        edges=16 * node_count,
        # A block needs a ts_frame per depth, and a single row a ts_row_node per split.
        frames=max(frame_bytes * (quadrature.depth + 1), 2 * ALIGNMENT * node_count),
    )
    tables = StructArray(
        "ts_shap",
        group_count=len(inputs.groups),
        attribution_count=len(attributions),
        stage_count=len(stages),
        layout=StructArray("ts_shap_layout", **layout),
        outcomes=outcomes,
        stages=StructArray.from_rows("ts_stage", stages),
        quadrature_trees=quadrature.trees,
        table_trees=lookup.trees,
        attributions=StructArray.from_rows("ts_attribution", attributions),
        splits=quadrature.splits,
        weights=quadrature.weights,
        rules=quadrature.rules,
        expected=inputs.expected,
        **_build_output_tables(inputs),
    )
    value_count = lookup.sizes.sum() + (ensemble.output_count + 4) * len(ensemble.inputs.features)
    point_bytes = quadrature.sizes @ quadrature.points * quadrature.weights.itemsize
    nanoseconds = point_bytes * NANOSECONDS_PER_POINT_BYTE + value_count * NANOSECONDS_PER_VALUE
    return ShapPlan(tables, workspace_size, round(float(nanoseconds), 1))


def _build_output_tables(inputs: ShapInputs) -> Fields:
    """Return the fields of ts_shap that list the outputs to which each accumulator contributes."""
    if (weights := inputs.output_weights) is None:
        count = len(inputs.expected)
        accumulators, outputs, values = np.arange(count), np.arange(count), np.ones(count)
    else:
        count, (accumulators, outputs) = weights.shape[1], np.nonzero(weights.T)
        values = weights[outputs, accumulators]
    return {
        "term_start": compute_offsets(np.bincount(accumulators, minlength=count)).astype(np.uint32),
        "terms": StructArray("ts_output_term", len(values), output=outputs, weight=values),
    }


def _list_stages(
    quadrature: QuadratureTrees, lookup: TableTrees, groups: int
) -> list[dict[str, int]]:
    additions = max(MIN_STAGE_ADDITIONS, MIN_STAGE_ADDITIONS_PER_GROUP * groups)
    stages = []
    for field, trees in (("quadrature_trees", quadrature), ("table_trees", lookup)):
        runs = np.column_stack([trees.output, compute_offsets(trees.sizes)[:-1] // additions])
        for (output, _), count in zip(*np.unique(runs, axis=0, return_counts=True), strict=True):
            stages.append({"accumulator": output, field: count})
    return stages
