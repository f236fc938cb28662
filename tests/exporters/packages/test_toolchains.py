"""Each language's packages, built by its own toolchain, against Predictor.

One program per language links every package. Its driver reads NAME.tsv, whose cells are empty for
a missing value, a number, or "=" and text. It prints lines of a model, a key and values: a float
as the integer of its float64 bits, and text as hexadecimal UTF-8.
"""

import ctypes
import json
import os
import platform
import re
import shutil
import subprocess
import threading
from dataclasses import dataclass
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import jinja2
import numpy as np
import pytest

import treesmith as ts
from tests.support.package_models import create_cases
from tests.support.package_toolchains import build_java_packages, find_jdk, run_command
from treesmith.compiler.c_source import CODEGEN
from treesmith.compiler.toolchain.builder import EXACT_FLAGS, FLAGS
from treesmith.compiler.toolchain.discovery import find_cross_toolchain
from treesmith.compiler.toolchain.targets import find_target, get_host
from treesmith.exporters.packages.interface import Interface
from treesmith.exporters.packages.languages import LANGUAGES
from treesmith.model.reasons import rank_features

pytest.importorskip("ziglang")
pytestmark = pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc", reason="the expected bits are those of glibc's exp"
)

# The keys are the models, and the values are package names that no language accepts as they are.
PACKAGE_NAMES = {
    "xgboost": "Acme Churn",
    "lightgbm": "type",
    "catboost": "3 */ größe",
    "calibrated": "acme.int.loans",
    "vectorizer": "std",
    "counts": "test",
    "wide": "main",
    "strict": "java",
}
REASON_COUNT = 3
DRIVERS = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "drivers"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class Program:
    directory: Path
    output: dict[tuple[str, str], list[str]]

    def read_floats(self, model, key):
        return np.array(list(map(int, self.output[model, key])), np.int64).view(np.float64)

    def read_texts(self, model, key):
        return [bytes.fromhex(text).decode() for text in self.output[model, key]]


@cache
def compile_case(name):
    case = create_cases()[name]
    return ts.compile(case.load_ensemble(), explain=case.explain)


def require_tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def write_records(path, records, fields):
    def format_cell(value):
        return "" if value is None else f"={value}" if type(value) is str else repr(float(value))

    lines = ("\t".join(format_cell(record.get(f.name)) for f in fields) for record in records)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def export_packages(language, directory, driver):
    packages = []
    for name, case in create_cases().items():
        options = {"name": PACKAGE_NAMES[name], "explain": case.explain}
        targets = None if language == "node" else [get_host().platform]
        ensemble = case.load_ensemble()
        ts.export_package(ensemble, directory / name, language, targets=targets, **options)
        model = Interface.from_signature(ensemble.signature)
        write_records(directory / f"{name}.tsv", case.records, model.fields)
        if case.refused:
            refused = [*case.records[:-1], case.records[-1] | dict([case.refused[:2]])]
            write_records(directory / f"{name}-refused.tsv", refused, model.fields)
        syntax = LANGUAGES[language](PACKAGE_NAMES[name], targets)
        fields = syntax.assign_field_identifiers(model)
        packages.append(
            SimpleNamespace(name=name, case=case, model=model, syntax=syntax, fields=fields)
        )
    for file in driver:
        (directory / file).parent.mkdir(exist_ok=True)
        template = DRIVERS.get_template(f"{Path(file).name}.j2")
        (directory / file).write_text(template.render(packages=packages, top=REASON_COUNT), "utf-8")
    return packages


def run_java(directory):
    jdk = find_jdk() or pytest.skip("no JDK 25; TREESMITH_TEST_JAVA_HOME names one")
    packages = export_packages("java", directory, ["Driver.java"])
    jars = build_java_packages(jdk, directory, [package.name for package in packages])
    options = ["--enable-native-access=ALL-UNNAMED", "-cp", os.pathsep.join(map(str, jars))]
    return run_command([jdk / "bin/java", "-XX:+UseSerialGC", *options, "Driver.java"], directory)


def run_go(directory):
    go = require_tool("go")
    packages = export_packages("go", directory, ["main.go", "go.mod"])
    names = [package.name for package in packages]
    for package in packages:
        (directory / f"{package.name}.json").write_text(json.dumps(package.case.records))
    assert run_command([Path(go).with_name("gofmt"), "-l", *names], directory) == ""
    environment = {"CGO_ENABLED": "1", "CC": "cc", "GOPROXY": "off"}
    # Vendoring copies only some of a module's files.
    run_command([go, "mod", "vendor"], directory, environment)
    run_command([go, "build", "-buildvcs=false", "-o", "driver"], directory, environment)
    return run_command([directory / "driver"], directory)


def run_rust(directory):
    cargo = require_tool("cargo")
    export_packages("rust", directory, ["src/main.rs", "Cargo.toml"])
    environment = {"RUSTFLAGS": "-D warnings", "CARGO_TARGET_DIR": "target"}
    run_command([cargo, "build", "--offline"], directory, environment)
    return run_command([directory / "target/debug/driver"], directory)


def run_node(directory):
    node = require_tool("node")
    export_packages("node", directory, ["driver.mjs", "types.mts"])
    script = """
        import { readFile } from "node:fs/promises";
        import { run } from "./driver.mjs";
        console.log(await run((path) => readFile(path, "utf8")));
    """
    return run_command([node, "--input-type=module", "-e", script], directory)


def parse_output(text):
    lines = (line.split(" ") for line in text.splitlines() if line)
    return {(model, key): values for model, key, *values in lines}


@pytest.fixture(scope="module")
def java_program(tmp_path_factory):
    directory = tmp_path_factory.mktemp("java")
    return Program(directory, parse_output(run_java(directory)))


@pytest.fixture(scope="module")
def go_program(tmp_path_factory):
    directory = tmp_path_factory.mktemp("go")
    return Program(directory, parse_output(run_go(directory)))


@pytest.fixture(scope="module")
def rust_program(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rust")
    return Program(directory, parse_output(run_rust(directory)))


@pytest.fixture(scope="module")
def node_program(tmp_path_factory):
    directory = tmp_path_factory.mktemp("node")
    return Program(directory, parse_output(run_node(directory)))


@pytest.fixture(params=LANGUAGES)
def program(request):
    return request.getfixturevalue(f"{request.param}_program")


def assert_same_bits(actual, expected):
    expected = np.ravel(expected).astype(np.float64)
    np.testing.assert_array_equal(actual.view(np.int64), expected.view(np.int64))


@pytest.mark.parametrize("name", PACKAGE_NAMES)
def test_scores_have_the_bits_of_python(program, name):
    predictor, records = compile_case(name), create_cases()[name].records
    assert_same_bits(program.read_floats(name, "raw"), predictor.predict_raw(records))
    actual, expected = program.read_floats(name, "batch"), predictor.predict(records).ravel()
    assert len(np.unique(expected)) > 5
    assert_same_bits(actual, expected)
    assert_same_bits(program.read_floats(name, "single"), actual)
    if name in ("wide", "strict"):
        assert_same_bits(program.read_floats(name, "matrix"), actual)


@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "catboost", "calibrated", "wide"])
def test_labels_equal_those_of_python(program, name):
    labels = compile_case(name).predict_label(create_cases()[name].records).ravel().tolist()
    expected = [label if type(label) is str else json.dumps(label) for label in labels]
    assert len(set(expected)) > 1
    assert program.read_texts(name, "label") == program.read_texts(name, "labels") == expected


@pytest.mark.parametrize("name", ["lightgbm", "catboost", "counts"])
def test_shap_values_and_reasons_equal_those_of_python(program, name):
    predictor, records = compile_case(name), create_cases()[name].records
    expected = predictor.explain(records)
    # SHAP kernels allow fused multiply-adds, which zig and Predictor's compiler choose differently.
    np.testing.assert_allclose(program.read_floats(name, "explain"), expected.ravel(), 0, 1e-14)
    features = predictor.signature.inputs.features
    last_output = expected[0].reshape(-1, len(features) + 1)[-1:, :-1]
    ranked = [index for index in rank_features(last_output, REASON_COUNT)[0] if index >= 0]
    assert program.read_texts(name, "reasons") == [features[index].name for index in ranked]


@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "catboost", "strict"])
def test_an_error_names_the_record_and_the_feature(program, name):
    case = create_cases()[name]
    feature, value, status = case.refused
    with pytest.raises(ts.TreesmithError):
        compile_case(name).predict(case.records[-1] | {feature: value})
    cause = {3: "is missing", 4: "has a category", 6: "has a number"}[status]
    last = len(case.records) - 1
    expected = [0, last, last] if name == "strict" else [0, last]  # single, batch, matrix
    for message, index in zip(program.read_texts(name, "errors"), expected, strict=True):
        assert message.startswith(f'record {index}: feature "{feature}" {cause}')


def test_feature_names_stay_text(program):
    features = compile_case("wide").signature.inputs.features
    assert program.read_texts("wide", "names") == [feature.name for feature in features]


@pytest.mark.parametrize("program", ["java", "go", "rust"], indirect=True)
@pytest.mark.parametrize("name", PACKAGE_NAMES)
def test_one_record_allocates_nothing_and_threads_agree(program, name):
    assert program.output[name, "allocated"] == ["0"]
    assert_same_bits(program.read_floats(name, "threads"), program.read_floats(name, "batch"))


@pytest.mark.parametrize("name", ["wide", "strict"])
def test_java_scores_valid_segments_and_refuses_others(java_program, name):
    assert java_program.output[name, "segment"] == java_program.output[name, "batch"]
    heap, short, read_only, overlapping = java_program.read_texts(name, "misuse")
    assert heap.startswith("matrix is") and short.startswith("out is")
    assert read_only == overlapping == "out must be writable, and must not overlap matrix"


@pytest.mark.parametrize("name", PACKAGE_NAMES)
def test_go_decodes_json_by_feature_name(go_program, name):
    assert go_program.output[name, "json"] == go_program.output[name, "batch"]


def test_go_without_cgo_names_the_remedy(go_program):
    with pytest.raises(AssertionError, match="set CGO_ENABLED=1"):
        run_command(["go", "build", "."], go_program.directory / "strict", {"CGO_ENABLED": "0"})


@pytest.mark.parametrize("name", PACKAGE_NAMES)
def test_node_reads_inherited_properties(node_program, name):
    assert node_program.output[name, "inherited"] == node_program.output[name, "batch"]


def test_node_refuses_absent_keys_wrong_types_and_foreign_modules(node_program):
    absent, mistyped, array, foreign, reentrant = node_program.read_texts("xgboost", "misuse")
    assert absent.startswith('TypeError: record 0: feature "age" is absent')
    assert mistyped.startswith('TypeError: record 0: feature "age" has the type string')
    assert array.startswith("TypeError: record 0 must be an object")
    assert "different exports" in foreign
    assert "getter cannot call the model" in reentrant


def test_node_runs_the_self_test_at_load(node_program):
    script = """
        import { readFileSync } from "node:fs";
        import { load } from "./strict/index.js";
        const bytes = readFileSync("strict/model.wasm");
        const leaf = Buffer.from(Float64Array.of(Number(process.argv[1])).buffer);
        for (let at; (at = bytes.indexOf(leaf)) >= 0; ) bytes[at + 6] ^= 1;
        await load(bytes).catch((error) => console.log(error.message));
    """
    base_score = repr(float(create_cases()["strict"].source[-1].init_.constant_[0, 0]))
    command = ["node", "--input-type=module", "-e", script, base_score]
    assert "failed its self-test" in run_command(command, node_program.directory)


def test_webassembly_has_the_exp_of_glibc(tmp_path):
    """The models cover small arguments. Here, the results also overflow and underflow."""
    (tmp_path / "exp.c").write_text(f'#include "{CODEGEN}/library/exp.h"')
    toolchain = find_cross_toolchain(find_target("wasm32"))
    toolchain.run([*FLAGS, "-c", "exp.c", "-o", "exp.o"], tmp_path)
    # With a library's own link flags, zig reuses the C library that it has cached.
    flags = [*EXACT_FLAGS, "-mexec-model=reactor", "-Wl,--export=exp", "-Wl,--export=expf"]
    toolchain.run(["exp.o", *flags, *toolchain.link_flags, "-o", "exp.wasm"], tmp_path)
    random = np.random.default_rng(0).uniform(-1, 1, (3, 10_000)) * [[1], [110], [750]]
    arguments = np.r_[random.ravel(), 0, 1e-300, -1e300, np.inf, -np.inf]
    arguments.tofile(tmp_path / "arguments.bin")
    script = """
        const { readFileSync, writeFileSync } = require("node:fs");
        const compiled = new WebAssembly.Module(readFileSync("exp.wasm"));
        const { exports } = new WebAssembly.Instance(compiled);
        const values = new Float64Array(Uint8Array.from(readFileSync("arguments.bin")).buffer);
        for (const name of ["exp", "expf"]) writeFileSync(name, values.map(exports[name]));
    """
    run_command([require_tool("node"), "-e", script], tmp_path)
    for name, real in {"exp": ctypes.c_double, "expf": ctypes.c_float}.items():
        function = ctypes.CFUNCTYPE(real, real)((name, ctypes.CDLL("libm.so.6")))
        assert_same_bits(np.fromfile(tmp_path / name), list(map(function, arguments)))


def test_node_types_check(node_program):
    options = ["--noEmit", "--strict", "--module", "nodenext", "--lib", "es2024"]
    run_command([require_tool("tsc"), *options, "types.mts"], node_program.directory)


def test_chromium_gives_the_results_of_node(node_program, tmp_path):
    chromium, program = require_tool("chromium"), node_program
    (program.directory / "index.html").write_text(
        """<script type="module">
        import { run } from "./driver.mjs";
        const body = await run(async (path) => (await fetch(path)).text()).catch(String);
        await fetch("/", { method: "POST", body });
        </script>"""
    )
    results, has_result = [], threading.Event()

    class Handler(SimpleHTTPRequestHandler):
        def do_POST(self):
            results.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            has_result.set()

    handler = partial(Handler, directory=program.directory)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/index.html"
        with subprocess.Popen([chromium, *flags, f"--user-data-dir={tmp_path}", url]) as browser:
            has_result.wait(timeout=180)
            browser.terminate()
        server.shutdown()
    assert re.match(r"\w+ names ", results[0]), results[0]
    assert parse_output(results[0]) == program.output
