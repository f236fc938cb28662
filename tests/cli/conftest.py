import sys

import pytest

from treesmith.cli import main


@pytest.fixture
def run_cli(monkeypatch, capfd):
    """Return a function that runs a command in process and gives its status, stdout and stderr."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["treesmith", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capfd.readouterr()

    return run_command
