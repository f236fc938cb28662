"""Groups of features whose importance is measured jointly."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Real

import numpy as np

from treesmith.errors import DataError
from treesmith.extras import require_extra
from treesmith.formatting import format_list, format_value
from treesmith.model.arrays import Array
from treesmith.model.signature import Feature
from treesmith.runtime.inputs.names import find_names

Groups = Mapping[str, Sequence[str | int]] | Sequence[Sequence[str | int]] | float | None
"""Named groups, unnamed groups, or the minimum rank correlation within a group."""

MAX_CORRELATION_ROWS = 20_000


def group_features(
    groups: Groups, features: Sequence[Feature], columns: list[Array] | None
) -> tuple[tuple[str, ...], list[list[int]]]:
    """Return the groups' names and feature indices, with a group for each remaining feature."""
    names = [feature.name for feature in features]
    if isinstance(groups, Real):
        pairs = [("", members) for members in _group_correlated(float(groups), features, columns)]
    elif isinstance(groups, Mapping):
        pairs = [(str(name), _find_members(members, names)) for name, members in groups.items()]
    elif groups is None or isinstance(groups, list | tuple):
        pairs = [("", _find_members(members, names)) for members in groups or ()]
    else:
        raise DataError(f"groups is {format_value(groups)}; pass feature lists or a correlation")
    counts = np.bincount([index for _, members in pairs for index in members], minlength=len(names))
    if counts.max() > 1:
        raise DataError(f"groups names {names[counts.argmax()]!r} twice; keep it in one group")
    pairs += [("", [index]) for index in np.flatnonzero(counts == 0).tolist()]
    pairs.sort(key=lambda pair: min(pair[1]))
    labels = (name or " + ".join(names[index] for index in members) for name, members in pairs)
    return tuple(labels), [members for _, members in pairs]


def _find_members(members: object, names: list[str]) -> list[int]:
    if isinstance(members, str) or not isinstance(members, Collection) or not len(members):
        raise DataError(f"a group is {format_value(members)}; it must be a list of features")
    return [_find_feature(member, names) for member in members]


def _find_feature(member: object, names: list[str]) -> int:
    if isinstance(member, str) and (index := find_names([member], names)[0]) is not None:
        return index
    if isinstance(member, int | np.integer) and 0 <= member < len(names):
        return int(member)
    raise DataError(
        f"there is no feature {format_value(member)} to group; use {format_list(names)}"
    )


def _group_correlated(
    min_correlation: float, features: Sequence[Feature], columns: list[Array] | None
) -> list[list[int]]:
    """Cluster the numeric features by complete linkage on Spearman's |rho|."""
    if not 0 < min_correlation <= 1:
        raise DataError(f"the correlation for grouping is {min_correlation}; it must be in (0, 1]")
    if columns is None:
        raise DataError("grouping by correlation needs rows; pass x, or list the groups")
    require_extra("train", "scipy")
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import pdist
    from scipy.stats import rankdata

    numeric = np.flatnonzero([feature.kind == "number" for feature in features])
    if len(numeric) < 2:
        return []
    row_count = len(columns[0])
    rows = np.random.default_rng(0).choice(row_count, min(row_count, MAX_CORRELATION_ROWS), False)
    ranks = rankdata([columns[index][rows] for index in numeric], axis=1, nan_policy="omit")
    # A missing value gets the mean rank, so it adds nothing to a covariance.
    mean_ranks = (np.isfinite(ranks).sum(axis=1, keepdims=True) + 1) / 2
    correlations = np.nan_to_num(1 - pdist(np.nan_to_num(ranks - mean_ranks), "cosine"))
    dendrogram = linkage((1 - np.abs(correlations)).clip(0), "complete")
    clusters = fcluster(dendrogram, 1 - min_correlation + 1e-12, "distance")
    return [numeric[clusters == cluster].tolist() for cluster in np.unique(clusters)]
