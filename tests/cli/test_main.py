"""Process-level behaviour that all commands share: streams, help and signals."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from treesmith.cli import COMMANDS, _build_application
from treesmith.options import parse_list

DIABETES = Path(__file__).parents[2] / "examples" / "diabetes"
TREESMITH = [sys.executable, "-m", "treesmith"]


def run_shell(line, **variables):
    command = ["sh", "-c", f'"$@" {line}', "sh", *TREESMITH]
    environment = os.environ | {"PYTHONUNBUFFERED": ""} | variables
    return subprocess.run(
        command, cwd=DIABETES, env=environment, capture_output=True, encoding="utf-8"
    )


def test_the_overview_imports_no_command():
    result = run_shell("-h", PYTHONPROFILEIMPORTTIME="1")
    assert "Rank a model's features" in result.stdout
    assert "<bool>" not in result.stdout
    assert "numpy" not in result.stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no /dev/full")
@pytest.mark.parametrize("line", ["--help", "inspect model.txt", "predict model.txt patients.csv"])
def test_a_full_standard_output_is_an_error(line):
    result = run_shell(f"{line} > /dev/full")
    assert result.returncode == 1
    assert result.stderr == "error: cannot write to standard output: No space left on device\n"


@pytest.mark.parametrize("line", ["inspect model.txt | true", "predict model.txt patients.csv >&-"])
def test_a_closed_standard_output_prints_no_error(line):
    assert run_shell(line).stderr == ""


def test_output_is_utf8_in_any_locale():
    result = run_shell(
        "inspect model.txt --feature-names 年,b,c,d,e,f,g,h,i,j", PYTHONIOENCODING="ascii"
    )
    assert "年" in result.stdout


def test_a_path_that_the_system_refuses_is_an_error():
    result = run_shell(f"predict model.txt patients.csv -o {'x' * 300}")
    assert result.returncode == 1
    assert result.stderr.startswith("error: ")


def test_ctrl_c_while_a_command_loads():
    command = [sys.executable, "-X", "importtime", *TREESMITH[1:], "predict", "model.txt", "-"]
    with subprocess.Popen(
        command,
        cwd=DIABETES,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if line.endswith(" polars\n"))
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode in (130, -signal.SIGINT)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_that_parses(name, run_cli):
    _, example = COMMANDS[name]
    assert f"Example: treesmith {name} {example}" in " ".join(run_cli(name, "--help")[1].split())
    command = get_command(_build_application([name])).commands[name]
    assert not command.make_context(name, example.split()).args


def test_lists_may_be_quoted_or_run_over_lines():
    assert parse_list('a, "b,c"\r\nd\n') == ["a", "b,c", "d"]


def test_a_wrong_option_has_its_own_status():
    result = run_shell("inspect model.txt --rounds 1.5")
    assert result.returncode == 2
    assert "'1.5' is not an integer" in result.stderr
