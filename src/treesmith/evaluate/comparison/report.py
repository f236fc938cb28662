"""The sentences and table of a comparison, shared by the text and HTML reports."""

import statistics
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from treesmith.evaluate import text
from treesmith.evaluate.comparison.summary import Entry, Summary
from treesmith.formatting import escape_unprintable

TEXT_WIDTH = 80
BLANK = "-"
_BUDGET_LABELS = {
    "n_estimators": "max rounds or trees",
    "learning_rate": "learning rate",
    "early_stopping_rounds": "early stopping rounds",
    "validation_fraction": "validation fraction",
}


def format_report(comparison: Summary) -> str:
    rows = [["", *(entry.name for entry in comparison.models)]]
    for section in build_sections(comparison).values():
        rows += [*section, [""] * len(rows[0])]
    header = map(_wrap_paragraph, [describe_method(comparison), describe_rule(comparison)])
    footer = map(_wrap_paragraph, [*list_notes(comparison), describe_conclusion(comparison)])
    return "\n".join([*header, "", text.format_table(rows), *footer])


def _wrap_paragraph(paragraph: str) -> str:
    return textwrap.fill(escape_unprintable(paragraph), TEXT_WIDTH, break_on_hyphens=False)


def describe_method(comparison: Summary) -> str:
    sentences = [f"Compared on {comparison.method}."]
    if comparison.skipped_row_count:
        sentences.append(text.format_skipped_rows(comparison.skipped_row_count))
    if comparison.positive_class is not None:
        sentences.append(text.format_positive_class(comparison.positive_class))
    return " ".join(sentences)


def describe_rule(comparison: Summary) -> str:
    rule, count = comparison.rule, len(comparison.models) - 1
    interval = f"the whole {100 * rule.get_confidence(count):.6g}% interval"
    conditions = [f"{interval} of its gain in {comparison.metric} is above {rule.min_gain:g}"]
    for name, limit in rule.limits.items():
        if name == "latency":
            conditions.append(f"one row takes at most {limit:g} µs")
        else:
            artifact = name.removesuffix("_bytes")
            conditions.append(f"its {artifact} is at most {text.format_bytes(limit)}")
    correction = f" The {count} challengers share a {100 * rule.alpha:g}% chance of error."
    return f"A challenger wins if {', and '.join(conditions)}." + correction * (count > 1)


def describe_conclusion(comparison: Summary) -> str:
    baseline = comparison.models[0].name
    if comparison.winner != baseline:
        return f"Replace {baseline} with {comparison.winner}."
    if any(entry.verdict == "undecided" for entry in comparison.models):
        return f"Keep {baseline}: these rows do not show that another is better."
    return f"Keep {baseline}: no challenger meets the rule."


def create_gain_formatter(comparison: Summary) -> Callable[[float], str]:
    """Return a formatter that shows two significant digits of the smallest standard error."""
    errors = [entry.gain.standard_error for entry in comparison.models if entry.gain]
    decimals = min(text.count_decimals(min(filter(None, errors), default=0.01), 2), 12)
    return lambda value: f"{value:+z,.{decimals}f}"


def build_sections(comparison: Summary) -> dict[str, list[list[str]]]:
    """Return the nonempty rows under each heading: a label, then one cell per model."""
    models, format_gain = comparison.models, create_gain_formatter(comparison)

    def build_row(label: str, path: str, format_cell: Callable[[Any], str]) -> list[str]:
        """Read the dotted attribute `path` of each entry."""
        values: Iterable[object] = models
        for name in path.split("."):
            values = [getattr(value, name, None) for value in values]
        return [
            label,
            *(BLANK if value is None or value == () else format_cell(value) for value in values),
        ]

    metrics = dict.fromkeys(name for entry in models for name in entry.metrics)
    sections = {
        "Decision": [
            build_row(f"gain in {comparison.metric}", "gain.mean", format_gain),
            build_row("interval from", "gain.interval", lambda bounds: format_gain(bounds[0])),
            build_row("interval to", "gain.interval", lambda bounds: format_gain(bounds[1])),
            build_row("p, adjusted" if models[2:] else "p", "adjusted_pvalue", _format_pvalue),
            build_row("verdict", "verdict", str),
        ],
        "Quality": [_build_metric_row(metric, models) for metric in metrics],
        "Cost": [
            build_row("one row", "cost.latency", _format_microseconds),
            build_row("a row in a batch", "cost.batch_latency", _format_microseconds),
            build_row("library", "cost.library_bytes", text.format_bytes),
            build_row("flash", "cost.flash_bytes", text.format_bytes),
            build_row("fitting", "fit_seconds", "{:,.2f} s".format),
        ],
        "Settings": [
            *(
                [label, *(_format_setting(entry.settings.get(name, BLANK)) for entry in models)]
                for name, label in _BUDGET_LABELS.items()
            ),
            build_row("median rounds kept", "round_counts", _format_median),
        ],
    }
    return {
        heading: nonempty_rows
        for heading, rows in sections.items()
        if (nonempty_rows := [row for row in rows if {*row[1:]} != {BLANK}])
    }


def _build_metric_row(metric: str, models: Iterable[Entry]) -> list[str]:
    values = [entry.metrics.get(metric) for entry in models]
    decimals = text.count_decimals(max(abs(value or 0) for value in values), 4)
    return [metric, *(BLANK if value is None else f"{value:z,.{decimals}f}" for value in values)]


def list_notes(comparison: Summary) -> list[str]:
    notes = [note for entry in comparison.models if (note := _describe_settings(entry))]
    notes += [_describe_tuning(entry) for entry in comparison.models if entry.tuned]
    return notes + [
        f"{entry.name} cannot be compiled, so it is timed in its own library."
        for entry in comparison.models
        if entry.cost and not entry.cost.compiled
    ]


def _describe_settings(entry: Entry) -> str | None:
    assignments = [
        f"{name}={_format_setting(value)}"
        for name, value in entry.settings.items()
        if name not in _BUDGET_LABELS
    ]
    return f"{entry.name} uses {', '.join(assignments)}." if assignments else None


def _describe_tuning(entry: Entry) -> str:
    choices = (", ".join(f"{key}={value}" for key, value in fold.items()) for fold in entry.tuned)
    mode, count = Counter(choices).most_common(1)[0]
    return f"Tuning {entry.name} chose {mode} in {count} of {len(entry.tuned)} folds."


def _format_setting(value: object) -> str:
    if isinstance(value, list):
        return "/".join(map(_format_setting, value))
    return "none" if value is None else str(value)


def _format_median(counts: Iterable[int]) -> str:
    return str(statistics.median_low(counts))


def _format_pvalue(pvalue: float) -> str:
    return "< 0.001" if pvalue < 0.001 else f"{pvalue:.3f}"


def _format_microseconds(microseconds: float) -> str:
    return f"{text.format_significant(microseconds, 2)} µs"
