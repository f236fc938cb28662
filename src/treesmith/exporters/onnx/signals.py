"""Computes the signals that the trees test from the input matrix."""

import numpy as np

from treesmith.errors import ModelError
from treesmith.exporters.onnx.builder import Builder
from treesmith.exporters.onnx.preprocessing import add_steps
from treesmith.model.arrays import Array
from treesmith.model.ensemble import Ensemble
from treesmith.model.signals import Category, Number, Statistic


def add_signals(emit: Builder, ensemble: Ensemble, rows: str) -> tuple[str, Array]:
    """Return a matrix, and each signal's column in it. For most models it is the input itself."""
    inputs = ensemble.inputs
    hashed = [feature.name for feature in inputs.features if feature.kind == "hashed"]
    parts = (part for table in ensemble.key_tables for part in table.parts if part.test == "none")
    if hashed := hashed + [inputs.features[part.feature].name for part in parts]:
        raise ModelError(
            f"the feature {hashed[0]!r} is a CatBoost category, whose text is hashed in a way that "
            "ONNX cannot express; compile the model, or export it to C"
        )
    signals = [signal for signal in ensemble.signals if not isinstance(signal, Statistic)]
    gives_float32 = signals and all(map(_has_float32_steps, signals))
    if (inputs.precision, emit.precision) == ("float64", "float32") and not gives_float32:
        raise ModelError(
            "ONNX cannot compare in float64 and add in float32; compile the model instead"
        )
    rows, features = _add_transformed_columns(emit, ensemble, signals, rows)
    missing = np.array([signal.missing for signal in signals], float)
    rounding = np.array([item.rounding if isinstance(item, Category) else "" for item in signals])
    # The zero band is folded into thresholds, but cannot be folded into linear terms.
    needs_band = inputs.zero_band and ensemble.trees.linear
    if np.isnan(missing).all() and not any(rounding) and not needs_band:
        return rows, features

    values = emit.select_columns(rows, features)
    if inputs.zero_band:
        is_zero = emit("LessOrEqual", emit("Abs", values), inputs.zero_band)
        values = emit("Where", is_zero, 0, values)
    if not np.isnan(missing).all():
        representable = np.where(missing.astype(emit.precision) == missing, missing, np.nan)
        values = emit("Where", emit("Equal", values, representable), np.nan, values)
    if (rounding == "toward_zero").any():
        is_negative = emit("Less", values, 0)
        truncated = emit("Where", is_negative, emit("Ceil", values), emit("Floor", values))
        values = emit.select_where(rounding == "toward_zero", truncated, values)
    if (rounding == "down").any():
        values = emit.select_where(rounding == "down", emit("Floor", values), values)
    if (rounding == "none").any():
        # ONNX Runtime truncates a value before a lookup in a large set, so map fractions to inf.
        integers = emit("Where", emit("Greater", values, emit("Floor", values)), np.inf, values)
        values = emit.select_where(rounding == "none", integers, values)
    return values, np.arange(len(signals))


@np.errstate(over="ignore")
def _has_float32_steps(signal: Number | Category) -> bool:
    """Whether the signal has a transform, and float32 holds each of its results."""
    if signal.transform is None:
        return False
    values = np.append(signal.transform.steps.values, signal.transform.steps.missing_value)
    return np.array_equal(values.astype(np.float32), values, equal_nan=True)


def _add_transformed_columns(
    emit: Builder, ensemble: Ensemble, signals: list[Number | Category], rows: str
) -> tuple[str, Array]:
    """Append a column for each transform that a split reads. Also return each signal's column."""
    inputs, columns = ensemble.inputs, np.array([signal.feature for signal in signals], int)
    blocks = [rows if inputs.precision == emit.precision else emit.add_cast(rows, emit.precision)]
    for index in np.unique(ensemble.trees.signal):
        if (transform := signals[index].transform) is None:
            continue
        column = emit.select_columns(rows, [signals[index].feature])
        if inputs.precision != "float64":
            column = emit.add_cast(column, np.float64)
        columns[index] = len(inputs.features) + len(blocks) - 1
        blocks.append(add_steps(emit, transform.steps, column))
    return (emit("Concat", *blocks, axis=1) if len(blocks) > 1 else blocks[0]), columns
