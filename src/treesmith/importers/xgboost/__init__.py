"""XGBoost: JSON and UBJSON models, and fitted objects. The module `dumps` reads dumps."""

from dataclasses import replace
from typing import Any

import numpy as np

from treesmith.errors import ModelError
from treesmith.importers.overrides import get_package, reject_overrides
from treesmith.importers.validation import check_fitted
from treesmith.importers.xgboost.document import (
    Document,
    WrapperState,
    read_attributes,
    read_document,
)
from treesmith.importers.xgboost.objectives import ABOVE_HALF
from treesmith.importers.xgboost.translate import translate_model
from treesmith.model.ensemble import Ensemble
from treesmith.options import LoadOptions


def from_bytes(content: bytes, options: LoadOptions) -> Ensemble:
    return from_document(read_document(content), options)


def from_object(model: Any, options: LoadOptions) -> Ensemble:
    """Convert a Booster or one of the scikit-learn wrappers."""
    if hasattr(model, "save_raw"):
        document = read_document(_serialize_booster(model))
        return translate_model(document, options, stops_at_best=False)
    if not hasattr(model, "get_booster"):
        raise ModelError(
            f"an XGBoost {type(model).__name__} is not a model; pass a Booster or an estimator"
        )
    check_fitted(model, model.__sklearn_is_fitted__())
    reject_overrides(model.get_booster())
    library_class = next(cls for cls in type(model).__mro__ if get_package(cls) == "xgboost")
    wrapper = WrapperState(
        class_name=library_class.__name__,
        missing=model.missing,
        classes=np.asarray(getattr(model, "classes_", ())).tolist(),
    )
    return from_document(read_document(_serialize_booster(model.get_booster())), options, wrapper)


def _serialize_booster(booster: Any) -> bytes:
    try:
        return bytes(booster.save_raw(raw_format="ubj"))
    except ValueError as error:  # The base class of XGBoostError.
        raise ModelError(
            f"XGBoost cannot save this Booster ({error!s:.200}); pass a fitted model"
        ) from error


def from_document(
    document: Document, options: LoadOptions, wrapper: WrapperState | None = None
) -> Ensemble:
    wrapper = wrapper or read_attributes(document).wrapper
    # Only the wrappers stop at the best iteration. A Booster uses every tree.
    if wrapper is None:
        return translate_model(document, options, stops_at_best=False)
    if wrapper.missing is not None:
        options = {"missing": float(wrapper.missing), **options}
    ensemble = translate_model(document, options, stops_at_best=True)
    label = ensemble.label
    if label is None and wrapper.kind == "classifier":
        label = ABOVE_HALF
    if label and len(wrapper.classes) == (ensemble.class_count or 2):
        label = replace(label, classes=tuple(wrapper.classes))
    return replace(ensemble, label=label, origin=replace(ensemble.origin, estimator=wrapper.kind))
