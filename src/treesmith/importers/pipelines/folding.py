"""Folds preprocessing into the trees: each column that they read becomes a step function."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import joblib
import numpy as np
import sklearn

from treesmith.errors import ModelError
from treesmith.importers.pipelines.columns import Column
from treesmith.importers.pipelines.input_forms import (
    Absent,
    find_absent_entry_meaning,
    find_absent_meaning,
    find_polars_precision,
)
from treesmith.importers.pipelines.integers import find_integer_rules
from treesmith.importers.pipelines.members import rebase_member
from treesmith.importers.pipelines.raw import RawSchema, create_sample, describe_feature
from treesmith.importers.pipelines.trace import FINAL_ESTIMATOR_REMEDY, Table, Trace
from treesmith.importers.pipelines.typed_trace import StepFunctions, TypedTrace
from treesmith.model.arrays import Array
from treesmith.model.ensemble import Ensemble
from treesmith.model.signature import Feature, Inputs
from treesmith.model.transforms import Transform


@dataclass(frozen=True)
class Folded[T]:
    members: list[Ensemble]
    """The tree models in the order of the trace. They all have the same, raw, inputs."""
    result: T
    """What `trace_object` returned."""
    object_features: frozenset[int]
    """The raw features that the fitted object takes only as Python objects."""


def fold_preprocessing[T](schema: RawSchema, trace_object: Callable[[Trace], T]) -> Folded[T]:
    """`trace_object` traces the fitted object from `trace.raw` on, and adds its members.

    It runs three times: without a sample to find what the object accepts, and then with a float64
    and a float32 sample to find the edges for each type of input.
    """
    member_edges: dict[Ensemble, dict[int, Array]] = {}

    def run_trace(samples: Sequence[Array] | None, dtype: type = np.float64) -> tuple[Trace, T]:
        columns = list(map(Column.create_raw, range(len(schema.names))))
        raw = Table(columns, raw_sample=samples and schema.build_rows(samples))
        trace = Trace(raw, member_edges, checks_finiteness=dtype is np.float64)
        result = trace_object(trace)
        trace.propagate_requirements()
        return trace, result

    def run_typed_trace(dtype: type) -> TypedTrace:
        samples = [create_sample(column, dtype) for column in structure.raw.columns]
        return TypedTrace(run_trace(samples, dtype)[0], samples)

    with _configure_probing():
        structure, result = run_trace(None)
        _describe_features(schema, structure)  # Refuses what no sample can be built for.
        typed64, typed32 = run_typed_trace(np.float64), run_typed_trace(np.float32)
        for column, column32 in zip(
            typed64.trace.raw.columns, typed32.trace.raw.columns, strict=True
        ):
            if len(column.poles) > 1:
                column.convert_poles_to_bounds()
            column32.restrict_bounds(column.bounds)
            column.restrict_bounds(column32.bounds)
        features = _describe_features(schema, typed64.trace)
        unhashed = frozenset(index for index, item in enumerate(features) if item.kind != "hashed")
        steps = typed64.measure_steps(schema, features, unhashed)
        _check_hashed_readings(features, typed64, steps)
        numbers = frozenset(index for index, item in enumerate(features) if item.kind == "number")
        groups = {group & numbers for group in typed32.trace.type_groups}
        steps32 = typed32.measure_steps(schema, features, frozenset().union(*groups))
        transforms = {reading: Transform(function) for reading, function in steps.items()}
        for reading, reading32 in zip(typed64.edges, typed32.edges, strict=True):
            other = steps32.get(reading32)
            if other and not typed64.is_equivalent(reading, steps[reading], other, np.float32):
                transforms[reading] = Transform(steps[reading], other)
        typed = {key.column.feature for key, item in transforms.items() if item.float32_steps}
        polars_float32 = find_polars_precision(schema, features, typed64, typed32, transforms)
        absent = find_absent_entry_meaning(schema, features, typed64, steps)
        integer_rules = find_integer_rules(schema, typed64)
        absent_keys: Absent = "error"
        if schema.container == "dicts":
            absent_keys = find_absent_meaning([{}], features, typed64, steps)

    inputs = Inputs(
        features,
        named=schema.container != "array",
        precision="float64",
        absent=absent,
        codes_are_values=True,
        type_groups=tuple(sorted(tuple(sorted(group)) for group in groups if group & typed)),
        polars_float32=polars_float32,
        absent_keys=absent_keys,
        key_separator=schema.key_separator,
        integer_rules=integer_rules,
    )
    members = [rebase_member(member, inputs, transforms) for member in typed64.trace.members]
    objects = frozenset(i for i, sample in enumerate(typed64.samples) if sample.dtype == object)
    return Folded(members, result, objects)


@contextmanager
def _configure_probing() -> Iterator[None]:
    """Probes include infinities and unseen categories, which the steps would reject or warn of.

    A step's `n_jobs` would start worker processes for each small batch.
    """
    with (
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
        sklearn.config_context(assume_finite=True),
        joblib.parallel_config(backend="sequential"),
    ):
        yield


def _describe_features(schema: RawSchema, trace: Trace) -> tuple[Feature, ...]:
    hashed: dict[int, list[Feature]] = defaultdict(list)
    for member in trace.members:
        for feature, column in zip(
            member.ensemble.inputs.features, member.table.columns, strict=True
        ):
            if feature.kind == "hashed":
                hashed[column.feature].append(feature)
    return tuple(
        replace(describe_feature(name, column, hashed[index]), is_used=index in trace.used_features)
        for index, (name, column) in enumerate(zip(schema.names, trace.raw.columns, strict=True))
    )


def _check_hashed_readings(
    features: Sequence[Feature], typed64: TypedTrace, steps: StepFunctions
) -> None:
    """Check the features that CatBoost hashes while another consumer reads them differently."""
    for reading in typed64.edges:
        feature = features[reading.column.feature]
        if feature.kind == "hashed":
            is_exact = reading.feature.kind == "hashed"
        elif reading.feature.kind != "hashed" or reading.column.is_discrete:
            continue
        else:
            # Values without a probe are one unseen category, so CatBoost must know none of them.
            reached = {*steps[reading].values.tolist(), steps[reading].missing_value}
            is_closed = typed64.trace.raw.columns[reading.column.feature].allowed is not None
            hashes = reading.feature.hashes
            is_exact = is_closed or (hashes is not None and reached.issuperset(hashes))
        if not is_exact:
            raise ModelError(
                f"CatBoost knows the categories of feature {feature.name!r} only by their hashes, "
                "and another step or model reads the same column without listing them all; "
                f"{FINAL_ESTIMATOR_REMEDY}, or compile a blend's members separately"
            )
