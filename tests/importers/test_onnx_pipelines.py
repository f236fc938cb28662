"""ONNX pipelines from real converters and in ML.NET's form, compared with ONNX Runtime."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import xgboost
from onnx import TensorProto, helper, numpy_helper
from skl2onnx import to_onnx
from sklearn import ensemble, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import treesmith as ts
from tests.importers.test_onnx import FLOAT, ML, MODES, ORDERINGS, make_legacy_attributes
from tests.support.oracle_assertions import assert_matches
from treesmith.errors import DataError, ModelError
from treesmith.importers.oracles import create_oracle
from treesmith.model import reference
from treesmith.model.boundary_inputs import generate_boundary_inputs

INT64, STRING = TensorProto.INT64, TensorProto.STRING
ROW_COUNT = 300
RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "age": RANDOM.normal(40, 12, ROW_COUNT).astype(np.float32),
        "income": RANDOM.exponential(size=ROW_COUNT).astype(np.float32),
        "rooms": RANDOM.integers(1, 7, ROW_COUNT),
        "home": pd.Series(RANDOM.choice(["rent", "own", "é", ""], ROW_COUNT), dtype=object),
    }
)
NUMBERS = ["age", "income"]
MATRIX = FRAME[NUMBERS].to_numpy()
TARGET = RANDOM.normal(size=ROW_COUNT) + FRAME.income + (FRAME.home == "own") + FRAME.rooms % 2
BINARY = np.where(TARGET.median() < TARGET, "yes", "no")
MULTICLASS = np.digitize(TARGET, [1, 2.5]) * 2


def assert_matches_reference(model, row_count=2000):
    """Compare on, and beside, every folded edge, without compiling."""
    imported, oracle = ts.load(model), create_oracle(model)
    for precision in ("float32", "float64"):
        rows = oracle.clamp(generate_boundary_inputs(imported, row_count, precision))
        expected = oracle(rows).reshape(row_count, -1)
        np.testing.assert_allclose(reference.predict(imported, rows), expected, 1e-5, 1e-5)
    if imported.label:
        batch = oracle.prepare(rows)
        batch = batch if isinstance(batch, dict) else {model.graph.input[0].name: batch}
        labels = create_session(model).run(None, batch)[0].reshape(row_count, -1)
        indices = reference.predict_class_index(imported, rows)
        assert np.array(imported.label.classes)[indices].tolist() == labels.tolist()
    return imported


def create_session(model):
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def convert_steps(*branches, estimator=None, y=TARGET):
    estimator = estimator or ensemble.ExtraTreesRegressor(4, max_depth=7, random_state=0)
    transformer = make_column_transformer(*branches, sparse_threshold=0)
    return to_onnx(make_pipeline(transformer, estimator).fit(FRAME, y), FRAME[:1])


def make_one_hot(**settings):
    return preprocessing.OneHotEncoder(**{"handle_unknown": "ignore"} | settings)


STEPS = {
    "imputer and scaler": (make_pipeline(SimpleImputer(), preprocessing.StandardScaler()), NUMBERS),
    "imputed marker": (SimpleImputer(missing_values=float(FRAME.age[0])), NUMBERS),
    "min-max": (preprocessing.MinMaxScaler(clip=True), NUMBERS),
    "max-abs": (preprocessing.MaxAbsScaler(), NUMBERS),
    "robust integers": (preprocessing.RobustScaler(), ["rooms"]),
    "binarizer": (preprocessing.Binarizer(threshold=0.7), NUMBERS),
    "ordinal bins": (preprocessing.KBinsDiscretizer(6, encode="ordinal"), NUMBERS),
    "one-hot bins": (preprocessing.KBinsDiscretizer(6, encode="onehot-dense"), NUMBERS),
    "quantiles": (preprocessing.QuantileTransformer(n_quantiles=20), NUMBERS),
    "selector": (SelectKBest(lambda x, y: x.std(axis=0), k=1), NUMBERS),
    "one-hot": (make_one_hot(), ["rooms", "home"]),
    "closed one-hot": (make_one_hot(handle_unknown="error", drop="first"), ["rooms", "home"]),
    "imputed text": (
        make_pipeline(SimpleImputer(missing_values="", strategy="most_frequent"), make_one_hot()),
        ["home"],
    ),
    "ordinal": (preprocessing.OrdinalEncoder(), ["home"]),
    "ordinal integers": (preprocessing.OrdinalEncoder(), ["rooms"]),
    "target": (preprocessing.TargetEncoder(), ["home"]),
}


@pytest.mark.parametrize("name", STEPS)
def test_preprocessing_is_folded_exactly(name):
    imported = assert_matches_reference(convert_steps(STEPS[name], ("passthrough", ["income"])))
    assert imported.expression is None


def make_tree():
    return DecisionTreeClassifier(max_depth=4, random_state=0)


def make_booster():
    return ensemble.GradientBoostingClassifier(n_estimators=3, random_state=0)


MEMBERS = [("tree", make_tree()), ("booster", make_booster())]
REGRESSORS = [(f"depth{depth}", DecisionTreeRegressor(max_depth=depth)) for depth in (2, 5)]
CLASSIFIERS = {
    "sigmoid": CalibratedClassifierCV(make_booster(), cv=2),
    "isotonic": CalibratedClassifierCV(make_tree(), cv=2, method="isotonic"),
    "soft voting": ensemble.VotingClassifier(
        MEMBERS, voting="soft", weights=[1, 3], flatten_transform=False
    ),
    "hard voting": ensemble.VotingClassifier(MEMBERS, flatten_transform=False),
    "bagging": ensemble.BaggingClassifier(make_tree(), 3, max_features=1, random_state=0),
    "stacking": ensemble.StackingClassifier(MEMBERS, cv=2),
    "one-vs-rest": OneVsRestClassifier(make_booster()),
    "adaboost": ensemble.AdaBoostClassifier(n_estimators=4, random_state=0),
}


@pytest.mark.parametrize("y", [BINARY, MULTICLASS], ids=["binary", "multiclass"])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_composite_classifiers(name, y):
    assert_matches_reference(to_onnx(CLASSIFIERS[name].fit(MATRIX, y), MATRIX[:1]))


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (ensemble.VotingRegressor(REGRESSORS, weights=[2, 1]), TARGET),
        (ensemble.StackingRegressor(REGRESSORS, cv=2), TARGET),
        (ensemble.BaggingRegressor(n_estimators=2, random_state=0), TARGET),
        (MultiOutputRegressor(DecisionTreeRegressor(max_depth=3)), MATRIX),
        (MultiOutputClassifier(make_tree()), (MATRIX > [40, 1]).astype(int)),
        (ensemble.IsolationForest(n_estimators=3, random_state=0), None),
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_composites(estimator, y):
    opsets = {"": 18, ML: 3}
    assert_matches_reference(to_onnx(estimator.fit(MATRIX, y), MATRIX[:1], target_opset=opsets))


def make_calibrated_pipeline():
    branches = STEPS["imputer and scaler"], STEPS["imputed text"], (make_one_hot(), ["rooms"])
    return convert_steps(*branches, estimator=CLASSIFIERS["sigmoid"], y=BINARY)


def test_a_compiled_pipeline_takes_raw_columns():
    model = make_calibrated_pipeline()
    predictor, _ = assert_matches(model)
    features = predictor.signature.inputs.features
    assert [feature.name for feature in features] == list(FRAME)
    assert set(features[3].categories) == set(FRAME.home)

    frame = FRAME.copy()
    frame.loc[::7, "home"], frame.loc[::5, "age"], frame.loc[::9, "rooms"] = "boat", np.nan, 99
    batch = {name: frame[[name]].to_numpy() for name in frame}
    labels, probabilities = create_session(model).run(None, batch)
    frame.loc[frame.home == "", "home"] = None
    expected = [row["yes"] for row in probabilities]
    np.testing.assert_allclose(predictor.predict(frame), expected, atol=1e-5)
    assert predictor.predict_label(frame).tolist() == labels.tolist()


def test_values_that_onnx_runtime_rejects_are_errors():
    predictor = ts.compile(convert_steps(STEPS["closed one-hot"], STEPS["binarizer"]), cache=False)
    record = {"age": 30.0, "income": 1.0, "rooms": 2, "home": "own"}
    assert np.isfinite(predictor.predict(record))
    for name, value in ("home", "boat"), ("rooms", 7), ("rooms", 2.5), ("age", np.nan):
        with pytest.raises(DataError, match=name):
            predictor.predict(record | {name: value})


def make_graph(inputs, nodes, outputs=None, opset=4, **constants):
    """`nodes` are (operator, inputs, output, attributes), and `inputs` (type, width) by name."""
    is_ml = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ML}
    graph = helper.make_graph(
        [
            helper.make_node(
                name,
                names.split(),
                output.split(),
                f"to {output}",
                domain=ML * (name in is_ml),
                **settings,
            )
            for name, names, output, settings in nodes
        ],
        "test",
        [
            helper.make_tensor_value_info(name, kind, [None, size])
            for name, (kind, size) in inputs.items()
        ],
        [
            helper.make_tensor_value_info(name, kind, None)
            for name, kind in (outputs or {"y": FLOAT}).items()
        ],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid(ML, opset)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def make_trees(output="y", seed=0, modes=MODES):
    attributes = make_legacy_attributes("target", lambda tree: [0], seed, modes, low=-0.2)
    return "TreeEnsembleRegressor", "features", output, attributes | {"n_targets": 1}


def make_mlnet_graph():
    """The nodes that ML.NET writes for one-hot encoding, a FastTree and its Platt calibrator."""
    keys = {"keys_strings": ["1", "b"], "values_int64s": [1, 2], "default_int64": 0}
    nodes = [
        ("LabelEncoder", "Text", "key", keys),
        ("Cast", "key", "unsigned", {"to": TensorProto.UINT32}),
        ("Cast", "unsigned", "signed", {"to": INT64}),
        ("OneHotEncoder", "signed", "vector", {"cats_int64s": [1, 2], "zeros": 1}),
        ("ReduceSum", "vector axes", "bag", {"keepdims": 0}),
        (
            "Imputer",
            "Size",
            "size",
            {"imputed_value_floats": [0.5], "replaced_value_float": np.nan},
        ),
        ("FeatureVectorizer", "size bag", "joined", {"inputdimensions": [2, 2]}),
        ("Scaler", "joined", "features", {"offset": [0.0] * 4, "scale": [0.3, 0, 2, 1]}),
        make_trees("Score", modes=ORDERINGS),
        ("Mul", "Score slope", "scaled", {}),
        ("Sigmoid", "scaled", "Probability", {}),
        ("Binarizer", "Score", "above", {"threshold": 0.0}),
        ("Cast", "above", "PredictedLabel", {"to": TensorProto.BOOL}),
    ]
    outputs = {"PredictedLabel": TensorProto.BOOL, "Score": FLOAT, "Probability": FLOAT}
    inputs = {"Size": (FLOAT, 2), "Text": (STRING, 1)}
    return make_graph(inputs, nodes, outputs, 2, axes=[1], slope=np.float32(0.4))


def test_mlnet_predicts_its_probability_and_ignores_other_columns():
    model = make_mlnet_graph()
    imported = assert_matches_reference(model)
    assert [feature.name for feature in imported.inputs.features] == ["Size_0", "Size_1", "Text"]
    assert imported.label.classes == (False, True)
    rows = generate_boundary_inputs(imported, 50)
    _, score, probability = create_session(model).run(None, create_oracle(model).prepare(rows))
    np.testing.assert_allclose(reference.predict_raw(imported, rows), score, atol=1e-6)
    np.testing.assert_allclose(reference.predict(imported, rows), probability, atol=1e-6)

    model.graph.input.append(helper.make_tensor_value_info("Comment", STRING, [None, 1]))
    model.graph.node.append(helper.make_node("StringNormalizer", ["Comment"], ["Words"]))
    model.graph.output.append(helper.make_tensor_value_info("Words", STRING, None))
    assert ts.load(model).compute_digest() == imported.compute_digest()


def draw_nodes(random, source, output):
    """Return the nodes of one random elementwise step. `a` and `b` name random constants."""
    a, b = (f"c{index}" for index in random.integers(len(CONSTANTS), size=2))
    temporary, marker = f"{output}_", float(random.choice([np.nan, 0, 1]))
    lookup = {
        "keys_floats": [0.0, 2.5, np.nan],
        "values_floats": [1.0, -1, 2],
        "default_float": 0.3,
    }
    choices = [
        *([(name, f"{source} {a}", output, {})] for name in ("Add", "Sub", "Mul", "Div")),
        *([(name, f"{a} {source}", output, {})] for name in ("Sub", "Min", "Max")),
        *(
            [(name, source, output, {})]
            for name in ("Neg", "Abs", "Sqrt", "Floor", "Round", "Relu")
        ),
        [("Clip", f"{source} {a} {b}", output, {})],
        [("Add", f"{source} {source}", output, {})],
        [("LabelEncoder", source, output, lookup)],
        [
            (
                "Imputer",
                source,
                output,
                {"imputed_value_floats": [2.0], "replaced_value_float": marker},
            )
        ],
        [("IsNaN", source, temporary, {}), ("Where", f"{temporary} {a} {source}", output, {})],
        *(
            [
                (name, f"{source} {a}", temporary, {}),
                ("Where", f"{temporary} {source} {b}", output, {}),
            ]
            for name in ("Equal", "Less", "GreaterOrEqual")
        ),
        *(
            [("Cast", source, temporary, {"to": kind}), ("Cast", temporary, output, {"to": FLOAT})]
            for kind in (TensorProto.BOOL, TensorProto.DOUBLE)
        ),
    ]
    return choices[random.integers(len(choices))]


CONSTANTS = np.float32([[0.3, -1.7, 2], [0, 1, -0.01], [2.5, 0, 1e30], [-3, np.inf, 0.7]])


@pytest.mark.parametrize("seed", range(40))
def test_random_elementwise_steps(seed):
    random = np.random.default_rng(seed)
    element_type = [FLOAT, TensorProto.DOUBLE, INT64][seed % 3]
    nodes = [("Cast", "x", "t0", {"to": FLOAT})]
    for source, output in ("t0", "t1"), ("t1", "t2"), ("t2", "features"):
        nodes += draw_nodes(random, source, output)
    constants = {f"c{index}": values for index, values in enumerate(CONSTANTS)}
    for name in ("c0", "c1", "c2", "c3") * any(node[0] == "Clip" for node in nodes):
        constants[name] = constants[name][0]
    model = make_graph({"x": (element_type, 3)}, [*nodes, make_trees(seed=seed)], **constants)
    imported = assert_matches_reference(model, 500)

    # These rows do not depend on the edges that the importer found.
    rows = np.round(random.normal(size=(500, 3)) * 10.0 ** random.integers(-1, 3, (500, 3)), 1)
    rows = np.trunc(rows) if element_type == INT64 else rows
    actual = reference.predict(imported, rows)[:, 0]
    np.testing.assert_allclose(actual, create_oracle(model)(rows), atol=1e-5)


@pytest.mark.parametrize(
    ("opset", "name", "settings"),
    [
        (1, "LabelEncoder", {"classes_strings": ["a", "b", "nan"], "default_int64": 40}),
        (1, "CategoryMapper", {"cats_strings": ["a", "b", "nan"], "cats_int64s": [2, 1, 0]}),
        (
            4,
            "LabelEncoder",
            {
                "keys_strings": ["a", "b", "nan"],
                "values_tensor": numpy_helper.from_array(np.array([2, 0, 1])),
                "default_tensor": numpy_helper.from_array(np.array([-1])),
            },
        ),
    ],
)
def test_lookups_of_a_text_matrix(opset, name, settings):
    nodes = [(name, "x", "codes", settings), ("Cast", "codes", "features", {"to": FLOAT})]
    imported = assert_matches_reference(
        make_graph({"x": (STRING, 3)}, [*nodes, make_trees()], opset=opset)
    )
    assert imported.inputs.features[2].categories == ("a", "b", "nan")


def test_a_closed_one_hot_encoder_of_floats_accepts_its_categories():
    nodes = [
        ("OneHotEncoder", "x", "vector", {"cats_int64s": [-2, 0, 1], "zeros": 0}),
        ("Flatten", "vector", "features", {}),
    ]
    imported = assert_matches_reference(make_graph({"x": (FLOAT, 1)}, [*nodes, make_trees()]))
    (feature,) = imported.inputs.features
    assert (feature.allowed_values, feature.accepts_missing) == ((-2, 0, 1), False)


def make_single_step(name, names="x", **settings):
    nodes = [(name, names, "features", settings), make_trees()]
    return make_graph({"x": (FLOAT, 3), "z": (FLOAT, 3)}, nodes, one=np.float32(1))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: convert_steps((PCA(), NUMBERS)), "MatMul node 'MatMul'"),
        (
            lambda: convert_steps((preprocessing.Normalizer("l1"), NUMBERS)),
            "ReduceSum node.*mixes",
        ),
        (lambda: convert_steps((preprocessing.PowerTransformer(), NUMBERS)), "Div node.*monotone"),
        (lambda: make_single_step("Add", "x z"), "Add node 'to features'.*'x_0' and 'z_0'"),
        (lambda: make_single_step("Mul", "x x"), "Mul node.*not monotone"),
        (lambda: make_single_step("Div", "one x"), "Div node.*not monotone"),
        (lambda: make_single_step("Log"), "Log node.*platform"),
        (lambda: make_single_step("Softmax"), "Softmax node.*mixes columns"),
        (lambda: make_single_step("Add", "x one", axis=0), "field 'axis'"),
        (lambda: make_single_step("Reshape", "x one"), "Reshape node"),
    ],
)
def test_refusals_name_the_node(model, message):
    with pytest.raises(ModelError, match=message):
        ts.load(model())


def test_an_export_with_categories_loads_again(tmp_path):
    frame = FRAME.astype({"home": "category"})
    booster = xgboost.XGBRegressor(n_estimators=3, enable_categorical=True, n_jobs=1)
    expected = ts.load(booster.fit(frame, TARGET))
    ts.export_onnx(expected, path := tmp_path / "model.onnx")
    actual, rows = ts.load(path), generate_boundary_inputs(expected, 500)
    assert actual.inputs.features == expected.inputs.features
    np.testing.assert_allclose(*(reference.predict(item, rows) for item in (actual, expected)))


@pytest.mark.parametrize(
    ("step", "message"), [("one-hot", "export of a pipeline"), ("closed one-hot", "index outside")]
)
def test_an_exported_encoder_is_refused(step, message, tmp_path):
    ts.export_onnx(convert_steps(STEPS[step]), path := tmp_path / "model.onnx")
    with pytest.raises(ModelError, match=message):
        ts.load(path)


def test_a_custom_operator_is_refused():
    model = make_single_step("Neg")
    model.graph.node[0].domain = "com.example"
    with pytest.raises(ModelError, match=r"Neg node 'to features'.*custom operator"):
        ts.load(model)


def test_importing_needs_only_the_onnx_extra(tmp_path):
    onnx.save(make_mlnet_graph(), path := tmp_path / "model.onnx")
    blocked = ["sklearn", "scipy", "pandas", "onnxruntime", "joblib"]
    script = f"import sys; sys.modules |= dict.fromkeys({blocked}); import treesmith"
    subprocess.run(
        [sys.executable, "-c", f"{script}; treesmith.load(sys.argv[1])", path], check=True
    )
