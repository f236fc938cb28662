"""A pipeline's preprocessing: its rules for the input, and the transforms that remain unfolded."""

import numpy as np

from treesmith.compiler.passes.accepted_ranges import accepts_nan, list_accepted_ranges
from treesmith.exporters.onnx.builder import Builder
from treesmith.model.signature import Feature, Inputs
from treesmith.model.transforms import StepFunction


def add_rule_checks(emit: Builder, inputs: Inputs, rows: str) -> str:
    """Return `rows`. A run fails if the pipeline would refuse one of their values.

    ONNX has no assertion, so a refused value becomes an index out of bounds. The runtime's message
    names the node, and the node's name says which feature it checks.
    """
    product = None
    for index, feature in enumerate(inputs.features):
        if np.isinf(list_accepted_ranges(feature)).all() and accepts_nan(feature):
            continue
        is_accepted = _add_is_accepted(emit, inputs, feature, emit.select_columns(rows, [index]))
        is_refused = emit.add_cast(emit("Not", is_accepted), np.int64)
        factor = emit("Gather", emit.add_constant([1], inputs.precision), is_refused)
        emit.nodes[-1].name = f"the pipeline refuses a value of feature {index} ({feature.name!a})"
        product = emit("Mul", product, factor) if product else factor
    return emit("Mul", rows, product) if product else rows


def add_steps(emit: Builder, steps: StepFunction, column: str) -> str:
    """Evaluate `steps` on a float64 `column`. The result has the builder's precision."""
    index = emit.add_indices([0])
    if steps.edges.size:
        is_reached = emit("GreaterOrEqual", column, emit.add_constant(steps.edges, np.float64))
        index = emit("ReduceSum", emit.add_cast(is_reached, np.int32), emit.add_indices([1]))
    values = emit("Gather", steps.values, index)
    return emit("Where", emit("IsNaN", column), steps.missing_value, values)


def _add_is_accepted(emit: Builder, inputs: Inputs, feature: Feature, column: str) -> str:
    low, high = (emit.add_constant(end, np.float64) for end in list_accepted_ranges(feature).T)
    if inputs.precision != "float64":
        column = emit.add_cast(column, np.float64)
    is_inside = emit("And", emit("GreaterOrEqual", column, low), emit("LessOrEqual", column, high))
    is_in_any = emit("ReduceMax", emit.add_cast(is_inside, np.int32), emit.add_indices([1]))
    is_accepted = emit.add_cast(is_in_any, bool)
    return emit("Or", is_accepted, emit("IsNaN", column)) if accepts_nan(feature) else is_accepted
