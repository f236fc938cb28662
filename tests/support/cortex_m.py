"""Builds a model's C for Cortex-M, and runs it under QEMU. The benchmarks use this too."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from treesmith.model.arrays import Array

HERE = Path(__file__).resolve().parent
SUPPORT = HERE.parents[1] / "examples" / "sensor"
GCC, QEMU = "arm-none-eabi-gcc", "qemu-system-arm"


@dataclass(frozen=True)
class Board:
    flags: tuple[str, ...]
    machine: tuple[str, ...]


M0 = Board(
    ("-mcpu=cortex-m0", "-mthumb", "-mfloat-abi=soft"),
    ("-M", "microbit", "-global", "nrf51-soc.flash-size=4194304"),
)
M4F = Board(
    ("-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"), ("-M", "mps2-an386")
)


@dataclass(frozen=True)
class Run:
    outputs: Array
    stack: int
    """The most bytes that any row used. Not measured when instructions are counted."""
    instructions: list[int]


def run_command(directory: Path, *command: str | Path) -> str:
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=300)
    if process.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{process.stdout}{process.stderr}")
    return process.stdout


def compile_model(directory: Path, board: Board, *flags: str, compiler: str = GCC) -> int:
    """Turns model.c into model.o, and returns its bytes of flash."""
    target = ["--target=arm-none-eabi"] * (compiler != GCC)
    run_command(directory, compiler, *target, *board.flags, "-Os", *flags, "-c", "model.c")
    return measure_flash(directory, "model.o")


def measure_flash(directory: Path, file: str) -> int:
    text, data = run_command(directory, "arm-none-eabi-size", file).splitlines()[1].split()[:2]
    return int(text) + int(data)


def run_on_board(
    directory: Path,
    board: Board,
    predict: str,
    rows: Array,
    out: DTypeLike,
    *,
    count: bool = False,
    flags: tuple[str, ...] = (),
) -> Run:
    """Evaluates the C expression `predict`, in `row` and `out`, against model.o for each row."""
    result = np.dtype([("out", out), ("stack", np.uint32)])
    settings = {
        "PREDICT(row,out)": predict,
        "ROW_BYTES": rows[0].nbytes,
        "OUT_BYTES": np.dtype(out).itemsize,
        "MEASURE_STACK": int(not count),
    }
    run_command(
        directory,
        *(GCC, *board.flags, "-O1", "-ffreestanding", "-nostdlib", "-I.", f"-I{SUPPORT}"),
        *(f"-D{name}={value}" for name, value in settings.items()),
        *(HERE / "cortex_m_driver.c", SUPPORT / "board.c", "model.o", f"-T{SUPPORT / 'board.ld'}"),
        *(*flags, "-lgcc", "-o", "image.elf"),
    )
    (directory / "rows.bin").write_bytes(rows.tobytes())
    trace = [_get_single_step_flag(directory), "-d", "exec,nochain", "-D", "trace"] if count else []
    quiet = ("-display", "none", "-serial", "none", "-monitor", "none", "-nic", "none")
    run_command(
        directory, QEMU, *board.machine, *quiet, "-semihosting", "-kernel", "image.elf", *trace
    )
    results = np.fromfile(directory / "results.bin", result)
    counts = _count_instructions(directory / "trace") if count else []
    return Run(results["out"], int(results["stack"].max()), counts)


def _get_single_step_flag(directory: Path) -> str:
    newer = "one-insn-per-tb" in run_command(directory, QEMU, "-help")
    return "--accel=tcg,one-insn-per-tb=on" if newer else "-singlestep"


def _count_instructions(trace: Path) -> list[int]:
    """Each line of the trace is one instruction, and ends with its function's name."""
    counts, inside = [], 0
    with trace.open() as lines:
        for line in lines:
            if line.endswith(" begin_count\n"):
                inside = 0
            elif line.endswith(" end_count\n"):
                counts.append(inside)
            else:
                inside += not line.endswith(" main\n")
    trace.unlink()
    return counts
