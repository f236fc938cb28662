"""Parsers for JSON and for long lists of numbers written as text."""

import json
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import chain
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from treesmith.importers.validation import build_damage_error, convert_field
from treesmith.model.arrays import Array, check_model

Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]
Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]

_STRING = rb'"(?:[^"\\]|\\.)*+"?'
_STRING_OR_NON_FINITE = re.compile(_STRING + rb"|NaN|Infinity|-Infinity")
_BRACE_OR_BETWEEN = re.compile(rb'[{}]|(?:[^"{}]++|%b)++' % _STRING)
_FLOAT_LISTS = msgspec.json.Decoder(list[list[float]], strict=False)
_NOT_NUMBERS = "a list holds something other than numbers"
_BATCH_SIZE = 128


def decode_json(content: bytes, result_type: Any = Any) -> Any:
    """Decode JSON. NaN and Infinity, which libraries write though JSON lacks them, are accepted."""
    try:
        return msgspec.json.decode(content, type=result_type, strict=False)
    except msgspec.DecodeError:
        if b"NaN" not in content and b"Infinity" not in content:
            raise
    quoted = _STRING_OR_NON_FINITE.sub(
        lambda match: match[0] if match[0].startswith(b'"') else b'"%b"' % match[0], content
    )
    return msgspec.json.decode(quoted, type=result_type, strict=False)


def decode_python_json[T](text: str | bytes, field_type: type[T], name: str) -> T:
    """Decode what Python's `json` wrote, which may hold NaN, lone surrogates and long integers."""
    try:
        value = json.loads(text)
    except ValueError as error:
        raise build_damage_error(f"its {name} is not JSON ({error!s:.200})") from error
    return convert_field(value, field_type, name)


def parse_integers(text: bytes, separator: str) -> Array:
    try:
        return np.fromstring(text, np.int64, sep=separator)
    except ValueError as error:
        raise build_damage_error(_NOT_NUMBERS) from error


def decode_nested_json(content: bytes) -> Any:
    """Decode JSON whose objects may be nested too deeply for a recursive parser."""
    try:
        return decode_json(content)
    except RecursionError:
        pass
    # For each open object: its text so far, with `{}` for each closed child, and those children.
    stack: list[tuple[list[bytes], list[Any]]] = [([], [])]
    for token in _BRACE_OR_BETWEEN.findall(content):
        if token == b"{":
            stack[-1][0].append(b"{}")
            stack.append(([], []))
        elif token == b"}":
            check_model(len(stack) > 1, "its braces are unbalanced")
            texts, children = stack.pop()
            fields, objects = decode_json(b"{%b}" % b"".join(texts)), iter(children)
            value = {name: _insert_objects(field, objects) for name, field in fields.items()}
            stack[-1][1].append(value)
        else:
            stack[-1][0].append(token)
    check_model(len(stack) == 1, "its braces are unbalanced")
    ((texts, children),) = stack
    return _insert_objects(decode_json(b"".join(texts)), iter(children))


def _insert_objects(value: Any, objects: Iterator[Any]) -> Any:
    if isinstance(value, list):
        return [_insert_objects(item, objects) for item in value]
    return next(objects) if isinstance(value, dict) else value


def parse_lists(lists: Sequence[bytes], separator: bytes, dtype: DTypeLike) -> tuple[Array, Array]:
    """Return the concatenated numbers of all lists, and each list's length. Integers are int64."""
    if np.dtype(dtype).kind == "f":
        # Batches limit the number of live Python floats.
        starts = range(0, len(lists), _BATCH_SIZE)
        batches = [_parse_floats(lists[i : i + _BATCH_SIZE], separator, dtype) for i in starts]
        values, sizes = zip(*batches, strict=True)
        return np.concatenate(values), np.concatenate(sizes)
    counts = np.array([text.count(separator) + 1 if text else 0 for text in lists], np.int64)
    integers = parse_integers(separator.join(filter(None, lists)), separator.decode())
    check_model(len(integers) == counts.sum(), _NOT_NUMBERS)
    return integers, counts


def _parse_floats(
    lists: Sequence[bytes], separator: bytes, dtype: DTypeLike
) -> tuple[Array, Array]:
    """Parse with a JSON decoder, which is faster than NumPy."""
    text = b"[[%b]]" % b"],[".join(lists).replace(separator, b",")
    if b"n" in text and separator != b",":
        text = text.replace(b"inf", b'"inf"').replace(b"nan", b'"nan"').replace(b'-"', b'"-')
    numbers = _FLOAT_LISTS.decode(text)
    check_model(len(numbers) == len(lists), _NOT_NUMBERS)
    sizes = np.fromiter(map(len, numbers), np.int64, len(numbers))
    values = np.fromiter(chain.from_iterable(numbers), np.float64, sizes.sum())
    return _round_to_float32(values, text) if dtype == np.float32 else values, sizes


def _round_to_float32(values: Array, text: bytes) -> Array:
    """Round as if directly from the text, avoiding double rounding (as of 7.038531e-26)."""
    rounded = values.astype(np.float32)
    ties = np.flatnonzero(values.view(np.int64) & (2**29 - 1) == 2**28)
    tokens = re.findall(rb"[^\[\],\s]+", text) if ties.size else []
    for index in ties[np.isfinite(values[ties])]:
        if excess := Fraction(tokens[index].strip(b'"').decode()) - Fraction(values[index]):
            rounded[index] = np.nextafter(values[index], np.inf if excess > 0 else -np.inf)
    return rounded
