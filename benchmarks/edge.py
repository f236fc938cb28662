"""Flash and instructions on Cortex-M, beside m2cgen and emlearn.

pip install m2cgen emlearn setuptools
python -m benchmarks.edge
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import emlearn
import lightgbm
import m2cgen
import numpy as np
from sklearn.datasets import load_diabetes, load_digits
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import treesmith as ts
from tests.support import cortex_m
from tests.support.cortex_m import M0, M4F
from treesmith.exporters.edge import export
from treesmith.model.arrays import Array

ROWS = 20
LINKING = ("-Wl,--gc-sections", "-lc")
COLUMNS = ["Build", "Flash", "Linked", "Stack", "M0", "M4F", "Differs by"]


@dataclass(frozen=True)
class Build:
    title: str
    write: Callable[[Path], float]
    """Writes model.c and model.h, and returns what one unit of the output is worth."""
    predict: str
    input_type: str
    output_type: str


def ours(model: Any, **options: Any) -> Build:
    def write(directory: Path) -> float:
        report = export(ts.load(model), directory, **options)
        return 1.0 if labels else 2.0 ** -(report.fraction_bits or 0)

    labels = options.get("vote") or options.get("label_only")
    flags = [
        f"--{key.replace('_', '-')}" + ("" if value is True else f" {value}")
        for key, value in options.items()
    ]
    if labels:
        predict, output_type = "*(int *)out = model_predict_label_row(row)", "int32"
    elif options.get("integer"):
        predict, output_type = "model_predict_fixed_row(row, out)", "int32"
    else:
        predict, output_type = "model_predict_raw_row(row, out)", "float64"
    title = "treesmith" + (f" `{' '.join(flags)}`" if flags else "")
    return Build(title, write, predict, options.get("input_type", "float32"), output_type)


def writer(source: Callable[[], str], prototype: str) -> Callable[[Path], float]:
    def write(directory: Path) -> float:
        (directory / "model.c").write_text(source())
        (directory / "model.h").write_text(prototype)
        return 1.0

    return write


def by_m2cgen(model: Any) -> Build:
    write = writer(lambda: m2cgen.export_to_c(model), "double score(double *);")
    return Build("m2cgen", write, "*(double *)out = score(row)", "float64", "float64")


def by_m2cgen_with_argmax(model: Any) -> Build:
    classes = len(model.classes_)
    write = writer(lambda: m2cgen.export_to_c(model), "void score(double *, double *);")
    predict = (
        f"({{ double p[{classes}]; int best = 0; score(row, p);"
        f" for (int k = 1; k < {classes}; k++) if (p[k] > p[best]) best = k;"
        " *(int *)out = best; })"
    )
    return Build("m2cgen", write, predict, "float64", "int32")


def by_emlearn(model: Any, method: str, input_type: str) -> Build:
    c_type = {"int16": "int16_t", "float32": "float"}[input_type]
    result = "int32_t" if hasattr(model, "classes_") else "float"

    def source() -> str:
        converted = emlearn.convert(model, method=method, dtype=c_type)
        return converted.save(name="model", include_proba=False)

    return Build(
        f"emlearn, {method}, {input_type}",
        writer(source, f"{result} model_predict(const {c_type} *, int32_t);"),
        f"*({result} *)out = model_predict(row, {model.n_features_in_})",
        input_type,
        "int32" if result == "int32_t" else "float32",
    )


def measure(build: Build, rows: Array, expected: Array) -> list[str]:
    rows = rows.astype(build.input_type)
    with TemporaryDirectory() as scratch:
        directory, instructions = Path(scratch), []
        unit = build.write(directory)
        for board in (M0, M4F):
            flash = cortex_m.compile_model(directory, board, f"-I{emlearn.includedir}")
            sample = rows[:: len(rows) // ROWS][:ROWS]
            run = cortex_m.run_on_board(
                directory,
                board,
                build.predict,
                sample,
                build.output_type,
                count=True,
                flags=LINKING,
            )
            instructions.append(np.mean(run.instructions))
        run = cortex_m.run_on_board(
            directory, M4F, build.predict, rows, build.output_type, flags=LINKING
        )
        linked = cortex_m.measure_flash(directory, "image.elf")
    errors = np.abs(run.outputs * unit - expected)
    labels = expected.dtype.kind == "i"
    differs = f"{np.count_nonzero(errors)} of {len(rows):,}" if labels else f"{errors.max():.2g}"
    figures = [flash, linked, run.stack, *instructions]
    return [build.title, *(f"{figure:,.0f}" for figure in figures), differs]


def cases() -> Iterator[tuple[str, Any, Array, list[Build]]]:
    x, y = load_diabetes(return_X_y=True)
    model = lightgbm.LGBMRegressor(n_estimators=100, num_leaves=16, n_jobs=1, verbose=-1).fit(x, y)
    builds = [ours(model), ours(model, integer=True), ours(model, integer=True, unroll=True)]
    builds += [ours(model, integer=True, constant_time=True)]
    yield "LightGBM, 100 trees of 16 leaves, diabetes", model, x, [*builds, by_m2cgen(model)]

    model = RandomForestRegressor(30, max_depth=6, random_state=0).fit(x, y)
    builds = [ours(model), ours(model, integer=True), ours(model, integer=True, unroll=True)]
    builds += [by_emlearn(model, "inline", "float32"), by_m2cgen(model)]
    yield "Forest, 30 trees of depth 6, diabetes", model, x, builds

    x, y = load_digits(return_X_y=True)
    model = RandomForestClassifier(30, max_depth=8, random_state=0).fit(x, y)
    builds = [
        ours(model, vote=True, input_type="int16"),
        ours(model, vote=True, input_type="int16", unroll=True),
        ours(model, vote=True),
        ours(model, vote=True, unroll=True),
        ours(model, integer=True, label_only=True, input_type="int16"),
        by_emlearn(model, "loadable", "int16"),
        by_emlearn(model, "inline", "int16"),
        by_emlearn(model, "inline", "float32"),
        by_m2cgen_with_argmax(model),
    ]
    yield "Forest, 30 trees of depth 8, digits", model, x, builds


def main() -> None:
    for title, model, x, builds in cases():
        rows = x.astype(np.float32)
        print(f"\n{title}\n\n| {' | '.join(COLUMNS)} |\n|---{'|--:' * (len(COLUMNS) - 1)}|")
        for build in builds:
            print(f"| {' | '.join(measure(build, rows, model.predict(rows)))} |", flush=True)


if __name__ == "__main__":
    main()
