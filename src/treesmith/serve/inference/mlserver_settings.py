"""MLServer's model-settings.json.

Each field is applied, is known not to affect results, or is rejected by name.
"""

import os
from pathlib import Path
from urllib.parse import urlparse

import msgspec
from msgspec import Struct, field

from treesmith.serve.protocol.content_types import IDENTITY_CONTENT_TYPES

FILENAME = "model-settings.json"

# The supported runtimes, and the files that each looks for in a directory, in order.
# scikit-learn's are pickles, so its directory is searched for a converted model instead.
_RUNTIME_FILENAMES = {
    "mlserver_xgboost.XGBoostModel": ("model.bst", "model.json", "model.ubj"),
    "mlserver_lightgbm.LightGBMModel": ("model.bst",),
    "mlserver_catboost.CatboostModel": ("model.cbm", "model.bin"),
    "mlserver_sklearn.SKLearnModel": (),
    "": (),
}


class _TensorParameters(Struct, frozen=True):
    content_type: str | None = None


class TensorMetadata(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    datatype: str
    shape: tuple[int, ...]
    parameters: _TensorParameters | None = None


class _Parameters(Struct, frozen=True, forbid_unknown_fields=True):
    uri: str | None = None
    version: str | int | None = None
    content_type: str | None = None
    extra: dict[str, object] | None = None
    """The supported runtimes read only scikit-learn's `predict_fn`."""

    # These select the process that runs the model, or are not read by the supported runtimes.
    environment_path: object = None
    environment_tarball: object = None
    inference_pool_gid: object = None
    autogenerate_inference_pool_gid: object = None
    format: object = None


class MLServerSettings(Struct, frozen=True, forbid_unknown_fields=True):
    name: str = ""
    implementation: str = ""
    inputs: tuple[TensorMetadata, ...] = ()
    outputs: tuple[TensorMetadata, ...] = ()
    optional_parameters: _Parameters | None = field(default=None, name="parameters")

    # These describe the model, or affect only batching and caching.
    platform: object = None
    versions: object = None
    parallel_workers: object = None
    warm_workers: object = None
    max_batch_size: object = None
    max_batch_time: object = None
    cache_enabled: object = None

    @property
    def parameters(self) -> _Parameters:
        return self.optional_parameters or _Parameters()

    @property
    def version(self) -> str:
        return "" if self.parameters.version is None else str(self.parameters.version)

    @property
    def runtime(self) -> str:
        """`implementation` as package and class, without the module between them."""
        package, *names = self.implementation.split(".")
        return ".".join([package, *names[-1:]])

    @property
    def default_filenames(self) -> tuple[str, ...]:
        return _RUNTIME_FILENAMES[self.runtime]

    @property
    def default_output(self) -> str:
        extra = self.parameters.extra if self.runtime.startswith("mlserver_sklearn") else None
        return str((extra or {}).get("predict_fn", "predict"))

    def check_supported(self) -> None:
        """Raises ValueError for a value that only MLServer can apply."""
        if self.runtime not in _RUNTIME_FILENAMES:
            raise ValueError(
                f"implementation {self.implementation!r} runs Python code, and is not one of "
                + ", ".join(filter(None, _RUNTIME_FILENAMES))
            )
        tensor_parameters = [tensor.parameters for tensor in self.inputs + self.outputs]
        for parameters in (self.parameters, *tensor_parameters):
            if parameters and parameters.content_type not in (None, *IDENTITY_CONTENT_TYPES):
                raise ValueError(f"content_type {parameters.content_type!r} is not np, pd or str")
        if self.default_output not in ("predict", "predict_proba"):
            raise ValueError(f"predict_fn {self.default_output!r} is not predict or predict_proba")

    def resolve_uri(self, directory: Path, root: Path) -> Path:
        """Resolve `parameters.uri` to a path, which must be inside the repository."""
        uri = self.parameters.uri or "."
        components = urlparse(uri, scheme="file")
        path = Path(os.path.normpath(directory / components.path))
        is_inside = any(path.resolve().is_relative_to(base.resolve()) for base in (root, directory))
        if components.scheme != "file" or not is_inside:
            raise ValueError(f"parameters.uri {uri!r} is outside the repository {root}")
        if not path.exists():
            raise ValueError(f"parameters.uri {uri!r} does not exist")
        return path


def parse_mlserver_settings(text: str) -> MLServerSettings:
    """Raises ValueError for a syntax error or an unknown field."""
    return msgspec.json.decode(text, type=MLServerSettings)
