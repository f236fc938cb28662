"""Converts explanations to Polars frames."""

import numpy as np
import polars as pl

from treesmith.evaluate.explanations.result import Explanations
from treesmith.model.arrays import Array
from treesmith.model.reasons import Direction, rank_features

Columns = dict[str, Array | pl.Series]


def build_values_table(result: Explanations, output: object, row_offset: int) -> pl.DataFrame:
    """Return a SHAP column per feature. With several outputs and `output` None, a row for each."""
    output_count = len(result.outputs)
    columns: Columns = {}
    if output is None and output_count > 1:
        rows, indices = np.divmod(np.arange(len(result) * output_count), output_count)
        values, expected = result.values[rows, indices], result.expected[rows, indices]
        columns = {"row": row_offset + rows + 1, **_build_output_column(result, indices)}
    else:
        values, expected = result.of(output)
    columns |= {f"shap_{name}": values[:, index] for index, name in enumerate(result.features)}
    return pl.DataFrame(columns | _build_totals(values, expected))


def build_reasons_table(
    result: Explanations, top: int, direction: Direction, output: object
) -> pl.DataFrame:
    """Return three columns per rank: the feature, its value as text, and its SHAP value."""
    values, expected = result.of(output)
    columns = _build_output_column(result, result.resolve_output(output))
    columns |= _build_totals(values, expected)
    names = pl.Series(result.features, dtype=pl.String)
    texts = pl.concat([_format_column(column) for column in result.data])
    rows = np.arange(len(values))
    for rank, features in enumerate(rank_features(values, top, direction).T, start=1):
        indices = pl.Series(features).replace(-1, None)
        columns[f"reason_{rank}"] = names.gather(indices)
        columns[f"reason_{rank}_value"] = texts.gather(indices * len(rows) + pl.Series(rows))
        contributions = np.where(features >= 0, values[rows, features], np.nan)
        columns[f"reason_{rank}_shap"] = pl.Series(contributions, nan_to_null=True)
    if result.positive_class is not None:
        columns["positive_class"] = pl.repeat(str(result.positive_class), len(rows), eager=True)
    return pl.DataFrame(columns)


def _build_output_column(result: Explanations, indices: Array) -> Columns:
    if len(result.outputs) == 1:
        return {}
    names = pl.Series(list(map(str, result.outputs)))
    return {"class" if result.classifies else "output": names.gather(indices)}


def _build_totals(values: Array, expected: Array) -> Columns:
    total = values.sum(axis=1, dtype=np.float64) + expected
    return {"expected_value": expected, "total": total.astype(values.dtype)}


def _format_column(column: Array) -> pl.Series:
    if column.dtype == object:
        texts = [None if value is None else str(value) for value in column]
        return pl.Series(texts, dtype=pl.String)
    return pl.Series(column, nan_to_null=True).cast(pl.String).str.strip_suffix(".0")
