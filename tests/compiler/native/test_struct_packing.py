"""Packing tables into the structs that plan.h declares."""

import numpy as np
import pytest

from treesmith.compiler.native.struct_packing import StructArray, pack_structs
from treesmith.errors import ModelError


def test_a_numpy_integer_is_a_size_and_not_a_table():
    expected = pack_structs(StructArray("ts_layout", size=4096))
    assert pack_structs(StructArray("ts_layout", size=np.int64(4096))) == expected
    assert 4096 in np.frombuffer(expected, np.uint64)


@pytest.mark.parametrize("value", [2**32 + 5, -1, np.array([2**32 + 5])])
def test_an_integer_outside_its_field_s_range_is_refused(value):
    with pytest.raises(ModelError, match=r"ts_bucket\.start is .* outside the range"):
        pack_structs(StructArray("ts_bucket", start=value))


def test_an_offset_field_takes_only_a_table():
    with pytest.raises(TypeError, match="takes a table"):
        pack_structs(StructArray("ts_key_table", keys=64))
