"""Seeded training data."""

import numpy as np
import pandas as pd

from treesmith.model import reference
from treesmith.train.table import read_table


def make_regression(rows=2000, seed=0, noise=0.5, missing=0.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 5))
    y = 2 * x[:, 0] + np.sin(3 * x[:, 1]) + x[:, 2] * x[:, 3] + noise * rng.normal(size=rows)
    x[rng.random(x.shape) < missing] = np.nan
    return x, y


def make_mixed_frame(rows=2000, seed=0, towns=40):
    """Return numeric, categorical and sparse columns with missing values, and a target."""
    rng = np.random.default_rng(seed)
    x, y = make_regression(rows, seed, missing=0.1)
    town = rng.integers(towns, size=rows)
    frame = pd.DataFrame(x, columns=list("abcde")).assign(
        town=np.where(rng.random(rows) < 0.05, None, np.char.add("t", town.astype(str))),
        red=town % 5 == 0,
        blue=(town % 5 == 1) * rng.integers(-3, 4, size=rows),
    )
    return frame, y + np.random.default_rng(0).normal(size=towns)[town]


def predict_reference(model, x):
    """Return the reference evaluator's raw scores."""
    ensemble = model.ensemble_
    table = read_table(x, ensemble.inputs)
    rows = np.column_stack([table.get_column(index) for index in range(model.n_features_in_)])
    return reference.predict_raw(ensemble, rows).squeeze()


def compute_mse(model, x, y):
    return np.mean((model.predict(x) - y) ** 2)
