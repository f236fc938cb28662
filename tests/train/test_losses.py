import numpy as np
import pytest
from scipy.special import expit

from tests.train.samples import compute_mse, make_regression
from treesmith.train import (
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
)
from treesmith.train.boosting import losses


@pytest.mark.parametrize(
    ("loss", "scale", "hessian_factor"),
    [
        (losses.Squared(), 0.5, 1),
        (losses.Absolute(), 1, None),
        (losses.Huber(0.7), 1, None),
        (losses.Quantile(0.2), 1, None),
        (losses.Poisson(), 1, np.exp(0.7)),
        (losses.Logistic(), 1, 1),
        (losses.Exponential(), 1, 1),
        (losses.Softmax(3), 1, 1.5),
    ],
    ids=lambda item: getattr(item, "name", ""),
)
def test_derivatives_are_those_of_the_loss(loss, scale, hessian_factor):
    rng = np.random.default_rng(0)
    scores, target = rng.normal(size=(loss.outputs, 50)), rng.integers(2, size=50, dtype="u1")
    gradient, hessian = np.zeros((2, *scores.shape), np.float32)
    loss.compute_gradients(target, scores, gradient, hessian)
    step = 1e-4 * (np.arange(loss.outputs) == 0)[:, None]
    below, here, above = (
        scale * loss.compute_values(target, scores + direction * step) for direction in (-1, 0, 1)
    )
    np.testing.assert_allclose(gradient[0], (above - below) / 2e-4, atol=1e-5)
    if hessian_factor:
        np.testing.assert_allclose(
            hessian[0], hessian_factor * (above - 2 * here + below) / 1e-8, 1e-4
        )


def test_logistic_derivatives_stay_accurate_in_the_tails():
    scores = np.linspace(-39, 39, 1001)[None]
    gradient, hessian = np.zeros((2, *scores.shape), np.float32)
    losses.Logistic().compute_gradients(np.zeros(1001, np.uint8), scores, gradient, hessian)
    np.testing.assert_allclose(gradient, expit(scores), 1e-5)
    np.testing.assert_allclose(hessian, expit(scores) * expit(-scores), 1e-5)


@pytest.mark.parametrize("alpha", [0.1, 0.5, 0.9])
def test_a_quantile_has_its_fraction_of_targets_below_it(alpha):
    model = GradientBoostingRegressor(objective="quantile", alpha=alpha, num_leaves=8)
    x, y = make_regression(4000, seed=1)
    assert np.mean(y < model.fit(*make_regression(4000)).predict(x)) == pytest.approx(
        alpha, abs=0.03
    )


def test_weighted_quantiles_are_those_of_repeated_rows():
    rng = np.random.default_rng(0)
    values, weight, group = rng.normal(size=60), *rng.integers(1, 4, (2, 60))
    actual = losses.compute_quantiles(values, weight, group, 5, 0.5)
    medians = [np.median(values[group == item].repeat(weight[group == item])) for item in (1, 2, 3)]
    np.testing.assert_allclose(actual, [np.nan, *medians, np.nan])


@pytest.mark.parametrize("objective", ["absolute", "huber"])
def test_robust_losses_ignore_outliers(objective):
    (x, y), validation = make_regression(), make_regression(seed=1)
    y[::50] = 1000
    robust = GradientBoostingRegressor(objective=objective).fit(x, y)
    assert (
        compute_mse(robust, *validation)
        < 1
        < 100
        < compute_mse(GradientBoostingRegressor().fit(x, y), *validation)
    )


def test_poisson_learns_rates_under_an_exposure():
    rng = np.random.default_rng(0)
    x, years = rng.integers(2, size=(5000, 1)), rng.uniform(0.1, 5, 5000)
    claims = rng.poisson(years * (0.5 + 2 * x[:, 0]))
    model = GradientBoostingRegressor(objective="poisson").fit(x, claims, offset=np.log(years))
    assert model.predict([[0], [1]], offset=np.log([1, 2])) == pytest.approx([0.5, 5], rel=0.05)


@pytest.mark.parametrize(("objective", "classes"), [("logistic", 2), ("exponential", 2), (None, 3)])
def test_classifiers_learn_probabilities(objective, classes):
    y = np.minimum(np.tile([0, 0, 0, 1, 2, 0, 1, 1, 2, 2], 50), classes - 1)
    x = np.tile(np.arange(10) // 5, 50)[:, None]
    model = GradientBoostingClassifier(objective=objective, learning_rate=0.3).fit(x, y)
    fractions = [np.bincount(y[x[:, 0] == side]) / 250 for side in (0, 1)]
    np.testing.assert_allclose(model.predict_proba([[0], [1]]), fractions, atol=1e-4)


def test_a_custom_objective_matches_the_builtin_loss():
    x, y = make_regression()
    y -= y.mean()
    custom = GradientBoostingRegressor(objective=lambda y, scores: (scores - y, np.ones(len(y))))
    builtin = GradientBoostingRegressor()
    assert compute_mse(custom.fit(x, y), x, y) == pytest.approx(
        compute_mse(builtin.fit(x, y), x, y), rel=1e-3
    )


def test_lambdarank_orders_each_query_whatever_its_level():
    def make_queries(seed):
        x, y = make_regression(3000, seed)
        level = np.repeat(np.random.default_rng(seed).normal(size=150), 20)
        x[:, 4] = level
        return x, np.clip(np.round(y / 2 + 2 * level + 2), 0, 6), [20] * 150

    (x, y, group), (test_x, test_y, test_group) = make_queries(0), make_queries(1)
    ranker = GradientBoostingRanker(n_estimators=40)
    ranker.fit(x, y, group=group, eval_set=(test_x, test_y), eval_group=test_group)
    assert ranker.score(test_x, test_y, test_group) == pytest.approx(ranker.validation_scores_[-1])
    assert ranker.validation_scores_[-1] > ranker.validation_scores_[0] + 0.03
    assert ranker.feature_importances_[4] < 0.05
    assert GradientBoostingRegressor().fit(x, y).feature_importances_[4] > 0.5
