"""The learning curve of a boosted model."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from treesmith.errors import DataError
from treesmith.files import replace_atomically

FORMATS = ("png", "svg", "pdf")


def get_image_format(path: Path) -> str:
    if (image_format := path.suffix[1:].lower()) not in FORMATS:
        raise DataError(f"cannot draw {path}; end its name in .png, .svg or .pdf")
    return image_format


def draw_learning_curve(fitted: Any, path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for dataset in "training", "validation":
        if (scores := getattr(fitted, f"{dataset}_scores_", None)) is not None:
            axes.plot(np.arange(1, len(scores) + 1), scores, label=dataset)
    round_count = fitted.n_estimators_
    axes.axvline(round_count, color="grey", linestyle=":", label=f"{round_count} rounds kept")
    axes.set(xlabel="round", ylabel=fitted.metric_)
    axes.legend()
    with replace_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format=get_image_format(path), dpi=150)
