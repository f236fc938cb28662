"""The decision rule, which is fixed before any score is computed."""

import math
from dataclasses import dataclass
from typing import Literal

from treesmith.datasets.parameters import require_between
from treesmith.errors import DataError
from treesmith.evaluate.comparison.costs import Cost
from treesmith.evaluate.comparison.significance import TTest
from treesmith.exporters.edge import parse_size

Verdict = Literal["baseline", "wins", "undecided", "falls short", "over budget"]


@dataclass(frozen=True, kw_only=True)
class Rule:
    """A challenger wins if its gain's interval is above `min_gain` and its cost is within limits.

    alpha: the family-wise error rate: the probability that any interval misses its true gain.
    min_gain: in the metric's units. A negative value lets a cheaper model be slightly worse.
    max_latency: microseconds for a single row.
    max_library, max_flash: bytes, or a size such as "32KiB".
    """

    alpha: float = 0.05
    min_gain: float = 0.0
    max_latency: float | None = None
    max_library: int | str | None = None
    max_flash: int | str | None = None

    def __post_init__(self) -> None:
        require_between(1e-9, 1).check_value("alpha", self.alpha)
        require_between(-math.inf, math.inf).check_value("min_gain", self.min_gain)
        if self.max_latency is not None:
            require_between(0, math.inf).check_value("max_latency", self.max_latency)
        _ = self.limits  # Parsing validates the sizes.

    @property
    def limits(self) -> dict[str, float]:
        """The maximum for each limited field of a Cost."""
        sizes = {"library_bytes": self.max_library, "flash_bytes": self.max_flash}
        latency = {} if self.max_latency is None else {"latency": self.max_latency}
        return latency | {key: parse_size(size) for key, size in sizes.items() if size is not None}

    def get_confidence(self, challenger_count: int) -> float:
        """Return each interval's confidence level, with the Bonferroni correction."""
        return 1 - self.alpha / challenger_count

    def get_verdict(self, gain: TTest, cost: Cost | None) -> Verdict:
        low, high = gain.interval
        if high <= self.min_gain:
            return "falls short"
        for name, limit in self.limits.items():
            if (value := getattr(cost, name, None)) is None or value > limit:
                return "over budget"
        return "wins" if low > self.min_gain else "undecided"


def validate_rule(rule: Rule | None) -> Rule:
    if not isinstance(rule, Rule | None):
        raise DataError(f"rule is a {type(rule).__name__}; pass a treesmith.evaluate.Rule")
    return rule or Rule()
