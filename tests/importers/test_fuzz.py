"""A damaged file raises a TreesmithError or loads as a valid model. Nothing else is raised."""

import json
import os
import random
import re

import onnx
import pytest
from catboost import CatBoostClassifier

import treesmith as ts
from tests.importers import test_catboost, test_onnx, test_onnx_pipelines
from tests.importers.test_load import FORMS, files  # noqa: F401
from tests.support.boosters import make_target, make_training_frame, train_lightgbm, train_xgboost
from treesmith.errors import ModelError
from treesmith.importers.onnx.evaluation import HANDLERS as ONNX_HANDLERS
from treesmith.model import reference
from treesmith.model.boundary_inputs import generate_boundary_inputs
from treesmith.model.serialization import serialize_record

CASE_COUNT = int(os.environ.get("TREESMITH_TEST_FUZZ_CASES", "300"))
INVALID_TOKENS = (
    b'-1 0 1 7 2147483647 99999999999999999999 1e999 0.5 nan NaN null true [] {} "x"'.split()
)
INVALID_VALUES = (-1, 0, 3, 2**31, 2**63, 10**25, 1e99, 0.5, None, True, "", "x", "0", [], [[]], {})
CATBOOST_FORMS = [
    f"catboost {growth} {form}"
    for growth in test_catboost.GROW_POLICIES[:2]
    for form in ("cbm", "json")
]
ONNX_FORMS = [
    f"onnx {name}"
    for name in ("regressor", "classifier", "current", "ML.NET", "pipeline", "export")
]
OTHER_FORMS = ["xgboost frame json", "xgboost frame ubj", "lightgbm frame", "xgboost config"]


@pytest.fixture(scope="module")
def samples(files, tmp_path_factory):  # noqa: F811
    """Map each file format to its content and required options."""
    path, contents = tmp_path_factory.mktemp("samples") / "model", {}
    x, fractions = test_catboost.make_table(categories=True)
    for growth in test_catboost.GROW_POLICIES[:2]:
        settings = {"iterations": 3, "depth": 3, "grow_policy": growth, "one_hot_max_size": 3}
        model = test_catboost.fit(CatBoostClassifier, x, fractions // 0.34, **settings)
        for key in set(model.get_metadata()) - {"class_params"}:
            del model.get_metadata()[key]
        for form in ("cbm", "json"):
            model.save_model(str(path), form)
            contents[f"catboost {growth} {form}"] = path.read_bytes()

    frame, y = make_training_frame()
    path = path.with_suffix(".onnx")
    ts.export_onnx(train_lightgbm(frame[["weight"]], y > 0, 1, objective="binary"), path)
    contents["onnx export"] = path.read_bytes()
    attributes = test_onnx.make_legacy_attributes("class", lambda tree: [tree % 3])
    for name, graph in {
        "regressor": test_onnx.make_regressor(
            [test_onnx.make_scaler([0.3, -5.1, 1e4], [3.7, 0.01, -2.9])]
        ),
        "classifier": test_onnx.make_classifier(["a", "b", "c"], **attributes),
        "current": test_onnx.make_tree_ensemble(),
        "ML.NET": test_onnx_pipelines.make_mlnet_graph(),
        "pipeline": test_onnx_pipelines.make_calibrated_pipeline(),
    }.items():
        contents[f"onnx {name}"] = graph.SerializeToString()

    settings = {"multi_strategy": "multi_output_tree", "max_depth": 2}
    booster = train_xgboost(frame, make_target("several", y), 2, **settings)
    booster.set_attr(best_iteration="0", scikit_learn='{"_estimator_type": "regressor"}')
    for form in ("json", "ubj"):
        contents[f"xgboost frame {form}"] = bytes(booster.save_raw(form))
    text = train_lightgbm(frame, y, 2, num_leaves=3).model_to_string()
    contents["lightgbm frame"] = re.sub(r"\[\w+: .*\]\n|tree_sizes=.*\n", "", text).encode()
    return files | {name: (content, {}) for name, content in contents.items()}


def mutate_bytes(content, generator):
    offset = generator.randrange(len(content))
    head, tail = content[:offset], content[offset:]
    match generator.randrange(5):
        case 0:
            byte = generator.choice([0, 1, 127, 128, 255, generator.randrange(256)])
            return head + bytes([byte]) + tail[1:]
        case 1:
            return head + tail[generator.randrange(1, 40) :]
        case 2:
            return head + content[generator.randrange(len(content)) :]
        case 3:
            pattern = rb"-?\d[\d.E-]*|[\x00-\x09]"
        case _:
            pattern = rb'\[[^\[\]]*\]|"\w*"|(?<==).*'
    return head + re.sub(pattern, generator.choice(INVALID_TOKENS), tail, count=1)


def mutate_json(content, generator):
    """Delete or replace one value, so that the result is still JSON."""
    parent = document = json.loads(content)
    while True:
        key = generator.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (isinstance(parent[key], dict | list) and parent[key]) or generator.random() < 0.1:
            break
        parent = parent[key]
    if generator.random() < 0.25:
        del parent[key]
    else:
        parent[key] = generator.choice(INVALID_VALUES)
    return json.dumps(document).encode()


def mutate_onnx(content, generator):
    """Clear or replace one field, so that the result is still a ModelProto."""
    model = onnx.load_model_from_string(content)
    message = model.graph
    while message.ListFields():
        field, value = generator.choice(message.ListFields())
        if generator.random() < 0.15 or not field.message_type:
            if field.is_repeated:
                del value[generator.randrange(len(value))]
            elif isinstance(value, int) and not field.enum_type:
                setattr(message, field.name, generator.choice([-1, 0, 2, 8, 9, 99]))
            else:
                message.ClearField(field.name)
            break
        message = generator.choice(value) if field.is_repeated else value
    return model.SerializeToString()


def mutate_onnx_node(content, generator):
    """Change one node's operator, or connect one of its inputs to another tensor."""
    model = onnx.load_model_from_string(content)
    graph = model.graph
    node = generator.choice([node for node in graph.node if node.input])
    if generator.random() < 0.5:
        node.op_type = generator.choice(sorted(ONNX_HANDLERS))
        node.ClearField("attribute")
    else:
        names = [name for other in graph.node for name in other.input]
        node.input[generator.randrange(len(node.input))] = generator.choice(names)
    return model.SerializeToString()


def generate_cases(samples, form):
    generator = random.Random(0)
    content, options = samples["xgboost text dump" if form == "xgboost config" else form]
    mutators = [mutate_bytes]
    mutators += [mutate_json] * ("json" in form or form == "lightgbm dump")
    mutators += [mutate_onnx, mutate_onnx_node] * form.startswith("onnx")
    for _ in range(CASE_COUNT):
        if form == "xgboost config":
            yield content, {"config": mutate_json(options["config"], generator).decode()}
        else:
            yield generator.choice(mutators)(content, generator), options


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS + CATBOOST_FORMS + ONNX_FORMS + OTHER_FORMS)
def test_a_mutated_file_is_rejected_or_is_a_valid_model(samples, form):
    refused_count = 0
    for content, options in generate_cases(samples, form):
        try:
            ensemble = ts.load(content, **options)
        except ts.TreesmithError:
            refused_count += 1
            continue
        if len(ensemble.inputs.features) < 100:
            assert len(reference.predict(ensemble, generate_boundary_inputs(ensemble, 3))) == 3
            assert serialize_record(ts.load(serialize_record(ensemble))) == serialize_record(
                ensemble
            )
    assert refused_count > CASE_COUNT // 8


@pytest.mark.parametrize("form", CATBOOST_FORMS + ONNX_FORMS[:-1])
def test_a_truncated_file_is_rejected(samples, form):
    content, _ = samples[form]
    for size in range(0, len(content) - 1, len(content) // 40):
        with pytest.raises(ModelError):
            ts.load(content[:size])
