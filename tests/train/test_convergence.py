"""The defaults on tasks where an unbounded Newton step or a fixed leaf size fails."""

import numpy as np
import pytest
from scipy.special import logsumexp

from tests.train.samples import make_regression, predict_reference
from treesmith.errors import DataError
from treesmith.train import GradientBoostingClassifier, GradientBoostingRegressor

GROWERS = {
    "leafwise": {},
    "depthwise": {"growth": "depthwise"},
    "oblivious": {"growth": "oblivious"},
    "ordered": {"growth": "oblivious", "boosting_type": "ordered"},
    "goss": {"boosting_type": "goss"},
    "linear": {"linear_tree": True},
}
each_grower = pytest.mark.parametrize("grower", GROWERS.values(), ids=GROWERS)
X = np.random.default_rng(0).normal(size=(1500, 2))


@each_grower
def test_many_classes_converge(grower):
    labels = np.unique(np.floor(X * 1.2), axis=0, return_inverse=True)[1]
    assert labels.max() > 40
    model = GradientBoostingClassifier(n_estimators=12, max_depth=4, **grower).fit(X, labels)
    scores = predict_reference(model, X)
    assert np.mean(logsumexp(scores, axis=1) - scores[np.arange(len(X)), labels]) < 1.5


@each_grower
@pytest.mark.parametrize("objective", ["logistic", "exponential"])
@pytest.mark.parametrize(("row_count", "threshold"), [(1500, 2.1), (1500, 0), (16, 0)])
def test_rare_separable_and_tiny_tables_converge(grower, objective, row_count, threshold):
    x = X[:row_count].round(1)
    labels = x[:, 0] > threshold
    model = GradientBoostingClassifier(objective=objective, **grower).fit(x, labels)
    is_correct = (predict_reference(model, x) > 0) == labels
    assert min(is_correct[labels].mean(), is_correct[~labels].mean()) > 0.85


@each_grower
def test_huber_converges_on_a_target_far_larger_than_delta(grower):
    y = 1e6 * X[:, 0]
    model = GradientBoostingRegressor(objective="huber", n_estimators=50, **grower).fit(X, y)
    assert np.abs(predict_reference(model, X) - y).mean() < 0.2 * np.abs(y).mean()


@each_grower
def test_poisson_converges_under_an_offset_far_below_the_counts(grower):
    y = np.where(X[:, 0] > 0, 50_000, 1)
    model = GradientBoostingRegressor(objective="poisson", **grower)
    model.fit(X, y, offset=np.zeros(len(X)))
    assert np.median(np.abs(predict_reference(model, X) - np.log(y))[y > 1]) < 0.1


def test_categories_split_in_a_tiny_table():
    codes = np.arange(18)[:, None] % 3
    model = GradientBoostingClassifier(categorical_feature=[0]).fit(codes, codes[:, 0] == 1)
    assert ((predict_reference(model, codes) > 0) == (codes[:, 0] == 1)).all()


@pytest.mark.parametrize("stopping", [{}, {"early_stopping_rounds": 2}])
def test_a_training_loss_above_its_start_is_an_error(stopping):
    with pytest.raises(DataError, match="diverged: the squared loss rose from"):
        GradientBoostingRegressor(learning_rate=3, n_estimators=5, **stopping).fit(
            *make_regression()
        )


@pytest.mark.parametrize("objective", ["squared", "absolute", "huber", "quantile", "poisson"])
@pytest.mark.parametrize(
    "parameters", [{"subsample": 0.5}, {"boosting_type": "goss"}, {"monotone_constraints": [1, 0]}]
)
def test_a_fit_to_noise_is_not_reported_as_divergence(objective, parameters):
    """The mean target is e, where the Poisson loss without its constant term is 0."""
    rng = np.random.default_rng(0)
    for row_count in 4, 12, 300:
        for x in np.ones((row_count, 2)), X[:row_count].round():
            y = rng.lognormal(size=row_count) * (np.arange(row_count) % 3 == 0)
            model = GradientBoostingRegressor(objective=objective, n_estimators=30, **parameters)
            assert model.fit(x, y * np.e / y.mean()).n_estimators_ == 30


@pytest.mark.parametrize("parameters", [{"min_split_gain": 1e9}, {"min_child_samples": 1500}])
def test_ordered_boosting_applies_the_split_limits(parameters):
    model = GradientBoostingRegressor(n_estimators=3, **GROWERS["ordered"], **parameters)
    assert np.ptp(predict_reference(model.fit(X, X[:, 0]), X)) == 0
