"""Rows in the form that a library reads."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from treesmith.model.arrays import Array
from treesmith.model.signature import Inputs
from treesmith.runtime.library import Chunk, get_columns


@dataclass(slots=True, eq=False)
class EncodedRows:
    """The result of `Predictor.encode`. Its arrays may be views of the original input."""

    inputs: Inputs
    """The inputs of the model that the rows were encoded for."""
    row_count: int
    chunks: Iterable[Chunk]

    @classmethod
    def from_columns(cls, inputs: Inputs, columns: list[Array]) -> Self:
        return cls(inputs, len(columns[0]), [columns])

    def to_columns(self) -> list[Array]:
        """Return a contiguous copy of each feature's numbers, codes or hashes."""
        chunks = map(get_columns, self.chunks)
        columns = [np.concatenate(parts) for parts in zip(*chunks, strict=True)]
        return columns or [np.empty(0) for _ in self.inputs.features]


@dataclass(frozen=True)
class LazyChunks:
    """Generates the chunks again on each iteration, so only one is in memory at a time."""

    generate_chunks: Callable[[], Iterator[Chunk]]

    def __iter__(self) -> Iterator[Chunk]:
        return self.generate_chunks()
