"""t-tests of a mean difference."""

import math
from dataclasses import dataclass

from treesmith.datasets.columns import read_numbers
from treesmith.datasets.parameters import require_between
from treesmith.errors import DataError
from treesmith.extras import require_extra


@dataclass(frozen=True)
class TTest:
    mean: float
    standard_error: float
    degrees_of_freedom: int
    statistic: float
    pvalue: float
    """Two-sided, for the null hypothesis of zero difference."""
    interval: tuple[float, float]
    confidence: float


def corrected_t_test(
    differences: object, test_to_train_ratio: float, confidence: float = 0.95
) -> TTest:
    """Run Nadeau and Bengio's test on paired score differences, one per fold.

    Folds share training rows, so an uncorrected t-test underestimates the variance and reports
    false positives. This adds `test_to_train_ratio`, which is 1 / (k - 1) for k folds, to the
    1 / n factor in the variance of the mean.
    """
    require_between(0, math.inf).check_value("test_to_train_ratio", test_to_train_ratio)
    values = read_numbers(differences, "differences")
    if len(values) < 2:
        raise DataError(f"differences has length {len(values)}; the test needs two or more")
    variance = (1 / len(values) + test_to_train_ratio) * values.var(ddof=1)
    return run_t_test(float(values.mean()), math.sqrt(variance), len(values) - 1, confidence)


def run_t_test(mean: float, standard_error: float, degrees: int, confidence: float) -> TTest:
    require_between(0, 1).check_value("confidence", confidence)
    require_extra("train", "scipy")
    from scipy.special import stdtr, stdtrit

    limit = math.copysign(math.inf, mean) if mean else 0.0
    statistic = mean / standard_error if standard_error else limit
    margin = -float(stdtrit(degrees, (1 - confidence) / 2)) * standard_error
    pvalue = 2 * float(stdtr(degrees, -abs(statistic)))
    interval = (mean - margin, mean + margin)
    return TTest(mean, standard_error, degrees, statistic, pvalue, interval, confidence)
