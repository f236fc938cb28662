"""Packs bin edges as search trees (codegen/engine/quantize_row.h and quantize_block.h)."""

import numpy as np

from treesmith.compiler.native.struct_packing import Fields, get_constant
from treesmith.compiler.passes.quantize import convert_edges_to_float32
from treesmith.model.arrays import Array

SEARCH_WIDTH = get_constant("search_width")
MAX_BISECTED_EDGES = get_constant("max_bisected_edges")


@np.errstate(over="ignore")
def pack_search_trees(edges: Array, needs_float64: bool) -> Fields:
    """Return the fields of a ts_quantizer that find a value's rank among `edges`."""
    levels = _build_search_tree(edges)
    nodes = np.concatenate(levels)
    bisected = edges if len(edges) < MAX_BISECTED_EDGES else edges[:0]
    eytzinger = _build_eytzinger(bisected)
    fields: Fields = {
        "edge_count": len(edges),
        "levels": len(levels),
        "nodes32": convert_edges_to_float32(nodes),
        "eytzinger": convert_edges_to_float32(eytzinger),
    }
    if needs_float64:
        fields["nodes64"], fields["edges"] = nodes, np.append(-np.inf, bisected)
        fields["rounded_eytzinger"] = eytzinger.astype(np.float32)
    return fields


def _build_search_tree(edges: Array) -> list[Array]:
    """Return a static B+ tree's levels. Each holds the last edge of every node of the next."""
    levels = [edges]
    while len(levels[0]) >= SEARCH_WIDTH:
        levels.insert(0, levels[0][SEARCH_WIDTH - 1 :: SEARCH_WIDTH])
    sizes = [SEARCH_WIDTH**depth for depth in range(1, len(levels))]
    sizes.append((len(edges) // SEARCH_WIDTH + 1) * SEARCH_WIDTH)
    return list(map(_pad_edges, levels, sizes, strict=True))


def _build_eytzinger(edges: Array) -> Array:
    """Return a binary search tree in breadth-first order, starting at index 1."""
    depth = max(len(edges).bit_length(), 1)
    edges = _pad_edges(edges, 2**depth)
    levels = [edges[2**height - 1 :: 2 ** (height + 1)] for height in reversed(range(depth))]
    return np.concatenate([[np.nan], *levels])


def _pad_edges(edges: Array, size: int) -> Array:
    """Pad with NaN, which no value reaches."""
    return np.append(edges, np.full(size - len(edges), np.nan))
