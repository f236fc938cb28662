"""Pickle, cloudpickle and joblib files. Reading one runs its code, so it needs `trust_pickle`."""

import io
import re

from treesmith.errors import ModelError
from treesmith.extras import require_extra

_PICKLE_HEADER = re.compile(rb"\x80|c[\w.]+\n")


def read_object(content: bytes, *, is_trusted: bool) -> object:
    is_compressed = not _PICKLE_HEADER.match(content)
    if not is_trusted:
        subject = "this is a pickle or joblib file"
        if is_compressed:
            subject = f"this file is compressed; unpack it and pass the model. Or perhaps {subject}"
        raise build_untrusted_error(f"{subject}, and reading one would run its code")
    require_extra("sklearn", "joblib")
    import joblib

    try:
        return joblib.load(io.BytesIO(content))
    except Exception as error:  # A pickle can raise anything.
        remedy = "install the library versions that saved it"
        if is_compressed:
            remedy += " or, if it is another compressed model file, unpack it"
        raise ModelError(f"cannot unpickle the file ({error!r:.200}); {remedy}") from error


def build_untrusted_error(cause: str) -> ModelError:
    return ModelError(
        f"{cause}. If you trust it, pass the object, or set trust_pickle=True (--trust-pickle). "
        "The service never unpickles: serve the result of `treesmith compile MODEL --trust-pickle`"
    )
