"""Draws one tree as lines of text."""

from collections.abc import Iterator

import numpy as np

from treesmith.cli.conditions import format_raw_condition, join_values
from treesmith.errors import DataError
from treesmith.formatting import escape_unprintable
from treesmith.model.ensemble import Ensemble
from treesmith.model.signals import Statistic

MAX_INDENT_DEPTH = 32
"""Deeper subtrees are drawn separately, so that the text grows linearly with the tree."""
_BRANCH_LABELS = {
    True: ("yes or missing", "no"),
    False: ("yes", "no or missing"),
    None: ("yes", "no"),
}


def draw_tree(ensemble: Ensemble, index: int) -> Iterator[str]:
    trees = ensemble.trees
    if index >= len(trees):
        raise DataError(f"there is no tree {index}; choose an index from 0 to {len(trees) - 1}")
    subtree_roots = [int(trees.root[index])]
    for number, root in enumerate(subtree_roots):
        if number:
            yield from ("", f"subtree {number}:")
        yield from map(escape_unprintable, _draw_subtree(ensemble, root, subtree_roots))


def _draw_subtree(ensemble: Ensemble, root: int, subtree_roots: list[int]) -> Iterator[str]:
    """Yield the lines down to MAX_INDENT_DEPTH, and append the splits there to `subtree_roots`."""
    trees = ensemble.trees
    # Each entry: a node, its depth, the prefix of its line, and the indent of its children.
    pending = [(root, 0, "", "")]
    while pending:
        node, depth, prefix, indent = pending.pop()
        if node < 0:
            yield prefix + _format_leaf(ensemble, ~node)
        elif depth == MAX_INDENT_DEPTH:
            yield f"{prefix}see subtree {len(subtree_roots)}"
            subtree_roots.append(node)
        else:
            condition, missing_left = _format_split(ensemble, node)
            yield prefix + condition
            left, right = _BRANCH_LABELS[missing_left]
            pending += [
                (int(trees.right[node]), depth + 1, f"{indent}`- {right}: ", indent + "   "),
                (int(trees.left[node]), depth + 1, f"{indent}|- {left}: ", indent + "|  "),
            ]


def _format_number(value: float, precision: str) -> str:
    """Return the shortest representation that round-trips."""
    with np.errstate(over="ignore"):
        narrow = np.dtype(precision).type(value)
    return str(narrow) if float(narrow) == value else str(value)


def _format_signal(ensemble: Ensemble, signal_index: int) -> str:
    signal, features = ensemble.signals[signal_index], ensemble.inputs.features
    if isinstance(signal, Statistic):
        parts = ensemble.key_tables[signal.table].parts
        return f"statistic({', '.join(features[part.feature].name for part in parts)})"
    return features[signal.feature].name


def _format_split(ensemble: Ensemble, split: int) -> tuple[str, bool | None]:
    """Return the condition for going left, and whether a missing value does."""
    signal = ensemble.signals[ensemble.trees.signal[split]]
    if not isinstance(signal, Statistic) and signal.transform:
        return format_raw_condition(ensemble, split, signal, signal.transform.steps)
    return _format_condition(ensemble, split), bool(ensemble.trees.missing_left[split])


def _format_condition(ensemble: Ensemble, split: int) -> str:
    trees = ensemble.trees
    name, signal = (
        _format_signal(ensemble, trees.signal[split]),
        ensemble.signals[trees.signal[split]],
    )
    if isinstance(signal, Statistic) or not ensemble.is_set_split[split]:
        return f"{name} <= {_format_number(trees.threshold[split], ensemble.inputs.precision)}"
    feature = ensemble.inputs.features[signal.feature]
    values = dict(enumerate(feature.categories or ())) if feature.kind == "category" else {}
    codes = trees.set_values[trees.set_start[split] : trees.set_start[split + 1]].tolist()
    members = join_values([values.get(code, f"{code:.16g}") for code in codes])
    return f"{f'hash({name})' if feature.kind == 'hashed' else name} in {{{members}}}"


def _format_leaf(ensemble: Ensemble, leaf: int) -> str:
    trees, precision = ensemble.trees, ensemble.aggregation.precision
    text = join_values([_format_number(value, precision) for value in trees.value[leaf]])
    if linear := trees.linear:
        term_range = slice(linear.term_start[leaf], linear.term_start[leaf + 1])
        terms = [
            f"{_format_number(coefficient, precision)} * {_format_signal(ensemble, signal)}"
            for coefficient, signal in zip(
                linear.coefficient[term_range], linear.signal[term_range], strict=True
            )
        ]
        constant = _format_number(linear.constant[leaf], precision)
        text = " + ".join([constant, *terms]) + f", or {text} if one is missing" * bool(terms)
    return f"leaf {trees.leaf_id[leaf]} = {text}"
