"""Checks the attributes of a skops archive's objects, before an importer calls any of them.

Importing a pipeline calls `transform` and `predict`. The allowlist limits the classes and functions
that those can reach, but not the methods: some estimators call the one that an attribute names.
"""

from collections.abc import Iterable
from functools import cached_property, partial
from inspect import getattr_static, isroutine

import numpy as np

from treesmith.errors import ModelError

# The attributes whose text the allowed libraries pass to `getattr` while predicting or scoring.
_METHOD_NAME_ATTRIBUTES = ("stack_method_", "chain_method_", "response_method", "_response_method")
_PREDICTION_METHODS = (
    *("auto", "drop", "predict", "predict_proba", "predict_log_proba", "decision_function"),
)


def check_objects(root: object) -> None:
    pending, visited = [root], {}
    while pending:
        if id(value := pending.pop()) not in visited:
            visited[id(value)] = value  # The reference keeps its id from being reused.
            _check_attributes(value)
            pending += _list_children(value)


def _check_attributes(value: object) -> None:
    class_name = type(value).__name__
    for name, attribute in _get_attributes(value).items():
        method = getattr_static(type(value), name, None)
        if isroutine(method) and not isinstance(method, cached_property):
            raise _make_error(f"a {class_name} whose method {name!r} is replaced")
        if name in _METHOD_NAME_ATTRIBUTES:
            for item in attribute if isinstance(attribute, list | tuple) else [attribute]:
                if not isinstance(item, str) or item not in _PREDICTION_METHODS:
                    raise _make_error(f"a {class_name} whose {name} is {item!r:.60}")


def _get_attributes(value: object) -> dict[str, object]:
    is_code = isinstance(value, type | np.ufunc) or isroutine(value)
    return {} if is_code else getattr(value, "__dict__", {})


def _list_children(value: object) -> Iterable[object]:
    match value:
        case dict():
            return [*value, *value.values()]
        case list() | tuple() | set():
            return value
        case np.ndarray() if value.dtype == object:
            return np.asarray(value).flat
        case partial():
            return value.func, value.args, value.keywords
    return _get_attributes(value).values()


def _make_error(subject: str) -> ModelError:
    return ModelError(
        f"this skops archive has {subject}, which treesmith does not allow, because it could run "
        "code. If you trust the file, load it with skops.io.load and pass the object"
    )
