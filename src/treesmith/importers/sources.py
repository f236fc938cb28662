"""Detects a model's source library: from a file's content, or from an object's class."""

import re
from dataclasses import dataclass

from treesmith.errors import ModelError
from treesmith.importers.overrides import get_package
from treesmith.importers.validation import check_fitted
from treesmith.model.ensemble import Ensemble


@dataclass(frozen=True)
class Importer:
    title: str
    module: str
    """It defines `from_bytes(content, options)` or `from_object(model, options)`."""
    options: tuple[str, ...] = ()
    """The load options that apply, besides COMMON_OPTIONS."""


XGBOOST = Importer("an XGBoost model", "treesmith.importers.xgboost", ("rounds", "missing"))
XGBOOST_DUMP = Importer(
    "an XGBoost dump",
    "treesmith.importers.xgboost.dumps",
    ("rounds", "missing", "config", "objective", "base_score", "booster", "tree_count"),
)
XGBOOST_LEGACY = Importer(
    "an XGBoost legacy binary model", "treesmith.importers.xgboost.legacy", XGBOOST.options
)
LIGHTGBM = Importer("a LightGBM model", "treesmith.importers.lightgbm", ("rounds",))
LIGHTGBM_FOLDS = Importer(
    "a LightGBM CVBooster", "treesmith.importers.lightgbm.folds", ("rounds", "weights")
)
CATBOOST = Importer("a CatBoost model", "treesmith.importers.catboost", ("rounds",))
SKLEARN = Importer("a scikit-learn model", "treesmith.importers.sklearn", ("rounds",))
ONNX = Importer("an ONNX model", "treesmith.importers.onnx")
SAVED = Importer("a treesmith model", "treesmith.importers.saved")
SKOPS = Importer("a skops archive", "treesmith.importers.archives", (*XGBOOST.options, "weights"))
PICKLE = Importer("a pickle", "treesmith.importers.archives", SKOPS.options)

MLFLOW_FILENAME = "MLmodel"

# Order matters: XGBoost's and LightGBM's wrappers are scikit-learn estimators too.
_PACKAGES = {
    "xgboost": XGBOOST,
    "lightgbm": LIGHTGBM,
    "catboost": CATBOOST,
    "sklearn": SKLEARN,
    "onnx": ONNX,
}

# Each format's leading bytes, and its importer or an error message. The first match applies.
_SIGNATURES: tuple[tuple[bytes, Importer | str], ...] = (
    (rb"\s*\Z", "the file is empty; save the model again"),
    (rb"\x89treesmith", SAVED),
    (rb"CBM1", CATBOOST),
    (rb"(\0\0..)?binf|CONFIG-offset:|\0\x05_(cls|reg)_", XGBOOST_LEGACY),
    (rb"(\0\0..)?.{137}\0{7}(reg|binary|multi|rank|count|survival):", XGBOOST_LEGACY),
    (rb"\s*tree[ \t]*[\r\n]", LIGHTGBM),
    (rb"\{[LlIUi#$]", XGBOOST),
    (rb"\s*(booster\[\d+\]|0:\[|0:leaf=|bias:)", XGBOOST_DUMP),
    (rb'\s*\[\s*("(0:|bias:|\s*\{)|\{\s*"(nodeid|bias|children)")', XGBOOST_DUMP),
    (rb"bs64", "this is XGBoost's base64 format; decode what follows bs64, and pass the result"),
    (rb"\x80[\x02-\x05]|c[\w.]+\n[\w.]+\n|ZF0x", PICKLE),
    (rb"PK\x03\x04", SKOPS),
    # joblib's compressors
    (rb"\x1f\x8b|BZh|\xfd7zXZ|\x5d\0\0", PICKLE),
    (rb"\x28\xb5\x2f\xfd|\x04\x22\x4d\x18|\x78[\x01\x5e\x9c\xda]", PICKLE),
    (
        rb"\x7fELF|\xcf\xfa\xed\xfe|\xca\xfe\xba\xbe|MZ\x90",
        "this is a built library, which holds no model to convert; pass the model file that it "
        "was built from, or open it with treesmith.Predictor",
    ),
    (rb"\xff\xfe|\xfe\xff", "this file is UTF-16 text; save it as UTF-8"),
    (rb"version https://git-lfs", "this is a Git LFS pointer, not the model; run `git lfs pull`"),
    (rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]", ONNX),
)  # fmt: skip

_JSON_KEYS = {
    b"learner": XGBOOST,
    b"tree_info": LIGHTGBM,
    b"num_tree_per_iteration": LIGHTGBM,
    b"boosters": LIGHTGBM_FOLDS,
    b"features_info": CATBOOST,
    b"oblivious_trees": CATBOOST,
    b"model_info": CATBOOST,
    b"ctr_data": CATBOOST,
}


def detect_content_source(content: bytes) -> Importer:
    for pattern, result in _SIGNATURES:
        if re.match(pattern, content, re.DOTALL):
            if isinstance(result, str):
                raise ModelError(result)
            return result
    if re.match(rb"\s*\{", content) and (
        key := re.search(rb'"(%b)"\s*:' % b"|".join(_JSON_KEYS), content)
    ):
        return _JSON_KEYS[key[1]]
    raise ModelError(
        "this is not a model that treesmith reads; pass a file saved by XGBoost, LightGBM, "
        "CatBoost, ONNX, skops or treesmith, or an MLflow model directory"
    )


def detect_object_source(model: object) -> Importer:
    if isinstance(model, type):
        raise ModelError(f"{model.__name__} is a class; pass a fitted instance of it")
    if isinstance(getattr(model, "ensemble_", model), Ensemble):
        return SAVED
    packages = set(map(get_package, type(model).__mro__))
    check_fitted(model, "treesmith" not in packages or not hasattr(model, "fit"))
    for package, importer in _PACKAGES.items():
        if package in packages:
            return importer
    raise ModelError(
        f"cannot read a model from an object of type {type(model).__name__}; pass a model file's "
        "path, or a fitted XGBoost, LightGBM, CatBoost or scikit-learn model"
    )
