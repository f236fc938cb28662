"""Compile tree ensembles to native code that predicts exactly what their library predicts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from treesmith.errors import TreesmithError
from treesmith.extras import require_full_install
from treesmith.version import __version__ as __version__

if TYPE_CHECKING:
    from treesmith.api import compile, export_c, export_onnx, export_package
    from treesmith.importers import load
    from treesmith.model.ensemble import Ensemble
    from treesmith.runtime.predictor import Predictor

__all__ = [
    "Ensemble",
    "Predictor",
    "TreesmithError",
    "compile",
    "export_c",
    "export_onnx",
    "export_package",
    "load",
]

# Names load on first use, so a process that only runs a built library never imports the compiler.
_MODULES = {
    "Ensemble": "model.ensemble",
    "Predictor": "runtime.predictor",
    "compile": "api",
    "export_c": "api",
    "export_onnx": "api",
    "export_package": "api",
    "load": "importers",
}


def __getattr__(name: str) -> Any:
    if _MODULES.get(name) in ("api", "importers") or name in ("evaluate", "spark", "train"):
        require_full_install(f"treesmith.{name}")
    if name in _MODULES:
        return getattr(import_module(f"treesmith.{_MODULES[name]}"), name)
    if name in ("duckdb", "evaluate", "polars", "serve", "spark", "train"):
        return import_module(f"treesmith.{name}")
    raise AttributeError(f"module 'treesmith' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *_MODULES]
