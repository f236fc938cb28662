"""A small ensemble of each kind that an edge build treats differently."""

from dataclasses import replace

import numpy as np

from tests.support.random_models import generate_ensemble, with_statistics
from treesmith.model.boundary_inputs import generate_boundary_inputs
from treesmith.model.ensemble import LabelRule, Output
from treesmith.model.signals import (
    Category,
    Number,
)

ARGMAX = LabelRule("argmax", "prediction")
ABOVE = LabelRule("above", "prediction", 0.5)


def replace_stages(ensemble, **stages):
    """`replace_stages(model, inputs={"named": False})` replaces fields within stages."""
    return replace(
        ensemble,
        **{name: replace(getattr(ensemble, name), **fields) for name, fields in stages.items()},
    )


def generate_numeric(scale=1, **settings):
    """Only ordinary numeric splits, with thresholds spread by `scale`."""
    model = generate_ensemble(**settings)
    signals = tuple(Number(signal.feature) for signal in model.signals)
    threshold = np.nan_to_num(model.trees.threshold, posinf=1, neginf=-1) * scale
    return replace_stages(replace(model, signals=signals), trees={"threshold": threshold})


def generate_forest(classes=3, **settings):
    label = LabelRule("argmax", "raw")
    model = generate_numeric(
        20, outputs=classes, vector=True, precision="float64", label=label, **settings
    )
    probabilities = np.floor(np.abs(model.trees.value) * 1.5) + np.eye(classes)[0] / 4
    return replace_stages(
        model,
        trees={"value": probabilities / probabilities.sum(axis=1, keepdims=True)},
        aggregation={"start": np.zeros(classes), "divisor": 20.0, "hidden": int(classes == 2)},
    )


def generate_isolation_forest():
    model = generate_ensemble(precision="float64", label=LabelRule("above", "raw"))
    stage = {"divisor": -7.3, "curve": "exp2", "scale": -1.0, "bias": [0.9]}
    return replace_stages(model, aggregation=stage)


def generate_hashed():
    """Statistics, and sets of hashes."""
    model = with_statistics(generate_ensemble(3, categories=5, precision="float64"))
    members = np.array([-7, 12, 2**31 - 1, -(2**31), 1284790409], float)
    return replace(
        replace_stages(model, trees={"set_values": members[model.trees.set_values.astype(int)]}),
        signals=(*model.signals[:6], *map(Category, (7, 7, 8))),
    )


def generate_scaled(precision):
    model = generate_ensemble(outputs=2, precision=precision, label=ABOVE)
    model = replace_stages(model, aggregation={"divisor": 3.0, "scale": 0.7, "bias": [0.1, -0.3]})
    return replace(model, output=Output("sigmoid", 7.0, 1.3, 0.2))


ADDITIVE_MODELS = {
    "numbers": generate_numeric(30),
    "few thresholds": generate_numeric(30, features=40, thresholds=3),
    "missing and zero band": generate_ensemble(1, precision="float64"),
    "sets": generate_ensemble(2, categories=20, link="sigmoid", label=ABOVE),
    "softmax": generate_ensemble(3, outputs=3, link="softmax", label=ARGMAX),
    "oblivious": generate_ensemble(4, oblivious=True, categories=6, outputs=2, vector=True),
    "wide tables": generate_ensemble(5, trees=6, leaves=700, features=1, thresholds=2000),
    "no splits": generate_ensemble(6, leaves=1),
    "forest": generate_forest(),
    "forest of many classes": generate_forest(20, trees=9, thresholds=3),
    "binary forest": replace_stages(generate_forest(2), inputs={"accepts_missing": False}),
    "scaled": generate_scaled("float32"),
    "hashed": generate_hashed(),
}
FLOAT_ONLY_MODELS = {
    "linear": generate_ensemble(7, linear=True, precision="float64", outputs=2, link="rising"),
    "linear float32": generate_ensemble(8, linear=True, link="softplus"),
    "median": generate_ensemble(9, method="median", precision="float64", link="exp"),
    "min": replace_stages(generate_ensemble(10, method="min"), aggregation={"start": [np.inf]}),
    "max": generate_ensemble(11, method="max", outputs=3, vector=True, link="sorted", label=ARGMAX),
    "isolation forest": generate_isolation_forest(),
}
MODELS = ADDITIVE_MODELS | FLOAT_ONLY_MODELS

WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"]


def generate_rows(ensemble, count, input_type="float32"):
    """Rows that `input_type` holds, beside the model's thresholds. Not the self-check's."""
    if "float" in input_type:
        return generate_boundary_inputs(ensemble, count, input_type, seed=1)
    rows = generate_boundary_inputs(ensemble, count, seed=1)
    limits = np.iinfo(input_type)
    integers = np.clip(np.nan_to_num(rows.round()), limits.min, limits.max)
    return np.where(
        [feature.kind == "hashed" for feature in ensemble.inputs.features], rows, integers
    )
