"""Pipelines as ONNX, against the fitted objects."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

import treesmith as ts
from tests.support.exported_models import PIPELINES, encode_rows, fit_whole_model, generate_readings
from tests.support.random_composites import add_transforms
from tests.support.random_models import generate_ensemble
from treesmith.errors import ModelError
from treesmith.model import reference
from treesmith.model.boundary_inputs import generate_boundary_inputs

FRAME = generate_readings(300, seed=1)[0]


def load_session(source, directory, **options):
    ts.export_onnx(source, directory / "model.onnx", **options)
    onnx.checker.check_model(directory / "model.onnx", full_check=True)
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(directory / "model.onnx", session_options)


@pytest.mark.parametrize("kind", [kind for kind in PIPELINES if kind != "catboost"])
def test_raw_rows_give_the_pipeline_s_results(kind, tmp_path):
    model, ensemble = fit_whole_model(kind)
    outputs = ["label" if ensemble.label else "prediction"]
    (actual,) = load_session(ensemble, tmp_path).run(
        outputs, {"input": encode_rows(ensemble, FRAME)}
    )
    np.testing.assert_array_equal(actual.ravel(), model.predict(FRAME))


def test_monotone_steps_become_thresholds(tmp_path):
    load_session(fit_whole_model("reversed")[1], tmp_path)
    nodes = onnx.load(tmp_path / "model.onnx").graph.node
    assert "ReduceSum" not in {node.op_type for node in nodes}


def test_a_value_that_the_pipeline_refuses_fails_the_run(tmp_path):
    ensemble = fit_whole_model("encoded")[1]
    session, rows = load_session(ensemble, tmp_path), encode_rows(ensemble, FRAME)
    assert json.loads(session.get_modelmeta().custom_metadata_map["unseen_codes"]) == {"site": 3}
    rows[7, 3] = 3
    with pytest.raises(Exception, match=r"the pipeline refuses a value of feature 3 \('mode'\)"):
        session.run(None, {"input": rows})


def test_a_threshold_moves_the_label(tmp_path):
    model, ensemble = fit_whole_model("scaled")
    session = load_session(model, tmp_path, threshold=0.3)
    (labels,) = session.run(["label"], {"input": encode_rows(ensemble, FRAME)})
    np.testing.assert_array_equal(labels.ravel(), model.predict_proba(FRAME)[:, 1] >= 0.3)


@pytest.mark.parametrize(
    ("kind", "message"),
    [("sigmoid", "CalibratedClassifierCV"), ("catboost", "'site' is a CatBoost")],
)
def test_what_onnx_cannot_express_is_refused(kind, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        ts.export_onnx(fit_whole_model(kind)[1], tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_random_transforms_give_the_reference_s_scores(tmp_path):
    for seed in range(4):
        ensemble = add_transforms(generate_ensemble(seed, categories=8, precision="float64"), seed)
        rows = generate_boundary_inputs(ensemble, 300, seed=1)
        (raw,) = load_session(ensemble, tmp_path).run(["raw"], {"input": rows})
        np.testing.assert_array_equal(raw, reference.predict_raw(ensemble, rows), strict=True)
