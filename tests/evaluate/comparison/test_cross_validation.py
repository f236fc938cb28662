from itertools import pairwise

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost
from sklearn import model_selection
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import treesmith as ts
from treesmith import train
from treesmith.evaluate import Candidate, Rule, compare, corrected_t_test

ROW_COUNT = 180
ROW_IDS = np.arange(ROW_COUNT, dtype=float)[:, None]
RECORDED_ROWS = []


class Spy(RegressorMixin, BaseEstimator):
    """Records its training, validation and prediction rows in `RECORDED_ROWS`."""

    def __init__(self, level=0, early_stopping_rounds=None):
        self.level, self.early_stopping_rounds = level, early_stopping_rounds

    def fit(self, x, y, eval_set=None):
        self.rows_ = [part[:, 0].astype(int) for part, _ in [(x, y), *(eval_set or ())]]
        return self

    def predict(self, x):
        RECORDED_ROWS.append([*self.rows_, x[:, 0].astype(int)])
        return np.full(len(x), self.level)


class SingleFeatureRegressor(RegressorMixin, BaseEstimator):
    def __init__(self, feature):
        self.feature = feature

    def fit(self, x, y):
        self.slope_ = x[:, self.feature] @ y / (x[:, self.feature] ** 2).sum()
        return self

    def predict(self, x):
        return x[:, self.feature] * self.slope_


@pytest.fixture(scope="module")
def binary_dataset():
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 3))
    return x, np.where(x[:, 0] * 2 + random.logistic(size=300) > 0, "yes", "no")


def test_scores_match_scikit_learn_with_bonferroni_correction(binary_dataset):
    models = [DummyClassifier(), LogisticRegression(), DecisionTreeClassifier(random_state=0)]
    cv = model_selection.RepeatedStratifiedKFold(n_splits=4, n_repeats=2, random_state=0)
    result = compare(models, *binary_dataset, cv=cv)
    scores = [
        model_selection.cross_val_score(item, *binary_dataset, cv=cv, scoring="neg_log_loss")
        for item in models
    ]
    np.testing.assert_allclose([entry.fold_scores for entry in result.models], np.negative(scores))
    expected, entry = corrected_t_test(scores[1] - scores[0], 1 / 3, 0.975), result.models[1]
    assert entry.gain.interval == pytest.approx(expected.interval)
    assert entry.adjusted_pvalue == pytest.approx(2 * expected.pvalue)
    assert [entry.verdict for entry in result.models] == ["baseline", "wins", "falls short"]
    assert result.winner == "LogisticRegression"
    assert not entry.cost.compiled and result.models[2].cost.flash_bytes > 0


def test_false_positive_rate_is_near_alpha():
    """Both features are equally informative, so any verdict but undecided is a false positive."""
    random, trials, false_positive_count = np.random.default_rng(0), 300, 0
    for trial in range(trials):
        x = random.normal(size=(100, 2))
        y = x.sum(axis=1) + random.normal(size=100)
        result = compare(
            [SingleFeatureRegressor(0), SingleFeatureRegressor(1)],
            x,
            y,
            costs=False,
            random_state=trial,
        )
        false_positive_count += result.models[1].verdict != "undecided"
    assert 0.01 <= false_positive_count / trials <= 0.08


@pytest.mark.parametrize("split_kind", ["shuffled", "groups", "time"])
@pytest.mark.parametrize("tuning", ["grid", "pipeline", "search"])
def test_tuning_and_early_stopping_use_only_the_training_fold(split_kind, tuning):
    keys = np.random.default_rng(0).permutation(ROW_COUNT) // (1 if split_kind == "shuffled" else 3)
    options = {"shuffled": {}, "groups": {"groups": keys}, "time": {"time": keys, "gap": 1}}[
        split_kind
    ]
    stopping, grid = Spy(early_stopping_rounds=1), {"level": [0, 1]}
    spy = {
        "grid": Candidate(stopping, grid),
        "pipeline": Candidate(
            make_pipeline(FunctionTransformer(), stopping), {"spy__level": [0, 1]}
        ),
        "search": model_selection.GridSearchCV(Spy(), grid, cv=3),
    }[tuning]
    RECORDED_ROWS.clear()
    compare(
        [DummyRegressor(), spy], ROW_IDS, ROW_IDS[:, 0], cv=2, n_repeats=1, costs=False, **options
    )
    assert len(RECORDED_ROWS) == 2 * 7
    for *inner, outer in RECORDED_ROWS[:7], RECORDED_ROWS[7:]:
        for parts in *inner, outer:
            assert len(parts) == (2 if tuning == "search" else 3)
            assert sum(len({*keys[part]}) for part in parts) == len({*keys[np.hstack(parts)]})
            if split_kind == "time":
                assert all(keys[a].max() + 1 < keys[b].min() for a, b in pairwise(parts))
        assert not np.isin(outer[-1], np.hstack([part for item in inner for part in item])).any()


def test_tuning_chooses_the_best_in_the_metrics_direction():
    tuned = Candidate(Spy(), {"level": [0, 90, 500]}, name="tuned")
    for scoring in "rmse", "r2":
        result = compare([Spy(), tuned], ROW_IDS, ROW_IDS[:, 0], scoring=scoring, costs=False)
        assert result["tuned"].tuned == ({"level": 90},) * 10 and result.winner == "tuned"


def test_the_boosters_stop_early_on_text_labels_categories_and_weights(loans):
    stopping = {"n_estimators": 200, "early_stopping_rounds": 2, "learning_rate": 0.5}
    stopping |= {"max_depth": 2}
    quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
    models = {
        "constant": DummyClassifier(),
        "xgboost": xgboost.XGBClassifier(enable_categorical=True, **stopping),
        "lightgbm": lightgbm.LGBMClassifier(verbose=-1, **stopping),
        "catboost": catboost.CatBoostClassifier(cat_features=["home"], **quiet, **stopping),
        "scaled": Candidate(
            make_pipeline(StandardScaler(), xgboost.XGBClassifier(**stopping)),
            x=loans.x.drop(columns="home"),
        ),
    }
    weights = np.linspace(1, 2, 1000)
    result = compare(models, loans.x, loans.y, cv=2, n_repeats=1, sample_weight=weights)
    assert all(entry.metrics["roc_auc"] > 0.68 for entry in result.models[1:])
    assert all(entry.metrics["accuracy"] > 0.63 for entry in result.models[1:])
    assert all(entry.cost.flash_bytes < 4000 for entry in result.models[1:3])
    assert not hasattr(models["lightgbm"], "booster_")


def test_cost_limits_apply_with_costs_disabled(binary_dataset):
    models = {"constant": DummyClassifier(), "tree": DecisionTreeClassifier(max_depth=1)}
    for limit, winner in ("1MiB", "tree"), (10, "constant"):
        assert (
            compare(models, *binary_dataset, rule=Rule(max_flash=limit), costs=False).winner
            == winner
        )


def test_a_model_without_probabilities(binary_dataset):
    models = [LogisticRegression(), LinearSVC()]
    entry = compare(models, *binary_dataset, scoring="roc_auc", costs=False).models[1]
    assert set(entry.metrics) == {"roc_auc", "accuracy"} and entry.score > 0.8
    with pytest.raises(ts.TreesmithError, match="needs probabilities, which 'LinearSVC'"):
        compare(models, *binary_dataset)


@pytest.mark.parametrize(
    "model", [LogisticRegression(), xgboost.XGBClassifier(n_estimators=5, max_depth=1)]
)
def test_class_absent_from_a_training_fold(binary_dataset, model):
    x, y = binary_dataset[0], np.where(np.arange(300) < 290, binary_dataset[1], "late")
    result = compare([DummyClassifier(), model], x, y, time=np.arange(300), costs=False)
    assert result.classes == ("late", "no", "yes") and result.models[1].metrics["accuracy"] > 0.7


def test_dates_in_any_form_give_the_same_folds():
    dates = pd.Series(pd.date_range("2024-01-01", periods=ROW_COUNT)).sample(frac=1, random_state=0)
    forms = dates.rank(), dates, dates.astype(str), dates.dt.date, dates.dt.tz_localize("UTC")
    results = [
        compare([Spy(), Ridge()], ROW_IDS, ROW_IDS, time=item, costs=False) for item in forms
    ]
    assert len({result.models[0].fold_scores for result in results}) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimators": [Ridge()]}, "two or more"),
        ({"estimators": [Ridge(), LogisticRegression()]}, "only one kind"),
        ({"estimators": [Ridge(), "model.txt"]}, "paired_bootstrap"),
        ({"estimators": [Ridge(), Ridge]}, "not an estimator"),
        ({"estimators": [Ridge(), FrozenEstimator(Ridge().fit(ROW_IDS, ROW_IDS))]}, "frozen"),
        ({"estimators": {"a": Ridge(), "b": Ridge(alpha=-1)}}, "'b' failed"),
        ({"estimators": [Ridge(), Candidate(Ridge(), x=ROW_IDS[1:])]}, "same rows"),
        ({"groups": ROW_IDS // 2, "cv": model_selection.ShuffleSplit()}, "group is in both"),
        ({"time": ROW_IDS[:, 0], "cv": model_selection.KFold()}, "does not end before"),
        ({"time": ["01/02/2024"] * ROW_COUNT}, "cannot be put in order"),
        ({"time": ROW_IDS[:, 0], "n_repeats": 2}, "only shuffled"),
        ({"time": ROW_IDS[:, 0], "groups": ROW_IDS}, "only one of the two"),
        ({"groups": ROW_IDS // 60}, "cannot make 5 grouped folds"),
        ({"cv": 1}, "cv is 1"),
        ({"gap": 1}, "time order"),
        ({"rule": 0.05}, "Rule"),
    ],
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_invalid_arguments_are_rejected(options, message):
    with pytest.raises(ts.TreesmithError, match=message):
        compare(**{"estimators": [Ridge(), Ridge()], "x": ROW_IDS, "y": ROW_IDS[:, 0]} | options)


class SpyWithFraction(Spy):
    def __init__(self, level=0, early_stopping_rounds=None, validation_fraction=0.1):
        super().__init__(level, early_stopping_rounds)
        self.validation_fraction = validation_fraction


def test_estimators_stop_early_on_the_same_rows():
    RECORDED_ROWS.clear()
    estimators = [Spy(early_stopping_rounds=1), SpyWithFraction(early_stopping_rounds=1)]
    result = compare(estimators, ROW_IDS, ROW_IDS[:, 0], cv=2, n_repeats=1, costs=False)
    assert [entry.settings["validation_fraction"] for entry in result.models] == [0.1, 0.1]
    for first, second in zip(RECORDED_ROWS[:2], RECORDED_ROWS[2:], strict=True):
        assert len(first[1]) == 9 and first[1].tolist() == second[1].tolist()


def test_catboost_stops_early_on_weighted_rows():
    """Most rows have inverted targets and no weight, so an unweighted loss rises from round 1."""
    x = np.random.default_rng(0).normal(size=(400, 1))
    weights = (np.arange(400) % 4 == 0).astype(float)
    options = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
    model = catboost.CatBoostRegressor(20, 0.1, depth=2, early_stopping_rounds=3, **options)
    y = x[:, 0] * (2 * weights - 1)
    result = compare([Ridge(), model], x, y, cv=2, n_repeats=1, sample_weight=weights, costs=False)
    assert min(result.models[1].round_counts) > 10


@pytest.mark.parametrize("row_count", [16, 60])
def test_early_stopping_on_small_tables_with_rare_classes(row_count):
    y = np.array([*"ab" * (row_count // 2 - 3), *"ccddee"])
    model = lightgbm.LGBMClassifier(n_estimators=2, early_stopping_rounds=1, verbose=-1)
    for seed in range(4):
        options = {"cv": 2, "costs": False, "random_state": seed}
        result = compare([DummyClassifier(), model], ROW_IDS[:row_count], y, **options)
        assert len(result.models[1].round_counts) == 4


def test_a_search_cannot_skip_early_stopping():
    search = model_selection.GridSearchCV(Spy(early_stopping_rounds=1), {"level": [0, 1]})
    with pytest.raises(ts.TreesmithError, match="grid="):
        compare([Ridge(), search], ROW_IDS, ROW_IDS[:, 0])


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("early_stopping_rounds", [None, 2])
def test_a_spelling_variant_in_one_fold_is_a_category(frame_type, early_stopping_rounds):
    cities = [*["Oslo", "Lima"] * 29, "OSLO", " Lima"]
    x, y = frame_type({"city": cities}), np.arange(60) % 2.0
    model = train.GradientBoostingRegressor(
        n_estimators=5, learning_rate=0.5, early_stopping_rounds=early_stopping_rounds
    )
    assert compare([DummyRegressor(), model], x, y, costs=False).winner == type(model).__name__


def test_a_cell_error_gives_the_row_index_in_x():
    x = pd.DataFrame({"floor": [*[1, 2] * 29, 1, "top"]})
    model = train.GradientBoostingRegressor(n_estimators=1)
    with pytest.raises(ts.TreesmithError, match=r"row 59 .*'floor'"):
        compare([DummyRegressor(), model], x, np.arange(60.0), time=np.arange(60), costs=False)
