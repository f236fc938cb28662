"""`importance`, and the methods that need no targets."""

from typing import Any, Literal, get_args

import numpy as np

from treesmith.errors import DataError
from treesmith.evaluate.importances.feature_groups import Groups, group_features
from treesmith.evaluate.importances.permutation import permutation_importance
from treesmith.evaluate.importances.result import Importances
from treesmith.evaluate.loaded_model import LoadedModel
from treesmith.formatting import format_value
from treesmith.model.arrays import Array
from treesmith.model.attribution import get_attributed_features
from treesmith.model.ensemble import Ensemble
from treesmith.runtime.inputs import CellError

Method = Literal["permutation", "shap", "gain", "splits"]

SHAP_CHUNK_CELLS = 1 << 22


def importance(
    model: object,
    x: object = None,
    y: object = None,
    *,
    method: Method = "permutation",
    groups: Groups = None,
    threads: int | None = None,
    **options: Any,
) -> Importances:
    """Rank a model's features by one of these methods.

    permutation: needs held-out `x` and `y`, and takes the options of `permutation_importance`.
        It is the default because the other methods also credit overfitted features.
    shap: the mean absolute SHAP value over the rows `x`, summed over the outputs.
    gain, splits: the total gain, or the number, of each feature's splits. They need no rows.
    """
    if method not in (methods := get_args(Method)):
        raise DataError(f"method is {format_value(method)}; choose {', '.join(methods)}")
    if x is None and method in ("permutation", "shap"):
        raise DataError(
            f"{method} importance needs rows; pass held-out rows, or choose the method gain or "
            "splits, which need none but favour features with many distinct values"
        )
    if method == "permutation":
        return permutation_importance(model, x, y, groups=groups, threads=threads, **options)
    if options.pop("positive_class", None) is not None:
        raise DataError(
            f"{method} importance is the same for both classes; leave positive_class "
            "(--positive-class) out, or choose the method permutation"
        )
    loaded = LoadedModel.open(model, method == "shap", **options)
    columns = None if x is None else loaded.encode_columns(x)
    if columns is not None and not len(columns[0]):
        raise DataError("x has no rows to evaluate on; pass at least one")
    names, members = group_features(groups, loaded.predictor.signature.inputs.features, columns)
    order, offsets = np.concatenate(members), np.cumsum([0, *map(len, members[:-1])])
    if method == "shap" and columns is not None:
        measure = f"Mean absolute SHAP value ({len(columns[0]):,} rows)"
        values = _compute_mean_absolute_shap(loaded, columns, order, offsets, threads)
        if description := loaded.predictor.signature.raw_description:
            measure += f" of {description}"
    else:
        measure = "Total gain of the splits" if method == "gain" else "Number of splits"
        values = np.add.reduceat(_sum_splits(loaded.ensemble, method == "gain")[order], offsets)
        if loaded.predictor.signature.raw_description:
            measure += ", over all tree models, without their weights or calibration"
    return Importances(measure, names, values[:, None])


def _sum_splits(ensemble: Ensemble | None, by_gain: bool) -> Array:
    """Return each feature's total gain or split count."""
    if ensemble is None:
        raise DataError("a built library does not list its splits; pass its source model")
    if by_gain and ensemble.trees.gain is None:
        raise DataError("this model stores no gains; choose the method permutation, shap or splits")
    gains = ensemble.trees.gain if by_gain else None
    signal_totals = np.bincount(ensemble.trees.signal, gains, len(ensemble.signals))
    feature_totals = np.zeros(len(ensemble.inputs.features))
    for signal, total in zip(ensemble.signals, signal_totals.tolist(), strict=True):
        features = list(get_attributed_features(ensemble, signal))
        np.add.at(feature_totals, features, total / len(features))
    return feature_totals


def _compute_mean_absolute_shap(
    model: LoadedModel, columns: list[Array], order: Array, offsets: Array, threads: int | None
) -> Array:
    """Sum each group's values, then take magnitudes. Group `i` starts at `order[offsets[i]]`."""
    row_count, width = len(columns[0]), len(columns) + 1
    chunk_size = SHAP_CHUNK_CELLS // (width * model.predictor.signature.outputs) + 1
    totals = np.zeros(len(offsets))
    for start in range(0, row_count, chunk_size):
        chunk = model.wrap_columns([column[start : start + chunk_size] for column in columns])
        try:
            values = model.predictor.explain(chunk, threads).reshape(-1, width)
        except CellError as error:
            raise CellError(start + error.row, error.column, error.problem) from None
        totals += np.abs(np.add.reduceat(values[:, order], offsets, axis=1, dtype=float)).sum(0)
    return totals / row_count
