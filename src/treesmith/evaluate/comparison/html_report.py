"""Renders a comparison as one HTML page from report.html.j2."""

import math
from importlib.resources import files

import jinja2

from treesmith.evaluate.comparison import report
from treesmith.evaluate.comparison.summary import Summary
from treesmith.version import __version__

MAX_TICK_STEPS = 5


class Axis:
    """A linear scale with round ticks that cover `values`."""

    def __init__(self, values: list[float]) -> None:
        low, high = min(values, default=0), max(values, default=1)
        if high - low <= 1e-9 * abs(high):
            low, high = low - (abs(low) or 1) / 10, high + (abs(high) or 1) / 10
        power = 10.0 ** math.floor(math.log10((high - low) / MAX_TICK_STEPS))
        steps = (factor * power for factor in (1, 2, 5, 10, 20))
        step = next(step for step in steps if (high - low) / step < MAX_TICK_STEPS)
        self.ticks = [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]

    def __call__(self, value: float) -> float:
        """Map `value` to a percentage: 0 at the first tick and 100 at the last."""
        return round(100 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 2)


def render_report(comparison: Summary) -> str:
    bounds = [bound for entry in comparison.models if entry.gain for bound in entry.gain.interval]
    points = [point for entry in comparison.models for point in entry.reliability]
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["format_tick"] = _format_tick
    template = files(__package__).joinpath("report.html.j2").read_text("utf-8")
    return environment.from_string(template).render(
        comparison=comparison,
        conclusion=report.describe_conclusion(comparison),
        method=report.describe_method(comparison),
        rule=report.describe_rule(comparison),
        sections=report.build_sections(comparison),
        notes=report.list_notes(comparison),
        format_gain=report.create_gain_formatter(comparison),
        gain_axis=Axis([0, comparison.rule.min_gain, *bounds]),
        curve_axis=Axis([value for point in points for value in (point.predicted, point.observed)]),
        version=__version__,
    )


def _format_tick(value: float) -> str:
    for suffix, scale in ("G", 1e9), ("M", 1e6), ("k", 1e3):
        if abs(value) >= scale:
            return f"{value / scale:g}{suffix}"
    return f"{value:zg}"
