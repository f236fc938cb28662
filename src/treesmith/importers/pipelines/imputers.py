"""Steps that replace or flag missing values."""

from sklearn import impute

from treesmith.importers.pipelines.columns import Column, is_nan
from treesmith.importers.pipelines.trace import Table, Trace, UnsupportedStepError
from treesmith.runtime.inputs.values import format_category


def trace_simple_imputer(step: impute.SimpleImputer, table: Table, trace: Trace) -> list[Column]:
    trace.require_finite(table, converts_objects=step.strategy in ("mean", "median"))
    type_sources = trace.record_arithmetic(table)
    outputs, imputed = [], []
    for column, fill_value, sources in zip(
        table.columns, step.statistics_.tolist(), type_sources, strict=True
    ):
        _add_marker(column, step.missing_values)
        column.is_number |= step.strategy in ("mean", "median")
        column.holds_text |= isinstance(fill_value, str) and step.strategy == "most_frequent"
        if step.keep_empty_features or not is_nan(fill_value):
            outputs.append(Column(column.feature, column.is_discrete, sources))
            imputed.append((column, outputs[-1], fill_value))

    def update_inputs() -> None:
        for column, output, fill_value in imputed:
            _update_imputer_input(column, output, step.missing_values, fill_value)

    trace.add_propagator(update_inputs)
    if step.add_indicator:
        outputs += trace_missing_indicator(step.indicator_, table, trace)
    return outputs


def trace_missing_indicator(
    step: impute.MissingIndicator, table: Table, trace: Trace
) -> list[Column]:
    trace.require_finite(table, converts_objects=False)
    trace.record_arithmetic(table)
    for column in table.columns:
        _add_marker(column, step.missing_values)
    if step.features == "missing-only" and step.error_on_new:
        for index in set(range(len(table.columns))) - set(step.features_):
            if not is_nan(step.missing_values):
                raise UnsupportedStepError(
                    f"error_on_new=True makes it refuse the single value {step.missing_values!r}",
                    "Set its error_on_new to False, which needs no new fit",
                )
            table.columns[index].accepts_nan = False
    return [table.columns[index].derive_discrete() for index in step.features_]


def _update_imputer_input(
    column: Column, output: Column, marker: object, fill_value: object
) -> None:
    if output.missing_texts and (marker is None or is_nan(marker)):
        fill_text = format_category(fill_value)
        output.missing_texts = {
            fill_text if text is None else text for text in output.missing_texts
        }
    previous_poles = set(column.poles)
    column.add_requirements(output)
    accepts_fill_value = output.accepts_value(fill_value)
    if is_nan(marker):
        column.accepts_nan &= accepts_fill_value
        # pandas' NA as the marker also matches None.
        markers: set[object] = set() if isinstance(marker, float) else {None}
    else:
        markers = {marker}
        if marker in column.poles and marker not in previous_poles:
            del column.poles[marker]  # It is replaced before the function.
        elif not column.is_discrete and not output.is_in_bounds(marker):
            raise UnsupportedStepError(
                f"its missing_values={marker!r} lies outside the domain of a later step"
            )
        if marker is not None and output.allowed is None and not accepts_fill_value:
            raise UnsupportedStepError(
                f"its fill value {fill_value!r} lies outside the domain of a later step"
            )
    column.accepts_none &= accepts_fill_value if None in markers else output.accepts_none
    if output.allowed is not None:
        allowed = output.allowed
        column.restrict_values(allowed | markers if accepts_fill_value else allowed - markers)


def _add_marker(column: Column, marker: object) -> None:
    if not is_nan(marker):
        column.add_categories([marker], is_closed=False, is_marker=True)
        column.accepts_nan = False  # scikit-learn then requires all values to be finite.
