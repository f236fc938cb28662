import json
from html.parser import HTMLParser

import lightgbm
import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.dummy import DummyClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import treesmith as ts
from treesmith.evaluate import Candidate, paired_bootstrap


@pytest.fixture(scope="module")
def stumps():
    """Two equally good models, each using one of two equally informative features."""
    x = np.array([[-1.0, -1.0], [1.0, 1.0]])
    return [ts.compile(DecisionTreeRegressor().fit(x * mask, [-1, 1])) for mask in np.eye(2)]


def make_noisy_rows(random, rows):
    x = random.normal(size=(rows, 2))
    return x, x.sum(axis=1) + random.normal(size=rows)


def test_bootstrap_of_a_mean_loss_matches_the_paired_t_test(stumps):
    x, y = make_noisy_rows(np.random.default_rng(0), 400)
    gain = paired_bootstrap(stumps, x, y, scoring="mse", n_resamples=5000).models[1].gain
    expected = stats.ttest_rel(*((item.predict(x) - y) ** 2 for item in stumps))
    assert gain.statistic == pytest.approx(expected.statistic, rel=0.03)


def test_false_positive_rate_is_near_alpha(stumps):
    random, options = np.random.default_rng(0), {"n_resamples": 100, "costs": False}
    results = [
        paired_bootstrap(stumps, *make_noisy_rows(random, 150), **options) for _ in range(300)
    ]
    assert 0.02 <= np.mean([item.models[1].verdict != "undecided" for item in results]) <= 0.08


def test_duplicate_rows_in_a_group_do_not_narrow_the_interval(stumps):
    x, y = make_noisy_rows(np.random.default_rng(0), 100)
    copies = np.arange(100).repeat(9)
    ungrouped = paired_bootstrap(stumps, x, y).models[1].gain
    grouped = paired_bootstrap(stumps, x[copies], y[copies], groups=copies).models[1].gain
    assert grouped.interval == pytest.approx(ungrouped.interval)


def test_significant_gain_wins_and_reports_cost(loans, tmp_path):
    ts.compile(loans.model, library := tmp_path / "model.so")
    models = {"prior": DummyClassifier().fit(*loans.training), "new": loans.model, "so": library}
    result = paired_bootstrap(models, loans.x, loans.y, scoring="roc_auc")
    probabilities, new = loans.model.predict_proba(loans.x)[:, 1], result["new"]
    assert result.winner == "new"
    assert new.gain.mean == pytest.approx(metrics.roc_auc_score(loans.y, probabilities) - 0.5)
    assert new.metrics["log_loss"] == pytest.approx(metrics.log_loss(loans.y, probabilities))
    assert new.cost.library_bytes == result["so"].cost.library_bytes == library.stat().st_size
    assert [item.rows for item in new.reliability] == pytest.approx([100] * 10, abs=3)
    is_top_decile = probabilities > np.quantile(probabilities, 0.9)
    assert new.reliability[-1].observed == pytest.approx((loans.y[is_top_decile] == "good").mean())


@pytest.mark.parametrize("classes", ["ab", "abc"])
def test_classes_are_matched_by_label_in_any_order(classes):
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 2))
    codes = (x[:, 0] + random.random(200) > 0).astype(int) + (x[:, 1] > 1) * (len(classes) - 2)
    y = np.array(list(classes))[codes]
    tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    rotated = ts.load(tree.fit(x, (codes + 1) % len(classes)), classes=[*np.roll([*classes], 1)])
    first, second = paired_bootstrap([tree.fit(x, y), rotated], x, y, costs=False).models
    assert second.metrics == pytest.approx(first.metrics)


def test_incompatible_models_are_rejected(loans):
    x, y = loans.x, loans.y
    regressor = lightgbm.LGBMRegressor(n_estimators=1, verbose=-1).fit(x, y == "bad")
    for other, message in [
        (regressor, "same target"),
        (loans.model.booster_, "--classes"),
        (Candidate(loans.model, x=x[1:]), "same rows"),
        (Candidate(loans.model, {"num_leaves": [2]}), "already trained"),
        (lightgbm.LGBMClassifier(), "not fitted"),
    ]:
        with pytest.raises(ts.TreesmithError, match=message):
            paired_bootstrap([loans.model, other], x, y, costs=False)
    with pytest.raises(ts.TreesmithError, match="very rare"):
        paired_bootstrap([loans.model] * 2, x, ["bad"] + ["good"] * 999, scoring="roc_auc")


class PageParser(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_names_are_escaped_in_every_report(loans):
    name, label = '"><script src=x>\x1b[2J{{ 7*7 }}', "<img src=x onerror=1>"
    y = np.where(loans.y == "good", label, "bad")
    models = {name: loans.model, "same": loans.model}
    result = paired_bootstrap(models, loans.x, y, classes=["bad", label])
    page = PageParser(result.to_html())
    assert name in page.text and label in page.text and page.tags.count("polyline") == 2
    assert not {"script", "img", "link"} & {*page.tags} and not {"src", "href"} & page.attributes
    assert "\x1b" not in str(result)
    stored = json.loads(result.to_json())
    assert stored["winner"] == name and stored["models"][1]["gain"]["interval"] == [0, 0]
