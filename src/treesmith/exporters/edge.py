"""Exports freestanding C for firmware, as docs/edge.md describes."""

import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Unpack

from treesmith.compiler.c_source import resolve_symbol_prefix
from treesmith.compiler.embedded.emit import Emitter, describe_accuracy
from treesmith.compiler.embedded.options import Options, OptionValues, create_options
from treesmith.compiler.embedded.pipeline import create_plan
from treesmith.compiler.embedded.resource_usage import estimate_usage
from treesmith.compiler.embedded.self_check import check_on_host, generate_vectors
from treesmith.compiler.outputs import check_replaceable
from treesmith.errors import BuildError, DataError, TreesmithError
from treesmith.files import StrPath, write_files
from treesmith.model.ensemble import Ensemble

SELF_TEST_ROWS = 8
SELF_TEST_CODE_BYTES = 600
_UNITS = {"": 1, "b": 1, "kb": 1000, "mb": 1000**2}
_UNITS |= {"k": 1024, "kib": 1024, "m": 1024**2, "mib": 1024**2}


@dataclass(frozen=True)
class Report:
    files: tuple[Path, ...]
    input_type: str
    """The type of a row's values."""
    flash: int
    """An upper bound on the object's bytes on Cortex-M4 at -Os, with any self-test."""
    tables: int
    """The part of `flash` that is the model's tables."""
    stack: int
    """An upper bound on one call's bytes on Cortex-M, with optimisation on."""
    steps: int
    """The maximum number of comparisons per row, in searches and in trees."""
    error_bound: float
    """The maximum error of a raw score. 0 unless leaves are fixed-point."""
    accuracy: str
    """The same in words, as the header states it."""
    fraction_bits: int | None
    """In an integer build, a raw score is its output divided by 2 to this power."""
    checked_rows: int
    """Rows on which the code, compiled here, matched the model. 0 without a C compiler."""


def flash_bytes(ensemble: Ensemble, **options: Unpack[OptionValues]) -> int:
    """Return the `flash` that `export` would report, with no compiler and no files."""
    return estimate_usage(create_plan(ensemble, create_options(ensemble, options))).flash


def export(
    ensemble: Ensemble,
    folder: StrPath,
    *,
    name: str = "model",
    max_flash: int | str | None = None,
    self_test: bool = False,
    cmake: bool = False,
    arduino: bool = False,
    **options: Unpack[OptionValues],
) -> Report:
    """Write `folder/name.c` and `folder/name.h`, or nothing if any step fails.

    Args:
        max_flash: Fail unless the build fits in this size, such as "32KiB".
        self_test: Add `name_self_test.c`, which runs test vectors on the device.
        cmake: Add a CMakeLists.txt.
        arduino: Make the directory a library for Arduino and PlatformIO.
        options: Those that shape the generated code; see `OptionValues`.
    """
    if Path(folder).is_file():
        raise TreesmithError(f"{folder} is a file; name a directory for the C files")
    name = resolve_symbol_prefix(name)
    plan = create_plan(ensemble, create_options(ensemble, options))
    usage = estimate_usage(plan)
    vectors = generate_vectors(plan, SELF_TEST_ROWS) if self_test else None
    flash = usage.flash + (vectors.nbytes + SELF_TEST_CODE_BYTES if vectors else 0)
    if max_flash is not None and flash > parse_size(max_flash):
        raise BuildError(
            f"the model needs up to {flash:,} bytes of flash, and {parse_size(max_flash):,} are "
            f"allowed; {_describe_smaller_options(plan.options)}train fewer or smaller trees"
        )

    templates = {f"{name}.c": "model.c", f"{name}.h": "model.h"}
    templates |= {f"{name}_self_test.c": "self_test.c"} if self_test else {}
    packaging = ["CMakeLists.txt"] * cmake + ["library.properties", "library.json"] * arduino
    emitter = Emitter(plan, name)
    texts = {
        Path(folder, file): emitter.render_file(template, self_test=self_test, vectors=vectors)
        for file, template in (templates | {file: file for file in packaging}).items()
    }
    check_replaceable(texts)
    checked_rows = check_on_host(emitter, texts[Path(folder, f"{name}.c")])
    write_files({path: text.encode() for path, text in texts.items()})
    return Report(
        files=tuple(texts),
        input_type=plan.options.input_type,
        flash=flash,
        tables=usage.tables,
        stack=usage.stack,
        steps=usage.steps,
        error_bound=plan.error_bound,
        accuracy=describe_accuracy(plan),
        fraction_bits=plan.fixed.fraction_bits if plan.fixed and not plan.options.vote else None,
        checked_rows=checked_rows,
    )


def parse_size(size: int | str) -> int:
    """Return the bytes in a size such as 20000, "32KiB" or "1.5 MB". As for linkers, K is 1024."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d{1,15})?)\s*([a-z]*)", str(size).strip().lower())
    if match and match[2] in _UNITS and (count := int(Decimal(match[1]) * _UNITS[match[2]])):
        return count
    raise DataError(f"{size!r} is not a size; give a number of bytes, or a size such as 32KiB")


def _describe_smaller_options(options: Options) -> str:
    if options.unroll:
        return "drop --unroll, or "
    if not options.integer:
        return "try --integer, or "
    return "" if options.vote or options.leaf_bits == 8 else "try --leaf-bits 8, or "
