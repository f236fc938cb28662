"""Converts rows in the reference evaluator's form back to the raw values that users pass."""

from collections.abc import Mapping

import numpy as np

from treesmith.importers.catboost.preimages import find_preimages
from treesmith.model.arrays import Array
from treesmith.model.signature import Feature, Inputs

UNSEEN_TEXT = "<unseen 7f3a9c41d2e8>"
"""Stands for every unseen category, so it must not be a placeholder that real data has."""


def decode_columns(inputs: Inputs, rows: Array, texts: Mapping[int, str]) -> list[Array]:
    """Return each feature's column: numbers in the type of `rows`, and categories as objects.

    `texts` maps hashes to category texts. For any other hash, a preimage is generated.
    """
    columns = []
    for feature, column in zip(inputs.features, rows.T, strict=True):
        if feature.kind == "hashed":
            column = decode_hashes(column, texts)
        elif feature.categories is not None:
            by_code = list_category_values(feature)
            column = np.array([by_code.get(code, np.nan) for code in column.tolist()], object)
        columns.append(column)
    return columns


def decode_hashes(hashes: Array, texts: Mapping[int, str]) -> Array:
    distinct, inverse = np.unique(hashes.astype(np.int32), return_inverse=True)
    preimages = np.array(list(map(texts.get, distinct.tolist())), object)
    is_unknown = np.array([text is None for text in preimages])
    preimages[is_unknown] = find_preimages(distinct[is_unknown])
    return preimages[inverse]


def list_category_values(feature: Feature) -> dict[int, object]:
    """Return a value for each code that the feature accepts, including unseen values and None."""
    by_code: dict[int, object] = dict(enumerate(feature.categories or ()))
    if feature.unseen == "code":
        by_code[feature.unseen_code] = UNSEEN_TEXT
    if feature.none in ("code", "category"):
        by_code[feature.none_code] = None
    return by_code
