import joblib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treesmith as ts
from tests.train.samples import compute_mse, make_mixed_frame, make_regression, predict_reference
from treesmith import train
from treesmith.exporters.edge import flash_bytes
from treesmith.model import reference
from treesmith.train import GradientBoostingClassifier, GradientBoostingRegressor
from treesmith.train.tree import grower

VARIANTS = {
    "leafwise": {},
    "depthwise": {"growth": "depthwise"},
    "oblivious": {"growth": "oblivious", "reg_lambda": 3},
    "oblivious-native": {"growth": "oblivious", "categorical_encoding": "native"},
    "ordered": {"growth": "oblivious", "boosting_type": "ordered", "subsample": 0.8},
    "statistics": {"categorical_encoding": "target"},
    "sampled": {"subsample": 0.5, "colsample_bytree": 0.5},
    "goss": {"boosting_type": "goss", "learning_rate": 0.5},
    "linear": {"linear_tree": True, "linear_lambda": 1},
    "quantile": {"objective": "quantile"},
    "coarse": {"max_bin": 7, "categorical_encoding": "native", "min_child_samples": 1},
}
each_variant = pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)


@each_variant
def test_the_ensemble_is_the_model_that_was_validated(variant):
    """Training routes by bin and the Ensemble by value, also for missing and unseen values."""
    validation, seen = make_mixed_frame(500, seed=1, towns=50), []
    model = GradientBoostingRegressor(
        n_estimators=8,
        eval_metric=lambda y, prediction: seen.append(prediction.copy()) or 0,
        **variant,
    )
    model.fit(*make_mixed_frame(), eval_set=validation)
    np.testing.assert_allclose(model.predict(validation[0]), seen[-1], rtol=0, atol=1e-12)
    assert model.predict(validation[0]).tolist() == predict_reference(model, validation[0]).tolist()
    assert np.corrcoef(seen[-1], validation[1])[0, 1] > 0.6


@each_variant
def test_any_number_of_threads_gives_the_same_model(variant, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    monkeypatch.setattr(grower, "_MIN_WORK_PER_THREAD", 100)
    x, y = make_mixed_frame()
    models = [
        GradientBoostingRegressor(n_estimators=4, n_jobs=threads, **variant).fit(x, y)
        for threads in (1, 2, 5)
    ]
    assert len({model.ensemble_.compute_digest() for model in models}) == 1


@pytest.mark.parametrize("classes", [2, 3])
def test_threads_agree_on_a_table_of_several_blocks(classes, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    x, y = make_regression(140_001)
    models = [
        GradientBoostingClassifier(n_estimators=2, n_jobs=threads).fit(x, y.astype(int) % classes)
        for threads in (1, 3)
    ]
    assert models[0].ensemble_.compute_digest() == models[1].ensemble_.compute_digest()


@pytest.mark.parametrize("threads", [1, 2])
def test_a_small_histogram_pool_changes_nothing(threads, monkeypatch):
    model = GradientBoostingRegressor(n_estimators=3, n_jobs=threads)
    monkeypatch.setattr(grower, "_MIN_WORK_PER_THREAD", 100)
    expected = model.fit(*make_mixed_frame()).ensemble_
    for size in 1, 100_000:
        monkeypatch.setattr(grower, "MAX_HISTOGRAM_BYTES", size)
        assert (
            model.fit(*make_mixed_frame()).ensemble_.compute_digest() == expected.compute_digest()
        )


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(1, 6), st.sampled_from([0.0, 2.0]))
def test_a_stump_is_the_best_of_all_splits(seed, min_rows, l2):
    rng = np.random.default_rng(seed)
    x = rng.choice([np.nan, -np.inf, -1, 0, 0, 0, 1, 2.5, np.inf], size=(30, 3))
    y, weight = rng.normal(size=30), rng.integers(1, 4, size=30)
    gradient = weight * (np.average(y, weights=weight) - y)

    def compute_gain(rows):
        return gradient[rows].sum() ** 2 / (weight[rows].sum() + l2) / 2

    sides = [
        (column <= threshold) | (np.isnan(column) & missing_left)
        for column in x.T
        for threshold in np.unique(column[~np.isnan(column)])
        for missing_left in (False, True)
    ]
    best = max(
        compute_gain(left) + compute_gain(~left)
        for left in sides
        if min_rows <= left.sum() <= 30 - min_rows
    )
    model = GradientBoostingRegressor(
        n_estimators=1, num_leaves=2, min_child_samples=min_rows, reg_lambda=l2
    )
    ensemble = model.fit(x, y, weight).ensemble_
    left = reference.predict_leaves(ensemble, x).ravel() == 0
    assert ensemble.trees.gain[0] == pytest.approx(best, rel=1e-5)
    assert compute_gain(left) + compute_gain(~left) == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize("variant", ["leafwise", "oblivious-native", "sampled"])
@pytest.mark.parametrize("weighted", [False, True])
def test_cover_is_the_weight_that_reaches_each_leaf(variant, weighted):
    x, y = make_mixed_frame()
    weight = np.arange(len(y)) % 3 if weighted else None
    model = GradientBoostingRegressor(n_estimators=3, **VARIANTS[variant]).fit(x, y, weight)
    trees = model.ensemble_.trees
    for tree, leaves in enumerate(model.apply(x).T):
        is_in_tree = trees.leaf_tree == tree
        reached = np.bincount(leaves, weight, is_in_tree.sum())
        assert trees.cover[is_in_tree].tolist() == reached[trees.leaf_id[is_in_tree]].tolist()


def test_each_growth_has_its_shape():
    def fit_trees(**settings):
        model = GradientBoostingRegressor(n_estimators=1, **settings)
        return model.fit(x, np.exp(y / 2)).ensemble_.trees

    x, y = make_regression(5000)
    leafwise = fit_trees(num_leaves=16, min_child_samples=33)
    assert leafwise.leaf_counts == 16 and leafwise.depths > 4 and leafwise.cover.min() >= 33
    assert fit_trees(num_leaves=16, max_depth=3).depths == 3
    depthwise = fit_trees(growth="depthwise", num_leaves=12, min_child_samples=1)
    assert set(depthwise.shape.leaf_depth) == {3, 4}
    oblivious = fit_trees(growth="oblivious", max_depth=4)
    conditions = zip(oblivious.shape.depth, oblivious.signal, oblivious.threshold, strict=True)
    assert oblivious.leaf_counts == 16 and len(set(conditions)) == 4


@pytest.mark.parametrize("missing_target", [-2.0, 2.0])
def test_missing_values_learn_their_direction(missing_target):
    x = np.linspace(-1, 1, 200)[:, None]
    y = 2 * np.sign(x[:, 0])
    x[::4], y[::4] = np.nan, missing_target
    model = GradientBoostingRegressor(n_estimators=1, learning_rate=1, num_leaves=2).fit(x, y)
    assert model.predict([[np.nan], [-1], [1]]) == pytest.approx([missing_target, -2, 2])


@pytest.mark.parametrize("variant", ["leafwise", "depthwise", "oblivious", "quantile"])
def test_monotone_constraints_hold_everywhere(variant):
    x, y = make_regression(noise=2, missing=0.05)
    model = GradientBoostingRegressor(n_estimators=30, **VARIANTS[variant])

    def compute_increments(feature):
        grid = np.repeat(x[:100], 60, axis=0)
        grid[:, feature] = np.tile(np.linspace(-3, 3, 60), 100)
        return np.diff(model.predict(grid).reshape(100, 60))

    model.fit(x, y)
    assert compute_increments(0).min() < 0 < compute_increments(1).max()
    model.set_params(monotone_constraints=[1, -1, 0, 0, 0]).fit(x, y)
    assert (
        compute_increments(0).min() >= 0 >= compute_increments(1).max()
        and compute_increments(0).max() > 0
    )


def test_class_weights_are_sample_weights():
    x, y = make_regression()
    y = y > 2
    by_class = GradientBoostingClassifier(n_estimators=5, class_weight={True: 5}).fit(x, y)
    by_row = GradientBoostingClassifier(n_estimators=5).fit(x, y, 1 + 4 * y)
    assert by_class.ensemble_.compute_digest() == by_row.ensemble_.compute_digest()
    balanced = GradientBoostingClassifier(n_estimators=1, class_weight="balanced").fit(x, y)
    assert balanced.ensemble_.aggregation.start == pytest.approx(0, abs=1e-9)


def test_early_stopping_keeps_the_best_round():
    (x, y), validation = make_regression(400, noise=2), make_regression(400, seed=1, noise=2)
    model = GradientBoostingRegressor(n_estimators=500, early_stopping_rounds=7)
    curve = model.fit(x, y, eval_set=[validation]).validation_scores_
    assert len(model.ensemble_.trees) == model.best_iteration_ == curve.argmin() + 1
    assert len(curve) == model.best_iteration_ + 7
    assert compute_mse(model, *validation) == pytest.approx(model.best_score_)


def test_early_stopping_holds_rows_out_itself_and_can_maximise():
    x, y = make_regression(noise=2)
    model = GradientBoostingClassifier(n_estimators=500, early_stopping_rounds=5, eval_metric="auc")
    model.fit(x, y > 0)
    assert model.best_score_ == model.validation_scores_.max() and model.n_estimators_ < 500
    assert model.ensemble_.trees.cover.sum() == 1800 * model.n_estimators_


def test_a_callback_ends_training_and_an_interrupt_leaves_no_thread_waiting(monkeypatch):
    monkeypatch.setattr(grower, "_MIN_WORK_PER_THREAD", 100)
    model = GradientBoostingRegressor(n_jobs=2)
    assert (
        model.fit(*make_regression(), callback=lambda current: current.number == 3).n_estimators_
        == 3
    )
    grow = grower.grow_best_first

    def raise_interrupt(context, *arguments):
        if context.worker.rank == 0:
            raise KeyboardInterrupt
        return grow(context, *arguments)

    monkeypatch.setattr(grower, "grow_best_first", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*make_regression())
    assert model.n_estimators_ == 3


@pytest.mark.parametrize("variant", ["leafwise", "linear"])
def test_a_warm_start_equals_one_longer_fit(variant, tmp_path):
    x, y = make_mixed_frame()
    model = GradientBoostingRegressor(n_estimators=10, **VARIANTS[variant])
    expected = model.fit(x, y).predict(x)
    model.set_params(n_estimators=5).fit(x, y).ensemble_.save(tmp_path / "half")
    model.fit(x, y, init_model=tmp_path / "half")
    np.testing.assert_allclose(model.predict(x), expected, atol=1e-6)
    assert model.ensemble_.origin.rounds == 10


@pytest.mark.parametrize("library", ["lightgbm.LGBM", "xgboost.XGB"])
def test_a_warm_start_from_another_library(library):
    module, prefix = library.split(".")
    x, y = make_regression()
    init_model = getattr(__import__(module), f"{prefix}Classifier")(n_estimators=3, n_jobs=1)
    init_model.fit(x, (y > 0) * 1)
    model = GradientBoostingClassifier(n_estimators=20, linear_tree=True)
    model.fit(x, (y > 0) * 1, init_model=init_model)
    assert model.score(x, y > 0) > init_model.score(x, y > 0)
    assert (model.apply(x)[:, :3] == ts.compile(init_model).predict_leaves(x)).all()
    with pytest.raises(ts.TreesmithError, match="link function"):
        GradientBoostingRegressor().fit(x, y, init_model=init_model)
    with pytest.raises(ts.TreesmithError, match="sum of trees"):
        model.fit(x, y > 0, init_model=train.RandomForestClassifier(n_estimators=2).fit(x, y > 0))


def test_linear_leaves_follow_a_slope_beyond_the_data():
    x = np.random.default_rng(0).uniform(-1, 1, (1000, 1))
    model = GradientBoostingRegressor(linear_tree=True, num_leaves=2, learning_rate=0.5)
    assert model.fit(x, 3 * np.abs(x[:, 0])).predict([[-2], [2]]) == pytest.approx(6, abs=0.05)


def test_max_flash_beats_truncating_the_default_model(tmp_path):
    (x, y), validation = make_regression(4000), make_regression(1000, seed=1)
    model = GradientBoostingRegressor(max_flash="3KiB").fit(x, y, eval_set=validation)
    assert 2500 < ts.export_c(model, tmp_path).flash <= 3072
    assert compute_mse(model, *validation) == pytest.approx(model.best_score_, rel=1e-4)
    for rounds in range(1, 100):
        truncated = GradientBoostingRegressor(n_estimators=rounds).fit(x.astype(np.float32), y)
        if flash_bytes(truncated.ensemble_) > 3072:
            break
    assert compute_mse(model, *validation) < 0.5 * compute_mse(truncated, *validation)
    with pytest.raises(ts.TreesmithError, match="one round of stumps needs"):
        model.set_params(max_flash=100).fit(x, y)
