"""Test oracles: what the source library, or the fitted object, predicts."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from treesmith.errors import TreesmithError
from treesmith.importers import load, sources
from treesmith.importers.archives import mlflow, read_payload
from treesmith.importers.archives.mlflow_signature import read_column_types
from treesmith.importers.oracles import libraries
from treesmith.importers.oracles.base import NoOracleError, Oracle
from treesmith.importers.oracles.composites import create_composite_oracle
from treesmith.options import LoadOptions

__all__ = ["NoOracleError", "Oracle", "create_oracle"]


def create_oracle(
    source: Any, texts: Mapping[int, str] | None = None, **options: Unpack[LoadOptions]
) -> Oracle:
    """Create the oracle of a model file or fitted object, with the options of `treesmith.load`.

    `texts` maps hashes to category texts. For any other hash, a preimage is generated.
    """
    ensemble, missing = load(source, **options | {"threshold": None}), options.get("missing")
    texts = {} if texts is None else texts
    column_types: dict[int, np.dtype] = {}
    if isinstance(source, str | os.PathLike):
        if Path(source).is_dir() and any(reader.transform for reader in ensemble.readers):
            signature = mlflow.read_directory(Path(source), options).signature
            column_types = read_column_types(
                load(source, trust_pickle=options.get("trust_pickle")), signature
            )
        source = read_payload(source, options)
    if isinstance(source, list | tuple) or "boosters" in getattr(source, "__dict__", ()):
        raise NoOracleError("no library predicts the mean of a list of models")
    if isinstance(source, bytes):
        importer = sources.detect_content_source(source)
    else:
        importer = sources.detect_object_source(source)
    factories: dict[sources.Importer, tuple[str, Callable[..., Oracle]]] = {
        sources.XGBOOST: ("xgboost", partial(libraries.create_xgboost_oracle, missing=missing)),
        sources.LIGHTGBM: ("lightgbm", libraries.create_lightgbm_oracle),
        sources.CATBOOST: ("catboost", partial(libraries.create_catboost_oracle, texts=texts)),
        sources.SKLEARN: ("sklearn", libraries.create_sklearn_oracle),
        sources.ONNX: ("onnxruntime", libraries.create_onnx_oracle),
    }
    if importer is sources.SKLEARN:
        from treesmith.importers.sklearn import is_tree_model

        if not is_tree_model(source):
            return create_composite_oracle(source, options, column_types)
    if importer not in factories:
        raise NoOracleError(f"no other library reads {importer.title}")
    package, factory = factories[importer]
    try:
        library = import_module(package)
    except ImportError as error:
        raise NoOracleError(f"the package {package} is not installed") from error
    try:
        return factory(library, source, ensemble)
    except TreesmithError:
        raise
    except Exception as error:  # The libraries' errors share no narrower base class.
        raise NoOracleError(
            f"{package} {library.__version__} cannot read the model ({error!s:.120})"
        ) from error
