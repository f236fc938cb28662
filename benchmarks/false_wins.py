"""Measure each test's false positive rate at the 5% level.

python -m benchmarks.false_wins [TRIALS]
"""

import sys
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy import stats
from sklearn.tree import DecisionTreeRegressor

from treesmith.evaluate import Candidate, compare, paired_bootstrap, permutation_importance

ROW_COUNT = 300


def run_trial(seed: int) -> Iterator[tuple[str, bool]]:
    """Yield each test's outcome. Columns 0 and 1 are equally informative, and 2 is noise."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(ROW_COUNT, 3))
    y = x[:, 0] + x[:, 1] + random.normal(size=ROW_COUNT)
    tree = DecisionTreeRegressor(max_depth=3, random_state=0)
    result = compare([Candidate(tree, x=x[:, [index]]) for index in (0, 1)], None, y, costs=False)
    first, second = result.models
    yield (
        "Uncorrected paired t-test",
        stats.ttest_rel(first.fold_scores, second.fold_scores)[1] < 0.05,
    )
    yield "`compare`", second.verdict != "undecided"

    # Two trained models are equally good only if they are one model with swapped columns.
    training = random.normal(size=(ROW_COUNT, 3))
    target = training[:, 0] + training[:, 1] + random.normal(size=ROW_COUNT)
    tree.set_params(max_depth=None, min_samples_leaf=3).fit(training, target)
    mirrored = Candidate(tree, x=x[:, [1, 0, 2]])
    bootstrap = paired_bootstrap([tree, mirrored], x, y, n_resamples=200, costs=False)
    yield "`paired_bootstrap`", bootstrap.models[1].verdict != "undecided"
    ranks = permutation_importance(tree, x, y, random_state=seed)
    is_outside = abs(ranks.importances_mean) > 2 * ranks.importances_std
    yield "Noise beyond two standard deviations", is_outside[2]


def main(trials: str = "400") -> None:
    outcomes = defaultdict(list)
    for seed in range(int(trials)):
        for test, is_positive in run_trial(seed):
            outcomes[test].append(is_positive)
    for test, positives in outcomes.items():
        print(f"| {test} | {np.mean(positives):.1%} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
