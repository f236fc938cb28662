"""CatBoost: `.cbm` files, JSON exports and fitted models."""

from dataclasses import replace
from typing import Any

import numpy as np

from treesmith.errors import ModelError
from treesmith.importers.catboost import cbm, features, json_export, metadata
from treesmith.importers.catboost.stored import StoredModel
from treesmith.importers.catboost.trees import read_trees
from treesmith.importers.options import select_round_count
from treesmith.importers.validation import check_fitted
from treesmith.model.arrays import check_model
from treesmith.model.ensemble import Aggregation, Ensemble, Output
from treesmith.model.signature import Origin
from treesmith.options import LoadOptions


def from_bytes(content: bytes, options: LoadOptions) -> Ensemble:
    read = cbm.read_cbm if content.startswith(cbm.MAGIC) else json_export.read_json
    return _translate_model(read(content), options)


def from_object(model: Any, options: LoadOptions) -> Ensemble:
    if not hasattr(model, "is_fitted"):
        raise ModelError(f"a {type(model).__name__} is not a model; pass a fitted CatBoost model")
    check_fitted(model, model.is_fitted())
    is_classifier = any(cls.__name__ == "CatBoostClassifier" for cls in type(model).__mro__)
    return _translate_model(cbm.read_cbm(bytes(model._serialize_model())), options, is_classifier)


def _translate_model(
    model: StoredModel, options: LoadOptions, is_classifier: bool = False
) -> Ensemble:
    stored, bias = model.trees, model.bias
    check_model(bias.shape == stored.values.shape[1:], f"its bias has {bias.size} values")
    rounds = select_round_count(options, len(stored.sizes))
    outputs = metadata.read_outputs(model.info, len(bias), is_classifier)
    if outputs.indices and outputs.label and outputs.label.classes:
        # CatBoost gives a score of -inf to a class without training rows.
        class_count = len(outputs.label.classes)
        values, bias = np.zeros((len(stored.values), class_count)), np.full(class_count, -np.inf)
        values[:, outputs.indices], bias[outputs.indices] = stored.values, model.bias
        stored = replace(stored, values=values)
    conditions = features.read_conditions(model)
    version, loss = metadata.read_version(model.info), metadata.read_loss(model.info)
    return Ensemble(
        inputs=features.read_inputs(model, conditions.key_tables),
        signals=conditions.signals,
        trees=read_trees(stored, conditions, rounds),
        aggregation=Aggregation(
            "float64", np.zeros(len(bias)), scale=model.scale, bias=bias if bias.any() else None
        ),
        output=Output(outputs.link),
        label=outputs.label,
        origin=Origin("CatBoost", version, loss, rounds, len(stored.sizes)),
        key_tables=conditions.key_tables,
    )
