"""The low-overhead call into C, for float arrays, dicts and frames.

A single row takes under a microsecond in C, so a library provides builtin functions that read the
Python objects themselves (codegen/library/fast_path.h). They return None for an unusual input or a
rejected value, and `Predictor._predict_batch` then applies every rule and reports any error.
"""

import ctypes
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

from numpy import empty, ndarray

from treesmith.model.arrays import Array
from treesmith.runtime.abi import FLOAT_TYPES, Result, ffi, from_buffer
from treesmith.runtime.arguments import check_no_overlap, validate_output, validate_thread_count
from treesmith.runtime.library import Library
from treesmith.runtime.threading import (
    MAX_TASK_NANOSECONDS,
    count_allowed_cores,
    get_unit_rows,
    submit_task,
)

if TYPE_CHECKING:
    from treesmith.runtime.inputs.record_layout import RecordLayout

MAX_ROW_STACK_BYTES = 96 * 1024
"""A single row's workspace is on the stack up to this size, since some threads have little."""
MAX_GIL_NANOSECONDS = 2_000
"""A shorter call keeps the GIL, since passing it between threads would take longer."""
MAX_COPIED_BYTES = 32 * 1024
"""Copying a larger result to `out` costs more than the general path, which writes there."""
MAX_ENCODED_CELLS = 1 << 21
"""Bounds the memory into which C encodes a named input."""
MIN_SHARE_NANOSECONDS = 40_000
"""The least work per thread. C shares rows without the GIL, so a waking worker delays nothing."""
ONE_THREAD = 1

_Factory = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)
"""Unlike a cffi function, it is called with the GIL held."""


class FastPath(Protocol):
    def __call__(self, x: Any, threads: int | None = None, /) -> Array | None: ...


class _Settings(NamedTuple):
    """Built libraries parse this and RecordLayout, so a change to either needs a new symbol."""

    result: Result
    fits_stack: bool
    max_rows: int
    max_gil_rows: int
    max_serial_rows: int
    unit_rows: int
    array_type: type
    create_row_output: Callable[[], Array]
    create_output: Callable[[int], Array]
    acquire_workspace: Callable[[], Array]
    """A bound method, which also keeps the library loaded."""
    workspace_pool: list[Array]
    start_workers: Callable[[Callable[[], None], int, int | None], None]
    one_thread: int
    """The `threads` argument, compared by identity, that skips `start_workers`."""


def create_fast_paths(library: Library, layout: RecordLayout | None = None) -> list[FastPath]:
    """Return a function for each Result. It takes arrays, or named inputs if given `layout`."""
    try:
        api = _resolve_symbols(ffi.string(library.load_function("python_symbols")()))
    except AttributeError:  # Libraries built by 0.1.0 have no builtin functions.
        return NO_FAST_PATHS if layout else [_create_row_path(library, result) for result in Result]
    create = _Factory(int(ffi.cast("uintptr_t", library.load_function("create_fast_path"))))
    return [create(api, _create_settings(library, result, layout), layout) for result in Result]


def decline_input(x: object, threads: int | None = None) -> None:
    return None


NO_FAST_PATHS: list[FastPath] = [decline_input] * len(Result)


@cache
def _resolve_symbols(names: bytes) -> ctypes.Array[ctypes.c_void_p]:
    """Return the interpreter's address for each of the space-separated `names`."""
    symbols = [ctypes.pythonapi[name] for name in names.decode().split()]
    return (ctypes.c_void_p * len(symbols))(*(ctypes.cast(s, ctypes.c_void_p) for s in symbols))


def _create_settings(library: Library, result: Result, layout: RecordLayout | None) -> _Settings:
    row_shape, dtype = library.get_row_shape(result), library.layouts[result].dtype
    unit_rows = get_unit_rows(library.row_nanoseconds[result])
    share_rows = max(library.count_rows_within(result, MIN_SHARE_NANOSECONDS), unit_rows * 3 // 4)
    max_rows = library.count_rows_within(result, MAX_TASK_NANOSECONDS)
    if layout is not None:
        max_rows = min(max_rows, MAX_ENCODED_CELLS // len(layout.fields))

    def create_output(row_count: int) -> Array:
        return empty((row_count, *row_shape) if row_shape else row_count, dtype)

    def start_workers(task: Callable[[], None], row_count: int, threads: int | None) -> None:
        submit_task(task, min(threads or count_allowed_cores(), row_count // share_rows) - 1)

    return _Settings(
        result=result,
        fits_stack=_fits_stack(library),
        max_rows=max(max_rows, 1),
        max_gil_rows=library.count_rows_within(result, MAX_GIL_NANOSECONDS),
        max_serial_rows=2 * share_rows - 1,
        unit_rows=unit_rows,
        array_type=ndarray,
        create_row_output=partial(empty, (1, *row_shape) if row_shape else 1, dtype),
        create_output=create_output,
        acquire_workspace=library.acquire_workspace,
        workspace_pool=library.workspace_pool,
        start_workers=start_workers,
        one_thread=ONE_THREAD,
    )


def _fits_stack(library: Library) -> bool:
    return bool(library.description["row_stack"] <= MAX_ROW_STACK_BYTES)


def _create_row_path(library: Library, result: Result) -> FastPath:
    """Return a function that scores one contiguous row through cffi."""
    if not _fits_stack(library):
        return decline_input
    feature_count = len(library.signature.inputs.features)
    shapes, result_code = {(feature_count,), (1, feature_count)}, int(result)
    output_shape = (1, *library.get_row_shape(result))
    predict_one = library.load_function("predict_one")

    def predict_row(x: Array, threads: int | None = None) -> Array | None:
        type_code = FLOAT_TYPES.get(x.dtype)
        if (
            type_code is None
            or x.shape not in shapes
            or not (x.flags.c_contiguous and x.flags.aligned)
        ):
            return None
        output = empty(output_shape, library.layouts[result].dtype)
        status = predict_one(from_buffer(x), type_code, result_code, from_buffer(output))
        return None if status else output

    return predict_row


def is_too_large_to_copy(out: object) -> bool:
    return isinstance(out, ndarray) and out.nbytes > MAX_COPIED_BYTES


def copy_output(output: Array, out: Array, x: object) -> Array:
    """Copy a fast path's `output` for `x` to the caller's `out`, and return `out`."""
    validate_output(out, output.shape, output.dtype)
    if len(output) > 1 and type(x) is ndarray:
        check_no_overlap(out, x, None)
    elif len(output) > 1 and type(x) is dict:
        check_no_overlap(out, [value for value in x.values() if type(value) is ndarray], None)
    out[...] = output
    return out


def with_fast_path[Method: Callable[..., Array]](result: Result) -> Callable[[Method], Method]:
    """Make a Predictor method try its fast path first."""
    index = int(result)

    def decorator(fallback: Method) -> Method:
        @wraps(fallback)
        def wrapper(
            self: Any, x: Any, threads: int | None = None, offset: Any = None, out: Any = None
        ) -> Array:
            # Compare by identity, since `1.0 == 1` and an array has no truth value.
            if threads is not None and threads is not ONE_THREAD:
                threads = validate_thread_count(threads)
            if offset is not None or (out is not None and is_too_large_to_copy(out)):
                output = None
            elif type(x) is ndarray:
                output = self._array_paths[index](x, threads)
                # The validator needs a valid shape and dtype, which C has now checked.
                if self._validator is not None and output is not None:
                    self._validator.validate_matrix(x)
            elif type(x) is dict or type(x) is list:
                output = self._record_paths[index](x, threads)
            else:
                output = None
            if output is None:
                return fallback(self, x, threads, offset, out)
            return output if out is None else copy_output(output, out, x)

        return cast(Method, wrapper)

    return decorator
