"""Files that hold a fitted Python object (skops, pickle, joblib), and MLflow model directories."""

import codecs
import os
from contextlib import nullcontext
from pathlib import Path

from treesmith.errors import ModelError, TreesmithError
from treesmith.files import StrPath, read_bytes
from treesmith.importers import sources
from treesmith.importers.archives import mlflow, pickles, skops
from treesmith.model.ensemble import Ensemble
from treesmith.model.serialization import deserialize_record, serialize_record
from treesmith.options import LoadOptions


def read_object(content: bytes, options: LoadOptions) -> object:
    """Return the object in a skops archive or, with `trust_pickle`, in a pickle."""
    if sources.detect_content_source(content) is sources.SKOPS:
        model = skops.read_object(content)
    else:
        model = pickles.read_object(content, is_trusted=bool(options.get("trust_pickle")))
    for item in model if isinstance(model, list | tuple) else [model]:
        if isinstance(item, str | bytes | bytearray | memoryview | os.PathLike):
            raise ModelError(f"the file holds a {type(item).__name__}, not a model; save the model")
    return model


def read_payload(path: StrPath, options: LoadOptions) -> object:
    """Return what the source library itself reads: a model file's bytes, or the stored object."""
    with (
        mlflow.read_directory(Path(path), options).open_model()
        if Path(path).is_dir()
        else nullcontext(read_bytes(path))
    ) as content:
        content = content.removeprefix(codecs.BOM_UTF8)
        is_archive = sources.detect_content_source(content) in (sources.SKOPS, sources.PICKLE)
        return read_object(content, options) if is_archive else content


def from_bytes(content: bytes, options: LoadOptions) -> Ensemble:
    from treesmith.importers import load

    model = read_object(content, options)
    # The caller applies the common options.
    library_options: LoadOptions = {
        "rounds": options.get("rounds"),
        "missing": options.get("missing"),
        "weights": options.get("weights"),
    }
    try:
        # Deserializers bypass `__post_init__`, so a stored Ensemble has not been validated.
        return deserialize_record(serialize_record(load(model, **library_options)), Ensemble)
    except TreesmithError:
        raise
    except Exception as error:  # The file, not a library's `fit`, chose the object's attributes.
        raise ModelError(
            f"the stored {type(model).__name__} has unexpected attributes ({error!r:.200}); the "
            "file is damaged, or needs the library versions that saved it"
        ) from error
