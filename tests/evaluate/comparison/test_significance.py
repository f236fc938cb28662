import math

import numpy as np
import pytest
from scipy import stats

import treesmith as ts
from treesmith.evaluate import Rule, corrected_t_test
from treesmith.evaluate.comparison.costs import Cost
from treesmith.evaluate.comparison.significance import run_t_test

DIFFERENCES = [0.014, 0.002, 0.017, 0.006, 0.011]


def test_worked_example():
    result = corrected_t_test(DIFFERENCES, 1 / 4)
    assert (round(result.statistic, 2), round(result.pvalue, 3)) == (2.47, 0.069)
    assert np.round(result.interval, 3).tolist() == [-0.001, 0.021]


def test_zero_ratio_matches_the_uncorrected_t_test():
    result, uncorrected = (
        corrected_t_test(DIFFERENCES, 1e-15, 0.9),
        stats.ttest_1samp(DIFFERENCES, 0),
    )
    assert result.pvalue == pytest.approx(uncorrected.pvalue)
    assert result.interval == pytest.approx(uncorrected.confidence_interval(0.9))


def test_constant_differences():
    assert corrected_t_test([0, 0, 0], 0.5).pvalue == 1
    constant = corrected_t_test([-1, -1], 0.5)
    assert (constant.statistic, constant.pvalue, constant.interval) == (-math.inf, 0, (-1, -1))


@pytest.mark.parametrize(
    "arguments",
    [([1], 0.25), ([], 0.25), ([1, np.nan], 0.25), ("ab", 1), ([1, 2], 0), ([1, 2], 1, 95)],
)
def test_invalid_arguments_are_rejected(arguments):
    with pytest.raises(ts.TreesmithError):
        corrected_t_test(*arguments)


@pytest.mark.parametrize(
    ("rule", "verdict"),
    [
        (Rule(), "wins"),
        (Rule(min_gain=1), "undecided"),
        (Rule(min_gain=2), "falls short"),
        (Rule(max_latency=5, max_library="2KiB"), "wins"),
        (Rule(max_latency=1), "over budget"),
        (Rule(max_library=1000), "over budget"),
        (Rule(max_flash="1MiB"), "over budget"),  # Its flash is unknown.
    ],
)
def test_verdicts(rule, verdict):
    assert rule.get_verdict(run_t_test(1, 0.1, 9, 0.95), Cost(True, 2, 0.1, 2048)) == verdict


@pytest.mark.parametrize("options", [{"alpha": 5}, {"min_gain": math.nan}, {"max_flash": "big"}])
def test_invalid_rule_is_rejected_at_construction(options):
    with pytest.raises(ts.TreesmithError):
        Rule(**options)
