from dataclasses import replace

import numpy as np
import pytest

from tests.support.random_composites import add_transforms
from tests.support.random_models import generate_ensemble
from treesmith.compiler.passes.fold_transforms import fold_transforms
from treesmith.compiler.passes.generate_test_rows import generate_test_rows
from treesmith.model import reference
from treesmith.model.signals import Number
from treesmith.model.transforms import Transform


def reverse_steps(signal):
    steps = signal.transform.steps
    return replace(signal, transform=Transform(replace(steps, values=steps.values[::-1])))


@pytest.mark.parametrize("input_type", ["float32", "float64", "int8", "uint8"])
def test_every_row_reaches_the_same_leaves(input_type):
    for seed in range(12):
        ensemble = add_transforms(generate_ensemble(seed, categories=5), seed)
        signals = [reverse_steps(s) if i % 2 else s for i, s in enumerate(ensemble.signals)]
        ensemble = replace(ensemble, signals=tuple(signals))
        rows = generate_test_rows(ensemble, 200, input_type)
        source = ensemble.for_float32_input() if input_type == "float32" else ensemble
        actual = reference.predict_leaves(fold_transforms(ensemble, input_type), rows)
        np.testing.assert_array_equal(actual, reference.predict_leaves(source, rows))


def test_no_split_keeps_a_monotone_transform():
    ensemble = add_transforms(generate_ensemble(zero_missing=False), shapes=("rising",))
    signals = [reverse_steps(s) if i % 2 else s for i, s in enumerate(ensemble.signals)]
    folded = fold_transforms(replace(ensemble, signals=tuple(signals)), "float64")
    used = [folded.signals[index] for index in np.unique(folded.trees.signal)]
    assert used == [Number(signal.feature) for signal in used]
