"""MLflow model directories, read as MLflow's pyfunc loader reads them, without importing MLflow."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from treesmith.errors import ModelError
from treesmith.files import read_bytes
from treesmith.importers.archives.mlflow_signature import Signature, apply_signature
from treesmith.importers.archives.pickles import build_untrusted_error
from treesmith.importers.sources import MLFLOW_FILENAME
from treesmith.importers.xgboost.objectives import ABOVE_HALF
from treesmith.model.ensemble import Ensemble, Output
from treesmith.options import LoadOptions

FLAVORS = ("sklearn", "xgboost", "lightgbm", "catboost")
_XGBOOST_BOOSTER = "xgboost.core.Booster"
_XGBOOST_ESTIMATOR_KINDS = {
    "xgboost.sklearn.XGBModel": "regressor",
    "xgboost.sklearn.XGBRegressor": "regressor",
    "xgboost.sklearn.XGBRFRegressor": "regressor",
    "xgboost.sklearn.XGBClassifier": "classifier",
    "xgboost.sklearn.XGBRFClassifier": "classifier",
    "xgboost.sklearn.XGBRanker": "ranker",
}

ImportContent = Callable[[bytes, LoadOptions], Ensemble]


class _Flavor(msgspec.Struct):
    """The keys that affect loading or prediction, of any flavor."""

    data: str | None = None
    pickled_model: str | None = None
    code: str | None = None
    model_class: str = _XGBOOST_BOOSTER
    model_type: str = ""
    save_format: str = "cbm"
    loader_module: str | None = None
    predict_fn: str = "predict"


class _Metadata(msgspec.Struct):
    flavors: dict[str, dict[str, object]]
    signature: Signature | None = None


@dataclass(frozen=True)
class ModelDirectory:
    flavor_name: str
    flavor: _Flavor
    signature: Signature
    model_path: Path
    code_paths: tuple[Path, ...]
    method: str
    """The pyfunc flavor's `predict_fn`."""

    @contextmanager
    def open_model(self) -> Iterator[bytes]:
        """Yield the model file's content. Meanwhile a pickle can import the directory's code."""
        entries = [str(path) for path in self.code_paths]
        sys.path[:0] = entries
        try:
            yield read_bytes(self.model_path)
        finally:
            for entry in entries:
                sys.path.remove(entry)


def from_directory(path: Path, options: LoadOptions, import_content: ImportContent) -> Ensemble:
    """`import_content` imports a model file of any format."""
    directory = read_directory(path, options)
    flavor = directory.flavor
    with directory.open_model() as content:
        if directory.flavor_name == "xgboost":
            ensemble = _import_xgboost(content, flavor.model_class, options, import_content)
        else:
            ensemble = import_content(content, options)
    if directory.flavor_name == "catboost" and flavor.model_type in ("CatBoost", "CatBoostRanker"):
        # The `predict` of these classes returns raw scores, whatever the loss function.
        ensemble = replace(ensemble, output=Output("identity"), label=None)
    is_booster = directory.flavor_name in ("xgboost", "lightgbm") and flavor.model_class.endswith(
        ".Booster"
    )
    origin = replace(ensemble.origin, mlflow_method="booster" if is_booster else directory.method)
    return apply_signature(replace(ensemble, origin=origin), directory.signature)


def read_directory(path: Path, options: LoadOptions) -> ModelDirectory:
    """Read and validate the MLmodel file."""
    if not (path / MLFLOW_FILENAME).exists():
        raise ModelError(
            f"this is a directory without an {MLFLOW_FILENAME} file; pass a model file, or an "
            "MLflow model directory"
        )
    name, flavor, pyfunc, signature = _parse_metadata(read_bytes(_resolve(path, MLFLOW_FILENAME)))
    if pyfunc.predict_fn not in ("predict", "predict_proba"):
        raise ModelError(
            f"pyfunc_predict_fn is {pyfunc.predict_fn!r:.60}, and treesmith computes only predict "
            "and predict_proba; pass the model file in this directory"
        )
    # Only this flavor passes the default parameters on to the library.
    if name == "xgboost" and signature.params not in (None, "[]"):
        raise ModelError(
            f"the signature has params {signature.params!r:.200}, which MLflow passes to XGBoost's "
            "predict; pass the model file in this directory, with options such as rounds"
        )
    if name == "catboost" and flavor.save_format not in ("cbm", "json"):
        raise ModelError(f"save_format is {flavor.save_format!r:.60}; log the model as cbm")
    code_names = sorted({code for code in (flavor.code, pyfunc.code) if code})
    if code_names and not options.get("trust_pickle"):
        raise build_untrusted_error(
            f"MLflow loads this model with the Python code in {code_names[0]!r:.60}"
        )
    if (filename := flavor.pickled_model if name == "sklearn" else flavor.data) is None:
        raise ModelError(f"the {name} flavor names no model file; log the model again")
    code_paths = tuple(_resolve(path, code, is_directory=True) for code in code_names)
    return ModelDirectory(
        name, flavor, signature, _resolve(path, filename), code_paths, pyfunc.predict_fn
    )


def _parse_metadata(content: bytes) -> tuple[str, _Flavor, _Flavor, Signature]:
    """Return the library's flavor with its name, the pyfunc flavor, and the signature."""
    import yaml

    try:
        metadata = msgspec.convert(yaml.safe_load(content), _Metadata)
        pyfunc = msgspec.convert(metadata.flavors.get("python_function", {}), _Flavor)
        flavors = {
            name: msgspec.convert(metadata.flavors[name], _Flavor)
            for name in FLAVORS
            if name in metadata.flavors
        }
    # PyYAML's constructors let built-in exceptions through, as for the date 2026-13-01.
    except (yaml.YAMLError, ValueError, AttributeError, LookupError, RecursionError) as error:
        raise ModelError(
            f"its {MLFLOW_FILENAME} file is malformed ({error!s:.200}); log the model again"
        ) from error
    for name, flavor in flavors.items():
        if pyfunc.loader_module in (None, f"mlflow.{name}"):
            return name, flavor, pyfunc, metadata.signature or Signature()
    raise ModelError(
        f"this MLflow model has the flavors {sorted(metadata.flavors)!s:.200} and the "
        f"loader_module {pyfunc.loader_module!r:.60}; log the tree model itself, with one of the "
        f"flavors {', '.join(FLAVORS)}"
    )


def _resolve(directory: Path, name: str, *, is_directory: bool = False) -> Path:
    """Resolve `name`, which must stay inside `directory` after following symbolic links."""
    try:
        path = (directory / name).resolve()
        is_inside = path.is_relative_to(directory.resolve())
    except OSError, ValueError:
        is_inside = False
    if not is_inside:
        raise ModelError(f"{name!r:.200} is outside the model's directory; copy it there")
    if not (path.is_dir() if is_directory else path.is_file()):
        raise ModelError(f"{name!r:.200} is missing from the model's directory; copy all of it")
    return path


def _import_xgboost(
    content: bytes, model_class: str, options: LoadOptions, import_content: ImportContent
) -> Ensemble:
    """MLflow loads the file into `model_class`, whichever class the file itself records."""
    kind = _XGBOOST_ESTIMATOR_KINDS.get(model_class, "")
    if not kind and model_class != _XGBOOST_BOOSTER:
        raise ModelError(
            f"model_class is {model_class!r:.100}, whose predict may differ from XGBoost's; log "
            "its get_booster(), or pass the model file in this directory"
        )
    if not kind:
        options = {"missing": math.nan, **options}
    ensemble = import_content(content, options)
    origin = ensemble.origin
    # An estimator stops at the best iteration, and a Booster uses every round.
    rounds = (kind and origin.best_rounds) or origin.stored_rounds
    if "rounds" not in options and rounds != origin.rounds:
        ensemble = import_content(content, {**options, "rounds": rounds})
    label = ensemble.label or (ABOVE_HALF if kind == "classifier" else None)
    return replace(ensemble, label=label, origin=replace(ensemble.origin, estimator=kind))
