"""The tables that reduce a row to bins (codegen/embedded/binning.c.j2)."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from treesmith.compiler.embedded import searches
from treesmith.compiler.embedded.searches import Search
from treesmith.compiler.embedded.tables import StructTable, Table, to_narrowest
from treesmith.compiler.passes import quantize
from treesmith.compiler.passes.quantize import QuantizedSignal, StepFunction
from treesmith.model.arrays import Array, compute_offsets
from treesmith.model.ensemble import Ensemble
from treesmith.model.signals import KeyPart
from treesmith.model.signature import Inputs
from treesmith.model.sortable_keys import SortableKeys

HASH_KEYS = SortableKeys(np.dtype(np.int32))
PART_KINDS = {"none": 0, "above": 1, "equals": 2}
TRANSFORMED_HASH_KIND = 3

StepFunctions = dict[QuantizedSignal, StepFunction]


@dataclass(frozen=True)
class Binning:
    mode: Literal["raw", "keys", "search"]
    """Whether splits compare the row's own integers, its sortable keys, or results of searches."""
    split_bin: Array
    split_operand: Array
    """In the mode "keys", an index into the table of edges."""
    operand_values: Array
    bin_type: np.dtype
    tables: dict[str, Table] = field(default_factory=dict)
    bin_count: int = 0
    set_bin_count: int = 0
    has_maps: bool = False
    has_statistics: bool = False
    search_steps: int = 0
    """The comparisons of all the searches together."""

    @property
    def stack_bytes(self) -> int:
        return self.bin_count * self.bin_type.itemsize


def list_hashed_features(inputs: Inputs) -> list[int]:
    return [index for index, feature in enumerate(inputs.features) if feature.kind == "hashed"]


def iter_binnings(ensemble: Ensemble, splits: Array, input_type: str) -> Iterator[Binning]:
    """Yield each mode that can decide `splits`. The binned key parts follow the splits."""
    inputs, keys = ensemble.inputs, SortableKeys(np.dtype(input_type))
    signals = quantize.quantize_splits(ensemble, splits)
    # C has no empty arrays, so every model reads a feature, if only to ignore the outcome.
    reads_feature = any(signal.quantizer.key_table is None for signal in signals)
    parts = [KeyPart(0, "equals")] * (not reads_feature) + _list_binned_parts(ensemble)
    signals += [_quantize_part(part, i) for i, part in enumerate(parts, len(splits))]
    functions = _compute_step_functions(inputs, signals, keys)
    has_nan = inputs.accepts_missing and keys.dtype.kind == "f"

    if all(signal.quantizer.is_monotone for signal in signals) and not list_hashed_features(inputs):
        edges = _merge_by_split(
            (signal, np.append(f.edges, keys.highest + 1)[searches.find_first_right(signal, f)])
            for signal, f in functions.items()
        )
        if keys.dtype.kind == "f":
            yield _bin_by_keys(signals, edges.astype(keys.storage), has_nan)
        elif edges.max() <= keys.highest:
            feature = _merge_by_split((signal, signal.quantizer.feature) for signal in signals)
            operand = to_narrowest(edges, signed=keys.dtype.kind == "i")
            yield Binning("raw", to_narrowest(feature), operand, operand, keys.dtype)
    yield _bin_by_search(ensemble, signals, functions, keys, has_nan)


def _list_binned_parts(ensemble: Ensemble) -> list[KeyPart]:
    """Return the key parts that are comparisons, or hashes that a transform gives."""
    parts = (part for table in ensemble.key_tables for part in table.parts)
    return list(dict.fromkeys(part for part in parts if part.test != "none" or part.transform))


def _quantize_part(part: KeyPart, position: int) -> QuantizedSignal:
    signal = quantize.quantize_key_part(part, position)
    if part.test != "none":
        return signal
    return replace(signal, quantizer=quantize.Quantizer(part, np.empty(0), 0))


def _compute_step_functions(
    inputs: Inputs, signals: list[QuantizedSignal], keys: SortableKeys
) -> StepFunctions:
    """On sortable keys. One bisection serves all hashed features, and another all the rest."""
    hashed, converted = set(list_hashed_features(inputs)), {}
    signals = [signal for signal in signals if signal.quantizer.key_table is None]
    for is_hashed, domain, precision in ((0, keys, inputs.precision), (1, HASH_KEYS, "float64")):
        group = [signal for signal in signals if (signal.quantizer.feature in hashed) == is_hashed]
        functions = [signal.quantizer.compute_step_function(inputs) for signal in group]
        edges = np.unique(np.concatenate([[], *(function.edges for function in functions)]))
        edge_keys = quantize.convert_edges_to_keys(edges, precision, domain)
        for signal, function in zip(group, functions, strict=True):
            signal_keys = edge_keys[np.searchsorted(edges, function.edges)]
            converted[signal] = function.convert_to_keys(domain, signal_keys)
    return {signal: converted[signal] for signal in signals}


def _merge_by_split(pairs: Iterable[tuple[QuantizedSignal, ArrayLike]]) -> Array:
    """Return one integer per split, from the values for each signal's splits."""
    pairs = list(pairs)
    merged = np.zeros(sum(len(signal.splits) for signal, _ in pairs), np.int64)
    for signal, values in pairs:
        merged[signal.splits] = values
    return merged


def _bin_by_keys(signals: list[QuantizedSignal], split_edges: Array, has_nan: bool) -> Binning:
    """A feature has a bin in which NaN is the highest key, one where it is the lowest, or both."""
    goes_left = [s.conditions.default_left[s.split_condition] & has_nan for s in signals]
    high = np.array([not left.all() for left in goes_left])
    low = np.array([left.any() for left in goes_left])
    first_bin = compute_offsets(high.astype(int) + low)
    bins = [first_bin[index] + (left & high[index]) for index, left in enumerate(goes_left)]
    edges, edge_index = np.unique(split_edges, return_inverse=True)
    flags = {"missing_high": high, "missing_low": low} if has_nan else {}
    sources = StructTable.from_columns(feature=[s.quantizer.feature for s in signals], **flags)
    return Binning(
        "keys",
        to_narrowest(_merge_by_split(zip(signals, bins, strict=True))),
        to_narrowest(edge_index),
        split_edges,
        edges.dtype,
        {"sources": sources, "edges": edges},
        bin_count=int(first_bin[-1]),
    )


def _bin_by_search(
    ensemble: Ensemble,
    signals: list[QuantizedSignal],
    functions: StepFunctions,
    keys: SortableKeys,
    has_nan: bool,
) -> Binning:
    """The bins of sets come first, then those of numbers, then those of statistics."""
    sets, numbers, part_hashes = [], [], {}
    for signal, function in functions.items():
        if isinstance(part := signal.quantizer.source, KeyPart):
            part_hashes[part] = np.append(function.bins, [function.nan_bin])
            numbers.append(searches.pack_interval_index(signal, function))
        elif signal.quantizer.is_category:
            name = ensemble.inputs.features[signal.quantizer.feature].name
            sets.append(searches.pack_category(signal, function, name))
        else:
            numbers.append(searches.pack_number(signal, function, has_nan))
    statistics = [searches.pack_statistic(signal) for signal in signals if signal not in functions]
    statistics.sort(key=lambda search: search.signal.quantizer.key_table or 0)
    ordered = sets + numbers + statistics
    first_bin = compute_offsets([search.bin_count for search in ordered])
    bins = _merge_by_split((s.signal, first_bin[i] + s.split_bin) for i, s in enumerate(ordered))
    operands = _merge_by_split((search.signal, search.split_operand) for search in ordered)

    tables = _build_search_tables(ensemble.inputs, keys, sets + numbers)
    steps = sum(len(search.edges).bit_length() for search in ordered)
    if statistics:
        tables |= _build_key_tables(ensemble, statistics, bins, operands, part_hashes)
        steps += sum(len(table.keys).bit_length() for table in ensemble.key_tables)
    if maps := [search.maps.ravel() for search in ordered if search.maps is not None]:
        tables["maps"] = to_narrowest(np.concatenate(maps))
    max_bins = [
        max(len(s.edges), *s.missing_bins) if s.maps is None else s.maps.max() for s in ordered
    ]
    return Binning(
        "search",
        to_narrowest(bins),
        to_narrowest(operands),
        to_narrowest(operands),
        to_narrowest(max_bins).dtype,
        tables,
        bin_count=int(first_bin[-1]),
        set_bin_count=int(first_bin[len(sets)]),
        has_maps=bool(maps),
        has_statistics=bool(statistics),
        search_steps=steps,
    )


def _build_search_tables(
    inputs: Inputs, keys: SortableKeys, ordered: list[Search]
) -> dict[str, Table]:
    hashed = {feature: index for index, feature in enumerate(list_hashed_features(inputs))}
    features = [search.signal.quantizer.feature for search in ordered]
    distinct = {search.edges.tobytes(): search.edges for search in ordered}
    first_edge = dict(
        zip(distinct, compute_offsets(list(map(len, distinct.values()))), strict=False)
    )
    key_type = np.promote_types(keys.storage, HASH_KEYS.storage) if hashed else keys.storage
    edges = np.concatenate(list(distinct.values()))
    mapped = [search.maps is not None for search in ordered]
    bin_counts = [search.bin_count for search in ordered]
    missing_bins = [(search.missing_bins or [0])[0] for search in ordered]
    tables: dict[str, Table] = {"hashed_features": to_narrowest(list(hashed))} if hashed else {}
    return tables | {
        "edges": (edges if len(edges) else np.zeros(1)).astype(key_type),
        "searches": StructTable.from_columns(
            feature=[hashed.get(feature, feature) for feature in features],
            hashed=[feature in hashed for feature in features] if hashed else None,
            first_edge=[first_edge[search.edges.tobytes()] for search in ordered],
            edges=[len(search.edges) for search in ordered],
            bins=bin_counts if any(mapped) or max(bin_counts) > 1 else None,
            mapped=mapped if any(mapped) else None,
            missing_bin=missing_bins if any(missing_bins) else None,
        ),
    }


def _build_key_tables(
    ensemble: Ensemble,
    statistics: list[Search],
    bins: Array,
    operands: Array,
    part_hashes: dict[KeyPart, Array],
) -> dict[str, Table]:
    """The last items of `bins` and `operands` belong to the binned key parts.

    `part_hashes` has, for each transformed hash, its value in each interval and then for NaN.
    """
    hashed = {feature: index for index, feature in enumerate(list_hashed_features(ensemble.inputs))}
    binned = _list_binned_parts(ensemble)
    splits = {part: (bins[i], operands[i]) for i, part in enumerate(binned, -len(binned))}
    first_hashes = compute_offsets(list(map(len, part_hashes.values())))
    splits |= {part: (splits[part][0], first_hashes[i]) for i, part in enumerate(part_hashes)}
    bin_counts = np.zeros(len(ensemble.key_tables), np.int64)
    for search in statistics:
        bin_counts[search.signal.quantizer.key_table] += search.bin_count
    used = [ensemble.key_tables[index] for index in np.flatnonzero(bin_counts)]
    parts = [part for table in used for part in table.parts]
    source, operand = np.array(
        [splits.get(p, (hashed.get(p.feature), 0)) for p in parts], np.int64
    ).T
    keys = np.concatenate([table.keys for table in used])
    kind = [TRANSFORMED_HASH_KIND if p in part_hashes else PART_KINDS[p.test] for p in parts]
    tables: dict[str, Table] = {}
    if TRANSFORMED_HASH_KIND in kind:
        tables["part_hashes"] = np.concatenate(list(part_hashes.values())).astype(np.int32)
    return tables | {
        "keys": keys if len(keys) else np.zeros(1, np.uint64),
        "key_parts": StructTable.from_columns(kind=kind, source=source, operand=operand),
        "key_tables": StructTable.from_columns(
            parts=[len(table.parts) for table in used],
            keys=[len(table.keys) for table in used],
            bins=bin_counts[bin_counts > 0],
        ),
    }
