"""The result of a comparison, and its reports."""

from dataclasses import replace

import msgspec
import numpy as np

from treesmith.datasets.targets import Targets
from treesmith.evaluate.comparison.report import format_report
from treesmith.evaluate.comparison.rule import Rule
from treesmith.evaluate.comparison.significance import TTest
from treesmith.evaluate.comparison.summary import Entry, Summary
from treesmith.metrics.metric import Metric


class Comparison(Summary):
    def __getitem__(self, name: str) -> Entry:
        return {entry.name: entry for entry in self.models}[name]

    def __repr__(self) -> str:
        return format_report(self)

    def to_html(self) -> str:
        """Return the report as a self-contained HTML page."""
        from treesmith.evaluate.comparison.html_report import render_report

        return render_report(self)

    def to_json(self) -> str:
        """Serialize all fields. A number that is not finite becomes null."""
        encoded = msgspec.json.encode(self, enc_hook=_encode_parameter)
        return msgspec.json.format(encoded).decode() + "\n"


def build_comparison(
    entries: list[Entry],
    gains: list[TTest],
    metric: Metric,
    rule: Rule,
    method: str,
    targets: Targets,
) -> Comparison:
    """Apply `rule` to each challenger's gain, and select the winner."""
    models = entries[:1]
    for entry, gain in zip(entries[1:], gains, strict=True):
        verdict, pvalue = rule.get_verdict(gain, entry.cost), min(gain.pvalue * len(gains), 1.0)
        models.append(replace(entry, gain=gain, verdict=verdict, adjusted_pvalue=pvalue))
    winners = [entry for entry in models if entry.verdict == "wins"]
    return Comparison(
        winner=max(winners, key=lambda entry: metric.sign * entry.score, default=models[0]).name,
        metric=metric.name,
        greater_is_better=metric.greater_is_better,
        method=method,
        rule=rule,
        classes=targets.classes,
        models=tuple(models),
        positive_class=targets.positive_class,
    )


def _encode_parameter(value: object) -> object:
    """Encode a grid value that JSON lacks, such as a NumPy number or an estimator."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else repr(value)
