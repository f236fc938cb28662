"""Split scores for ordered boosting: leaves are fitted to a prefix and scored on later rows."""

from treesmith.model.arrays import Array
from treesmith.train.jit.decorators import compile_inline, compile_kernel, signed
from treesmith.train.tree.histogram import accumulate_rows, fill_default, get_hessian, pack_hessian
from treesmith.train.tree.structs import NONE, BinnedMatrix, GradientScale


@compile_kernel
def score_ordered_splits(
    matrix: BinnedMatrix,
    rows: Array,
    starts: Array,
    pairs: Array,
    scale: GradientScale,
    l2: float,
    histograms: Array,
    scores: Array,
) -> None:
    """Score every threshold for one level of an oblivious tree.

    `starts` holds offsets into `rows`: for each leaf, its fitting rows and then its test rows.
    `scores[0, side, bin]` accumulates the test rows' products of step and negative gradient, and
    `scores[1, side, bin]` their squared steps. Missing values go left if `side` is 1.
    """
    fit_histogram, test_histogram = histograms[0], histograms[1]
    for segment in range(0, len(starts) - 1, 2):
        start, middle, end = starts[segment], starts[segment + 1], starts[segment + 2]
        if start == middle or middle == end:
            continue
        fit_sums = _build_histogram(matrix, rows[start:middle], pairs, scale, fit_histogram)
        test_sums = _build_histogram(matrix, rows[middle:end], pairs, scale, test_histogram)
        for feature in matrix.features:
            fit, test = fit_histogram[feature.slot :], test_histogram[feature.slot :]
            missing = feature.bins - 1
            for side in range(2):
                fit_gradient, fit_packed = fit[missing, 0] * side, fit[missing, 1] * side
                test_gradient, test_packed = test[missing, 0] * side, test[missing, 1] * side
                products = scores[0, side][feature.offset :]
                squares = scores[1, side][feature.offset :]
                for index in range(missing):
                    fit_gradient += fit[index, 0]
                    fit_packed += fit[index, 1]
                    test_gradient += test[index, 0]
                    test_packed += test[index, 1]
                    left = fit_gradient / (get_hessian(fit_packed, scale) + l2)
                    right_hessian = get_hessian(fit_sums[1] - fit_packed, scale)
                    right = (fit_sums[0] - fit_gradient) / (right_hessian + l2)
                    products[index] += left * test_gradient + right * (test_sums[0] - test_gradient)
                    squares[index] += left * left * get_hessian(test_packed, scale)
                    squares[index] += right * right * get_hessian(test_sums[1] - test_packed, scale)


@compile_inline
def _build_histogram(
    matrix: BinnedMatrix, rows: Array, pairs: Array, scale: GradientScale, histogram: Array
) -> tuple[int, int]:
    """Build a histogram, including default bins, and return its gradient and packed sums."""
    accumulate_rows(matrix, rows, pairs, scale.count_bits, histogram)
    gradient = packed = signed(0)
    for row in rows:
        gradient += pairs[row, 0]
        packed += pack_hessian(pairs[row, 1], scale.count_bits)
    for feature in matrix.features:
        if feature.default != NONE:
            fill_default(histogram[feature.slot :], feature, gradient, packed)
    return gradient, packed
