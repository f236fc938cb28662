"""A loaded library. Every array's shape and dtype is checked before C receives its address."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from treesmith.errors import BuildError, DataError
from treesmith.model.arrays import Array
from treesmith.model.signature import Signature
from treesmith.runtime import abi
from treesmith.runtime.abi import NULL, CFunction, Result, Status, ffi, from_buffer
from treesmith.runtime.library_format import parse_library
from treesmith.runtime.loader import load_image
from treesmith.runtime.threading import MIN_PARALLEL_NANOSECONDS, run_in_parallel

Chunk = Array | list[Array]
"""A float matrix, or one column per feature. Arrays are aligned and native-endian, with any
strides. An int32 column holds category codes (-1 is missing) or hashes."""

TABLE_ALIGNMENT = 64
ANY_ROW_COUNT = 2**31
"""A workspace holds one block of rows, so its size for this count serves every batch."""
_UINTPTR = ffi.typeof("uintptr_t")
_MISMATCH = "an array's shape, dtype or alignment does not match the model"


class RejectedValueError(DataError):
    """C rejected a value in some row."""


class ResultLayout(NamedTuple):
    value_count: int
    """Per row."""
    dtype: np.dtype


class Library:
    link_all_variants: Callable[[Library], bytes] | None = None
    """Set if `content` holds only this processor's variant; it returns content with all."""

    def __init__(self, content: bytes | memoryview, source_name: str) -> None:
        image, tables, self._prefix = parse_library(content, source_name)
        self.content = content
        self._handle = load_image(image, source_name)
        if tables:
            self._tables = _copy_aligned(tables)
            self.load_function("attach")(from_buffer(self._tables))
        self.description = json.loads(ffi.string(self.load_function("describe")()))
        self.signature = signature = Signature.from_dict(self.description["signature"])
        kinds = [feature.kind for feature in signature.inputs.features]
        self._feature_count = len(kinds)
        self._hashed_feature = kinds.index("hashed") if "hashed" in kinds else None
        self._encode = self.load_function("encode")
        self._predict = self.load_function("predict")
        self._predict_matrix = self.load_function("predict_matrix")
        self.workspace_size = self.load_function("workspace_size")(ANY_ROW_COUNT)
        self.workspace_pool: list[Array] = []
        score_dtype, index_dtype = np.dtype(signature.precision), np.dtype(np.int32)
        contribution_count = signature.outputs * (len(kinds) + 1)
        self.layouts = {
            Result.PREDICTION: ResultLayout(signature.outputs, score_dtype),
            Result.RAW: ResultLayout(signature.outputs, score_dtype),
            Result.CLASS_INDEX: ResultLayout(signature.labels, index_dtype),
            Result.LEAVES: ResultLayout(signature.trees, index_dtype),
            Result.CONTRIBUTIONS: ResultLayout(contribution_count, score_dtype),
        }
        # The check protects C callers that put a hash in a float row, which Python never does.
        with suppress(AttributeError):  # Libraries built by 0.1.0 lack it.
            self.load_function("disable_code_check")()
        self._run_self_test(source_name)
        nanoseconds = self.description["choices"][self.variant]["row_nanoseconds"]
        self.row_nanoseconds = dict.fromkeys(Result, nanoseconds)
        self.row_nanoseconds[Result.CONTRIBUTIONS] = self.description["explain_nanoseconds"] or 0

    @cached_property
    def portable_content(self) -> bytes | memoryview:
        """The content of a library that runs on every processor of this platform."""
        return self.link_all_variants(self) if self.link_all_variants else self.content

    def load_function(self, name: str) -> CFunction:
        """Return an exported function, which is valid only while this Library is alive."""
        return self._handle.load_function(ffi.typeof(abi.FUNCTIONS[name]), f"{self._prefix}_{name}")

    def get_row_shape(self, result: Result) -> tuple[int, ...]:
        value_count, output_count = self.layouts[result].value_count, self.signature.outputs
        if result == Result.CONTRIBUTIONS and output_count > 1:
            return output_count, value_count // output_count
        return () if value_count == 1 and result != Result.LEAVES else (value_count,)

    @property
    def variant(self) -> str:
        return str(ffi.string(self.load_function("variant")()).decode())

    def iter_variants(self) -> Iterator[str]:
        """Activate and yield each variant that this processor supports, then restore the first."""
        use_variant, original = self.load_function("use_variant"), self.variant
        try:
            yield from (name for name in abi.VARIANTS if use_variant(name.encode()) == Status.OK)
        finally:
            use_variant(original.encode())

    def hash_texts(self, texts: Sequence[str]) -> Array:
        feature, encode, code = self._hashed_feature, self._encode, ffi.new("int32_t *")
        hashes = []
        for text in texts:
            encoded = text.encode(errors="surrogatepass")
            encode(feature, encoded, len(encoded), code)
            hashes.append(code[0])
        return np.array(hashes, np.int32)

    def count_rows_within(self, result: Result, nanoseconds: float) -> int:
        """Return the number of rows that one thread is estimated to score in `nanoseconds`."""
        return int(nanoseconds / max(self.row_nanoseconds[result], 1))

    def score(
        self,
        chunk: Chunk,
        result: Result,
        out: Array,
        offset: Array | None = None,
        threads: int | None = 1,
    ) -> Array:
        """Fill and return `out`, which has one row per row of `chunk`."""
        row_count = len(out)
        value_count, dtype = self.layouts[result]
        if out.dtype != dtype or out.size != row_count * value_count:
            raise DataError(_MISMATCH)
        if offset is not None and self.signature.raw_description is not None:
            raise DataError("a composite model takes no offset; leave it out")
        if offset is not None and (
            offset.dtype != np.float64 or offset.shape != (row_count, self.signature.outputs)
        ):
            raise DataError(_MISMATCH)
        source = self._describe_chunk(chunk, row_count)
        nanoseconds = row_count * self.row_nanoseconds[result]
        if nanoseconds < MIN_PARALLEL_NANOSECONDS:
            self._call_kernel(source, result, out, offset)
            return out

        def score_slice(rows: slice) -> None:
            part = (
                _advance_columns(source, rows.start) if _has_descriptors(source) else source[rows]
            )
            self._call_kernel(part, result, out[rows], None if offset is None else offset[rows])

        run_in_parallel(score_slice, row_count, nanoseconds, threads)
        return out

    def compute_accumulators(self, chunk: Chunk, out: Array) -> Array:
        """Fill `out` with a composite's accumulators, whose count and dtype the caller knows."""
        self._call_kernel(self._describe_chunk(chunk, len(out)), abi.ACCUMULATORS, out, None)
        return out

    def _call_kernel(self, source: Array, result: int, out: Array, offset: Array | None) -> None:
        """Score `source`, which is a matrix or a vector of column descriptors."""
        if _has_descriptors(source):
            function, rows = self._predict, [from_buffer(source)]
        else:
            data, type_code = (
                ffi.cast("void *", _get_address(source)),
                abi.FLOAT_TYPES[source.dtype],
            )
            function, rows = self._predict_matrix, [data, type_code, *source.strides]
        offsets = NULL if offset is None else from_buffer(offset)
        workspace = self.acquire_workspace()
        status = function(
            *rows,
            len(out),
            offsets,
            result,
            from_buffer(out),
            from_buffer(workspace),
            len(workspace),
        )
        self.workspace_pool.append(workspace)
        if status:
            if status in (Status.MISSING_VALUE, Status.BAD_CATEGORY, Status.BAD_NUMBER):
                raise RejectedValueError("a row holds a value that the model rejects")
            raise DataError(f"the library returned the status {Status(status).name}")

    def _describe_chunk(self, chunk: Chunk, row_count: int) -> Array:
        if isinstance(chunk, list):
            return self._describe_columns(chunk, row_count)
        is_matrix = chunk.shape == (row_count, self._feature_count)
        if not (is_matrix and chunk.dtype in abi.FLOAT_TYPES and chunk.flags.aligned):
            raise DataError(_MISMATCH)
        return chunk

    def _describe_columns(self, columns: list[Array], row_count: int) -> Array:
        if len(columns) != self._feature_count:
            raise DataError(_MISMATCH)
        descriptors = []
        for column in columns:
            type_code = abi.COLUMN_TYPES.get(column.dtype)
            if type_code is None or column.shape != (row_count,) or not column.flags.aligned:
                raise DataError(_MISMATCH)
            descriptors.append((_get_address(column), column.strides[0], type_code))
        return np.array(descriptors, abi.COLUMN)

    def acquire_workspace(self) -> Array:
        """Return a workspace, which the caller appends to `workspace_pool` after use."""
        try:
            return self.workspace_pool.pop()
        except IndexError:
            return np.empty(self.workspace_size, np.uint8)

    def _run_self_test(self, source_name: str) -> None:
        if self.load_function("use_variant")(self.variant.encode()):
            raise BuildError(
                f"{source_name} holds only the {self.variant} variant, which this processor "
                "cannot run; compile the model here"
            )
        requested = os.environ.get("TREESMITH_VARIANT")
        if requested and requested != self.variant:
            raise BuildError(
                f"TREESMITH_VARIANT is {requested!r}, but this processor can run only "
                f"{', '.join(self.iter_variants())}; choose one of those, or unset it"
            )
        workspace = from_buffer(self.acquire_workspace())
        if self.load_function("self_test")(workspace, self.workspace_size):
            raise BuildError(
                f"{source_name} gives wrong answers for its test vectors on this machine; "
                "compile the model here, with another C compiler (set CC) if necessary"
            )


def get_columns(chunk: Chunk) -> list[Array]:
    return chunk if isinstance(chunk, list) else list(chunk.T)


def _get_address(array: Array) -> int:
    """Use cffi where it applies: it is five times faster than NumPy, but needs contiguous data."""
    if array.flags.c_contiguous:
        return int(ffi.cast(_UINTPTR, from_buffer(array)))
    return int(array.ctypes.data)


def _has_descriptors(source: Array) -> bool:
    """Return whether `source` is a vector of column descriptors, rather than a matrix."""
    return source.dtype is abi.COLUMN


def _advance_columns(descriptors: Array, row_count: int) -> Array:
    advanced = descriptors.copy()
    advanced["data"] += (row_count * descriptors["stride"]).astype(np.uintp)
    return advanced


def _copy_aligned(content: memoryview) -> Array:
    buffer = np.empty(len(content) + TABLE_ALIGNMENT, np.uint8)
    aligned = buffer[-buffer.ctypes.data % TABLE_ALIGNMENT :][: len(content)]
    aligned[:] = content
    return aligned
