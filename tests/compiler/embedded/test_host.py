"""The generated C, compiled for this machine and called as a user would."""

import ctypes
import os
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from tests.support.cortex_m import run_command
from tests.support.firmware_models import (
    ADDITIVE_MODELS,
    MODELS,
    WARNINGS,
    generate_numeric,
    generate_rows,
    replace_stages,
)
from tests.support.random_models import generate_ensemble
from treesmith.errors import ModelError
from treesmith.exporters.edge import export, flash_bytes
from treesmith.model import reference
from treesmith.model.ensemble import LabelRule, Output
from treesmith.model.links import LINKS
from treesmith.model.signature import Feature


@pytest.fixture(autouse=True)
def _tools(needs):
    needs("gcc")


def load_firmware(ensemble, directory, **options):
    export(ensemble, directory, **options)
    run_command(
        directory, "gcc", "-std=c99", *WARNINGS, "-shared", "-fPIC", "model.c", "-o", "model.so"
    )
    return ctypes.CDLL(str(directory / "model.so"))


def call_per_row(function, *arrays):
    """Calls it with a pointer to a row of each array, and returns its results."""
    rows = zip(
        *(array if array is not None else [None] * len(arrays[0]) for array in arrays), strict=True
    )
    return [function(*(item if item is None else item.ctypes for item in row)) for row in rows]


def test_clean_under_sanitizers_with_several_models_in_one_program(tmp_path):
    builds = [(MODELS[kind], {}) for kind in ("softmax", "hashed", "linear", "median")]
    builds += [
        (MODELS[kind], {"integer": True, "constant_time": True}) for kind in ("sets", "oblivious")
    ]
    builds += [(MODELS["forest"], {"vote": True, "input_type": "int8"})]
    names = [f"model{index}" for index in range(len(builds))]
    for name, (ensemble, options) in zip(names, builds, strict=True):
        export(ensemble, tmp_path, name=name, self_test=True, **options)
    includes = "".join(f'#include "{name}.h"\n' for name in names)
    failures = " + ".join(f"{name}_self_test()" for name in names)
    (tmp_path / "main.c").write_text(f"{includes}int main(void) {{ return {failures}; }}")
    sanitizers = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    run_command(tmp_path, "gcc", *sanitizers, *tmp_path.glob("*.c"), "-o", "program")
    # The leak checker cannot start in every container, and nothing here allocates.
    environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}
    process = subprocess.run(
        [tmp_path / "program"], env=environment, capture_output=True, text=True
    )
    assert (process.returncode, process.stderr) == (0, "")


@settings(max_examples=20)
@given(
    kind=st.sampled_from([kind for kind in MODELS if kind != "wide tables"]),
    input_type=st.sampled_from(["float32", "float64", "int8", "uint16", "int32"]),
    integer=st.booleans(),
    label_only=st.booleans(),
    unroll=st.booleans(),
)
def test_any_mix_of_options_is_right_and_free_of_warnings(
    kind, input_type, integer, label_only, unroll, tmp_path, needs
):
    needs("clang")
    if "float" not in input_type:
        try:
            flash_bytes(MODELS[kind], input_type=input_type)
        except ModelError:
            reject()  # The type cannot resolve this model's thresholds.
    report = export(
        MODELS[kind],
        tmp_path,
        integer=integer and kind in ADDITIVE_MODELS,
        input_type=input_type,
        label_only=label_only and MODELS[kind].label is not None,
        unroll=unroll,
        self_test=True,
    )
    assert report.checked_rows > 100
    sources = ["-fsyntax-only", "-ffreestanding", *WARNINGS, "model.c", "model_self_test.c"]
    run_command(tmp_path, "clang", "-std=c99", *sources)
    run_command(tmp_path, "clang", "-x", "c++", "-std=c++11", *sources)


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("link", ["exp", "softplus", "sigmoid"])
def test_own_exp_and_log1p_are_within_four_units(link, precision, tmp_path):
    """An offset carries any score to the link."""
    model = generate_ensemble(trees=1, leaves=1, precision=precision, link=link)
    model = replace_stages(model, trees={"value": [[0.0]]}, aggregation={"start": [0.0]})
    random = np.random.default_rng(0)
    scores = np.concatenate(
        [random.uniform(-1, 1, 1500) * magnitude for magnitude in (1e-3, 3, 110, 760)]
    )
    scores = np.append(scores, [0, np.inf, -np.inf, np.nan]).astype(precision)[:, None]
    out = np.empty_like(scores)
    rows = np.zeros((len(scores), 5), np.float32)
    call_per_row(load_firmware(model, tmp_path).model_predict_with, rows, scores, out)
    with np.errstate(all="ignore"):
        exact = LINKS[link](scores.astype(np.longdouble)).astype(precision)
        exact[np.isinf(np.exp(scores)) & (link == "softplus")] = np.inf
        unit = np.spacing(np.ones_like(exact) if link == "sigmoid" else exact)
        near = np.abs(out - exact) <= 4 * unit
    assert (near | (out == exact) | np.isnan(out) & np.isnan(exact)).all()


@pytest.mark.parametrize(
    "link", ["signed_square", "step", "mean_and_variance", "wide_exp", "softmax_zero"]
)
def test_the_remaining_links(link, tmp_path):
    model = generate_ensemble(outputs=2, link=link, label=LabelRule("argmax", "prediction"))
    rows, out = generate_rows(model, 50).astype(np.float32), np.empty((50, 2), np.float32)
    call_per_row(load_firmware(model, tmp_path).model_predict_row, rows, out)
    np.testing.assert_allclose(out, reference.predict(model, rows), rtol=1e-6)


@pytest.mark.parametrize("kind", ["softmax", "binary forest"])
def test_offsets_enter_where_the_model_says(kind, tmp_path):
    model = MODELS[kind]
    library, rows = load_firmware(model, tmp_path), generate_rows(model, 50).astype(np.float32)
    offset = np.random.default_rng(0).normal(size=(50, model.output_count))
    offset = offset.astype(model.aggregation.precision)
    out = np.empty_like(offset)
    call_per_row(library.model_predict_raw_with, rows, offset, out)
    np.testing.assert_array_equal(out, reference.predict_raw(model, rows, offset))
    labels = call_per_row(library.model_predict_label_with, rows, offset)
    assert labels == reference.predict_class_index(model, rows, offset).ravel().tolist()


def test_a_label_changes_just_where_a_library_s_sigmoid_passes_a_half(tmp_path):
    model = replace_stages(MODELS["sets"], trees={"value": 0 * MODELS["sets"].trees.value})
    scores = np.array([[0], [2.0**-24], [2.0**-23]], np.float32)
    rows = np.zeros((3, 7), np.float32)
    assert call_per_row(load_firmware(model, tmp_path).model_predict_label_with, rows, scores) == [
        0,
        0,
        1,
    ]


def test_a_refused_row_gives_nan_even_through_a_step(tmp_path):
    model = replace(generate_numeric(), output=Output("step"), label=LabelRule("above", "raw"))
    model = replace_stages(model, inputs={"accepts_missing": False})
    rows, out = np.array([[0, 0, 0, 0, np.nan], [0] * 5], np.float32), np.zeros((2, 1), np.float32)
    library = load_firmware(model, tmp_path / "exact")
    call_per_row(library.model_predict_row, rows, out)
    assert np.isnan(out).ravel().tolist() == [True, False]
    assert call_per_row(library.model_predict_label_row, rows)[0] == -1
    library = load_firmware(model, tmp_path / "integer", integer=True)
    assert call_per_row(library.model_predict_fixed_row, rows, out.view(np.int32)) == [-1, 0]


@pytest.mark.parametrize("input_type", ["float32", "float64", "int32"])
def test_whole_numbers_are_hashed_as_their_text(input_type, tmp_path):
    numbers = [0, 7, -12, 2**24, -(2**31)]
    hasher = load_firmware(MODELS["hashed"], tmp_path / "hasher")
    texts = [str(number).encode() for number in numbers]
    hashes = [hasher.model_encode_text(text, ctypes.c_size_t(len(text))) for text in texts]
    _, member = np.unique(MODELS["hashed"].trees.set_values, return_inverse=True)
    model = replace_stages(MODELS["hashed"], trees={"set_values": np.array(hashes)[member]})
    library = load_firmware(model, tmp_path, input_type=input_type)

    rows, out = np.zeros((5, 9)), np.empty((5, 1))
    rows[:, 7:] = np.array(numbers)[:, None]
    call_per_row(library.model_predict_raw_row, rows.astype(input_type), out)
    as_hashes = np.column_stack([rows[:, :7], hashes, hashes])
    np.testing.assert_array_equal(out, reference.predict_raw(model, as_hashes))
    assert len(np.unique(out)) == 5
    if "float" in input_type:
        rows[:, 8] = [0.5, 1.5, np.nan, np.inf, 1e30]
        call_per_row(library.model_predict_raw_row, rows.astype(input_type), out)
        assert np.isnan(out).all()


def test_any_name_is_safe_in_the_header(tmp_path):
    texts = ("a b", "a-b", "names", '*/ #error "x" /*\\', "温度\n??/", "")
    features = [Feature(text) for text in texts] + [Feature("{{ 1 }}", "category", texts)]
    model = replace_stages(
        MODELS["sets"], inputs={"features": tuple(features)}, label={"classes": (-1, 1)}
    )
    export(model, tmp_path)
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "model.h"\n'
        "int main(void) { const char *names[] = MODEL_FEATURE_NAMES;\n"
        'for (int i = 0; i < MODEL_FEATURES; i++) printf("%s|", names[i]);\n'
        "return MODEL_FEATURE_A_B + MODEL_CLASS_MINUS_1 + MODEL_CATEGORY_1_A_B_AT_1 - 1; }\n"
    )
    run_command(tmp_path, "gcc", "-std=c99", *WARNINGS, "main.c", "model.c", "-o", "program")
    assert run_command(tmp_path, "./program") == "".join(f"{feature.name}|" for feature in features)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["clang", "--target=avr", "-mmcu=atmega2560"], "needs a 64-bit double"),
        (["gcc", "-ffast-math"], "Fast-math"),
        (["gcc", "-fsingle-precision-constant"], "compile_without_fsingle"),
    ],
)
def test_a_compiler_that_would_change_scores_is_stopped(command, message, tmp_path, needs):
    needs(command[0])
    command = [*command, "-ffreestanding", "-fsyntax-only", "model.c"]
    export(MODELS["forest"], tmp_path)
    with pytest.raises(RuntimeError, match=message):
        run_command(tmp_path, *command)
    export(MODELS["forest"], tmp_path, integer=True)
    run_command(tmp_path, *command)


def test_the_self_test_notices_a_wrong_table(tmp_path):
    export(MODELS["numbers"], tmp_path, self_test=True)
    source = (tmp_path / "model.c").read_text()
    (tmp_path / "model.c").write_text(source.replace("start[1] = {", "start[1] = {0.001f + "))
    run_command(
        tmp_path, "gcc", "-shared", "-fPIC", "model.c", "model_self_test.c", "-o", "model.so"
    )
    assert ctypes.CDLL(str(tmp_path / "model.so")).model_self_test() == 8
