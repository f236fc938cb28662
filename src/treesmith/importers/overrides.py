"""Detects objects that override their library's prediction methods."""

from treesmith.errors import ModelError

LIBRARY_PACKAGES = (
    *("xgboost", "lightgbm", "catboost", "_catboost"),
    *("sklearn", "imblearn", "treesmith"),
)
PREDICTION_METHODS = (
    *("predict", "predict_proba", "predict_log_proba", "inplace_predict"),
    *("decision_function", "score_samples", "apply"),
    *("_predict", "_predict_proba", "_raw_predict", "_decision_function"),
)


def reject_overrides(model: object) -> None:
    """Reject a library's model whose subclass or instance overrides a prediction method.

    Such a method may transform rows or scores in a way that the trees do not record.
    """
    classes = type(model).__mro__
    library_classes = [cls for cls in classes if get_package(cls) in LIBRARY_PACKAGES]
    if all(vars(cls).keys().isdisjoint(PREDICTION_METHODS) for cls in library_classes):
        return  # Not a library's model, which the importer reports.
    for method in PREDICTION_METHODS:
        owner = next((cls for cls in classes if method in vars(cls)), None)
        if method in getattr(model, "__dict__", ()):
            override = f"an attribute of this {type(model).__name__}"
        elif owner and owner not in library_classes:
            override = owner.__name__
        else:
            continue
        raise ModelError(
            f"{override} replaces the {method} method of {library_classes[0].__name__}, so the "
            "trees may not determine what it predicts; pass the library's own class or its saved "
            "file, and apply the rest of that method yourself"
        )


def get_package(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]
