"""Which features a signal reads, and which of them are credited for a split on it."""

from treesmith.model.ensemble import Ensemble
from treesmith.model.signals import Signal, Statistic
from treesmith.model.transforms import Transform

Column = tuple[int, Transform | None]
"""An input of the trees: a feature, or what a pipeline derives from it."""


def get_input_features(ensemble: Ensemble, signal: Signal) -> tuple[int, ...]:
    """Return the indices of all features that can change the signal's value."""
    if not isinstance(signal, Statistic):
        return (signal.feature,)
    return tuple(sorted({part.feature for part in ensemble.key_tables[signal.table].parts}))


def get_attributed_columns(ensemble: Ensemble, signal: Signal) -> tuple[Column, ...]:
    """Return the columns that share a split's SHAP value, gain or count equally.

    As in CatBoost's SHAP values, a statistic on a combination is attributed to its hashed
    categories, not to the threshold and one-hot conditions that are combined with them.
    """
    if not isinstance(signal, Statistic):
        return ((signal.feature, signal.transform),)
    parts = ensemble.key_tables[signal.table].parts
    credited = [part for part in parts if part.test == "none"] or parts
    columns = dict.fromkeys((part.feature, part.transform) for part in credited)
    return tuple(sorted(columns, key=lambda column: column[0]))


def get_attributed_features(ensemble: Ensemble, signal: Signal) -> tuple[int, ...]:
    """Return the feature of each attributed column. Columns derived from one feature repeat it."""
    return tuple(feature for feature, _ in get_attributed_columns(ensemble, signal))
