"""The C interface of a library, as codegen/library/abi.h and model.h.j2 declare it."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

import _cffi_backend
import numpy as np

ABI_VERSION = 1
VARIANTS = ("avx512", "avx2", "neon", "portable")

# cffi's backend parses these simple types itself, which avoids importing pycparser at start-up.
ffi = _cffi_backend.FFI()
from_buffer, NULL = ffi.from_buffer, ffi.NULL
CFunction = Callable[..., Any]


class Status(IntEnum):
    OK = 0
    BAD_ARGUMENT = 1
    SMALL_WORKSPACE = 2
    MISSING_VALUE = 3
    BAD_CATEGORY = 4
    WRONG_ANSWER = 5
    BAD_NUMBER = 6
    MIXED_TYPES = 7


class Result(IntEnum):
    PREDICTION = 0
    RAW = 1
    CLASS_INDEX = 2
    LEAVES = 3
    CONTRIBUTIONS = 4


ACCUMULATORS = 7
"""TS_ACCUMULATORS: a private result of a composite's library, for its self-check."""


FLOAT_TYPES: dict[np.dtype, int] = {np.dtype(np.float32): 0, np.dtype(np.float64): 1}
COLUMN_TYPES = FLOAT_TYPES | {np.dtype(np.int32): 2}
COLUMN = np.dtype([("data", np.uintp), ("stride", np.intp), ("type", np.intc)], align=True)

_BATCH = "size_t, void *, int, void *, void *, size_t"
FUNCTIONS = {
    "attach": "void(*)(void *)",
    "create_fast_path": "void *(*)(void *, void *, void *)",
    "describe": "char *(*)(void)",
    "disable_code_check": "void(*)(void)",
    "encode": "int(*)(size_t, char *, size_t, int32_t *)",
    "predict": f"int(*)(void *, {_BATCH})",
    "predict_matrix": f"int(*)(void *, int, ptrdiff_t, ptrdiff_t, {_BATCH})",
    "predict_one": "int(*)(void *, int, int, void *)",
    "python_symbols": "char *(*)(void)",
    "self_test": "int(*)(void *, size_t)",
    "use_variant": "int(*)(char *)",
    "variant": "char *(*)(void)",
    "workspace_size": "size_t(*)(size_t)",
}
