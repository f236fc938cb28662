"""MLServer's `content_type` parameter, which says how a BYTES tensor's elements are encoded."""

import base64
import json
from collections.abc import Callable

from treesmith.model.signature import Value
from treesmith.runtime.inputs.nulls import Sentinel

JSON_ELEMENTS = "pd_json"
"""Each element is a JSON scalar, so one tensor can hold text, numbers and missing values."""

SENTINEL_ELEMENTS = {sentinel: json.dumps([sentinel.value]) for sentinel in Sentinel}
"""The JSON elements for the nulls that a pipeline distinguishes from a missing value."""
_SENTINELS = {element: sentinel for sentinel, element in SENTINEL_ELEMENTS.items()}

IDENTITY_CONTENT_TYPES = ("np", "pd", "str")
"""These select MLServer's Python container type, and leave the values unchanged."""


def _decode_base64(text: str) -> str:
    return base64.b64decode(text, validate=True).decode()


def _decode_json_scalar(text: str) -> Value | Sentinel | None:
    if text in _SENTINELS:
        return _SENTINELS[text]
    if text.lstrip().startswith(("[", "{")):
        raise ValueError("expected a string, a number, a boolean or null")
    value: Value | None = json.loads(text)
    if isinstance(value, str):
        value.encode()  # Raises for an unpaired surrogate.
    return value


ELEMENT_DECODERS: dict[str, Callable[[str], Value | Sentinel | None]] = {
    "base64": _decode_base64,
    JSON_ELEMENTS: _decode_json_scalar,
}
"""Each raises ValueError for an element that is not in its encoding."""
