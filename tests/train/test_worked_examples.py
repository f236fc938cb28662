import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

from tests.train.samples import make_regression
from treesmith import train

STUMPS = {"num_leaves": 2, "min_child_samples": 1}


@pytest.mark.parametrize("growth", ["leafwise", "depthwise", "oblivious"])
def test_two_rounds_of_stumps_on_three_points(growth):
    x, y = [[1], [2], [3]], [1, 5, 12]
    model = train.GradientBoostingRegressor(
        n_estimators=2, learning_rate=0.5, growth=growth, **STUMPS
    )
    assert model.fit(x, y).predict(x).tolist() == [2.75, 5.375, 9.875]


def fit_newton_step(**settings):
    def compute_derivatives(y, scores):
        return np.array([-0.4, -0.7, 0.4, 0.2]), np.array([0.24, 0.21, 0.24, 0.16])

    model = train.GradientBoostingRegressor(
        objective=compute_derivatives,
        n_estimators=1,
        learning_rate=1,
        reg_lambda=1,
        **STUMPS,
        **settings,
    )
    return model.fit([[1], [2], [3], [4]], np.zeros(4)).ensemble_.trees


def test_leaves_and_gain_of_a_newton_step():
    trees = fit_newton_step()
    assert trees.value.ravel() == pytest.approx([0.759, -0.429], abs=5e-4)
    assert trees.gain == pytest.approx([0.478], abs=5e-4)
    assert trees.threshold.tolist() == [2.5]
    assert trees.cover.tolist() == [2, 2]


@pytest.mark.parametrize("growth", ["leafwise", "oblivious"])
def test_a_split_must_gain_more_than_gamma(growth):
    assert len(fit_newton_step(min_split_gain=0.47, growth=growth).signal) == 1
    assert len(fit_newton_step(min_split_gain=0.5, growth=growth).signal) == 0


def test_l1_shrinks_each_gradient_sum():
    assert fit_newton_step(reg_alpha=0.5).value.ravel() == pytest.approx([0.6 / 1.45, -0.1 / 1.4])


def test_a_child_needs_its_minimum_weight():
    assert len(fit_newton_step(min_child_weight=0.39).signal) == 1
    assert len(fit_newton_step(min_child_weight=0.41).signal) == 0


def test_steps_can_be_capped():
    assert fit_newton_step(max_delta_step=0.5).value.ravel() == pytest.approx([0.5, -0.6 / 1.4])


def test_a_bootstrap_leaves_out_about_one_row_in_e():
    forest = train.RandomForestRegressor(n_estimators=1, max_depth=1, oob_score=True)
    left_out = ~np.isnan(forest.fit(*make_regression(50_000)).oob_prediction_)
    assert left_out.mean() == pytest.approx(0.368, abs=0.005)


def test_adaboost_stays_under_its_training_error_bound():
    x, y = load_breast_cancer(return_X_y=True)
    for rounds in 1, 3, 10, 40:
        model = train.AdaBoostClassifier(n_estimators=rounds).fit(x, y)
        bound = np.exp(-2 * np.sum((0.5 - model.estimator_errors_) ** 2))
        assert 1 - model.score(x, y) <= bound
    assert bound < 0.05
