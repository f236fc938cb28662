"""LightGBM: model text, `dump_model` JSON, and fitted objects."""

import re
from dataclasses import replace
from typing import Any

from treesmith.errors import ModelError
from treesmith.importers.lightgbm.dumps import read_dump
from treesmith.importers.lightgbm.text import read_text
from treesmith.importers.lightgbm.translate import translate_model
from treesmith.importers.overrides import reject_overrides
from treesmith.importers.validation import check_fitted
from treesmith.model.ensemble import Ensemble, LabelRule
from treesmith.options import LoadOptions


def from_bytes(content: bytes, options: LoadOptions) -> Ensemble:
    read = read_dump if re.match(rb"\s*\{", content) else read_text
    return translate_model(read(content), options)


def from_object(model: Any, options: LoadOptions) -> Ensemble:
    """Convert a Booster or one of the scikit-learn wrappers."""
    booster = model
    if hasattr(model, "get_params") and hasattr(model, "fit"):
        check_fitted(model, model.__sklearn_is_fitted__())
        booster = model.booster_
        reject_overrides(booster)
        if model.get_params().get("pred_early_stop"):
            raise ModelError(
                "pred_early_stop makes LightGBM skip trees per row, which treesmith does not "
                "reproduce; call set_params(pred_early_stop=False)"
            )
    if not hasattr(booster, "model_to_string"):
        raise ModelError(
            f"a LightGBM {type(model).__name__} is not a model; pass a Booster or an estimator"
        )
    stored = read_text(booster.model_to_string(num_iteration=-1).encode())
    if hasattr(booster, "train_set") and "sigmoid" in booster.params:
        # A booster that still has its training set uses more digits than it serializes.
        exact = f"sigmoid:{float(booster.params['sigmoid'])!r}"
        objective = stored.header.get("objective", "")
        stored.header["objective"] = re.sub(r"sigmoid:\S+", exact, objective)
    best_rounds = booster.best_iteration
    best_rounds = min(best_rounds, stored.rounds) if best_rounds > 0 else None
    ensemble = translate_model(stored, options, best_rounds)
    # With a custom objective, LightGBM predicts no labels either.
    if not hasattr(model, "classes_") or ensemble.origin.objective == "custom":
        return ensemble
    classes = tuple(model.classes_.tolist())
    if len(classes) == 1:
        classes *= 2  # A model trained on one class predicts it for every score.
    label = ensemble.label or LabelRule("above", "prediction", 0.5)
    return replace(ensemble, label=replace(label, classes=classes))
