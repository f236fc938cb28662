"""Fixes a pipeline's input types to those of its MLflow signature.

scikit-learn computes in the type of its input, and MLflow first converts each column to the type in
the signature. So the signature, not the caller's container, decides between float32 and float64.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from treesmith.errors import ModelError
from treesmith.importers.pipelines.containers import Container, is_frame
from treesmith.model.arrays import floor_to_float32
from treesmith.model.ensemble import Ensemble
from treesmith.model.signals import Reader, Statistic
from treesmith.model.signature import Inputs
from treesmith.model.sortable_keys import find_last_float
from treesmith.model.transforms import StepFunction, Transform


def apply_column_types(ensemble: Ensemble, dtypes: Mapping[int, np.dtype]) -> Ensemble:
    """`dtypes` has the signature's type for each numeric feature, by index."""
    ensemble = replace(ensemble, inputs=_apply_integer_rules(ensemble.inputs, dtypes))
    groups = ensemble.inputs.type_groups
    computed: dict[bool, set[int]] = {True: set(), False: set()}
    for group in groups:
        common_type = np.result_type(*(dtypes.get(index, np.float64) for index in group))
        computed[bool(common_type == np.float32)].update(group)
    if computed[True] & computed[False]:
        return ensemble  # No steps are exact for this mix, and the Predictor refuses it.
    if not any(reader.transform for reader in ensemble.readers):
        return ensemble
    transforms: dict[tuple[int, Transform], Transform] = {}

    def convert_reader[R: Reader](reader: R) -> R:
        if (transform := reader.transform) is None:
            return reader
        if (key := (reader.feature, transform)) not in transforms:
            is_float32 = reader.feature in computed[True]
            steps = (is_float32 and transform.float32_steps) or transform.steps
            is_rounded = dtypes.get(reader.feature, "") in ("float32", "bool")
            transforms[key] = Transform(_add_float32_cast(steps) if is_rounded else steps)
        return replace(reader, transform=transforms[key])

    signals = [s if isinstance(s, Statistic) else convert_reader(s) for s in ensemble.signals]
    key_tables = [
        replace(table, parts=tuple(map(convert_reader, table.parts)))
        for table in ensemble.key_tables
    ]
    inputs = replace(ensemble.inputs, type_groups=())
    return replace(ensemble, inputs=inputs, signals=tuple(signals), key_tables=tuple(key_tables))


def _apply_integer_rules(inputs: Inputs, dtypes: Mapping[int, np.dtype]) -> Inputs:
    """Replace the rules whose features all have a type in the signature with their outcome."""
    features, remaining = list(inputs.features), []
    for rule in inputs.integer_rules:
        if rule.narrowing == "matrices" or not dtypes.keys() >= set(rule.features):
            remaining.append(rule)
            continue
        common_type = np.result_type(*(dtypes[index] for index in rule.features))
        if common_type.name in rule.refused_types:
            raise ModelError(
                f"the pipeline applies a NumPy function to {features[rule.features[0]].name!r} in "
                f"the signature's type {common_type}; declare the column as double"
            )
        for index in (
            rule.features if rule.narrowing == "always" and common_type.kind == "i" else ()
        ):
            low, high = np.clip(
                features[index].bounds or (-np.inf, np.inf), -(2**24), 2**24
            ).tolist()
            features[index] = replace(features[index], bounds=(low, high))
    return replace(inputs, features=tuple(features), integer_rules=tuple(remaining))


@np.errstate(over="ignore")
def convert_columns(data: Container, dtypes: Mapping[int, np.dtype]) -> Container:
    """Convert a frame or matrix as MLflow does. To scikit-learn, integers act as float64."""
    types = {
        index: "float32" if dtype in ("float32", "bool") else "float64"
        for index, dtype in dtypes.items()
    }
    if is_frame(data):
        return data.astype({data.columns[index]: name for index, name in types.items()})
    return data.astype(np.result_type(*types.values())) if types and data.dtype != object else data


@np.errstate(over="ignore")
def _add_float32_cast(steps: StepFunction) -> StepFunction:
    """Return the function that rounds its argument to float32, and then applies `steps`."""
    targets = np.unique(-floor_to_float32(-steps.edges)).astype(np.float64)
    last_below = find_last_float(
        lambda values: values.astype(np.float32) < targets, len(targets), "float64"
    )
    values = np.append(steps.values[0], steps.evaluate(targets))
    return StepFunction(np.nextafter(last_below, np.inf), values, steps.missing_value)
