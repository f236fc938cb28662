"""Each page's python and sh blocks run, in order, in a directory that holds a copy of examples/.

A c block whose first line is a comment with a file's name is saved under that name. Console blocks
hold what cannot run here: installs, benchmarks, and servers that keep running.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh|c)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def as_python(language, code):
    if language == "sh":
        return f"__import__('subprocess').run(['sh', '-ec', {code!r}], check=True)\n"
    if language == "c":
        name = re.match(r"/\* (\w+\.c) \*/", code)
        return f"__import__('pathlib').Path({name[1]!r}).write_text({code!r})\n" if name else ""
    return code


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_snippets_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    blocks = BLOCK.findall(page.read_text())
    (tmp_path / "page.py").write_text("".join(as_python(*block) for block in blocks))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    process = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, _, anchor in re.findall(r"\]\((?!http)([^)#]*)(#([^)]*))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
