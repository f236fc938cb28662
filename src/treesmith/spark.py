"""Adds predictions to a Spark DataFrame."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from treesmith.extras import require_extra
from treesmith.queries import QueryScorer, convert_to_arrow
from treesmith.runtime.inputs.columns import make_type_error
from treesmith.runtime.inputs.names import match_features, match_names
from treesmith.runtime.inputs.type_groups import list_read_features

if TYPE_CHECKING:
    from pyarrow import DataType as ArrowType
    from pyspark.sql import Column, DataFrame
    from pyspark.sql.types import DataType, StructField

__all__ = ["predict"]

_RESULT_COLUMN = "treesmith results"


def predict(
    frame: DataFrame,
    model: object,
    *,
    features: str | Sequence[str] | None = None,
    **options: Any,
) -> DataFrame:
    """Return `frame`, followed by the columns that `treesmith predict` would write.

    Columns are checked now, and rows are predicted when Spark runs the job.

    model: a Predictor, a built library, or anything that `treesmith.load` takes. It is compiled
        here, so executors need treesmith but no compiler.
    features: the columns to score, or one vector or array column. By default, the columns that
        the model names, or all columns if it has no names.
    options: `raw`, `labels`, `leaves`, `explain`, `reasons`, `direction`, `offset` and
        `output_name`, which docs/scale-out.md describes, and those of `treesmith.load`.
    """
    require_extra("spark", "pyspark", "pyarrow", "pandas")
    import pyarrow as pa
    from pyspark.sql import functions
    from pyspark.sql.pandas.types import from_arrow_type

    scorer = QueryScorer.open(model, **options)
    scorer.check_sql_names(beside=frame.columns)
    arguments = _select_arguments(frame, scorer, features)
    labels = list(arguments)

    def treesmith_predict(*columns: pa.Array) -> pa.Array:
        results = scorer.score_columns(dict(zip(labels, columns, strict=True)))
        return convert_to_arrow(results, scorer.names)

    # Scoring an empty batch checks the columns' types, and gives the result type.
    fields = frame.select(*arguments.values()).schema
    empty_result = treesmith_predict(
        *(
            pa.array([], _get_arrow_type(label, field.dataType))
            for label, field in zip(labels, fields, strict=True)
        )
    )
    arrow_udf: Any = functions.arrow_udf  # Its stubs require an optional argument.
    function = arrow_udf(treesmith_predict, from_arrow_type(empty_result.type))
    # The optimizer would copy a deterministic call into a filter on its result, and score twice.
    results = function.asNondeterministic()(*arguments.values())
    if len(scorer.names) == 1:
        return frame.select("*", results.alias(scorer.names[0]))
    scored = frame.withColumn(_RESULT_COLUMN, results)
    return scored.select("*", f"{_quote_name(_RESULT_COLUMN)}.*").drop(_RESULT_COLUMN)


def _select_arguments(
    frame: DataFrame, scorer: QueryScorer, features: str | Sequence[str] | None
) -> dict[str, Column]:
    """Return the columns to send to Python, by the label that `scorer` expects."""
    from pyspark.sql import functions

    def find_fields(names: Sequence[str]) -> list[StructField]:
        return [frame.schema[index] for index in match_names(names, frame.columns)]

    inputs, offsets = scorer.signature.inputs, find_fields(scorer.offsets)
    if features is None:
        fields = [field for field in frame.schema if inputs.named or field not in offsets]
    else:
        fields = find_fields([features] if isinstance(features, str) else features)
    if len(fields) == 1 and (vector := _select_vector(fields[0])) is not None:
        arguments = {fields[0].name: vector}
    else:
        arguments, read_features = {}, list_read_features(inputs)
        matches = match_features(inputs, [field.name for field in fields])
        for index, (feature, match) in enumerate(zip(inputs.features, matches, strict=True)):
            if index in read_features and match is not None:
                arguments[feature.name] = _select_field(fields[match])
            elif not inputs.named:  # Its position still counts.
                arguments[feature.name] = functions.lit(False)
    return arguments | dict(zip(scorer.offsets, map(_select_field, offsets), strict=True))


def _select_vector(field: StructField) -> Column | None:
    """Return an array column or an MLlib vector column as arrays, and None for any other."""
    from pyspark.ml.functions import vector_to_array
    from pyspark.sql.types import ArrayType

    if field.dataType.simpleString() == "vector":
        return vector_to_array(_select_field(field))
    return _select_field(field) if isinstance(field.dataType, ArrayType) else None


def _select_field(field: StructField) -> Column:
    from pyspark.sql import functions

    return functions.col(_quote_name(field.name))


def _get_arrow_type(label: str, data_type: DataType) -> ArrowType:
    import pyarrow as pa
    from pyspark.sql import types
    from pyspark.sql.pandas.types import to_arrow_type

    if isinstance(data_type, types.StringType | types.VarcharType | types.CharType):
        return pa.string()
    if isinstance(data_type, types.NumericType | types.BooleanType | types.NullType):
        return to_arrow_type(data_type)
    if isinstance(data_type, types.ArrayType):
        return pa.list_(_get_arrow_type(label, data_type.elementType))
    raise make_type_error(label, data_type.simpleString())


def _quote_name(name: str) -> str:
    """Quote `name`, since Spark reads an unquoted dot as access to a struct field."""
    return "`" + name.replace("`", "``") + "`"
