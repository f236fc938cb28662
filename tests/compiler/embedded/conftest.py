import shutil

import pytest


@pytest.fixture
def needs():
    """`needs("gcc")` skips the test unless each program is installed."""

    def skip_without(*programs):
        for program in programs:
            if not shutil.which(program):
                pytest.skip(f"{program} is not installed")

    return skip_without
