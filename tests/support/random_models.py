"""Seeded random ensembles of every kind that the model can state."""

import dataclasses

import numpy as np

from treesmith.model.arrays import compute_offsets
from treesmith.model.ensemble import Aggregation, Ensemble, Output
from treesmith.model.nodes import Nodes
from treesmith.model.signals import KEY_MULTIPLIER, Category, KeyPart, KeyTable, Number, Statistic
from treesmith.model.signature import Feature, Inputs, Origin
from treesmith.model.trees import LinearLeaves


def generate_ensemble(
    seed=0,
    *,
    trees=20,
    leaves=16,
    features=5,
    thresholds=40,
    categories=0,
    outputs=1,
    vector=False,
    oblivious=False,
    linear=False,
    precision="float32",
    method="sum",
    link="identity",
    label=None,
    zero_missing=True,
):
    """Trees of 1 to `leaves` leaves. With `categories`, two more features are categorical."""
    random = np.random.default_rng(seed)
    signals = [Number(index) for index in range(features)] + [
        Number(0, 0.0 if zero_missing else None)
    ]
    columns = [Feature(f"f{index}") for index in range(features)]
    if categories:
        signals += [
            Category(features, "down"),
            Category(features, "toward_zero", missing=1.0),
            Category(features + 1, known=tuple(map(float, range(0, categories, 2)))),
        ]
        columns += [Feature("kind", "category"), Feature("place", "category")]
    cuts = random.normal(size=(len(signals), thresholds)).astype(precision).astype(float)
    cuts[0, :3] = [0.0, np.inf, -np.inf][:thresholds]

    def random_test():
        signal = random.integers(len(signals))
        members = []
        if isinstance(signals[signal], Category):
            members = np.flatnonzero(random.random(categories) < random.random()).tolist()
        return signal, cuts[signal, random.integers(thresholds)], random.random() < 0.5, members

    left, tests, sizes = [], [], []
    for _ in range(trees):
        count = leaves if random.random() < 0.5 else random.integers(1, leaves + 1)
        grow = _oblivious_tree if oblivious else _lopsided_tree
        children, tree_tests = grow(random, int(count), random_test)
        left += children
        tests += tree_tests
        sizes.append(len(children))
    signal, threshold, missing_left, members = zip(*tests, strict=True)
    left = np.array(left)
    terms = random.integers(0, 4, len(left))
    nodes = Nodes(
        tree_sizes=np.array(sizes),
        tree_output=np.zeros(trees, int) if vector else np.arange(trees) % outputs,
        left=left,
        right=left + 1,
        signal=np.array(signal),
        threshold=np.array(threshold),
        missing_left=np.array(missing_left),
        value=random.normal(size=(len(left), outputs if vector else 1)).astype(precision),
        set_start=compute_offsets([len(item) for item in members]),
        set_values=np.array([value for item in members for value in item], float),
        cover=random.integers(1, 100, len(left)).astype(float),
        linear=LinearLeaves(
            random.normal(size=len(left)),
            compute_offsets(terms),
            random.integers(features + 1, size=terms.sum()),
            random.normal(size=terms.sum()),
        )
        if linear
        else None,
    )
    zero_band = 1e-35 if precision == "float64" else 0.0
    return Ensemble(
        inputs=Inputs(tuple(columns), named=True, precision=precision, zero_band=zero_band),
        signals=tuple(signals),
        trees=nodes.to_trees(),
        aggregation=Aggregation(
            precision,
            random.normal(size=outputs),
            method,
            tree_weights=random.random(trees) if method == "median" else None,
            offset="replaces_start" if precision == "float32" else "added_last",
        ),
        output=Output(link),
        label=label,
        origin=Origin("tests"),
    )


def stumps(thresholds, missing_left, precision="float32"):
    """One for each threshold, all on the same feature."""
    count = len(thresholds)
    left = np.tile([1, -1, -1], count)
    nodes = Nodes(
        tree_sizes=np.full(count, 3),
        tree_output=np.zeros(count, int),
        left=left,
        right=left + 1,
        signal=np.zeros(3 * count, int),
        threshold=np.repeat(thresholds, 3),
        missing_left=np.repeat(missing_left, 3).astype(bool),
        value=np.random.default_rng(0).normal(size=3 * count).astype(precision),
    )
    ensemble = generate_ensemble(features=1, precision=precision)
    return dataclasses.replace(ensemble, trees=nodes.to_trees())


def with_statistics(ensemble, seed=0, with_tests=False):
    """Two hashed features join the model, and its signals 1 to 4 become statistics of them.

    Two tables are of one feature each, perhaps `with_tests`, and a third is of both.
    """
    random = np.random.default_rng(seed)
    first = len(ensemble.inputs.features)
    hashes = random.integers(-(2**31), 2**31, 12).tolist()
    choices = {
        KeyPart(first): hashes,
        KeyPart(first + 1): hashes[:5],
        KeyPart(0, "above", 0.25, missing_passes=True): [0, 1],
        KeyPart(first + 1, "equals", float(hashes[0])): [0, 1],
    }
    first, second, above, equals = choices
    tables = []
    first_parts = (above, first, equals) if with_tests else (first,)
    for parts in [first_parts, (second,), (first, second, above, equals)]:
        keys = [0]
        for part in parts:
            mix = KEY_MULTIPLIER
            keys = [mix * (key + mix * item) % 2**64 for key in keys for item in choices[part]]
        tables.append(KeyTable(parts, np.array(sorted(keys[1:]), np.uint64)))
    signals = list(ensemble.signals)
    for index, table in enumerate([2, 0, 1, 2], start=1):
        signals[index] = Statistic(table, random.normal(size=len(tables[table].keys) + 1))
    features = (*ensemble.inputs.features, Feature("city", "hashed"), Feature("shop", "hashed"))
    return dataclasses.replace(
        ensemble,
        inputs=dataclasses.replace(ensemble.inputs, features=features),
        signals=tuple(signals),
        key_tables=tuple(tables),
    )


NO_TEST = (0, 0.0, False, [])


def _lopsided_tree(random, leaves, random_test):
    left, tests, tips = [-1], [NO_TEST], [0]
    for _ in range(leaves - 1):
        node = tips.pop(random.integers(len(tips)))
        left[node], tests[node] = len(left), random_test()
        tips += [len(left), len(left) + 1]
        left += [-1, -1]
        tests += [NO_TEST, NO_TEST]
    return left, tests


def _oblivious_tree(random, leaves, random_test):
    depth = leaves.bit_length() - 1
    tests = [test for level in range(depth) for test in [random_test()] * 2**level]
    left = [2 * node + 1 for node in range(len(tests))]
    return left + [-1] * 2**depth, tests + [NO_TEST] * 2**depth
