"""Measures how the fitted object reads Polars frames, sparse matrices and dicts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from treesmith.errors import ModelError
from treesmith.importers.pipelines.containers import Container
from treesmith.importers.pipelines.members import Reading
from treesmith.importers.pipelines.probes import evaluate_readings
from treesmith.importers.pipelines.raw import RawSchema
from treesmith.importers.pipelines.typed_trace import StepFunctions, TypedTrace
from treesmith.model.signature import Feature
from treesmith.model.transforms import Transform

Absent = Literal["zero", "missing", "error"]


def find_polars_precision(
    schema: RawSchema,
    features: Sequence[Feature],
    typed64: TypedTrace,
    typed32: TypedTrace,
    transforms: dict[Reading, Transform],
) -> Literal["float32", "float64", "error"]:
    """Most of scikit-learn's steps widen a Polars frame's float32 columns, but not all."""
    typed_features = {key.column.feature for key, item in transforms.items() if item.float32_steps}
    groups = [group for group in typed32.trace.type_groups if group & typed_features]
    selected = frozenset().union(*groups)
    typed = {
        reading32: transforms[reading]
        for reading, reading32 in zip(typed64.edges, typed32.edges, strict=True)
        if reading.column.feature in selected and reading in transforms
    }
    if not typed or schema.container == "dicts":
        return "float32"
    schema = replace(schema, container="polars")
    try:
        list(evaluate_readings(schema.build_rows(typed32.samples), list(typed)))
    except ModelError:  # The object takes no Polars frame, so one stands for its pandas equivalent.
        return "float32"
    for reading, transform in typed.items():
        typed32.trace.raw.columns[reading.column.feature].edges.append(transform.steps.edges)
    try:
        measured = typed32.measure_steps(schema, features, selected)
    except ModelError:
        return "error"
    for precision in "float64", "float32":
        if all(
            typed32.is_equivalent(
                reading,
                measured[reading],
                (precision == "float32" and item.float32_steps) or item.steps,
                np.float32,
            )
            for reading, item in typed.items()
        ):
            return precision
    return "error"


def find_absent_entry_meaning(
    schema: RawSchema, features: Sequence[Feature], typed64: TypedTrace, steps: StepFunctions
) -> Absent:
    """Sparse input is accepted only if the fitted object treats its entries like dense values."""
    if schema.container != "array" or any(sample.dtype == object for sample in typed64.samples):
        return "error"
    schema = replace(schema, container="sparse")
    try:
        empty_row = type(schema.build_rows(typed64.samples))((1, len(features)))
        meaning = find_absent_meaning(empty_row, features, typed64, steps)
        sparse_steps = typed64.measure_steps(schema, features, frozenset(range(len(features))))
    except ModelError:
        return "error"
    is_consistent = all(
        typed64.is_equivalent(reading, function, sparse_steps[reading], np.float64)
        for reading, function in steps.items()
    )
    if meaning == "missing" and not all(feature.accepts_missing for feature in features):
        return "error"
    return meaning if is_consistent else "error"


def find_absent_meaning(
    empty_row: Container, features: Sequence[Feature], typed64: TypedTrace, steps: StepFunctions
) -> Absent:
    """Return the value that an absent number is equivalent to, for all features."""
    readings = [reading for reading in steps if features[reading.column.feature].kind == "number"]
    results = dict(evaluate_readings(empty_row, readings))
    candidates: dict[Absent, float] = {"zero": 0.0, "missing": np.nan}
    for meaning, value in candidates.items():
        if all(
            typed64.has_same_outcomes(
                reading, reading.encode_values(result), steps[reading].evaluate(np.array([value]))
            )
            for reading, result in results.items()
        ):
            return meaning
    return "error"
