"""The cost model's choices for typical models."""

from dataclasses import astuple
from pathlib import Path

import pytest

import treesmith as ts
from tests.support.random_models import generate_ensemble
from treesmith.compiler.native.kernel_selection import NEVER
from treesmith.compiler.native.pipeline import create_plan

EXAMPLE = Path(__file__).parents[3] / "examples" / "diabetes" / "model.txt"


def test_the_example_model_s_dispatch_is_pinned():
    choices = create_plan(ts.load(EXAMPLE)).choices
    assert {variant: astuple(choice.float_rows) for variant, choice in choices.items()} == {
        "portable": ("walk", 10, 10),
        "neon": ("lanes", 17, 17),
        "avx2": ("lanes", 17, 17),
        "avx512": ("lanes", 19, 19),
    }


@pytest.mark.parametrize(
    ("shape", "row_kernel", "uses_blocks"),
    [
        (dict(trees=200, leaves=64, oblivious=True), "lanes", True),
        (dict(trees=20, leaves=1000), "walk", True),
        (dict(trees=10, leaves=64, features=900, zero_missing=False), "direct", True),
        (dict(trees=200, leaves=4, method="median"), "lanes", False),
    ],
)
def test_each_shape_selects_its_kernel(shape, row_kernel, uses_blocks):
    dispatch = create_plan(generate_ensemble(**shape)).choices["avx2"].float_rows
    assert (dispatch.row_kernel, dispatch.block_from < NEVER) == (row_kernel, uses_blocks)
