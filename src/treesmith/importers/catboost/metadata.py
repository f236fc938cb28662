"""Reads the loss, link function and classes from a CatBoost model's metadata."""

import math
import re
from dataclasses import dataclass
from typing import Any

from msgspec import Struct, field

from treesmith.importers.parsing import Int32, decode_python_json
from treesmith.importers.validation import check_size, convert_field
from treesmith.model.arrays import check_model
from treesmith.model.ensemble import LabelRule
from treesmith.model.signature import Value

BINARY_LOSSES = ("Logloss", "CrossEntropy", "Focal")
MULTICLASS_LINKS = {"MultiClass": "softmax", "MultiClassOneVsAll": "sigmoid"}
MULTILABEL_LOSSES = ("MultiLogloss", "MultiCrossEntropy")
REGRESSION_LINKS = {"Poisson": "exp", "Tweedie": "exp", "RMSEWithUncertainty": "mean_and_variance"}
UNNAMED_LOSSES = ("", "PythonUserDefinedPerObject", "PythonUserDefinedMultiTarget")
LABEL_TYPES: dict[str, type[Value]] = {"Integer": int, "Float": float, "Boolean": bool}


class Loss(Struct):
    type: str = ""


class ClassParameters(Struct):
    class_names: list[Value] | None = None
    classes_count: Int32 = 0
    class_to_label: list[int | float] | None = None
    class_label_type: str = ""


class CategoryParameters(Struct):
    one_hot_max_size: Int32 | None = None


class TrainingParameters(Struct):
    cat_feature_params: CategoryParameters = field(default_factory=CategoryParameters)
    loss_function: Loss | None = None
    data_processing_options: ClassParameters = field(default_factory=ClassParameters)


@dataclass(frozen=True)
class Outputs:
    link: str = "identity"
    label: LabelRule | None = None
    indices: list[int] | None = None
    """The class index of each stored output, if some declared classes had no training rows."""


def read_loss(info: dict[str, Any]) -> str:
    loss = _read_section(info, "params", TrainingParameters).loss_function
    return (loss or _read_section(info, "loss_function", Loss)).type


def read_one_hot_max_size(info: dict[str, Any]) -> int | None:
    return _read_section(info, "params", TrainingParameters).cat_feature_params.one_hot_max_size


def read_version(info: dict[str, Any]) -> str:
    match = re.search(r"tags/v([\d.]+)", str(info.get("catboost_version_info")))
    return match[1] if match else ""


def read_outputs(info: dict[str, Any], output_count: int, is_classifier: bool) -> Outputs:
    loss = read_loss(info)
    section = next((key for key in ("class_params", "multiclass_params") if info.get(key)), None)
    if section:
        parameters = _read_section(info, section, ClassParameters)
    else:
        # Older files, and classifiers with a Python loss, store their classes only here.
        parameters = _read_section(info, "params", TrainingParameters).data_processing_options
    if loss in UNNAMED_LOSSES and (section or is_classifier or _read_classes(parameters)):
        loss = "Logloss" if output_count == 1 else "MultiClass"
    if loss in MULTILABEL_LOSSES:
        return Outputs("sigmoid", LabelRule("above", "raw", _read_threshold(info), (0, 1)))
    if loss in BINARY_LOSSES:
        check_model(output_count == 1, f"it has {output_count} outputs for the binary loss {loss}")
        classes = _read_classes(parameters) or (0, 1)
        # A model trained on one class predicts it for every score.
        classes = classes * 2 if len(classes) == 1 else classes
        return Outputs("sigmoid", LabelRule("above", "raw", _read_threshold(info), classes))
    if loss in MULTICLASS_LINKS:
        classes = _read_classes(parameters) or tuple(range(output_count))
        indices = list(range(output_count))
        if parameters.class_to_label and (parameters.class_names or parameters.classes_count):
            indices = convert_field(parameters.class_to_label, list[int], "class_to_label")
        is_valid = len(set(indices) & set(range(len(classes)))) == len(indices) == output_count
        check_model(is_valid, f"class_to_label does not map {output_count} outputs to classes")
        label = LabelRule("argmax", "raw", classes=classes)
        in_order = indices == list(range(len(classes)))
        return Outputs(MULTICLASS_LINKS[loss], label, None if in_order else indices)
    return Outputs(REGRESSION_LINKS.get(loss, "identity"))


def _read_section[T](info: dict[str, Any], key: str, section_type: type[T]) -> T:
    """Read a section, which is JSON text in the binary format and an object in the export."""
    section = info.get(key) or {}
    if isinstance(section, str):
        return decode_python_json(section, section_type, key)
    return convert_field(section, section_type, key)


def _read_classes(parameters: ClassParameters) -> tuple[Value, ...]:
    check_size(1, parameters.classes_count or 1)
    names = parameters.class_names or range(parameters.classes_count) or parameters.class_to_label
    if label_type := LABEL_TYPES.get(parameters.class_label_type):
        return tuple(convert_field(name, label_type, "class label") for name in names or ())
    return tuple(names or ())


def _read_threshold(info: dict[str, Any]) -> float:
    probability = convert_field(info.get("binclass_probability_threshold", 0.5), float, "threshold")
    check_model(0 <= probability <= 1, f"its probability threshold {probability} is outside 0..1")
    if probability in (0, 1):
        return math.inf if probability else -math.inf
    return 0.0 - math.log(1 / probability - 1)
