"""The engine and the SHAP kernels under AddressSanitizer and UndefinedBehaviorSanitizer."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.compiler.native.test_kernels import DIRECT, KERNELS, SHAPES, list_supported
from tests.support.random_composites import add_expression, add_transforms, pad_leaves
from tests.support.random_models import generate_ensemble, with_statistics
from treesmith.compiler.c_source import CODEGEN, render_template
from treesmith.compiler.native.build import build_library
from treesmith.compiler.native.pipeline import create_plan
from treesmith.compiler.toolchain.builder import FLAGS, KERNEL_ONLY_PREFIX, LibraryBuilder
from treesmith.compiler.toolchain.targets import get_host
from treesmith.compiler.toolchain.tools import Toolchain
from treesmith.compiler.toolchain.units import REQUIRED_PARTS, list_parts
from treesmith.model import reference
from treesmith.model.boundary_inputs import generate_boundary_inputs

SANITIZERS = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")
NAMES = ["64 leaves", "2,000 leaves", "oblivious", "long vector leaves", "linear leaves", "median"]
MODELS = {name: generate_ensemble(**SHAPES[name] | {"precision": "float32"}) for name in NAMES}
MODELS["many categories"] = generate_ensemble(**SHAPES["many sets of many categories"])
MODELS["numeric"] = generate_ensemble(features=18, thresholds=300, zero_missing=False)
MODELS["statistics"] = with_statistics(generate_ensemble(features=8), with_tests=True)
MODELS["transforms"] = add_transforms(generate_ensemble(features=60, thresholds=1, categories=9))
MODELS["rising transforms"] = add_transforms(MODELS["numeric"], shapes=["rising"])
MODELS["transformed statistics"] = add_transforms(MODELS["statistics"])
MODELS["expression"] = add_expression(pad_leaves(generate_ensemble(outputs=3)))


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    if not (compiler := shutil.which("gcc")):
        pytest.skip("gcc is not installed")
    directory = tmp_path_factory.mktemp("sanitizers")
    # Optimizing instrumented kernels is slow, so the wrapper overrides the library's -O2.
    wrapper = ("sh", "-c", 'exec "$0" "$@" -O0', compiler, *SANITIZERS)
    toolchain, host = Toolchain(wrapper), get_host()
    parts = {variant.name: set(list_parts()) - set(REQUIRED_PARTS) for variant in host.variants}
    with LibraryBuilder(toolchain, host, "float32", explain=True) as builder:
        objects = builder.compile_objects(KERNEL_ONLY_PREFIX, None, parts)
    del objects["library.o"]  # The driver includes its source.
    source = render_template(
        "library/library.c.j2", name=KERNEL_ONLY_PREFIX, builder=builder, plan_file=None
    )
    for file, content in (objects | {"library.c": source.encode()}).items():
        (directory / file).write_bytes(content)
    main = str(Path(__file__).with_name("sanitizer_driver.c"))
    toolchain.run([*FLAGS, "-I.", main, *objects, "-lm", "-o", "driver"], directory)
    return directory / "driver"


@pytest.mark.parametrize("name", MODELS)
def test_every_kernel_is_clean_and_correct(name, driver, tmp_path):
    ensemble = MODELS[name]
    rows = generate_boundary_inputs(ensemble, 515)
    expected_rows, is_hashed = rows.copy(), [f.kind == "hashed" for f in ensemble.inputs.features]
    library = build_library(ensemble)
    if any(is_hashed):
        rows[:, is_hashed], expected_rows[:, is_hashed] = 7, library.hash_texts(["7"])[0]
    raw = reference.predict_raw(ensemble, expected_rows)
    can_explain = ensemble.aggregation.method == "sum" and not ensemble.trees.linear
    kernels = DIRECT if name == "rising transforms" else list_supported(ensemble, KERNELS)
    for index, kernel in enumerate(kernels):
        explain = can_explain and index == 0 and kernel not in DIRECT
        counts = [1, 67] if explain else [1, 3, 130, 515]
        files = {"plan": create_plan(ensemble, explain=explain, options=KERNELS[kernel]).tables}
        files |= {f"rows{count}": rows[:count].tobytes() for count in counts}
        for file, content in files.items():
            (tmp_path / file).write_bytes(content)
        for variant in library.iter_variants():
            # The leak checker cannot start in every container, and the kernels allocate nothing.
            environment = os.environ | {
                "ASAN_OPTIONS": "detect_leaks=0",
                "TREESMITH_VARIANT": variant,
            }
            process = subprocess.run(
                [driver, *files], cwd=tmp_path, env=environment, capture_output=True
            )
            assert process.returncode == 0, f"{kernel}, {variant}: {process.stderr.decode()}"
            output = np.frombuffer(process.stdout, raw.dtype)
            for count in counts:
                scores, output = np.split(output, [raw[:count].size])
                np.testing.assert_array_equal(scores, raw[:count].ravel())
                if explain:
                    values, output = np.split(output, [scores.size * (rows.shape[1] + 1)])
                    np.testing.assert_allclose(
                        values.reshape(len(scores), -1).sum(1), scores, atol=1e-3
                    )


def test_each_header_compiles_by_itself(tmp_path):
    headers = [*CODEGEN.glob("engine/*.h"), *CODEGEN.glob("shap/*.h")]
    for index, header in enumerate(headers):
        (tmp_path / f"{index}.c").write_text(f'#include "{header}"\n')
    defines = ["-DTS_ACCUMULATOR_BYTES=4", '-DTS_VECTORS="vectors/portable.h"']
    subprocess.run(["cc", "-fsyntax-only", "-Werror", *defines, *tmp_path.iterdir()], check=True)
