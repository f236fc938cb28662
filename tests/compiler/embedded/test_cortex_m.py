"""Edge builds, run on emulated Cortex-M0 and Cortex-M4F boards."""

import subprocess
import sys

import numpy as np
import pytest

import treesmith as ts
from tests.support import cortex_m
from tests.support.cortex_m import GCC, M0, M4F, QEMU, SUPPORT, run_command
from tests.support.firmware_models import MODELS, WARNINGS, generate_rows
from treesmith.compiler.embedded.labels import to_majority_vote
from treesmith.exporters.edge import export, flash_bytes
from treesmith.model import reference

INTEGER = {"integer": True}
VARIATIONS = [
    ("numbers", INTEGER | {"input_type": "int16"}),
    ("numbers", {"unroll": True}),
    ("few thresholds", {"input_type": "float64"}),
    ("missing and zero band", INTEGER | {"leaf_bits": 8}),
    ("sets", INTEGER | {"unroll": True, "input_type": "uint8"}),
    ("binary forest", INTEGER | {"leaf_bits": 32}),
    ("forest", INTEGER | {"unroll": True}),
    ("scaled", INTEGER | {"input_type": "int32"}),
    ("hashed", INTEGER),
    ("linear", {"unroll": True, "input_type": "float64"}),
]


@pytest.fixture(autouse=True)
def _tools(needs):
    needs(GCC, QEMU)


def check_on_boards(ensemble, directory, rows=None, **options):
    """Checks the scores, and all that the report and the docs promise of the object."""
    report = export(ensemble, directory, **options)
    input_type, integer = options.get("input_type", "float32"), options.get("integer")
    hashed = [feature.kind == "hashed" for feature in ensemble.inputs.features]
    rows = generate_rows(ensemble, 100, input_type) if rows is None else rows
    expected = reference.predict_raw(ensemble, rows)
    # The hashes travel behind each row.
    row = np.dtype([("values", input_type, len(hashed)), ("hashes", "i4", sum(hashed))], align=True)
    packed = np.zeros(len(rows), row)
    packed["values"], packed["hashes"] = np.where(hashed, 0, rows), rows[:, hashed]
    extras = f", (void *)((char *)row + {row.fields['hashes'][1]})" + ", 0" * (not integer)
    function = "model_predict_fixed" if integer else "model_predict_raw"
    predict = f"{function}_with(row{extras}, out)" if any(hashed) else f"{function}_row(row, out)"
    out = (np.int32 if integer else expected.dtype, (ensemble.output_count,))

    # GNU C lets the compiler fuse a multiplication and an addition.
    for board, flags in ((M0, ["-O2"]), (M4F, ["-std=gnu99", "-ffp-contract=fast"])):
        flash = cortex_m.compile_model(directory, board, "-ffreestanding", *WARNINGS, *flags)
        needed = run_command(directory, "arm-none-eabi-nm", "-u", "model.o").split()[1::2]
        assert all(name.startswith(("__aeabi_", "__gnu_thumb1")) for name in needed), needed
        assert not any("mem" in name for name in needed)
        run = cortex_m.run_on_board(directory, board, predict, packed, out)
        assert 0 < run.stack <= report.stack
        if integer:
            assert not any(name.startswith(("__aeabi_f", "__aeabi_d")) for name in needed)
            errors = np.ldexp(run.outputs.astype(float), -report.fraction_bits) - expected
            assert np.abs(errors).max() <= report.error_bound
        elif ensemble.aggregation.curve != "none":
            np.testing.assert_allclose(run.outputs, expected, rtol=1e-15, atol=1e-15)
        else:
            numbers = ~np.isnan(expected)
            assert np.isnan(run.outputs[~numbers]).all()
            assert run.outputs[numbers].tobytes() == expected[numbers].tobytes()
    assert report.tables * 0.7 < flash <= report.flash == flash_bytes(ensemble, **options)
    return report


@pytest.mark.parametrize(("kind", "options"), [(kind, {}) for kind in MODELS] + VARIATIONS, ids=str)
def test_each_kind(kind, options, tmp_path):
    check_on_boards(MODELS[kind], tmp_path, **options)


def fit_model(library, x, y):
    if library == "xgboost":
        import xgboost

        return xgboost.XGBClassifier(n_estimators=5, max_depth=3, n_jobs=1).fit(x, y)
    if library == "lightgbm":
        import lightgbm

        model = lightgbm.LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1)
        return model.fit(x, y, categorical_feature=[0])
    if library == "onnx":
        from onnxmltools import convert_lightgbm
        from onnxmltools.convert.common.data_types import FloatTensorType

        inputs = [("x", FloatTensorType([None, x.shape[1]]))]
        return convert_lightgbm(fit_model("lightgbm", x, y), initial_types=inputs)
    if library == "catboost":
        import catboost
        import pandas

        frame = pandas.DataFrame(x).astype({0: int})
        quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
        return catboost.CatBoostClassifier(8, depth=4, cat_features=[0], **quiet).fit(frame, y)
    from sklearn.ensemble import RandomForestClassifier

    return RandomForestClassifier(5, max_depth=4, random_state=0).fit(x, y)


def generate_training_data():
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 4)).astype(np.float32)
    x[:, 0] = random.integers(-3, 9, len(x)).clip(0)
    return x, (x[:, 0] % 3 + (x[:, 1] > 0.5)).astype(int) % 3


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost", "sklearn", "onnx"])
def test_each_importer(library, tmp_path):
    x, y = generate_training_data()
    model = fit_model(library, x, y)
    ensemble = ts.load(model)
    check_on_boards(ensemble, tmp_path, integer=True)
    check_on_boards(ensemble, tmp_path)
    if library == "catboost":  # Its whole numbers are hashed on the board.
        expected = model.predict([[int(row[0]), *row[1:]] for row in x], "RawFormulaVal")
        run = cortex_m.run_on_board(tmp_path, M4F, "model_predict_raw_row(row, out)", x, ("f8", 3))
        assert run.outputs.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("kind", "options", "compiler", "level"),
    [
        ("sets", INTEGER, GCC, "-Os"),
        ("sets", INTEGER, "clang", "-O2"),
        ("softmax", INTEGER | {"input_type": "int16"}, GCC, "-O2"),
        ("binary forest", {"vote": True}, "clang", "-Os"),
        ("forest of many classes", {"vote": True}, GCC, "-O3"),
    ],
    ids=str,
)
def test_constant_time(kind, options, compiler, level, tmp_path, needs):
    needs(compiler)
    report = export(MODELS[kind], tmp_path, constant_time=True, **options)
    input_type = options.get("input_type", "float32")
    rows = generate_rows(MODELS[kind], 8, input_type).astype(input_type)
    rows[0, 0] = np.nan if input_type == "float32" else 0
    model = to_majority_vote(MODELS[kind]) if "vote" in options else MODELS[kind]
    labels = reference.predict_class_index(model, rows).ravel().tolist()
    labels[0] = labels[0] if model.inputs.accepts_missing else -1
    predict = "*(int *)out = model_predict_label_row(row)"
    for board in (M0, M4F):
        cortex_m.compile_model(tmp_path, board, "-ffreestanding", level, compiler=compiler)
        run = cortex_m.run_on_board(tmp_path, board, predict, rows, "i4", count=True)
        assert len(set(run.instructions)) == 1
        assert run.outputs.tolist() == labels
        assert run.instructions[0] > report.steps
        assert cortex_m.run_on_board(tmp_path, board, predict, rows, "i4").stack <= report.stack


def test_boosted_trees_fit_their_flash(tmp_path):
    import lightgbm
    from sklearn.datasets import load_diabetes

    model = lightgbm.LGBMRegressor(n_estimators=100, num_leaves=16, n_jobs=1, verbose=-1)
    ensemble = ts.load(model.fit(*load_diabetes(return_X_y=True)))
    for integer, limit in ((False, 21_000), (True, 12_000)):
        report = export(ensemble, tmp_path, integer=integer, max_flash=limit)
        assert cortex_m.compile_model(tmp_path, M4F, "-ffreestanding") <= report.flash


def test_a_voting_forest_fits_its_flash(tmp_path):
    from sklearn.datasets import load_digits
    from sklearn.ensemble import RandomForestClassifier

    x, y = load_digits(return_X_y=True)
    forest = RandomForestClassifier(30, max_depth=8, random_state=0).fit(x, y)
    votes = np.array([tree.predict(x) for tree in forest], int).T
    majority = [np.bincount(row).argmax() for row in votes]
    for input_type in ("float32", "uint8"):
        report = export(
            ts.load(forest), tmp_path, vote=True, input_type=input_type, max_flash=14400
        )
        assert cortex_m.compile_model(tmp_path, M4F, "-ffreestanding") <= report.flash
        predict = "*(int *)out = model_predict_label_row(row)"
        run = cortex_m.run_on_board(tmp_path, M4F, predict, x.astype(input_type), "i4")
        assert run.outputs.tolist() == majority
        assert run.stack <= report.stack


def test_the_sensor_example(tmp_path):
    process = subprocess.run(
        [sys.executable, SUPPORT / "run.py", tmp_path], capture_output=True, text=True, check=True
    )
    assert "self-test passed" in process.stdout
    assert "The board and the trained pipeline agree on 12 of 12 readings." in process.stdout
