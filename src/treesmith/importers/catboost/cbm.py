"""Parses CatBoost's binary format: a FlatBuffer of trees, then one per table of CTR counts."""

import struct
from enum import IntEnum
from typing import Any, Self, get_args

import numpy as np
from numpy.typing import DTypeLike

from treesmith.errors import ModelError
from treesmith.importers.catboost import stored
from treesmith.importers.validation import check_size
from treesmith.model.arrays import Array, check_indices, check_model, compute_offsets

MAGIC = b"CBM1"
FORMAT = "FlabuffersModel_v1"  # CatBoost's own spelling.
COUNTS_PART = "static_provider_v1"
INDEX_SLOT = np.dtype([("key", "<u8"), ("row", "<u4")])

Slot = IntEnum(
    "Slot",
    "DIMENSION TESTS SIZES STARTS CATEGORICALS FLOATS ONE_HOTS CTRS VALUES WEIGHTS STEPS "
    "STEP_LEAVES TEXTS ESTIMATED SCALE BIAS BIASES PACKED_TESTS EMBEDDINGS",
    start=0,
)


class Table:
    """A FlatBuffers table whose fields are read by slot, with every offset checked."""

    def __init__(self, buffer: memoryview, reference: int) -> None:
        self.buffer = buffer
        self.position = self._dereference(reference)
        vtable = self.position - struct.unpack_from("<i", buffer, self.position)[0]
        check_model(vtable >= 0, f"the table at byte {self.position} has no vtable")
        slot_count = max(struct.unpack_from("<H", buffer, vtable)[0] // 2 - 2, 0)
        self.field_offsets = struct.unpack_from(f"<{slot_count}H", buffer, vtable + 4)

    @classmethod
    def read_root(cls, content: bytes, offset: int) -> tuple[Self, int]:
        """Return the root of the size-prefixed buffer at `offset`, and the buffer's end."""
        end = offset + 4 + struct.unpack_from("<I", content, offset)[0]
        check_model(end <= len(content), "the file is cut short")
        return cls(memoryview(content)[offset + 4 : end], 0), end

    def locate_field(self, slot: int) -> int:
        """Return the position of a field, or 0 if it is absent."""
        offset = self.field_offsets[slot] if slot < len(self.field_offsets) else 0
        return offset and self.position + offset

    def read_scalar(self, slot: int, code: str, default: float = 0) -> Any:
        position = self.locate_field(slot)
        return struct.unpack_from(f"<{code}", self.buffer, position)[0] if position else default

    def read_enum[T](self, slot: int, members: tuple[T, ...]) -> T:
        index = self.read_scalar(slot, "B")
        check_model(index < len(members), f"an enumeration has the unknown value {index}")
        return members[index]

    def read_array(self, slot: int, dtype: DTypeLike) -> Array:
        return self._read_vector(self.locate_field(slot), dtype)

    def read_string(self, slot: int) -> str:
        return self._decode_string(self.locate_field(slot))

    def read_table(self, slot: int) -> Table:
        check_model(position := self.locate_field(slot), f"the table in slot {slot} is missing")
        return Table(self.buffer, position)

    def read_tables(self, slot: int) -> list[Table]:
        return [Table(self.buffer, reference) for reference in self._list_references(slot)]

    def read_strings(self, slot: int) -> list[str]:
        return list(map(self._decode_string, self._list_references(slot)))

    def _dereference(self, position: int) -> int:
        return position + struct.unpack_from("<I", self.buffer, position)[0]

    def _list_references(self, slot: int) -> range:
        size = self.read_array(slot, "<u4").nbytes
        start = size and self._dereference(self.locate_field(slot)) + 4
        return range(start, start + size, 4)

    def _decode_string(self, reference: int) -> str:
        return self._read_vector(reference, "u1").tobytes().decode(errors="replace")

    def _read_vector(self, reference: int, dtype: DTypeLike) -> Array:
        if not reference:
            return np.empty(0, dtype)
        start = self._dereference(reference) + 4
        size = struct.unpack_from("<I", self.buffer, start - 4)[0] * np.dtype(dtype).itemsize
        check_model(start + size <= len(self.buffer), "a vector is cut short")
        return np.frombuffer(self.buffer[start : start + size], dtype)


def read_cbm(content: bytes) -> stored.StoredModel:
    core, end = Table.read_root(content, len(MAGIC))
    model = core.read_table(1)
    stored.reject_unsupported(
        text=[_read_column(table) for table in model.read_tables(Slot.TEXTS)],
        embedding=[_read_column(table) for table in model.read_tables(Slot.EMBEDDINGS)],
    )
    parts = core.read_strings(3)
    if (
        core.read_string(0) != FORMAT
        or parts not in ([], [COUNTS_PART])
        or any(model.field_offsets[len(Slot) :])
        or model.read_tables(Slot.ESTIMATED)
    ):
        raise ModelError(
            "the CatBoost file has parts that treesmith does not know, so it is damaged or too "
            "new; save it again with CatBoost 1.2"
        )
    trees = _read_trees(model)
    bias = model.read_array(Slot.BIASES, "<f8")
    if not bias.size:  # One scalar then applies to every output.
        bias = np.full(trees.values.shape[1], model.read_scalar(Slot.BIAS, "d"))
    return stored.StoredModel(
        floats=[_read_float_column(table) for table in model.read_tables(Slot.FLOATS)],
        categoricals=[_read_column(table) for table in model.read_tables(Slot.CATEGORICALS)],
        one_hots=[
            (table.read_scalar(0, "i", -1), table.read_array(1, "<i4").tolist())
            for table in model.read_tables(Slot.ONE_HOTS)
        ],
        ctrs=[_read_ctr(table) for table in model.read_tables(Slot.CTRS)],
        counts=_read_count_tables(content, end) if parts else {},
        trees=trees,
        scale=model.read_scalar(Slot.SCALE, "d", 1.0),
        bias=bias,
        info={entry.read_string(0): entry.read_string(1) for entry in core.read_tables(2)},
    )


def _read_trees(model: Table) -> stored.StoredTrees:
    output_count = model.read_scalar(Slot.DIMENSION, "i")
    sizes = model.read_array(Slot.SIZES, "<i4")
    values = model.read_array(Slot.VALUES, "<f8")
    check_model(sizes.size, "it has no trees")
    is_valid = 0 < output_count <= values.size and values.size % output_count == 0
    check_model(is_valid, f"it has {values.size} leaf values for {output_count} outputs")
    starts = model.read_array(Slot.STARTS, "<i4")
    check_model(np.array_equal(starts, compute_offsets(sizes)[:-1]), "its trees overlap")
    child_offsets = model.read_array(Slot.STEPS, ("<u2", 2))
    leaf = model.read_array(Slot.STEP_LEAVES, "<u4").astype(np.int64) // output_count
    return stored.StoredTrees(
        sizes=sizes,
        conditions=model.read_array(Slot.TESTS, "<i4"),
        values=values.reshape(-1, output_count),
        weights=model.read_array(Slot.WEIGHTS, "<f8"),
        steps=stored.Steps(child_offsets, leaf) if child_offsets.size else None,
    )


def _read_column(table: Table) -> stored.Column:
    return stored.Column(
        feature_index=table.read_scalar(0, "i", -1),
        flat_feature_index=table.read_scalar(1, "i", -1),
        feature_id=table.read_string(2),
    )


def _read_float_column(table: Table) -> stored.FloatColumn:
    return stored.FloatColumn(
        has_nans=bool(table.read_scalar(0, "B")),
        feature_index=table.read_scalar(1, "i", -1),
        flat_feature_index=table.read_scalar(2, "i", -1),
        borders=table.read_array(3, "<f4").tolist(),
        feature_id=table.read_string(4),
        nan_value_treatment=table.read_enum(5, get_args(stored.NanTreatment)),
    )


def _read_ctr_key(base: Table) -> tuple[tuple[stored.Element, ...], stored.CtrType, int]:
    """Return the key of a count table: feature combination, CTR type and target classifier."""
    combination = base.read_table(0)
    hashed = combination.read_array(0, "<i4").tolist()
    elements = [stored.Element("cat_feature_value", index) for index in hashed]
    for index, border in combination.read_array(1, "<i4,<f4").tolist():
        elements.append(stored.Element("float_feature", float_feature_index=index, border=border))
    for index, value in combination.read_array(2, "<i4,<i4").tolist():
        elements.append(stored.Element("cat_feature_exact_value", index, value=value))
    return tuple(elements), base.read_enum(1, get_args(stored.CtrType)), base.read_scalar(2, "i")


def _read_ctr(feature: Table) -> stored.Ctr:
    ctr = feature.read_table(0)
    ctr_key = _read_ctr_key(ctr.read_table(0))
    return stored.Ctr(
        identifier=ctr_key,
        elements=ctr_key[0],
        ctr_type=ctr_key[1],
        target_border_idx=ctr.read_scalar(1, "i"),
        prior_numerator=ctr.read_scalar(2, "f"),
        prior_denomerator=ctr.read_scalar(3, "f", 1.0),
        shift=ctr.read_scalar(4, "f"),
        scale=ctr.read_scalar(5, "f", 1.0),
        borders=feature.read_array(1, "<f4").tolist(),
    )


def _read_count_tables(content: bytes, offset: int) -> dict[Any, stored.Counts]:
    (table_count,) = struct.unpack_from("<I", content, offset)
    offset += 4
    counts = {}
    for _ in range(table_count):
        table, offset = Table.read_root(content, offset)
        ctr_key = _read_ctr_key(table.read_table(0))
        counts[ctr_key] = _read_counts(table, ctr_key[1])
    return counts


def _read_counts(table: Table, ctr_type: stored.CtrType) -> stored.Counts:
    index, blob = table.read_array(1, "u1"), table.read_array(2, "u1")
    is_mean = ctr_type in stored.MEAN_TYPES
    width = 2 if is_mean else 1 if ctr_type in stored.COUNTER_TYPES else table.read_scalar(4, "i")
    check_size(1, width)
    is_complete = index.size % INDEX_SLOT.itemsize == 0 and blob.size % (4 * width) == 0
    check_model(is_complete, "a CTR's counts are cut short")
    slots = index.view(INDEX_SLOT)
    used = np.flatnonzero(slots["key"] != stored.EMPTY_KEY)
    rows = blob.view("<i4").reshape(-1, width)
    if is_mean:
        rows = np.column_stack([blob.view("<f4")[::2], rows[:, 1]])
    row_indices = slots["row"][used]
    check_indices(row_indices, len(rows), "CTR key", "row")
    denominator = table.read_scalar(3, "i")
    return stored.Counts(slots["key"][used], rows.take(row_indices, axis=0), denominator)
