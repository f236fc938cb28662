"""Predictor: the Python interface of a built library."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from treesmith.errors import DataError
from treesmith.files import StrPath, read_bytes
from treesmith.model.arrays import Array
from treesmith.model.signature import Signature
from treesmith.runtime.abi import FLOAT_TYPES, Result
from treesmith.runtime.arguments import check_no_overlap, validate_offsets, validate_output
from treesmith.runtime.encoded_rows import EncodedRows
from treesmith.runtime.fast_path import (
    NO_FAST_PATHS,
    FastPath,
    copy_output,
    create_fast_paths,
    decline_input,
    is_too_large_to_copy,
    with_fast_path,
)
from treesmith.runtime.library import Chunk, Library, RejectedValueError

if TYPE_CHECKING:
    from treesmith.runtime.inputs import Converter

MAX_UNPICKLED_LIBRARIES = 8


class Predictor:
    """Scores rows with a library that `treesmith.compile` built. Thread-safe.

    Its methods take these arguments:

    x: a matrix, a single row, a dict, a sparse matrix, a pandas, Polars or Arrow frame, or the
        result of `encode`.
    threads: the maximum thread count; by default, the process's cores, within its CPU quota.
    offset: per row, what the source library calls a base margin, initial score or baseline.
    out: a C-ordered array of the result's shape and dtype, to fill instead of a new one.
    """

    signature: Signature

    def __init__(self, path: StrPath) -> None:
        self._set_library(Library(read_bytes(path), str(path)))

    @classmethod
    def from_library(cls, library: Library) -> Self:
        predictor = cls.__new__(cls)
        predictor._set_library(library)
        return predictor

    def _set_library(self, library: Library) -> None:
        self.library, self.signature = library, library.signature
        inputs = self.signature.inputs
        # A model without categories skips importing the converter. Unplaced categories are lists
        # that a LightGBM file stores without naming their features.
        has_categories = inputs.unplaced_categories or any(
            feature.kind == "hashed" or feature.categories for feature in inputs.features
        )
        needs_validator = has_categories and len(self._converter.validator.checks) > 0
        self._validator = self._converter.validator if needs_validator else None
        self._array_paths = create_fast_paths(library)

    def __repr__(self) -> str:
        return f"<Predictor: {self.signature.summarize()}>"

    def __reduce__(self) -> tuple[Callable[[bytes], Predictor], tuple[bytes]]:
        return _unpickle, (bytes(self.library.portable_content),)

    @property
    def variant(self) -> str:
        """The instruction set in use: avx512, avx2, neon or portable."""
        return self.library.variant

    @property
    def explains(self) -> bool:
        return self.library.description["explain_nanoseconds"] is not None

    def encode(self, x: object, hashed_texts: dict[int, str] | None = None) -> EncodedRows:
        """Match the columns of `x` and encode its categories once, for use in several calls.

        hashed_texts: if given, receives the text of each category hash that Python computes.
        """
        if isinstance(x, EncodedRows):
            if x.inputs is not self.signature.inputs and x.inputs != self.signature.inputs:
                raise DataError("x was encoded for a model with other inputs; encode it again")
            return x
        if hashed_texts is None:
            return self._converter.read(x)

        def record_hashes(texts: Sequence[str]) -> Array:
            hashes = self.library.hash_texts(texts)
            hashed_texts.update(zip(hashes.tolist(), texts, strict=True))
            return hashes

        return self._converter.with_hash_function(record_hashes).read(x)

    @with_fast_path(Result.PREDICTION)
    def predict(
        self, x: object, threads: int | None = None, offset: object = None, out: Array | None = None
    ) -> Array:
        """Return values, or a classifier's probabilities, of shape (rows,) or (rows, outputs)."""
        return self._predict_batch(Result.PREDICTION, x, threads, offset, out)

    @with_fast_path(Result.RAW)
    def predict_raw(
        self, x: object, threads: int | None = None, offset: object = None, out: Array | None = None
    ) -> Array:
        """Return the margin or raw score, bit-identical to the source library's."""
        return self._predict_batch(Result.RAW, x, threads, offset, out)

    @with_fast_path(Result.CLASS_INDEX)
    def predict_class_index(
        self, x: object, threads: int | None = None, offset: object = None, out: Array | None = None
    ) -> Array:
        """Return the index of each row's predicted class."""
        if not self.signature.labels:
            raise DataError("this model is not a classifier, so it has no labels; call predict")
        return self._predict_batch(Result.CLASS_INDEX, x, threads, offset, out)

    def predict_label(
        self, x: object, threads: int | None = None, offset: object = None, out: Array | None = None
    ) -> Array:
        """Return class labels, or class indices if the model stores no labels."""
        if self.signature.classes is None:
            return self.predict_class_index(x, threads, offset, out)
        indices = self.predict_class_index(x, threads, offset)
        if out is not None:
            validate_output(out, indices.shape, self._classes.dtype)
        return self._classes.take(indices, out=out)

    def predict_leaves(
        self, x: object, threads: int | None = None, *, out: Array | None = None
    ) -> Array:
        """Return the source library's leaf indices, of shape (rows, trees)."""
        return self._predict_leaves(x, threads, None, out)

    def explain(self, x: object, threads: int | None = None, *, out: Array | None = None) -> Array:
        """Return SHAP values, of shape (rows, features + 1) or (rows, outputs, features + 1).

        The last value is the expected raw score, so a row's values sum to its raw score. An
        isolation forest's sum to its mean path length, as in the shap package.
        """
        if not self.explains:
            raise DataError("this library was not built to explain; compile with explain=True")
        return self._predict_contributions(x, threads, None, out)

    @with_fast_path(Result.LEAVES)
    def _predict_leaves(self, *arguments: Any) -> Array:
        return self._predict_batch(Result.LEAVES, *arguments)

    @with_fast_path(Result.CONTRIBUTIONS)
    def _predict_contributions(self, *arguments: Any) -> Array:
        return self._predict_batch(Result.CONTRIBUTIONS, *arguments)

    def _predict_batch(
        self, result: Result, x: Any, threads: int | None, offset: object, out: Array | None
    ) -> Array:
        is_native = type(x) is np.ndarray and x.dtype in FLOAT_TYPES and x.flags.aligned
        if is_native and x.shape[1:] == (len(self.signature.inputs.features),):
            if self._validator:
                self._validator.validate_matrix(x)
            return self._score_chunks(result, [x], len(x), threads, offset, out)
        if frame := self._converter.as_frame(x):
            # With `out`, only the general path can check the columns for overlap.
            if offset is None and (out is None or frame.row_count == 1):
                score = self._record_paths[result]
                export = None if score is decline_input else self._converter.export_frame(frame)
                if export and (output := score(export, threads)) is not None:
                    return output if out is None else copy_output(output, out, x)
            rows = self._converter.read_frame(frame)
        else:
            rows = self.encode(x)
        match rows.chunks:
            case [np.ndarray() as matrix] if offset is None and not is_too_large_to_copy(out):
                if (output := self._array_paths[result](matrix, threads)) is not None:
                    return output if out is None else copy_output(output, out, matrix)
        return self._score_chunks(result, rows.chunks, rows.row_count, threads, offset, out)

    def _score_chunks(
        self,
        result: Result,
        chunks: Iterable[Chunk],
        row_count: int,
        threads: int | None,
        offset: object,
        out: Array | None,
    ) -> Array:
        offsets = (
            None if offset is None else validate_offsets(offset, row_count, self.signature.outputs)
        )
        shape = (row_count, *self.library.get_row_shape(result))
        dtype = self.library.layouts[result].dtype
        output = np.empty(shape, dtype) if out is None else validate_output(out, shape, dtype)
        start = 0
        for chunk in chunks:
            stop = start + len(chunk[0] if type(chunk) is list else chunk)
            if out is not None:
                check_no_overlap(out, chunk, offsets)
            chunk_offsets = None if offsets is None else offsets[start:stop]
            try:
                self.library.score(chunk, result, output[start:stop], chunk_offsets, threads)
            except RejectedValueError:
                raise self._converter.validator.locate_rejected_value(chunk, start) from None
            start = stop
        return output

    @cached_property
    def _converter(self) -> Converter:
        from treesmith.runtime.inputs import Converter

        return Converter(self.signature.inputs, self.library.hash_texts, streams=True)

    @cached_property
    def _record_paths(self) -> list[FastPath]:
        layout = self._converter.create_record_layout()
        return NO_FAST_PATHS if layout is None else create_fast_paths(self.library, layout)

    @cached_property
    def _classes(self) -> Array:
        classes = self.signature.classes or ()
        return np.array(classes, object if len(set(map(type, classes))) > 1 else None)


@lru_cache(MAX_UNPICKLED_LIBRARIES)
def _unpickle(content: bytes) -> Predictor:
    """Load a pickled library. The cache spares a worker from loading it again for each task."""
    return Predictor.from_library(Library(content, "the pickled Predictor"))
