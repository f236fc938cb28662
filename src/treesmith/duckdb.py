"""Registers a model as a vectorized DuckDB function."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from treesmith.errors import DataError
from treesmith.extras import require_extra
from treesmith.formatting import format_count, format_list, format_value
from treesmith.queries import QueryScorer, convert_to_arrow

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyConnection

__all__ = ["register"]


def register(connection: DuckDBPyConnection, model: object, name: str, **options: Any) -> None:
    """Add the SQL function `name`, which returns a prediction, or a struct of several results.

    The function takes a table's row or another struct, whose fields are matched by name; or one
    list or array of all features; or one argument a feature, in the model's order. Offsets are
    fields of the struct, or else the last arguments.

    model: a Predictor, a built library, or anything that `treesmith.load` takes.
    options: `raw`, `labels`, `leaves`, `explain`, `reasons`, `direction`, `offset` and
        `output_name`, which docs/scale-out.md describes, and those of `treesmith.load`.
    """
    require_extra("duckdb", "duckdb", "pyarrow")
    import pyarrow as pa
    from duckdb.func import FunctionNullHandling, PythonUDFType

    _check_function_name(connection, name)
    scorer = QueryScorer.open(model, **options)
    scorer.check_sql_names()
    no_results = convert_to_arrow(scorer.score_no_rows(), scorer.names)

    # DuckDB evaluates this signature, so it cannot name a type that is imported lazily.
    def score_chunk(*arguments: object) -> object:
        arrays = list(map(_get_only_chunk, arguments))
        if len(arrays) != 1 or not pa.types.is_struct(arrays[0].type):
            return _score_arrays(scorer, _label_arguments(scorer, arrays), arrays)
        return _score_struct(scorer, arrays[0])

    connection.create_function(
        name,
        score_chunk,
        None,
        connection.from_arrow(pa.table({"result": no_results})).types[0],
        type=PythonUDFType.ARROW,
        # By default, a null in any argument would make the result null.
        null_handling=FunctionNullHandling.SPECIAL,
        # Otherwise the optimizer copies the call into a filter on its result, and scores twice.
        side_effects=True,
    )


def _check_function_name(connection: DuckDBPyConnection, name: str) -> None:
    """DuckDB would add an overload to an existing function, and silently prefer the old ones."""
    if not (isinstance(name, str) and name):
        raise DataError(f"name is {format_value(name)}; give the name of the SQL function")
    query = "SELECT 1 FROM duckdb_functions() WHERE internal AND lower(function_name) = lower(?)"
    if connection.sql(query, params=[name]).fetchall():
        raise DataError(f"DuckDB already has a function {name!r}; choose another name")


def _get_only_chunk(argument: pa.ChunkedArray) -> pa.Array:
    return argument.chunk(0) if argument.num_chunks == 1 else argument.combine_chunks()


def _label_arguments(scorer: QueryScorer, arrays: Sequence[pa.Array]) -> list[str]:
    import pyarrow as pa

    names = [feature.name for feature in scorer.signature.inputs.features]
    offsets = [name for name in scorer.offsets if name not in names]
    if len(arrays) == 1 + len(scorer.offsets) and pa.types.is_nested(arrays[0].type):
        return ["the vector", *scorer.offsets]
    if len(arrays) != len(labels := names + offsets):
        raise DataError(
            f"the function got {format_count(len(arrays), 'argument')}; pass one struct, such as "
            f"a table's name, one list, or these {len(labels)} in order: {format_list(labels)}"
        )
    return labels


def _score_struct(scorer: QueryScorer, rows: pa.StructArray) -> pa.Array:
    """A null field is a missing value, and the result of a null struct is null."""
    import pyarrow as pa

    if not rows.null_count:
        if scorer.accepts_frames and rows.type.num_fields > 1:
            results = scorer.score_frame(pa.RecordBatch.from_struct_array(rows))
            return convert_to_arrow(results, scorer.names)
        return _score_arrays(scorer, rows.type.names, rows.flatten())
    is_valid = rows.is_valid().to_numpy(zero_copy_only=False)
    valid_results = _score_struct(scorer, rows.drop_null())
    return valid_results.take(pa.array(is_valid.cumsum() - 1, mask=~is_valid))


def _score_arrays(
    scorer: QueryScorer, labels: Sequence[str], arrays: Sequence[pa.Array]
) -> pa.Array:
    results = scorer.score_columns(dict(zip(labels, arrays, strict=True)))
    return convert_to_arrow(results, scorer.names)
