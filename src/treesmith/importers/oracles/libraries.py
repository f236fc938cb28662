"""The single-threaded prediction call of each source library."""

import copy
import json
from collections.abc import Mapping
from functools import partial
from itertools import islice
from tempfile import NamedTemporaryFile
from types import ModuleType
from typing import Any

import numpy as np

from treesmith.importers.catboost.cbm import MAGIC
from treesmith.importers.oracles.base import (
    MAX_FINITE_INPUT,
    POWER_TOLERANCE,
    NoOracleError,
    Oracle,
)
from treesmith.importers.raw_columns import decode_hashes
from treesmith.model import reference
from treesmith.model.arrays import Array
from treesmith.model.ensemble import Ensemble

ONNX_TOLERANCE = 1e-5


def _clip_infinities(rows: Array) -> Array:
    return np.clip(rows, -MAX_FINITE_INPUT, MAX_FINITE_INPUT)


def create_xgboost_oracle(
    xgboost: ModuleType, model: Any, ensemble: Ensemble, missing: float | None
) -> Oracle:
    if isinstance(model, bytes):
        booster = xgboost.Booster(model_file=bytearray(model))
        stored_missing = json.loads(booster.attr("scikit_learn") or "{}").get("missing")
    else:
        booster = (model.get_booster() if hasattr(model, "get_booster") else model).copy()
        stored_missing = getattr(model, "missing", None)
    booster.set_param({"nthread": 1})
    missing = next(float(value) for value in (missing, stored_missing, np.nan) if value is not None)
    is_linear = ensemble.trees.linear is not None
    rounds = 0 if is_linear else ensemble.origin.rounds
    arguments = {"iteration_range": (0, rounds), "validate_features": False}
    title = f"XGBoost {xgboost.__version__}"
    if is_linear or b"weight_drop" in booster.save_raw("ubj"):
        score = partial(booster.predict, output_margin=True, **arguments)
        make_matrix = partial(xgboost.DMatrix, missing=missing, nthread=1)
        return Oracle(title, score, make_matrix, _clip_infinities)
    score = partial(booster.inplace_predict, predict_type="margin", missing=missing, **arguments)
    return Oracle(title, score)


def create_lightgbm_oracle(lightgbm: ModuleType, model: Any, ensemble: Ensemble) -> Oracle:
    if isinstance(model, bytes):
        if model.lstrip().startswith(b"{"):
            raise NoOracleError("LightGBM cannot read its own JSON dumps")
        # LightGBM locates trees by tree_sizes, and aborts if line endings have changed the sizes.
        lines = model.decode(errors="replace").replace("\r\n", "\n").split("\n")
        text = "\n".join(line for line in lines if not line.startswith("tree_sizes="))
        model = lightgbm.Booster(model_str=text)
    booster = getattr(model, "booster_", model)
    arguments = {"num_iteration": ensemble.origin.rounds, "num_threads": 1, "verbose": -1}
    score = partial(booster.predict, raw_score=True, **arguments)
    return Oracle(f"LightGBM {lightgbm.__version__}", score)


def create_catboost_oracle(
    catboost: ModuleType, model: Any, ensemble: Ensemble, texts: Mapping[int, str]
) -> Oracle:
    if isinstance(model, bytes):
        with NamedTemporaryFile() as file:
            file.write(model)
            file.flush()
            file_format = "cbm" if model.startswith(MAGIC) else "json"
            model = catboost.CatBoost().load_model(file.name, file_format)
    hashed = [index for index, item in enumerate(ensemble.inputs.features) if item.kind == "hashed"]

    def prepare_rows(rows: Array) -> Array:
        if not hashed:
            return rows
        cells = rows.astype(object)
        cells[:, hashed] = decode_hashes(rows[:, hashed], texts)
        return cells

    arguments = {"ntree_end": ensemble.origin.rounds, "thread_count": 1}
    score = partial(catboost.CatBoost.predict, model, prediction_type="RawFormulaVal", **arguments)
    return Oracle(f"CatBoost {catboost.__version__}", score, prepare_rows)


def create_sklearn_oracle(sklearn: ModuleType, model: Any, ensemble: Ensemble) -> Oracle:
    inputs, origin = ensemble.inputs, ensemble.origin
    model = copy.copy(model)
    if hasattr(model, "n_jobs"):
        model.n_jobs = 1
    # Only a private method gives the raw score of a HistGradientBoostingRegressor with a link.
    regressor_method = "predict" if ensemble.output.link == "identity" else "_raw_predict"
    methods = ("decision_function", "predict_proba", regressor_method)
    method = next(name for name in methods if hasattr(model, name))

    def score_rows(rows: Any) -> Array:
        if origin.rounds and origin.rounds != origin.stored_rounds:
            name = "_staged_raw_predict" if method[0] == "_" else f"staged_{method}"
            staged = getattr(model, name)
            return next(islice(staged(rows), origin.rounds - 1, None))
        return getattr(model, method)(rows)[..., slice(ensemble.aggregation.hidden, None)]

    def prepare_rows(rows: Array) -> Any:
        features = enumerate(inputs.features)
        categorical = {index: item.categories for index, item in features if item.categories}
        cells = rows.astype(object) if categorical else rows
        for index, categories in categorical.items():
            by_code = dict(enumerate(categories))
            codes = reference.cast_feature(inputs, index, rows[:, index]).tolist()
            cells[:, index] = [by_code.get(code, np.nan) for code in codes]
        if not inputs.named:
            return cells
        import pandas

        frame = pandas.DataFrame(cells, columns=[feature.name for feature in inputs.features])
        numeric = [name for index, name in enumerate(frame) if index not in categorical]
        return frame.astype(dict.fromkeys(numeric, rows.dtype))

    tolerance = POWER_TOLERANCE if ensemble.aggregation.curve != "none" else 0.0
    title = f"scikit-learn {sklearn.__version__}"
    return Oracle(title, score_rows, prepare_rows, _clip_infinities, tolerance=tolerance)


def create_onnx_oracle(onnxruntime: ModuleType, model: Any, ensemble: Ensemble) -> Oracle:
    from treesmith.importers.onnx.session import ScoreSession

    content = model if isinstance(model, bytes) else model.SerializeToString()
    session = ScoreSession(onnxruntime, content)
    methods = session.score_rows, session.prepare_rows, session.clamp_rows
    return Oracle(f"ONNX Runtime {onnxruntime.__version__}", *methods, "prediction", ONNX_TOLERANCE)
