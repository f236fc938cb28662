"""Reads a data file in the reference evaluator's form, for `verify` and `benchmark`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from treesmith.io import ReadOptions, read_batches
from treesmith.io.base import LocateRow
from treesmith.model.arrays import Array
from treesmith.runtime.predictor import Predictor

MAX_SAMPLE_ROWS = 2000


class Sample(NamedTuple):
    rows: Array
    precision: str
    locate_row: LocateRow


def read_samples(
    predictor: Predictor, path: str, read_options: ReadOptions, hashed_texts: dict[int, str]
) -> Iterator[Sample]:
    """Yield the file's rows. `hashed_texts` is refilled with the text of each sample's hashes."""
    inputs, hash_texts = predictor.signature.inputs, predictor.library.hash_texts
    for batch in read_batches(path, inputs, read_options=read_options, hash_texts=hash_texts):
        for part in batch.split(MAX_SAMPLE_ROWS) if batch.features.height else ():
            hashed_texts.clear()
            with part.locate_errors():
                encoded = predictor.encode(part.features, hashed_texts).to_columns()
            columns = [
                np.where(column < 0, np.nan, column)
                if column.dtype.kind == "i" and feature.kind != "hashed"
                else column
                for feature, column in zip(inputs.features, encoded, strict=True)
            ]
            yield Sample(np.stack(columns, axis=1, dtype=np.float64), "float64", part.locate_row)
