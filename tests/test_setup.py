"""scripts/create-venv.sh, which both README commands call."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


@pytest.fixture
def clone(tmp_path):
    """The script, and a directory for PATH that holds no Python."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / ".python-version").write_text(f"{VERSION}\n")
    (tmp_path / "bin").mkdir()
    for program in "sh", "cat", "dirname":
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    return tmp_path


def create_venv(clone):
    command = ["sh", "scripts/create-venv.sh", "a venv"]
    environment = {"PATH": str(clone / "bin")}
    return subprocess.run(command, cwd=clone, env=environment, capture_output=True, text=True)


def test_it_uses_an_installed_python_and_never_replaces_another_environment(clone):
    (clone / "bin" / f"python{VERSION}").symlink_to(Path(sys.executable).resolve())
    assert create_venv(clone).returncode == 0
    assert (clone / "a venv" / "bin" / "pip").exists()

    (clone / ".python-version").write_text("3.99\n")
    assert "is not a Python 3.99 environment" in create_venv(clone).stderr
    assert (clone / "a venv" / "bin" / "pip").exists()


def test_it_says_how_to_get_a_python_that_it_cannot_obtain(clone):
    result = create_venv(clone)
    assert result.returncode == 1
    assert f"put python{VERSION} on PATH" in result.stderr
    assert not (clone / "a venv").exists()
