"""Names, refusals and the files of an export. test_toolchains.py builds and runs packages."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import treesmith as ts
from treesmith.exporters.packages.identifiers import assign_identifiers
from treesmith.exporters.packages.interface import Interface, infer_value_type
from treesmith.exporters.packages.languages import LANGUAGES

pytest.importorskip("ziglang")

MODEL = Path(__file__).parents[3] / "examples/diabetes/model.txt"


def list_identifiers(language, names):
    syntax = LANGUAGES[language]("model", None)
    return assign_identifiers(names, syntax.format_identifier, syntax.reserved_identifiers)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("language", "expected"),
    [
        ("java", "userAge bmi class_ type feature2ndLoan 年龄 p1_5 p15 feature aB_2 aB"),
        ("go", "UserAge BMI Class Type Feature2ndLoan Feature年龄 P1_5 P15 Feature AB AB_2"),
        ("rust", "user_age bmi class type_ feature_2nd_loan 年龄 p1_5 p15 feature a_b a_b_2"),
    ],
)
def test_identifiers_follow_each_convention(language, expected):
    names = [
        "user age",
        "BMI",
        "class",
        "type",
        "2nd-loan",
        "年龄",
        "p1.5",
        "p15",
        "%",
        "a b",
        "aB",
    ]
    assert list_identifiers(language, names) == expected.split()


@pytest.mark.parametrize("language", ["java", "go", "rust"])
@given(names=st.lists(st.text() | st.text("aA_ 2", max_size=4), unique=True))
def test_any_names_give_distinct_identifiers(language, names):
    identifiers = list_identifiers(language, names)
    assert len(set(identifiers)) == len(names)
    assert all(map(str.isidentifier, identifiers))


@pytest.mark.parametrize(
    ("language", "name", "expected"),
    [
        ("java", "com.acme.churn", "com.acme.churn"),
        ("java", "java.2 Größe.int", "java_._2_gro_e.int_"),
        ("go", "github.com/Acme/churn-model/v2", "github.com/Acme/churn-model/v2"),
        ("go", "../../fmt", "fmtmodel"),
        ("rust", "churn-model", "churn-model"),
        ("rust", "Self", "self-model"),
        ("node", "@acme/churn", "@acme/churn"),
        ("node", '"},\n../Évil', "evil"),
        *((language, "年龄", "model") for language in LANGUAGES),
    ],
)
def test_package_names_are_kept_or_made_valid(language, name, expected):
    assert LANGUAGES[language](name, None).package_name == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((False, True), "boolean"),
        ((1, -(2**53)), "integer"),
        ((1, 2.5), "number"),
        ((1, 2**53 + 1), "text"),
        ((1.0, float("inf")), "text"),
        ((1, "a"), "text"),
    ],
)
def test_a_type_holds_its_values_exactly(values, expected):
    assert infer_value_type(values) == expected


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        ({"codes_unconfirmed": True}, "--category-codes"),
        ({"unplaced_categories": (("a", "b"),)}, "--category-columns"),
    ],
)
def test_a_model_that_cannot_encode_records_is_refused(changes, remedy):
    signature = ts.load(MODEL).signature
    with pytest.raises(ts.TreesmithError, match=remedy):
        Interface.from_signature(replace(signature, inputs=replace(signature.inputs, **changes)))


@pytest.mark.parametrize(
    ("to", "options", "message"),
    [
        ("ruby", {}, "choose one of java, go, rust, node"),
        ("go", {"version": '1.0.0"'}, "must have the form"),
        ("go", {"targets": ["wasm32"]}, "export to node"),
        ("go", {"targets": []}, "native platforms"),
        ("java", {"targets": ["amiga"]}, "'amiga' is unknown"),
        ("node", {"targets": ["x86_64-linux"]}, "omit targets"),
        ("rust", {"name": 3}, "must be a string"),
    ],
)
def test_bad_options_write_nothing(tmp_path, to, options, message):
    with pytest.raises(ts.TreesmithError, match=message):
        ts.export_package(MODEL, tmp_path / "out", to, **options)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("to", "file"),
    [("java", "pom.xml"), ("go", "model.go"), ("rust", "src"), ("node", "index.js/notes.txt")],
)
def test_a_users_file_is_never_replaced(tmp_path, to, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("mine")
    with pytest.raises(ts.TreesmithError, match="choose another output"):
        ts.export_package(MODEL, tmp_path, to)
    assert read_files(tmp_path) == {tmp_path / file: b"mine"}


@pytest.mark.parametrize("to", LANGUAGES)
def test_an_export_replaces_an_earlier_one(tmp_path, to):
    targets = None if to == "node" else ["x86_64-linux"]
    (tmp_path / "notes.txt").write_text("mine")
    ts.export_package(MODEL, tmp_path, to, targets=targets, rounds=2)
    before = read_files(tmp_path)
    package = ts.export_package(MODEL, tmp_path, to, targets=targets)
    after = read_files(tmp_path)
    assert before != after
    assert before.keys() == after.keys() == {*package.files, tmp_path / "notes.txt"}


def test_the_command_exports_and_refuses_options_of_other_formats(tmp_path):
    def run_export(*arguments):
        command = [sys.executable, "-m", "treesmith", "export", MODEL, "-o", tmp_path, *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    assert run_export("--to", "go", "--integer").stderr == "error: --integer needs --to c\n"
    assert "--explain needs --to java|go|rust|node" in run_export("--to", "c", "--explain").stderr
    process = run_export("--to", "node", "--name", "My Model", "--package-version", "2.1.0")
    assert "package  my-model\n" in process.stdout
    assert '"version": "2.1.0"' in (tmp_path / "package.json").read_text()
