"""The thread's floating-point mode, which other code in the process may have changed.

PyTorch's `set_flush_denormal` and libraries built with `-ffast-math` turn on flush-to-zero. A
threshold next to zero is subnormal, so in that mode it would move.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from treesmith.errors import TreesmithError

_FENV_BYTES = 64
"""More than any platform's `fenv_t`."""


def load_math_library() -> ctypes.CDLL:
    """Return the C math library that the interpreter links."""
    return ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)


@contextmanager
def use_default_floating_point_mode() -> Iterator[None]:
    """Run the block with IEEE 754's defaults, subnormals and rounding to nearest."""
    if _is_default_mode():
        yield
        return
    if sys.platform not in ("linux", "darwin"):
        raise TreesmithError(
            "this thread flushes subnormal numbers to zero or rounds in a directed mode, which "
            "would move the model's thresholds; restore the default floating-point mode first"
        )
    libm = load_math_library()
    if sys.platform == "darwin":
        default_mode: object = ctypes.byref(ctypes.c_char.in_dll(libm, "_FE_DFL_ENV"))
    else:
        default_mode = ctypes.c_void_p(-1)  # FE_DFL_ENV, in glibc and musl.
    previous_mode = ctypes.create_string_buffer(_FENV_BYTES)
    libm.fegetenv(previous_mode)
    libm.fesetenv(default_mode)
    try:
        yield
    finally:
        libm.fesetenv(previous_mode)


def _is_default_mode() -> bool:
    smallest_normal, epsilon = sys.float_info.min, sys.float_info.epsilon
    has_subnormals = smallest_normal / 2 * 2 == smallest_normal
    return has_subnormals and 1 + epsilon / 4 == 1 and 1 + epsilon * 0.75 > 1
