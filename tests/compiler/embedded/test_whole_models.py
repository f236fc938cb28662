"""Pipelines and composites as firmware, against the fitted objects."""

import os
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer

import treesmith as ts
from tests.compiler.embedded.test_cortex_m import check_on_boards
from tests.compiler.embedded.test_host import call_per_row, load_firmware
from tests.support import cortex_m
from tests.support.exported_models import (
    COMPOSITES,
    PIPELINES,
    SENSORS,
    encode_rows,
    fit_whole_model,
    generate_readings,
)
from tests.support.firmware_models import WARNINGS, replace_stages
from tests.support.random_composites import add_expression, add_transforms
from tests.support.random_models import generate_ensemble, with_statistics
from treesmith.errors import ModelError
from treesmith.exporters.edge import export, flash_bytes
from treesmith.model import reference
from treesmith.model.expression import Expression, Operation

FRAME = generate_readings(300, seed=1)[0]


@pytest.fixture(autouse=True)
def _tools(needs):
    needs("gcc")


def predict_rows(library, ensemble, rows):
    out = np.empty((len(rows), ensemble.output_count), ensemble.signature.precision)
    return call_per_row(library.model_predict_row, rows, out), out


@pytest.mark.parametrize(
    ("kind", "input_type"),
    [(kind, name) for kind in PIPELINES for name in ("int16", "float32", "float64")]
    + [(kind, "int16") for kind in COMPOSITES],
)
def test_raw_readings_give_the_fitted_object_s_results(kind, input_type, tmp_path):
    model, ensemble = fit_whole_model(kind)
    library = load_firmware(ensemble, tmp_path, input_type=input_type)
    rows = encode_rows(ensemble, FRAME).astype(input_type)
    column_type = "float32" if input_type == "float32" else "float64"
    frame = FRAME.astype(dict.fromkeys([*SENSORS, "mode"], column_type))
    statuses, actual = predict_rows(library, ensemble, rows)
    assert not any(statuses)
    if ensemble.label is None:
        tolerance = 3e-7 if kind == "target" else 0
        np.testing.assert_allclose(actual.ravel(), model.predict(frame), tolerance)
    elif ensemble.signature.labels > 1:
        labels = np.empty(actual.shape, np.intc)
        call_per_row(library.model_predict_labels_row, rows, labels)
        np.testing.assert_array_equal(labels, model.predict(frame))
    else:
        assert call_per_row(library.model_predict_label_row, rows) == model.predict(frame).tolist()
        if hasattr(model, "predict_proba"):
            expected = model.predict_proba(frame)[:, -ensemble.output_count :]
            np.testing.assert_allclose(actual, expected, 0, 5e-7)


def test_every_build_is_clean_under_sanitizers(tmp_path):
    builds = [
        ("sparse", {"integer": True, "constant_time": True, "input_type": "float32"}),
        ("encoded", {"integer": True, "constant_time": True, "input_type": "int16"}),
        ("encoded", {"unroll": True, "input_type": "uint16"}),
        ("reversed", {"vote": True, "unroll": True}),
        ("soft vote", {"unroll": True}),
        ("blend", {"unroll": True}),
        ("isotonic", {"input_type": "float64"}),
        ("temperature", {"label_only": True}),
    ]
    names = [f"model{index}" for index in range(len(builds))]
    for name, (kind, options) in zip(names, builds, strict=True):
        export(fit_whole_model(kind)[1], tmp_path, name=name, self_test=True, **options)
    includes = "".join(f'#include "{name}.h"\n' for name in names)
    failures = " + ".join(f"{name}_self_test()" for name in names)
    (tmp_path / "main.c").write_text(f"{includes}int main(void) {{ return {failures}; }}")
    flags = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    cortex_m.run_command(tmp_path, "gcc", *WARNINGS, *flags, *tmp_path.glob("*.c"), "-o", "program")
    environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}
    process = subprocess.run([tmp_path / "program"], env=environment, capture_output=True)
    assert (process.returncode, process.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("encoded", {"integer": True, "input_type": "int16"}),
        ("sparse", {"input_type": "float64"}),
        ("blend", {"input_type": "int16"}),
        ("isotonic", {"input_type": "int16"}),
        ("sigmoid", {"input_type": "int16"}),
    ],
    ids=str,
)
def test_on_cortex_m(kind, options, tmp_path, needs):
    needs(cortex_m.GCC, cortex_m.QEMU)
    ensemble = fit_whole_model(kind)[1]
    rows = encode_rows(ensemble, FRAME[:40])
    report = check_on_boards(ensemble, tmp_path, rows, **options)
    if ensemble.expression:
        predict, out = "model_predict_row(row, out)", ("f8", (ensemble.output_count,))
        run = cortex_m.run_on_board(tmp_path, cortex_m.M4F, predict, rows.astype("int16"), out)
        np.testing.assert_allclose(run.outputs, reference.predict(ensemble, rows), 0, 1e-7)
        assert run.stack <= report.stack


@pytest.mark.parametrize("kind", ["scaled", "reversed"])
def test_monotone_steps_take_no_flash(kind):
    model, ensemble = fit_whole_model(kind)
    bare_bytes = flash_bytes(ts.load(model[-1]), integer=True)
    assert flash_bytes(ensemble, integer=True, input_type="int16") <= bare_bytes


@pytest.mark.parametrize("options", [{}, {"integer": True, "constant_time": True}], ids=str)
def test_values_that_the_pipeline_refuses_give_a_status(options, tmp_path):
    ensemble = fit_whole_model("sparse")[1]
    library = load_firmware(ensemble, tmp_path, input_type="float32", **options)
    site = ensemble.inputs.features[4]
    changes = [(0, np.nan), (4, site.unseen_code), (3, 4)]
    changes += [(3, 0), (3, 3), (3, 1.5), (3, np.nan), (4, -1), (4, site.none_code + 1)]
    rows = np.tile(encode_rows(ensemble, FRAME[:1]), (len(changes), 1)).astype(np.float32)
    for row, (feature, value) in zip(rows, changes, strict=True):
        row[feature] = value
    labels = call_per_row(library.model_predict_label_row, rows)
    assert min(labels[:3]) >= 0
    assert labels[3:] == [-1] * 6
    header = (tmp_path / "model.h").read_text()
    assert '"mode": must be one of 1, 2, 4 */' in header
    assert f"#define MODEL_UNSEEN_SITE {site.unseen_code} " in header
    assert f"#define MODEL_NONE_SITE {site.none_code} " in header


@pytest.mark.parametrize("input_type", ["float32", "int16"])
def test_a_step_s_domain_is_checked(input_type, tmp_path):
    frame, target = generate_readings()
    forest = RandomForestRegressor(2, max_depth=2)
    model = make_pipeline(PowerTransformer("box-cox"), forest).fit(frame[["pressure"]], target)
    library = load_firmware(ts.load(model), tmp_path, input_type=input_type)
    rows = np.array([[-1], [0], [1]], input_type)
    assert predict_rows(library, ts.load(model), rows)[0] == [-1, -1, 0]
    assert '"pressure": must be at least' in (tmp_path / "model.h").read_text()


def test_a_composite_reports_a_refused_row(tmp_path):
    ensemble = fit_whole_model("hard vote")[1]
    first, *others = ensemble.inputs.features
    features = (replace(first, bounds=(0, 10)), *others)
    ensemble = replace_stages(ensemble, inputs={"features": features})
    library = load_firmware(ensemble, tmp_path, input_type="float32")
    rows = np.full((1, 5), 10.5, np.float32)
    statuses, out = predict_rows(library, ensemble, rows)
    assert statuses == call_per_row(library.model_predict_label_row, rows) == [-1]
    assert np.isnan(out).all()


def test_input_types_are_checked_against_raw_thresholds():
    ensemble = fit_whole_model("scaled")[1]
    with pytest.raises(ModelError, match=r"'pressure' \(9.* outside the range -128"):
        flash_bytes(ensemble, input_type="int8")


def test_an_integer_type_must_hold_every_code():
    ensemble = fit_whole_model("encoded")[1]
    *others, site = ensemble.inputs.features
    features = (*others, replace(site, categories=tuple(map(str, range(40_000)))))
    with pytest.raises(ModelError, match="codes of the feature 'site', which reach 40001"):
        flash_bytes(replace_stages(ensemble, inputs={"features": features}), input_type="int16")


def test_a_vote_refuses_a_threshold():
    with pytest.raises(ModelError, match="decision threshold"):
        flash_bytes(ts.load(fit_whole_model("binary forest")[0], threshold=0.3), vote=True)


def test_an_integer_build_refuses_a_composite():
    with pytest.raises(ModelError, match=r"CalibratedClassifierCV.*without --integer"):
        flash_bytes(fit_whole_model("sigmoid")[1], integer=True)


@pytest.mark.parametrize(
    ("operator", "base"),
    [(name, None) for name in ("log", "log1p", "expm1", "sqrt")] + [("power", 2), ("power", 10)],
)
def test_own_functions_are_within_four_units(operator, base, tmp_path):
    random = np.random.default_rng(0)
    magnitudes = [10 ** random.uniform(-limit, limit, 100) for limit in (0.3, 2.5, 300)]
    arguments = np.concatenate([*magnitudes, [0, 1, 5e-324, np.inf, np.nan]])
    arguments = np.append(arguments, -arguments)
    count = len(arguments)
    model = generate_ensemble(trees=1, leaves=1, precision="float64")
    model = replace_stages(model, trees={"value": [[0.0]]}, aggregation={"start": [0.0]})
    operations = [Operation("constant", "float64", (), [base or 0])]
    for index, argument in enumerate(arguments):
        operations.append(Operation("constant", "float64", (), [argument]))
        operands = (1,) * bool(base) + (2 + 2 * index,)
        operations.append(Operation(operator, "float64", operands))
    results = tuple(range(3, 3 + 2 * count, 2))
    expression = Expression(tuple(operations), "float64", (0,) * count, results, (), "zero")
    model = replace(model, expression=expression)
    actual = predict_rows(load_firmware(model, tmp_path), model, np.zeros((1, 5), "f4"))[1][0]
    with np.errstate(all="ignore"):
        wide = arguments.astype(np.longdouble)
        expected = (base**wide if base else getattr(np, operator)(wide)).astype(np.float64)
        is_near = np.abs(actual - expected) <= 4 * np.spacing(np.abs(expected))
    assert (is_near | (actual == expected) | np.isnan(actual) & np.isnan(expected)).all()


@pytest.mark.parametrize("kind", ["scaled", "binary forest"])
@pytest.mark.parametrize(
    "options", [{}, {"integer": True, "constant_time": True, "label_only": True}], ids=str
)
def test_a_threshold_works_in_each_build(kind, options, tmp_path):
    model, ensemble = fit_whole_model(kind)
    library = load_firmware(ts.load(model, threshold=0.3), tmp_path, input_type="int16", **options)
    rows = encode_rows(ensemble, FRAME).astype(np.int16)
    expected = model.predict_proba(FRAME)[:, 1] >= 0.3
    assert call_per_row(library.model_predict_label_row, rows) == expected.tolist()


@pytest.mark.parametrize("seed", range(6))
def test_random_transforms_and_expressions_pass_the_self_check(seed, tmp_path):
    bare = generate_ensemble(seed, categories=8, outputs=3, vector=seed % 2, precision="float64")
    ensemble = add_transforms(with_statistics(bare) if seed < 3 else bare, seed)
    if seed % 3:
        ensemble = add_expression(ensemble, seed, float32_count=seed % 2 * 3)
    input_type = ["float32", "float64"][seed // 3]
    assert (
        export(ensemble, tmp_path, input_type=input_type, unroll=seed in (1, 4)).checked_rows > 20
    )
    cortex_m.run_command(tmp_path, "gcc", "-std=c99", *WARNINGS, "-c", "model.c")
