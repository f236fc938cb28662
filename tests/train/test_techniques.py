"""Sampling, bundling, categorical encodings and ordered boosting."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from tests.train.samples import compute_mse, make_regression
from treesmith import train
from treesmith.train import GradientBoostingRegressor
from treesmith.train.binning.binner import bin_table
from treesmith.train.binning.mappers import NumberMapper, count_distinct
from treesmith.train.binning.packing import PackingOptions
from treesmith.train.boosting.sampling import Sampler
from treesmith.train.boosting.settings import BoostingSettings
from treesmith.train.jit.thread_pool import ThreadPool
from treesmith.train.table import infer_table


def test_row_sampling_fits_each_tree_to_its_share_of_the_rows(monkeypatch):
    # A tree that memorises a sample of noise raises the loss on the other rows.
    monkeypatch.setattr("treesmith.train.boosting.booster.SAMPLED_LOSS_TOLERANCE", 1e9)
    x, y = np.arange(250.0)[:, None], np.random.default_rng(0).normal(size=250)
    exact = {"n_estimators": 1, "learning_rate": 1, "num_leaves": 250, "min_child_samples": 1}
    for fraction in 0.3, 1:
        model = GradientBoostingRegressor(subsample=fraction, **exact).fit(x, y)
        assert np.isclose(model.predict(x), y, atol=1e-5).mean() == pytest.approx(
            fraction, abs=0.07
        )


def test_column_sampling_gives_each_tree_its_own_features():
    model = GradientBoostingRegressor(colsample_bytree=0.4, n_estimators=20).fit(*make_regression())
    trees = model.ensemble_.trees
    assert max(len(set(trees.signal[trees.split_tree == tree])) for tree in range(20)) == 2
    assert len(set(trees.signal)) == 5


def test_goss_estimates_sums_better_than_a_uniform_sample():
    gradient = np.random.default_rng(0).exponential(size=5000).astype(np.float32) ** 3

    def estimate_sums(scale, **settings):
        sampler = Sampler(BoostingSettings(**settings), seed=0)
        for number in range(100, 300):
            derivatives = np.array([[gradient], [np.ones_like(gradient)]])
            rows = sampler.sample_rows(number, derivatives)
            assert rows.mean() == pytest.approx(0.3, abs=0.03)
            yield derivatives[0, 0, rows].sum() * scale / gradient.sum()

    goss = list(estimate_sums(1, boosting_type="goss"))
    assert np.mean(goss) == pytest.approx(1, abs=0.002)
    assert np.std(goss) < np.std(list(estimate_sums(1 / 0.3, subsample=0.3))) / 10


def test_goss_keeps_the_quality_of_all_rows():
    data, validation = make_regression(10_000), make_regression(5000, seed=1)
    baseline = compute_mse(GradientBoostingRegressor().fit(*data), *validation)
    assert (
        compute_mse(GradientBoostingRegressor(boosting_type="goss").fit(*data), *validation)
        < 1.05 * baseline
    )


def make_one_hot(rows=3000, groups=4, levels=30):
    rng = np.random.default_rng(0)
    columns = rng.integers(levels, size=(rows, groups)) + levels * np.arange(groups)
    values = rng.choice([-1.0, 1, 2, np.nan], columns.size)
    starts = np.arange(rows + 1) * groups
    x = sparse.csr_array((values, columns.ravel(), starts), (rows, groups * levels))
    return x, rng.normal(size=groups * levels)[columns].sum(axis=1)


def test_bundling_packs_exclusive_features_into_few_columns():
    table = infer_table(make_one_hot()[0], [], None)
    bundled, unbundled = (
        bin_table(table, ThreadPool(1), 255, 1, PackingOptions(on, True)) for on in (True, False)
    )
    assert len(bundled.matrix.by_column) == 4 and len(bundled.matrix.entries) == 0
    assert len(unbundled.matrix.by_column) == 0 and len(unbundled.matrix.entries) == 12_000


@pytest.mark.parametrize(
    "settings", [{}, {"growth": "oblivious"}, {"growth": "oblivious", "boosting_type": "ordered"}]
)
def test_neither_bundles_nor_sparseness_change_a_boosted_model(settings, monkeypatch):
    def compute_digest(rows, **overrides):
        model = GradientBoostingRegressor(n_estimators=5, **settings, **overrides)
        return model.fit(rows, y).ensemble_.compute_digest()

    x, y = make_one_hot()
    actual = {
        compute_digest(x),
        compute_digest(x, enable_bundle=False),
        compute_digest(x.toarray()),
    }
    monkeypatch.setattr("treesmith.train.binning.packing.SPARSE_FRACTION", 0)
    assert actual == {compute_digest(x.toarray())}


@pytest.mark.parametrize("classes", [2, 3])
def test_sparseness_does_not_change_a_forest(classes, monkeypatch):
    x, y = make_one_hot(600)
    y = y.astype(int) % classes
    forest = train.RandomForestClassifier(n_estimators=3)
    expected = forest.fit(x, y).ensemble_.compute_digest()
    monkeypatch.setattr("treesmith.train.binning.packing.SPARSE_FRACTION", 0)
    assert forest.fit(x.toarray(), y).ensemble_.compute_digest() == expected


def test_sparse_input_stays_sparse():
    model = GradientBoostingRegressor(n_estimators=2, min_child_samples=5).fit(*make_one_hot())
    x = sparse.random_array((50_000, 2000), density=0.002, rng=0, format="csr")
    x.data[:] = 1
    tracemalloc.start()
    model.fit(x, x[:, :100].sum(axis=1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50_000 * 2000 / 3
    assert model.feature_importances_[:100].sum() > 0.99


def make_towns(rows, count, seed, effect=1.0):
    rng = np.random.default_rng(seed)
    town, z = rng.integers(count, size=rows), rng.normal(size=rows)
    y = effect * np.random.default_rng(9).choice([-1, 1], count)[town] + z
    frame = pd.DataFrame({"town": np.char.add("t", town.astype(str)), "z": z})
    return frame, y + rng.normal(size=rows), town


def test_one_native_split_separates_any_set_of_categories():
    frame, y, town = make_towns(5000, 40, 0)
    stump = GradientBoostingRegressor(n_estimators=1, num_leaves=2, learning_rate=1)
    assert np.var(stump.fit(frame[["town"]], y).predict(frame)) > 0.9
    assert np.var(stump.fit(town[:, None], y).predict(town[:, None])) < 0.3
    stump.set_params(categorical_feature=[0])
    assert np.var(stump.fit(town[:, None], y).predict(town[:, None])) > 0.9


def test_target_statistics_use_more_categories_than_there_are_bins():
    data, validation = make_towns(15_000, 1500, 0)[:2], make_towns(5000, 1500, 1)[:2]
    native = GradientBoostingRegressor(n_estimators=50, categorical_encoding="native").fit(*data)
    auto = GradientBoostingRegressor(n_estimators=50).fit(*data)
    assert compute_mse(auto, *validation) < 1.25 and compute_mse(native, *validation) > 1.7


def test_ordered_statistics_do_not_leak_the_target_as_plain_means_do():
    (frame, y, town), (validation, test_y, test_town) = (
        make_towns(4000, 2000, seed, 0) for seed in (0, 1)
    )
    ordered = GradientBoostingRegressor(n_estimators=40, categorical_encoding="target")
    means = np.bincount(town, y, 2000) / (np.bincount(town, minlength=2000) + 1)
    baseline = GradientBoostingRegressor(n_estimators=40).fit(frame.assign(town=means[town]), y)
    assert compute_mse(ordered.fit(frame, y), validation, test_y) < 1.1
    assert compute_mse(baseline, validation.assign(town=means[test_town]), test_y) > 1.3


def test_ordered_boosting_biases_training_residuals_less():
    """On pure noise, unbiased residuals would have a variance of 1."""
    x = make_regression(500)[0]
    noise = np.random.default_rng(1).normal(size=500)

    def fit_model(kind):
        settings = {"reg_lambda": 3, "min_child_samples": 1, "max_depth": 4, "n_estimators": 150}
        model = GradientBoostingRegressor(growth="oblivious", boosting_type=kind, **settings)
        return model.fit(x, noise)

    baseline, ordered = fit_model("gbdt"), fit_model("ordered")
    assert compute_mse(baseline, x, noise) + 0.1 < compute_mse(ordered, x, noise) < 1


def test_bins_share_rows_equally_around_a_very_common_value():
    values = np.maximum(np.random.default_rng(0).normal(size=20_000), 0)
    counts = np.bincount(
        NumberMapper.fit(0, *count_distinct(values), 50, is_float32=False).transform(values)
    )
    assert len(counts) == 50 and counts[0] == np.sum(values == 0)
    assert np.ptp(counts[1:]) <= 2


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_neighbouring_and_extreme_values_get_their_own_bins(kind):
    limits = np.finfo(kind)
    ends = [0, limits.smallest_subnormal, 1, 1 + limits.eps, limits.max, np.inf]
    x = np.unique(np.array([ends, np.negative(ends)], kind))[:, None]
    y = np.arange(len(x))
    assert train.DecisionTreeRegressor().fit(x, y).predict(x).tolist() == y.tolist()
