"""Steps that map categories or intervals to a few values."""

from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.feature_extraction import DictVectorizer

from treesmith.importers.pipelines.columns import Column, is_nan
from treesmith.importers.pipelines.edges import move_through_cast
from treesmith.importers.pipelines.trace import Table, Trace, UnsupportedStepError
from treesmith.importers.raw_columns import UNSEEN_TEXT
from treesmith.model.signature import Inputs


def trace_one_hot_encoder(
    step: preprocessing.OneHotEncoder, table: Table, trace: Trace
) -> list[Column]:
    trace.require_finite(table, converts_objects=False)
    outputs = []
    for column, categories, count in zip(
        table.columns, step.categories_, step._n_features_outs, strict=True
    ):
        column.add_categories(categories, is_closed=step.handle_unknown == "error")
        outputs += [column.derive_discrete()] * count
    return outputs


def trace_ordinal_encoder(
    step: preprocessing.OrdinalEncoder, table: Table, trace: Trace
) -> list[Column]:
    trace.require_finite(table, converts_objects=False)
    outputs = [column.derive_discrete() for column in table.columns]

    def update_inputs() -> None:
        for column, categories, output in zip(
            table.columns, step.categories_, outputs, strict=True
        ):
            is_closed = step.handle_unknown == "error" or not output.accepts_value(
                step.unknown_value
            )
            column.add_categories(categories, is_closed=is_closed)
            if any(map(is_nan, categories.tolist())):
                column.accepts_nan &= output.accepts_value(step.encoded_missing_value)

    trace.add_propagator(update_inputs)
    return outputs


def trace_target_encoder(
    step: preprocessing.TargetEncoder, table: Table, trace: Trace
) -> list[Column]:
    trace.require_finite(table, converts_objects=False)
    count = len(step.classes_) if step.target_type_ == "multiclass" else 1
    for column, categories in zip(table.columns, step.categories_, strict=True):
        column.add_categories(categories, is_closed=False)
    return [column.derive_discrete() for column in table.columns for _ in range(count)]


def trace_discretizer(
    step: preprocessing.KBinsDiscretizer, table: Table, trace: Trace
) -> list[Column]:
    counts = [1] * len(table.columns) if step.encode == "ordinal" else step.n_bins_
    return _trace_intervals([edges[1:-1] for edges in step.bin_edges_], counts, table, trace)


def trace_binarizer(step: preprocessing.Binarizer, table: Table, trace: Trace) -> list[Column]:
    count = len(table.columns)
    return _trace_intervals([[step.threshold]] * count, [1] * count, table, trace)


def _trace_intervals(edges: list[Any], counts: Any, table: Table, trace: Trace) -> list[Column]:
    trace.require_finite(table)
    type_sources = trace.record_arithmetic(table)
    outputs = []
    for column, points, count, sources in zip(
        table.columns, edges, counts, type_sources, strict=True
    ):
        column.add_points(points)
        column.is_number, column.accepts_nan = True, False
        outputs += [column.derive_discrete(sources)] * count
    return outputs


def trace_category_encoder(step: Any, table: Table, trace: Trace) -> list[Column]:
    """Trace an encoder of the category_encoders package."""
    import pandas as pd

    if getattr(step, "composite_members_", None) or getattr(step, "hierarchy", None):
        raise UnsupportedStepError("it combines columns")
    if callable(step.handle_unknown) or callable(step.handle_missing):
        raise UnsupportedStepError("it calls a function for unknown or missing values")
    columns = dict(zip(step.feature_names_in_, table.columns, strict=True))
    outputs = []
    for name in step.feature_names_out_:
        source = name if name in columns else _find_encoded_column(step, name)
        outputs.append(columns[source].derive_discrete() if source in step.cols else columns[name])

    def is_result_refused(name: object, value: object) -> bool:
        """Whether a later step refuses what `value` is encoded as, like the log of a count of 0."""
        indices = [
            index
            for index, output in enumerate(outputs)
            if output.feature == columns[name].feature and output.checks
        ]
        if table.sample is None or not indices:
            return False
        frame = pd.DataFrame(np.array(table.sample, object), columns=list(columns))
        frame[name] = pd.Series([value], dtype=object)
        results = np.asarray(step.transform(frame))[0]
        return not all(outputs[index].accepts_value(float(results[index])) for index in indices)

    def update_inputs() -> None:
        for name in step.cols:
            column = columns[name]
            accepts_nan = all(
                output.accepts_nan for output in outputs if output.feature == column.feature
            )
            refused = {"error"} if accepts_nan else {"error", "return_nan"}
            categories = [*_get_encoder_categories(step, name), np.nan]
            is_closed = step.handle_unknown in refused or is_result_refused(name, UNSEEN_TEXT)
            column.add_categories(categories, is_closed=is_closed, none_is_nan=True)
            if step.handle_missing in refused or is_result_refused(name, np.nan):
                column.accepts_nan = column.accepts_none = False

    trace.add_propagator(update_inputs)
    return outputs


def _find_encoded_column(step: Any, output_name: str) -> object:
    """Return the input column of an encoder that gives several outputs per column."""
    for entry in step.mapping if isinstance(step.mapping, list) else ():
        if output_name in getattr(entry["mapping"], "columns", ()):
            return entry["col"]
    raise UnsupportedStepError(f"its output {output_name!r} does not belong to one column")


def _get_encoder_categories(step: Any, name: object) -> list[object]:
    mapping = (getattr(step, "ordinal_encoder", None) or step).mapping
    if isinstance(mapping, list):
        mapping = {entry["col"]: entry["mapping"] for entry in mapping}
    categories = list(getattr(mapping[name], "index", mapping[name]))
    return categories + list(getattr(step, "min_group_lumping_", {}).get(name, ()))


def list_dict_keys(step: DictVectorizer) -> list[str]:
    """Return the keys of the dicts that the vectorizer was fitted on."""
    return list(
        dict.fromkeys(str(name).partition(step.separator)[0] for name in step.feature_names_)
    )


def trace_dict_vectorizer(step: DictVectorizer, table: Table, trace: Trace) -> list[Column]:
    if table is not trace.raw:
        raise UnsupportedStepError("it is not the first step")
    dtype = np.dtype(step.dtype)
    if dtype not in (np.float32, np.float64):
        raise UnsupportedStepError(f"its dtype {dtype} is neither float32 nor float64")
    if not all(isinstance(name, str) for name in step.feature_names_):
        raise UnsupportedStepError("it was fitted on keys that are not text")
    columns = dict(zip(list_dict_keys(step), table.columns, strict=True))
    names = [name.partition(step.separator) for name in step.feature_names_]
    categories: dict[str, list[str]] = {}
    for key, separator, category in names:
        if separator:
            categories.setdefault(key, []).append(category)
    cast = Inputs((), False, "float32" if dtype == np.float32 else "float64")
    outputs = {}
    for key, column in columns.items():
        # A text key also has a numeric output if training had None or NaN for it.
        outputs[key] = Column(column.feature, is_discrete=key in categories)
        column.is_number = key not in categories
        column.add_categories(categories.get(key, ()), is_closed=False)

    def update_inputs() -> None:
        for key, output in outputs.items():
            if key in step.vocabulary_:
                columns[key].accepts_nan &= output.accepts_nan
            if not output.is_discrete:
                output.edges = [move_through_cast(cast, output.get_edges())]
                columns[key].add_requirements(output)
                columns[key].restrict_values(output.allowed)

    trace.add_propagator(update_inputs)
    return [outputs[key] for key, _, _ in names]
