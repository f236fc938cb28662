"""Building, caching and loading libraries, including failures."""

import os
import pickle
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treesmith as ts
from tests.support.random_models import generate_ensemble
from treesmith.compiler.native import build
from treesmith.compiler.toolchain import cache
from treesmith.model import reference
from treesmith.model.boundary_inputs import generate_boundary_inputs
from treesmith.runtime import library_format

EXAMPLE = Path(__file__).parents[1] / "examples" / "diabetes" / "model.txt"
OLD, NEW = generate_ensemble(1, precision="float64"), generate_ensemble(2, precision="float64")
ROWS = generate_boundary_inputs(OLD, 50)


def matches_reference(predictor, model):
    return np.array_equal(predictor.predict_raw(ROWS), reference.predict_raw(model, ROWS).ravel())


def start_command(*arguments, **options):
    command = [sys.executable, "-m", "treesmith", *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


@pytest.fixture
def entries(tmp_path, monkeypatch):
    """Return the entry directory of an isolated cache. Kernels stay cached in the process."""
    ts.compile(OLD, cache=False)
    monkeypatch.setenv("TREESMITH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "builds"


@pytest.fixture
def builds(monkeypatch):
    """Record each build that misses the cache."""
    calls, original = [], build.build_library
    monkeypatch.setattr(
        build,
        "build_library",
        lambda *arguments, **options: calls.append(arguments) or original(*arguments, **options),
    )
    return calls


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "model.so"
    ts.compile(OLD, path)
    return path.read_bytes()


def test_rebuilding_does_not_affect_a_loaded_predictor(tmp_path):
    path = tmp_path / "a model's file.so"
    ts.compile(OLD, path)
    old = ts.Predictor(path)
    ts.compile(NEW, path)
    new = ts.Predictor(path)
    path.write_bytes(b"overwritten in place")
    assert matches_reference(old, OLD) and matches_reference(new, NEW)
    assert "void a_model_s_file_predict_row(" in path.with_suffix(".h").read_text()


def test_builds_are_reproducible(tmp_path, library):
    ts.compile(OLD, tmp_path / "model.so")
    assert (tmp_path / "model.so").read_bytes() == library


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[: len(content) // 2], "not a whole treesmith library"),
        (lambda content: content[:-1], "not a whole treesmith library"),
        (lambda content: content[:5000] + bytes(9000) + content[14000:], "has changed"),
        (lambda content: b"", "not a library"),
        (lambda content: EXAMPLE.read_bytes(), "compile it first"),
        (lambda content: Path(np._core._multiarray_umath.__file__).read_bytes(), "something else"),
        (
            lambda content: library_format.append_footer(content, "model", "sparc-linux"),
            "built for sparc-linux",
        ),
        (
            lambda content: library_format.append_footer(
                b"text", "model", library_format.get_host_platform()
            ),
            "cannot load",
        ),
        (lambda content: content[:-22] + b"\3" + content[-21:], "library format 3; upgrade"),
    ],
)
def test_a_damaged_or_foreign_library_is_refused(tmp_path, library, damage, message):
    (tmp_path / "model.so").write_bytes(damage(library))
    with pytest.raises(ts.TreesmithError, match=message):
        ts.Predictor(tmp_path / "model.so")


def test_a_failed_self_check_keeps_the_old_library(tmp_path, monkeypatch):
    ts.compile(OLD, tmp_path / "model.so")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    # This compiler breaks only the block kernel, which a library's test vectors do not reach.
    miscompiler = tmp_path.parent / "miscompiler"
    miscompiler.write_text(
        f'#!/bin/sh\nexec {shutil.which("cc")} "$@" -O0 "-D__builtin_ctzll(x)=3"\n'
    )
    miscompiler.chmod(0o755)
    monkeypatch.setenv("CC", str(miscompiler))
    monkeypatch.setenv("TREESMITH_CACHE", str(tmp_path.parent / "miscompiled"))
    with pytest.raises(ts.TreesmithError, match="failed its self-check"):
        ts.compile(generate_ensemble(leaves=64, precision="float64"), tmp_path / "model.so")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("compiler", "message"), [("no-such-cc", "not installed"), ("false", "failed")]
)
def test_an_unusable_compiler_is_named(monkeypatch, entries, compiler, message):
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(ts.TreesmithError, match=f"{compiler}.*{message}"):
        ts.compile(OLD)


def test_invalid_paths_and_names_modify_no_file(tmp_path):
    model = Path(shutil.copy(EXAMPLE, tmp_path))
    for path, name in [
        (model, None),
        (tmp_path, None),
        (tmp_path / "m.h", None),
        (model / "m.so", None),
        (tmp_path / "m.so", "a;b"),
    ]:
        with pytest.raises(ts.TreesmithError):
            ts.compile(model, path, name=name)
    assert list(tmp_path.iterdir()) == [model] and model.read_bytes() == EXAMPLE.read_bytes()


def test_the_cache_is_keyed_on_content_and_options(tmp_path, entries, builds):
    path, rows = tmp_path / "model.txt", generate_boundary_inputs(ts.load(EXAMPLE), 20)
    path.write_bytes(EXAMPLE.read_bytes())
    expected = ts.compile(path).predict(rows)
    assert_array_equal(ts.compile(EXAMPLE).predict(rows), expected)
    assert len(builds) == 1
    assert ts.compile(path, rounds=3).signature.trees == 3
    NEW.save(path)
    assert matches_reference(ts.compile(path), NEW)
    assert matches_reference(ts.compile(OLD), OLD) and matches_reference(ts.compile(NEW), NEW)
    assert matches_reference(ts.compile(generate_ensemble(1, precision="float64")), OLD)
    assert len(builds) == 5


@pytest.mark.parametrize("build_count", [1, 2], ids=["new", "cached"])
def test_a_build_in_process_has_one_variant_and_its_pickle_has_all(entries, build_count):
    complete = ts.compile(OLD, all_variants=True)
    predictor = [ts.compile(OLD) for _ in range(build_count)][-1]
    assert list(predictor.library.iter_variants()) == [complete.variant]
    assert pickle.loads(pickle.dumps(predictor)).library.content == complete.library.content


def test_a_damaged_entry_is_built_again(entries, builds):
    ts.compile(OLD)
    (entry,) = entries.iterdir()
    entry.write_bytes(entry.read_bytes()[:-100])
    assert matches_reference(ts.compile(OLD), OLD) and len(builds) == 2


def test_the_cache_is_private_and_one_that_others_can_write_is_not_used(entries, builds):
    ts.compile(OLD)
    assert entries.stat().st_mode & 0o777 == 0o700
    entries.parent.chmod(0o777)
    assert matches_reference(ts.compile(OLD), OLD) and len(builds) == 2


def test_an_unwritable_cache_is_skipped(tmp_path, entries):
    (tmp_path / "cache").write_text("not a directory")
    assert matches_reference(ts.compile(OLD), OLD)


def test_the_cache_evicts_the_least_recently_used_entry(entries, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 250)
    for age, key in enumerate(["used", "idle"]):
        cache.store_entry(key, bytes(100))
        os.utime(entries / f"{key}.cached", (age, age))
    (entries / ".killed.part").touch()
    os.utime(entries / ".killed.part", (0, 0))
    cache.fetch_entry("used")
    cache.store_entry("new", bytes(100))
    assert sorted(path.stem for path in entries.iterdir()) == ["new", "used"]


def test_a_full_disk_leaves_the_old_library(tmp_path, library):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    (tmp_path / "model.so").write_bytes(library)
    process = start_command(
        "compile", EXAMPLE, "-o", tmp_path / "model.so", preexec_fn=limit_file_size
    )
    _, stderr = process.communicate()
    assert process.returncode == 1 and stderr.startswith("error: ") and "Traceback" not in stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [library]


def test_a_killed_build_leaves_the_old_library(tmp_path, library):
    path, started, slow_compiler = (
        tmp_path / "model.so",
        tmp_path / "started",
        tmp_path / "slow_compiler",
    )
    path.write_bytes(library)
    slow_compiler.write_text(f"#!/bin/sh\ntouch '{started}'\nsleep 20\n")
    slow_compiler.chmod(0o755)
    environment = os.environ | {"CC": str(slow_compiler), "TMPDIR": str(tmp_path)}
    process = start_command("compile", EXAMPLE, "-o", path, env=environment, start_new_session=True)
    while not started.exists() and process.poll() is None:
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert started.exists() and path.read_bytes() == library


def test_eight_processes_build_one_model_at_once(tmp_path, library):
    processes = [start_command("compile", EXAMPLE, "-o", tmp_path / "model.so") for _ in range(8)]
    assert [process.communicate()[1] for process in processes] == [""] * 8
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.h", "model.so"]
    assert ts.Predictor(tmp_path / "model.so").signature == ts.load(EXAMPLE).signature
