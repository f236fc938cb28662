"""Packs the leaves. Equal values, and equal vectors of them, are pooled where that saves bytes."""

from dataclasses import dataclass, field

import numpy as np

from treesmith.compiler.embedded.tables import StructTable, Table, to_narrowest
from treesmith.compiler.passes.prune_subtrees import deduplicate_rows
from treesmith.model.arrays import Array
from treesmith.model.ensemble import Ensemble
from treesmith.model.signals import Number
from treesmith.model.trees import LinearLeaves


@dataclass(frozen=True)
class LeafTables:
    """Leaf `i` gives `values[value_index[vector_index[i] * size + k]]`, less any unpooled step."""

    tables: dict[str, Table] = field(default_factory=dict)
    pools_values: bool = False
    pools_vectors: bool = False
    packs_votes: bool = False
    inlined: Array | None = None
    """Each leaf's value or vote, if unrolled trees return it themselves."""


def pack_leaves(values: Array) -> LeafTables:
    vectors, vector_index = deduplicate_rows(values)
    candidates = []
    for pools_vectors in (False, True) if values.shape[1] > 1 else (False,):
        rows = vectors if pools_vectors else values
        tables: dict[str, Table] = (
            {"vector_index": to_narrowest(vector_index)} if pools_vectors else {}
        )
        pool, value_index = deduplicate_rows(rows.reshape(-1, 1))
        pooled = {"values": pool.ravel(), "value_index": to_narrowest(value_index)}
        candidates.append(LeafTables(tables | {"values": rows.ravel()}, False, pools_vectors))
        candidates.append(LeafTables(tables | pooled, True, pools_vectors))
    return min(candidates, key=lambda leaves: sum(table.nbytes for table in leaves.tables.values()))


def pack_votes(votes: Array, class_count: int) -> LeafTables:
    if class_count > 16:
        return LeafTables({"votes": to_narrowest(votes)})
    pairs = np.pad(votes, (0, len(votes) % 2)).reshape(-1, 2)
    packed = (pairs[:, 0] | pairs[:, 1] << 4).astype(np.uint8)
    return LeafTables({"packed_votes": packed}, packs_votes=True)


def build_linear_tables(ensemble: Ensemble, linear: LinearLeaves) -> dict[str, Table]:
    real, input_precision = ensemble.aggregation.precision, ensemble.inputs.precision
    numbers = [signal if isinstance(signal, Number) else Number(0) for signal in ensemble.signals]
    missing = np.array([number.missing for number in numbers], np.float64)[linear.signal]
    missing[missing.astype(input_precision) != missing] = np.nan
    return {
        "constants": linear.constant.astype(real),
        "first_term": to_narrowest(linear.term_start),
        "terms": StructTable.from_columns(
            coefficient=linear.coefficient.astype(real),
            feature=np.array([number.feature for number in numbers])[linear.signal],
            missing=None if np.isnan(missing).all() else missing.astype(input_precision),
        ),
    }
