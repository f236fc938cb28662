import io

import catboost
import matplotlib
import numpy as np
import pandas as pd
import pytest
import shap
from sklearn.ensemble import IsolationForest, RandomForestClassifier, RandomForestRegressor

import treesmith as ts
from treesmith.evaluate.explanations import explain

matplotlib.use("agg")


@pytest.fixture(scope="module")
def explanations(loans):
    return explain(loans.model, loans.x[:60])


@pytest.fixture(scope="module")
def multiclass_forest():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 3)), columns=["$a_$", "b\n", "c"])
    y = np.array(["iris", "$rose^$", "tulip"])[x.to_numpy().argmax(axis=1)]
    return RandomForestClassifier(5, random_state=0).fit(x, y), x


def test_reasons_are_ranked_and_include_feature_values(loans, explanations):
    expected = loans.model.predict(loans.x[:60], pred_contrib=True)[:, :-1]
    for direction, sort_key in ("any", abs), ("up", float), ("down", lambda value: -value):
        for row, reasons in enumerate(explanations.reasons(3, direction)):
            pairs = [(value, name) for value, name in zip(expected[row], loans.x, strict=True)]
            ranked = sorted(pairs, key=lambda pair: -sort_key(pair[0]))[:3]
            assert reasons == [
                (name, loans.x[name].iloc[row], pytest.approx(value))
                for value, name in ranked
                if sort_key(value) > 0
            ]


def test_categories_are_decoded_for_every_input_type(loans):
    row = loans.x.iloc[0].to_dict() | {"home": "own", "noise": None}
    codes = [row["income"], 1, np.nan, 1, row["twin"]]
    for x in row, pd.DataFrame([row]), np.array([codes]):
        result = explain(loans.model, x)
        assert (result.get_value(0, 1), result.get_value(0, 2)) == ("own", None)
    assert explain(loans.model, pd.DataFrame([row | {"home": "boat"}])).get_value(0, 1) == "boat"


def test_hashed_categories_keep_their_text():
    x = pd.DataFrame({"city": ["Oslo", "Lima"] * 20, "floor": [7, 7, 9, 9] * 10})
    model = catboost.CatBoostRegressor(3, verbose=False, allow_writing_files=False, thread_count=1)
    model.fit(x, np.arange(40) % 4, cat_features=["city", "floor"])
    for rows in x, {"city": "Oslo", "floor": 7}, [["Oslo", 7]]:
        result = explain(model, rows)
        assert (result.get_value(0, 0), str(result.get_value(0, 1))) == ("Oslo", "7")


def test_output_defaults_to_the_predicted_class(multiclass_forest):
    model, x = multiclass_forest
    explanations, probabilities = explain(model, x), model.predict_proba(x)
    for output, expected in (None, probabilities.max(axis=1)), ("tulip", probabilities[:, 2]):
        values, base = explanations.of(output)
        np.testing.assert_allclose(values.sum(axis=1) + base, expected, atol=1e-12)


def test_invalid_arguments_are_rejected(multiclass_forest, explanations):
    model, x = multiclass_forest
    targets = explain(RandomForestRegressor(2).fit(x, x), x)
    assert targets.of("2")[0].shape == (90, 3)
    for call, message in [
        (lambda: explain(model, x).reasons(output="fern"), "among .*'tulip'"),
        (targets.reasons, "choose an output"),
        (lambda: explanations.reasons(output="bad"), "for its class 'good'"),
        (lambda: explanations.reasons(0), "an integer"),
        (lambda: explanations.reasons(direction="left"), "any, up or down"),
        (lambda: explanations.waterfall(60), "no row 60"),
        (lambda: explain(model, x[:0]).beeswarm(), "no rows"),
        (lambda: explain(ts.compile(model), x), "not built to explain"),
    ]:
        with pytest.raises(ts.TreesmithError, match=message):
            call()


def test_an_isolation_forest_names_what_is_explained(multiclass_forest):
    x = multiclass_forest[1]
    figure = explain(IsolationForest(n_estimators=3).fit(x), x).waterfall()
    assert figure.axes[0].get_xlabel() == "mean path length"


def test_to_shap_matches_tree_explainer(multiclass_forest):
    model, x = multiclass_forest
    actual, expected = explain(model, x).to_shap(), shap.TreeExplainer(model)(x)
    for field in "values", "base_values", "data":
        np.testing.assert_allclose(getattr(actual, field), getattr(expected, field), atol=1e-12)
    assert actual.feature_names == expected.feature_names
    np.testing.assert_array_equal(actual[:, :, "tulip"].values, actual.values[:, :, 2])


@pytest.mark.filterwarnings("ignore")
def test_shap_plots_accept_the_result(loans, explanations):
    from matplotlib import pyplot

    result = explanations.to_shap()
    shap.plots.beeswarm(result, show=False)
    pyplot.close("all")
    shap.plots.scatter(result[:, "home"], show=False)
    pyplot.close("all")
    axes = shap.plots.waterfall(result[0], show=False)
    labels = [label.get_text() for label in axes.get_yticklabels()]
    pyplot.close("all")
    assert f"{loans.x['home'].iloc[0]} = home" in labels


def test_waterfall_spans_expected_value_to_score(loans, explanations):
    axes = explanations.waterfall(3, top=2).axes[0]
    first, *_, last = bars = axes.patches
    raw = loans.model.predict(loans.x[3:4], raw_score=True)[0]
    assert len(bars) == 3 and axes.get_yticklabels()[-1].get_text() == "3 other features"
    assert (last.get_x(), first.get_x() + first.get_width()) == pytest.approx(
        (explanations.expected[3, 0], raw)
    )


def test_beeswarm_plots_each_row_of_each_used_feature(explanations):
    axes = explanations.beeswarm().axes[0]
    names = [label.get_text() for label in axes.get_yticklabels()]
    assert sorted(names) == ["home", "income", "noise", "twin"]
    for name, points in zip(names, axes.collections, strict=True):
        values = explanations.values[:, 0, explanations.features.index(name)]
        np.testing.assert_allclose(np.sort(points.get_offsets()[:, 0]), np.sort(values))


def test_names_that_look_like_formulas_are_drawn_as_text(multiclass_forest):
    explanations = explain(*multiclass_forest)
    for figure in explanations.beeswarm("$rose^$"), explanations.waterfall(0, "$rose^$"):
        figure.savefig(image := io.StringIO(), format="svg")
        assert "$a_$" in image.getvalue() and "$rose^$" in image.getvalue()
