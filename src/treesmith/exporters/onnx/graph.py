"""Builds the ONNX model: its input, stages and outputs."""

import json

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper

from treesmith.compiler.passes.fold_transforms import fold_transforms
from treesmith.errors import ModelError
from treesmith.exporters.onnx.aggregation import add_raw_scores
from treesmith.exporters.onnx.builder import Builder
from treesmith.exporters.onnx.links import LINKS
from treesmith.exporters.onnx.preprocessing import add_rule_checks
from treesmith.exporters.onnx.signals import add_signals
from treesmith.model.arrays import Array, floor_to_float32
from treesmith.model.ensemble import Ensemble, LabelRule
from treesmith.version import __version__

IR_VERSION = 10
OPSETS = {"": 21, "ai.onnx.ml": 5}


def build_model(ensemble: Ensemble) -> onnx.ModelProto:
    inputs, precision = ensemble.inputs, ensemble.aggregation.precision
    if ensemble.expression:
        raise ModelError(
            f"this {ensemble.origin.objective} is a composite, which the ONNX export does not "
            "take; compile it, export it to C, or export each tree model in it and combine their "
            "predictions"
        )
    # TreeEnsemble compares in the type that it adds in, so only float64 holds a raw threshold.
    if precision == "float64":
        ensemble = fold_transforms(ensemble, "float64")
    emit = Builder(precision)
    signals = add_signals(emit, ensemble, add_rule_checks(emit, inputs, "input"))
    raw = all_raw = add_raw_scores(emit, ensemble, signals)
    if hidden := ensemble.aggregation.hidden:
        raw = emit.select_columns(all_raw, range(hidden, ensemble.accumulator_count))
    prediction = _add_link(emit, ensemble, raw)
    emit.add_output(prediction, "prediction")
    emit.add_output(raw, "raw")
    outputs = [_make_info(name, precision, ensemble.output_count) for name in ("prediction", "raw")]
    if label := ensemble.label:
        scores = all_raw if label.scores == "raw" or hidden else prediction
        classes = get_class_values(ensemble)
        index = _add_class_index(emit, label, scores)
        emit.add_output(emit("Gather", emit.add_constant(classes, classes.dtype), index), "label")
        outputs.append(_make_info("label", classes.dtype, ensemble.signature.labels))
    rows = _make_info("input", inputs.precision, len(inputs.features))
    model = helper.make_model(
        helper.make_graph(emit.nodes, "treesmith", [rows], outputs, emit.constants),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
        producer_name="treesmith",
        producer_version=__version__,
    )
    helper.set_model_props(model, _make_metadata(ensemble))
    return model


def get_class_values(ensemble: Ensemble) -> Array:
    values = np.array(ensemble.signature.classes or range(ensemble.class_count))
    return values.astype(object) if values.dtype.kind == "U" else values


def _add_link(emit: Builder, ensemble: Ensemble, scores: str) -> str:
    output = ensemble.output
    for operator, number, neutral in (
        ("Div", output.divisor, 1),
        ("Mul", output.scale, 1),
        ("Add", output.shift, 0),
    ):
        if number != neutral:
            scores = emit(operator, scores, number)
    return LINKS[output.link](emit, scores, ensemble.output_count)


def _add_class_index(emit: Builder, label: LabelRule, scores: str) -> str:
    if label.rule == "argmax":
        return emit("ArgMax", scores, axis=1)
    threshold = floor_to_float32(label.cut) if emit.precision == "float32" else label.cut
    return emit.add_cast(emit("Greater", scores, threshold), np.int64)


def _make_info(name: str, dtype: DTypeLike, column_count: int) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, ["rows", column_count])


def _make_metadata(ensemble: Ensemble) -> dict[str, str]:
    """Return the metadata that a caller needs to build the input matrix."""
    inputs = ensemble.inputs
    features = inputs.features
    metadata = {
        "feature_names": [feature.name for feature in features if inputs.named],
        "categories": {item.name: item.categories for item in features if item.categories},
        "unseen_codes": {item.name: item.unseen_code for item in features if item.unseen == "code"},
        "none_codes": {
            item.name: item.none_code for item in features if item.none in ("code", "category")
        },
        "unplaced_categories": inputs.unplaced_categories,
    }
    return {key: json.dumps(value) for key, value in metadata.items() if value}
