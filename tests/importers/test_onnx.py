import itertools

import numpy as np
import onnx
import onnxmltools
import onnxruntime
import pytest
import xgboost
from onnx import TensorProto, helper, numpy_helper
from onnxmltools.convert.common.data_types import FloatTensorType

import treesmith as ts
from tests.support.oracle_assertions import assert_matches
from treesmith.errors import ModelError
from treesmith.importers.oracles import create_oracle

FEATURES = 3
ORDERINGS = ["LEQ", "LT", "GTE", "GT"]
MODES = [*ORDERINGS, "EQ", "NEQ"]
ML = "ai.onnx.ml"
FLOAT, DOUBLE = TensorProto.FLOAT, TensorProto.DOUBLE


def grow_tree(random, splits):
    """Return each node's true and false child, or None for a leaf."""
    children, tips = [None], [0]
    for _ in range(splits):
        pair = len(children), len(children) + 1
        children[tips.pop(random.integers(len(tips)))] = pair
        children += [None, None]
        tips += pair
    return children


def draw_value(random, mode):
    if mode in ORDERINGS:
        special = random.choice([0.0, np.inf, -np.inf, np.nan])
        return special if random.random() < 0.15 else random.normal()
    return random.choice([0.0, 1, 2, 2.5, -1, 40])


def make_legacy_attributes(prefix, targets, seed=0, modes=MODES, low=-1.0, double=False):
    """Describe six trees with unordered ids. `targets` returns the targets of a tree's leaves."""
    random = np.random.default_rng(seed)
    nodes, weights = [], []
    for tree, splits in zip((3, 0, 7, 8, 1, 20), (9, 0, 1, 12, 5, 7), strict=True):
        children = grow_tree(random, splits)
        ids = random.permutation(len(children)) * 2
        for node, pair in zip(ids, children, strict=True):
            mode = random.choice(modes)
            test = random.integers(FEATURES), draw_value(random, mode), random.integers(2)
            sides = ids[list(pair)] if pair else (0, 0)
            nodes.append((tree, node, f"BRANCH_{mode}" if pair else "LEAF", *test, *sides))
            if not pair:
                weights += [(tree, node, item, random.uniform(low, 0.2)) for item in targets(tree)]
    names = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids"
    names = [f"nodes_{name}" for name in [*names.split(), "falsenodeids"]]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*weights, strict=True)]
    attributes = {name: np.array(item).tolist() for name, item in zip(names, columns, strict=True)}
    for name in ("nodes_values", f"{prefix}_weights") if double else ():
        attributes[f"{name}_as_tensor"] = numpy_helper.from_array(np.array(attributes.pop(name)))
    return attributes


def make_model(nodes, outputs, element=FLOAT, opset=3, constants=None):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", element, [None, FEATURES])],
        [helper.make_tensor_value_info(name, kind, None) for name, kind in outputs.items()],
        [numpy_helper.from_array(value, name) for name, value in (constants or {}).items()],
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid(ML, opset)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def make_regressor(before=(), after=(), element=FLOAT, constants=None, **attributes):
    """`before` and `after` are (operator, other inputs, attributes) around the trees."""
    if "nodes_treeids" not in attributes:
        attributes |= make_legacy_attributes("target", lambda tree: [0], modes=ORDERINGS)
    steps = [*before, ("TreeEnsembleRegressor", [], {"n_targets": 1} | attributes), *after]
    names = ["x", *(f"step{index}" for index in range(len(steps)))]
    nodes = [
        helper.make_node(
            kind,
            [source, *others],
            [result],
            domain=ML * kind.startswith(("Tree", "Sca")),
            **settings,
        )
        for (kind, others, settings), (source, result) in zip(
            steps, itertools.pairwise(names), strict=True
        )
    ]
    return make_model(nodes, {names[-1]: FLOAT}, element, constants=constants)


def make_classifier(labels, **attributes):
    is_text = isinstance(labels[0], str)
    attributes["classlabels_strings" if is_text else "classlabels_int64s"] = labels
    node = helper.make_node(
        "TreeEnsembleClassifier", ["x"], ["label", "p"], domain=ML, **attributes
    )
    return make_model(
        [node], {"label": TensorProto.STRING if is_text else TensorProto.INT64, "p": FLOAT}
    )


def assert_same_labels(model):
    predictor, rows = assert_matches(model)
    content = model.read_bytes() if hasattr(model, "read_bytes") else model.SerializeToString()
    session = onnxruntime.InferenceSession(content)
    name = session.get_inputs()[0].name
    labels = [np.ravel(session.run(None, {name: row[None]})[0]).item() for row in rows]
    assert predictor.predict_label(rows).tolist() == labels
    return labels


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("element", "double"), [(FLOAT, False), (DOUBLE, False), (DOUBLE, True)])
def test_every_comparison_with_missing_values(seed, element, double):
    attributes = make_legacy_attributes("target", lambda tree: [0], seed, double=double)
    assert_matches(make_regressor(element=element, **attributes))


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize(
    ("count", "targets"),
    [(1, lambda tree: [0, 0]), (3, lambda tree: [tree % 3]), (2, lambda tree: [1, 0, 1])],
    ids=["one target", "a target a tree", "vector leaves"],
)
def test_aggregations_and_transforms(aggregate, transform, count, targets):
    attributes = make_legacy_attributes("target", targets)
    settings = {"aggregate_function": aggregate, "post_transform": transform}
    assert_matches(
        make_regressor(
            n_targets=count, base_values=[0.5, -1.0, 2.0][:count], **settings, **attributes
        )
    )


@pytest.mark.parametrize("count", [1, 2])
def test_leaves_without_weights(count):
    attributes = make_legacy_attributes("target", lambda tree: range(count))
    attributes |= {
        name: item[::3] for name, item in attributes.items() if name.startswith("target")
    }
    assert_matches(make_regressor(n_targets=count, **attributes))


@pytest.mark.parametrize("labels", [[5, 3, 9], ["a", "é", "c"]])
@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize("targets", [lambda tree: [tree % 3], lambda tree: range(3)])
def test_multiclass(labels, transform, targets):
    attributes = make_legacy_attributes("class", targets) | {"post_transform": transform}
    assert len(set(assert_same_labels(make_classifier(labels, **attributes)))) > 1
    assert_same_labels(make_classifier(labels, base_values=[0.1, -0.2, 0.3], **attributes))


@pytest.mark.parametrize("weighted", [[0], [1], [0, 1]], ids=str)
@pytest.mark.parametrize("low", [0.0, -0.2])
@pytest.mark.parametrize("bases", range(3))
@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
def test_binary_classifiers(weighted, low, bases, transform):
    attributes = make_legacy_attributes("class", lambda tree: weighted, low=low)
    attributes |= {"base_values": [-0.1, 0.05][:bases]} if bases else {}
    model = make_classifier([5, 7], post_transform=transform, **attributes)
    if (weighted, bases) == ([0], 2) or (len(weighted) == 2 > bases and transform == "SOFTMAX"):
        with pytest.raises(ModelError, match="not a score that treesmith can represent"):
            ts.load(model)
    else:
        assert_same_labels(model)


def make_scaler(offset, scale):
    return "Scaler", [], {"offset": offset, "scale": scale}


@pytest.mark.parametrize(
    ("element", "before"),
    [
        (FLOAT, [make_scaler([0.3, -5.1, 1e4], [3.7, 0.013, -2.9])]),
        (
            FLOAT,
            [
                make_scaler([0.1], [-7.0]),
                ("Identity", [], {}),
                make_scaler([1.0, 2, 3], [-0.3, 9.0, 1]),
            ],
        ),
        (DOUBLE, [make_scaler([0.3, -5.1, 1e4], [3.7, 0.013, -2.9])]),
        (DOUBLE, [("Cast", [], {"to": FLOAT})]),
        (DOUBLE, [("Cast", [], {"to": FLOAT}), make_scaler([0.3], [3.7])]),
        (FLOAT, [("Cast", [], {"to": DOUBLE}), make_scaler([0.3], [3.7])]),
        (FLOAT, [("Cast", [], {"to": DOUBLE})]),
        (TensorProto.INT64, [("Cast", [], {"to": FLOAT})]),
    ],
)
def test_casts_and_scalers_are_folded_exactly(element, before):
    assert_matches(make_regressor(before, element=element))


def test_integers_cast_to_double_keep_their_precision():
    attributes = make_legacy_attributes("target", lambda tree: [0], modes=ORDERINGS)
    attributes["nodes_values"] = [2.0**30] * len(attributes["nodes_values"])
    cast = [("Cast", [], {"to": DOUBLE})]
    model = make_regressor(cast, element=TensorProto.INT64, **attributes)
    predictor, rows = assert_matches(model)
    rows = 2**30 + np.random.default_rng(0).integers(-1, 2, rows.shape)
    expected = create_oracle(model).score(rows)
    np.testing.assert_allclose(predictor.predict(rows), expected.ravel(), 1e-5, 1e-5)


def test_arithmetic_after_the_trees():
    constants = {"two": np.float32([2]), "three": np.float32(3), "shape": np.array([-1, 1])}
    after = [("Div", ["three"], {}), ("Add", ["two"], {}), ("Mul", ["two"], {})]
    after += [("Div", ["three"], {}), ("Exp", [], {}), ("Reshape", ["shape"], {})]
    assert_matches(make_regressor(after=after, constants=constants, base_values=[0.5]))


def make_tree_ensemble(seed=0, dtype=np.float32, targets=2, **attributes):
    """Build a TreeEnsemble whose nodes are shuffled across its trees."""
    random = np.random.default_rng(seed)
    nodes, roots, leaves = [], [], []
    for tree in range(5):
        children = grow_tree(random, 1 + 3 * tree)
        inner = [node for node, pair in enumerate(children) if pair]
        first = len(nodes)
        roots.append(first)
        for node in inner:
            row = []
            for child in children[node]:
                row += [0, first + inner.index(child)] if children[child] else [1, len(leaves)]
                leaves += [] if children[child] else [tree % targets]
            nodes.append(row)
    order = random.permutation(len(nodes))
    table, position = np.array(nodes)[order], order.argsort()
    for column, side in ((0, "true"), (2, "false")):
        is_leaf, child = table[:, column], table[:, column + 1]
        attributes[f"nodes_{side}leafs"] = is_leaf.tolist()
        attributes[f"nodes_{side}nodeids"] = np.where(
            is_leaf, child, position.take(child, mode="clip")
        ).tolist()
    modes = random.integers(9, size=len(nodes)).clip(max=6)
    sets = [[1, 2], [0, 2.5, 30], [-1, 2], [1, 40], range(31), [2]]
    members = [[*sets[random.integers(len(sets))], np.nan] for _ in range((modes == 6).sum())]
    tensors = {
        "nodes_modes": modes.astype(np.uint8),
        "nodes_splits": np.array([draw_value(random, [*MODES, ""][item]) for item in modes], dtype),
        "membership_values": np.concatenate(members).astype(dtype),
        "leaf_weights": random.normal(size=len(leaves)).astype(dtype),
    }
    node = helper.make_node(
        "TreeEnsemble",
        ["x"],
        ["y"],
        domain=ML,
        n_targets=targets,
        tree_roots=position[roots].tolist(),
        leaf_targetids=leaves,
        nodes_featureids=random.integers(FEATURES, size=len(nodes)).tolist(),
        nodes_missing_value_tracks_true=random.integers(2, size=len(nodes)).tolist(),
        **attributes,
        **{name: numpy_helper.from_array(value) for name, value in tensors.items()},
    )
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return make_model([node], {"y": element}, element, opset=5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("targets", [1, 2])
@pytest.mark.parametrize("case", range(4))
def test_tree_ensemble_with_sets(dtype, targets, case):
    assert_matches(
        make_tree_ensemble(case, dtype, targets, aggregate_function=case, post_transform=case % 3)
    )


def make_training_rows():
    random = np.random.default_rng(0)
    x = random.normal(size=(400, FEATURES)).astype(np.float32)
    x[:, 2] = random.integers(50, size=400)
    score = x[:, 0] + x[:, 1] ** 2 + 2 * (x[:, 2] % 3 == 1)
    x[::9, 0] = np.nan
    return x, (score.argsort().argsort() + 0.5) / 400


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("library", ["LightGBM", "LightGBM categories", "XGBoost", "CatBoost"])
def test_what_real_converters_write(library, classes, tmp_path):
    import catboost
    import lightgbm
    import onnxmltools
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType

    x, share = make_training_rows()
    y, kind = ((share * classes).astype(int), "Classifier") if classes else (share, "Regressor")
    types = [("x", FloatTensorType([None, FEATURES]))]
    if library == "CatBoost":
        quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
        fitted = getattr(catboost, f"CatBoost{kind}")(4, depth=3, **quiet).fit(x, y)
        fitted.save_model(str(tmp_path / "model.onnx"), "onnx")
        model = onnx.load(tmp_path / "model.onnx")
    elif library == "XGBoost":
        fitted = getattr(xgboost, f"XGB{kind}")(n_estimators=4, n_jobs=1).fit(x, y)
        model = onnxmltools.convert_xgboost(fitted, initial_types=types)
    else:
        small = {"n_estimators": 4, "num_leaves": 6, "min_data_per_group": 3, "cat_smooth": 1}
        objective = {} if classes else {"objective": "poisson"}
        fitted = getattr(lightgbm, f"LGBM{kind}")(verbose=-1, n_jobs=1, **small, **objective)
        fitted.fit(x, y, categorical_feature=[2] if "categories" in library else "auto")
        model = onnxmltools.convert_lightgbm(fitted, initial_types=types, zipmap=classes == 2)
    (assert_same_labels if classes else assert_matches)(model)


@pytest.mark.parametrize(
    "name", ["lightgbm_scaler_zipmap", "random_forest_zipmap", "xgboost_regressor"]
)
def test_public_models(name, public_models):
    check = assert_matches if "regressor" in name else assert_same_labels
    check(public_models / f"onnx_{name}.onnx")


def test_leaves_keep_their_node_ids():
    attributes = make_legacy_attributes("target", lambda tree: [0])
    attributes["target_weights"] = [float(node) for node in attributes["target_nodeids"]]
    predictor, rows = assert_matches(make_regressor(**attributes))
    np.testing.assert_array_equal(
        predictor.predict_leaves(rows).sum(axis=1), predictor.predict(rows)
    )


def make_single_tree(true, false, modes="LEQ"):
    """Build one tree from child ids. A node whose true child is -1 is a leaf."""
    leaves = [node for node, child in enumerate(true) if child < 0]
    return make_regressor(
        nodes_treeids=[0] * len(true),
        nodes_nodeids=list(range(len(true))),
        nodes_modes=["LEAF" if child < 0 else f"BRANCH_{modes}" for child in true],
        nodes_featureids=[0] * len(true),
        nodes_values=[float(node) for node in range(len(true))],
        nodes_truenodeids=[max(child, 0) for child in true],
        nodes_falsenodeids=false,
        target_treeids=[0] * len(leaves),
        target_nodeids=leaves,
        target_ids=[0] * len(leaves),
        target_weights=[float(leaf) for leaf in leaves],
    )


def test_a_chain_of_equalities_is_one_set():
    model = make_single_tree([3, 3, 3, 5, -1, -1, -1], [1, 2, 4, 6, 0, 0, 0], "EQ")
    assert_matches(model)
    assert ts.load(model).trees.leaf_counts.tolist() == [3]


def test_a_tree_of_two_thousand_levels():
    model = make_single_tree([*range(2001, 4001), *[-1] * 2001], [*range(1, 2001), *[0] * 2001])
    assert ts.load(model).trees.depths.max() == 2000
    assert ts.compile(model).predict([[1234.5, 0, 0]]).tolist() == [2001 + 1235]


@pytest.mark.parametrize("transform", ["PROBIT", "SOFTMAX_ZERO"])
@pytest.mark.parametrize("targets", [1, 3])
def test_the_rare_transforms(transform, targets):
    """No leaf feeds a third target, so it is zero. A probit of zero is infinite."""
    attributes = make_legacy_attributes("target", lambda _: range(min(targets, 2)), low=0.0)
    assert_matches(make_regressor(n_targets=targets, post_transform=transform, **attributes))


def test_a_probit_is_not_exported(tmp_path):
    for export in ts.export_c, ts.export_onnx:
        with pytest.raises(ModelError, match="PROBIT"):
            export(make_regressor(post_transform="PROBIT"), tmp_path / "out")


@pytest.mark.parametrize(
    "model",
    [
        lambda: make_regressor(
            [("Cast", [], {"to": TensorProto.INT64}), ("Cast", [], {"to": FLOAT})]
        ),
        lambda: make_regressor(after=[("Exp", [], {}), ("Sigmoid", [], {})]),
        lambda: make_regressor([make_scaler([0.0], [0.0])]),
        lambda: make_regressor(
            [make_scaler([0.0], [2.0])], **make_legacy_attributes("target", lambda _: [0])
        ),
    ],
    ids=["truncation", "two links", "zero scale", "scaled equality"],
)
def test_nodes_that_need_a_step_function_or_an_expression(model):
    assert_matches(model())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: make_regressor([("Sin", [], {})]), "Sin node 'step0'"),
        (
            lambda: make_classifier(
                [0, 1], post_transform="PROBIT", **make_legacy_attributes("class", lambda _: [0])
            ),
            "PROBIT",
        ),
        (lambda: make_regressor(leaf_shrinkage=0.5), "leaf_shrinkage"),
        (lambda: make_regressor(element=TensorProto.STRING), "not float, double or integer"),
        (lambda: make_regressor(n_targets=2, aggregate_function="MIN"), "without any weight"),
        (
            lambda: make_model([helper.make_node("Relu", ["x"], ["y"])], {"y": FLOAT}),
            "0 tree operators",
        ),
        (lambda: make_single_tree([1, 0, -1], [2, 2, 0]), "two parents"),
        (lambda: make_single_tree([2, 2, -1], [1, 0, 0], "EQ"), "two parents"),
        (lambda: make_single_tree([1, -1], [9, 0]), "undefined node"),
        (lambda: make_regressor().graph, "ModelProto"),
    ],
)
def test_errors_name_the_cause(model, message):
    with pytest.raises(ModelError, match=message):
        ts.load(model())


@pytest.mark.parametrize("objective", ["count:poisson", "reg:gamma", "reg:tweedie"])
def test_onnxmltools_graphs_with_a_log_link(objective):
    rows = np.random.default_rng(0).normal(size=(200, FEATURES)).astype(np.float32)
    model = xgboost.XGBRegressor(n_estimators=3, objective=objective, n_jobs=1)
    model.fit(rows, np.exp(rows[:, 0]))
    inputs = [("x", FloatTensorType([None, FEATURES]))]
    predictor, _ = assert_matches(onnxmltools.convert_xgboost(model, initial_types=inputs))
    margins = model.predict(rows, output_margin=True)
    np.testing.assert_allclose(predictor.predict_raw(rows), margins, atol=1e-6)


def test_an_input_that_only_passes_through_is_ignored():
    model = make_regressor()
    expected = ts.load(model).compute_digest()
    model.graph.input.insert(0, helper.make_tensor_value_info("label", FLOAT, [None, 1]))
    model.graph.node.append(helper.make_node("Identity", ["label"], ["label.output"]))
    model.graph.output.insert(0, helper.make_tensor_value_info("label.output", FLOAT, None))
    assert ts.load(model).compute_digest() == expected
    assert_matches(model)
    model.graph.node.append(helper.make_node("Add", ["step0", "label.output"], ["sum"]))
    model.graph.output.append(helper.make_tensor_value_info("sum", FLOAT, None))
    with pytest.raises(ModelError, match=r"Add node 'sum'.*input column"):
        ts.load(model)
