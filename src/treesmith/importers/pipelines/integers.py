"""Finds where integer columns are not computed on as their float64 values would be."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from treesmith.errors import ModelError
from treesmith.importers.pipelines.containers import Container, get_column_dtypes, is_frame
from treesmith.importers.pipelines.raw import RawSchema
from treesmith.importers.pipelines.trace import Table, merge_type_sources
from treesmith.importers.pipelines.typed_trace import TypedTrace
from treesmith.model.arrays import Array
from treesmith.model.signature import IntegerRule

_TESTED_TYPES = ("bool", "int8", "uint8", "int16", "uint16", "uint32", "uint64")


def find_integer_rules(schema: RawSchema, typed64: TypedTrace) -> tuple[IntegerRule, ...]:
    """Run the fitted steps on a row of integers, to see which consumers still receive integers."""
    rules = dict.fromkeys(_generate_rules(schema, typed64))
    return tuple(rule for rule in rules if rule.features)


def _generate_rules(schema: RawSchema, typed64: TypedTrace) -> Iterator[IntegerRule]:
    if schema.container == "dicts":
        return
    for table, function, keeps_types in typed64.trace.ufunc_calls:
        if not (refused_types := _find_refused_types(function)):
            continue
        is_integer = _find_integer_columns(schema, typed64.samples, table)
        if keeps_types:
            for column in np.compress(is_integer, np.array(table.columns)):
                yield IntegerRule(tuple(sorted(column.type_sources)), refused_types)
        elif all(is_integer):
            yield IntegerRule(tuple(sorted(merge_type_sources(table))), refused_types)
    for member in typed64.trace.members:
        table = member.table
        is_narrowed = member.ensemble.inputs.narrows_integer_arrays and not is_frame(table.sample)
        if is_narrowed and all(_find_integer_columns(schema, typed64.samples, table)):
            yield IntegerRule(tuple(sorted(merge_type_sources(table))), narrowing="always")


def _find_refused_types(function: Callable[[Array], Array]) -> tuple[str, ...]:
    """Return the types in which `function` overflows, or has less precision than in float64."""

    def is_exact(dtype: str) -> bool:
        values = np.array([1, 3, 127, 2**15 - 1]).astype(dtype)
        try:
            return np.array_equal(function(values), function(values.astype(float)), equal_nan=True)
        except TypeError, OverflowError:
            return False

    return tuple(dtype for dtype in _TESTED_TYPES if not is_exact(dtype))


def _find_integer_columns(schema: RawSchema, samples: Sequence[Array], table: Table) -> list[bool]:
    """Return which columns have an integer type, if all raw features that decide it have one."""
    sources = merge_type_sources(table)
    columns = [
        np.ceil(sample).astype(np.int64) if index in sources and sample.dtype != object else sample
        for index, sample in enumerate(samples)
    ]
    try:
        data: Container = table.evaluate(schema.build_rows(columns), {})
    except ModelError:  # A step refuses this row, but may accept other integers.
        return [True] * len(table.columns)
    return [dtype.kind in "iub" for dtype in get_column_dtypes(data)]
