"""Beeswarm and waterfall plots of SHAP values. They use neither a display nor pyplot's state."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from treesmith.errors import DataError
from treesmith.evaluate.text import count_decimals
from treesmith.extras import require_extra
from treesmith.formatting import escape_unprintable, format_count
from treesmith.model.arrays import Array, expand_ranges
from treesmith.model.reasons import rank_features

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

RED, BLUE, PURPLE, GREY = "#d6405c", "#2b7bd6", "#9a66c4", "#8a8f98"
MAX_BEESWARM_ROWS = 4000
BEESWARM_BIN_COUNT = 120
MAX_LABEL_LENGTH = 44


def plot_beeswarm(
    values: Array, names: Sequence[str], data: Sequence[Array], quantity: str, top: int
) -> Figure:
    """Plot SHAP `values` of shape (rows, features), colored by each feature's column in `data`."""
    features = _select_features(np.abs(values).mean(axis=0), top)
    figure, axes = _create_figure([names[index] for index in features])
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import LinearSegmentedColormap

    colormap = LinearSegmentedColormap.from_list("", [BLUE, PURPLE, RED]).with_extremes(bad=GREY)
    rows = np.random.default_rng(0).permutation(len(values))[:MAX_BEESWARM_ROWS]
    values = values[rows][:, features]
    bin_width = np.ptp(values) / BEESWARM_BIN_COUNT if values.any() else 0
    for y, (feature, column) in enumerate(zip(features, values.T, strict=True)):
        axes.axhline(y, color="#e4e6ea", linewidth=0.6, zorder=0)
        axes.scatter(
            column,
            y + _compute_jitter(column / (bin_width or 1)),
            c=colormap(_normalize_ranks(data[feature][rows])),
            s=10 if len(rows) > 200 else 22,
            linewidths=0,
            rasterized=len(rows) > 200,
        )
    axes.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    axes.set_xlabel(f"SHAP value: change in the {quantity}", parse_math=False)
    colorbar = figure.colorbar(ScalarMappable(cmap=colormap), ax=axes, aspect=50, ticks=[0, 1])
    colorbar.set_ticklabels(["low", "high"])
    colorbar.set_label("feature's value\n(grey: category or missing)", labelpad=-10, fontsize=9)
    colorbar.ax.set_frame_on(False)
    return figure


def plot_waterfall(
    values: Array,
    expected: float,
    names: Sequence[str],
    row: Sequence[object],
    quantity: str,
    top: int,
) -> Figure:
    """Plot the SHAP `values` of one `row` of feature values."""
    if not np.isfinite(expected):
        raise DataError(f"this output's expected value is {expected}; plot another output")
    features = _select_features(np.abs(values), top)
    labels = [f"{format_label(names[index])} = {format_label(row[index])}" for index in features]
    steps = values[features]
    if omitted_count := len(values) - len(features):
        labels.append(format_count(omitted_count, "other feature"))
        steps = np.append(steps, np.delete(values, features).sum())
    figure, axes = _create_figure(labels, 2 * MAX_LABEL_LENGTH)

    # The cumulative sum starts at the bottom bar, which is the smallest.
    ends = expected + np.cumsum(steps[::-1])[::-1]
    decimals = count_decimals(float(np.abs(steps).max()), 3)
    axes.barh(range(len(steps)), steps, 0.66, ends - steps, color=np.where(steps > 0, RED, BLUE))
    for index, (step, end) in enumerate(zip(steps, ends, strict=True)):
        axes.plot([end, end], [index, index - 1], color=GREY, linewidth=0.7, zorder=0)
        axes.annotate(
            f"{step:+z,.{decimals}f}",
            (max(end, end - step), index),
            (4, 0),
            textcoords="offset points",
            va="center",
            color=RED if step > 0 else BLUE,
        )
    axes.use_sticky_edges = False
    axes.margins(x=0.14)
    axes.set_ylim(len(steps) + 0.4, -1.4)
    axes.plot([expected] * 2, [len(steps) - 1, len(steps) - 0.3], color=GREY, linewidth=0.7)
    markers = ("expected", expected, len(steps) - 0.3, "top"), ("this row", ends[0], -1, "center")
    for name, x, y, alignment in markers:
        text = f"{name}: {x:z,.{decimals}f}"
        axes.text(x, y, text, ha="center", va=alignment, backgroundcolor="white")
    axes.set_xlabel(quantity, parse_math=False)
    return figure


def _select_features(magnitudes: Array, top: int) -> Array:
    """Return the indices of the `top` largest nonzero magnitudes, or [0] if all are zero."""
    features = rank_features(magnitudes[None], top)[0]
    return features[features >= 0] if features[0] >= 0 else np.array([0])


def _create_figure(labels: list[str], max_length: int = MAX_LABEL_LENGTH) -> tuple[Figure, Axes]:
    """Create axes with one y tick per label, from top to bottom."""
    require_extra("train", "matplotlib")
    from matplotlib.figure import Figure

    labels = [format_label(label, max_length) for label in labels]
    size = 6.8 + 0.09 * max(map(len, labels)), 1.6 + 0.38 * len(labels)
    figure = Figure(size, dpi=130, layout="constrained")
    axes = figure.subplots()
    # parse_math=False stops dollar signs in users' text from being parsed as mathtext.
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines[["left", "right", "top"]].set_visible(False)
    return figure, axes


def _compute_jitter(positions: Array) -> Array:
    """Return y offsets that stack the points of each unit-wide bin on alternating sides."""
    bins = np.round(positions)
    _, counts = np.unique(bins, return_counts=True)
    ranks = np.empty(len(bins))
    ranks[np.argsort(bins, kind="stable")] = expand_ranges(np.zeros_like(counts), counts)
    return np.ceil(ranks / 2) * (-1) ** ranks * min(0.8 / counts.max(), 0.1)


def _normalize_ranks(column: Array) -> Array:
    """Return mid-ranks scaled to [0, 1], which outliers cannot skew. Categories get NaN."""
    if column.dtype == object:
        return np.full(len(column), np.nan)
    present = np.sort(column[~np.isnan(column)])
    if not present.size or present[0] == present[-1]:
        return np.where(np.isnan(column), np.nan, 0.5)
    ranks = (np.searchsorted(present, column) + np.searchsorted(present, column, "right")) / 2
    ranks[np.isnan(column)] = np.nan
    return (ranks - np.nanmin(ranks)) / (np.nanmax(ranks) - np.nanmin(ranks))


def format_label(value: object, max_length: int = MAX_LABEL_LENGTH) -> str:
    if value is None:
        return "missing"
    if isinstance(value, float):
        return f"{value:.7g}"
    text = escape_unprintable(str(value)[: max_length + 1])
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
