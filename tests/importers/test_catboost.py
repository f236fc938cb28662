import json

import catboost
import numpy as np
import pandas as pd
import pytest
from catboost import CatBoost, CatBoostClassifier, CatBoostRanker, CatBoostRegressor, Pool

import treesmith as ts
from tests.support.oracle_assertions import assert_matches, assert_near
from treesmith.errors import DataError, ModelError
from treesmith.importers.catboost.decimals import parse_decimals
from treesmith.importers.catboost.preimages import find_preimages
from treesmith.model.signals import Statistic

ROWS = 400
CATEGORIES = ["town", "colour", "code"]
GROW_POLICIES = ["SymmetricTree", "Depthwise", "Lossguide"]


def make_table(seed=0, categories=False, missing=False):
    random = np.random.default_rng(seed)
    x = pd.DataFrame(random.normal(size=(ROWS, 3)), columns=["a", "b", "c"]).assign(unused=1.0)
    score = x.a + x.b * x.c
    if categories:
        town, colour, code = (random.integers(size + seed, size=ROWS) for size in (9, 3, 5))
        x.insert(1, "town", [f"tö wn {item}" for item in town])
        x.insert(3, "colour", [f"colour {item}" for item in colour])
        x["code"] = code * 1000 - 2000
        score += 2 * ((town + code) % 3) + 2 * (colour == 1) * (town % 2) + (x.a > 0) * (code % 2)
    if missing:
        gaps = random.random(ROWS) < 0.2
        x.loc[gaps, "a"], score = np.nan, score + 3 * gaps
    return x, score.rank(pct=True).to_numpy()


def fit(kind, x, y, pool=None, **settings):
    quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
    small = {"iterations": 6, "depth": 4, "learning_rate": 0.5, "border_count": 16}
    categories = [name for name in CATEGORIES if name in getattr(x, "columns", ())]
    return kind(**quiet | small | settings).fit(Pool(x, y, categories, **pool or {}))


def iter_sources(model, directory):
    """Yield each source form of the model, with the model that CatBoost loads from it."""
    yield model, model
    for form in ("cbm", "json"):
        model.save_model(path := str(directory / f"model.{form}"), form)
        yield path, type(model)().load_model(path, form)


def assert_agrees(source, model, x=None):
    """Compare raw scores, leaves, predictions and labels, on boundary inputs and on `x`."""
    predictor, probes = assert_matches(source)
    for rows in [probes] if x is None else [probes, x]:
        raw = CatBoost.predict(model, rows)
        np.testing.assert_array_equal(predictor.predict_raw(rows), raw, strict=True)
        np.testing.assert_array_equal(predictor.predict_leaves(rows), model.calc_leaf_indexes(rows))
        if isinstance(model, CatBoostClassifier):
            shares = model.predict_proba(rows)
            assert_near(predictor.predict(rows), shares[:, 1] if raw.ndim == 1 else shares)
            assert (
                predictor.predict_label(rows).ravel().tolist()
                == model.predict(rows).ravel().tolist()
            )
        else:
            assert_near(predictor.predict(rows), model.predict(rows))
    return predictor


TASKS = {
    "RMSE": (CatBoostRegressor, lambda share: 10 + share),
    "Quantile": (CatBoostRegressor, lambda share: share),
    "Poisson": (CatBoostRegressor, lambda share: share),
    "Tweedie:variance_power=1.5": (CatBoostRegressor, lambda share: share),
    "Cox": (CatBoostRegressor, lambda share: share),
    "RMSEWithUncertainty": (CatBoostRegressor, lambda share: share),
    "MultiRMSE": (CatBoostRegressor, lambda share: np.column_stack([share, 5 - share**2])),
    "MultiQuantile:alpha=0.2,0.8": (CatBoostRegressor, lambda share: share),
    "Logloss": (CatBoostClassifier, lambda share: np.where(share > 0.6, "yes", "no")),
    "CrossEntropy": (CatBoostClassifier, lambda share: share),
    "Focal:focal_alpha=0.5;focal_gamma=2": (CatBoostClassifier, lambda share: share // 0.6),
    "MultiClass": (CatBoostClassifier, lambda share: (share // 0.34).astype(int) * 10 + 5),
    "MultiClassOneVsAll": (CatBoostClassifier, lambda share: share // 0.34 + 0.5),
    "MultiLogloss": (CatBoostClassifier, lambda share: 1 * (share[:, None] > [0.3, 0.5, 0.7])),
    "YetiRank": (CatBoostRanker, lambda share: share),
}


@pytest.mark.parametrize("loss", TASKS)
def test_losses(loss, tmp_path):
    kind, target = TASKS[loss]
    x, share = make_table()
    groups = {"group_id": np.arange(ROWS) // 20} if kind is CatBoostRanker else None
    model = fit(kind, x.to_numpy(), target(share), groups, loss_function=loss)
    for source, reloaded in iter_sources(model, tmp_path):
        assert not assert_agrees(source, reloaded).signature.inputs.named


@pytest.mark.parametrize("growth", GROW_POLICIES)
@pytest.mark.parametrize("loss", ["RMSE", "MultiClass"])
@pytest.mark.parametrize(("one_hot", "nan_mode"), [(2, "Min"), (3, "Max"), (20, "Max")])
def test_growth_categories_and_missing_values(growth, loss, one_hot, nan_mode, tmp_path):
    kind, target = TASKS[loss]
    x, share = make_table(categories=True, missing=True)
    settings = {"grow_policy": growth, "one_hot_max_size": one_hot, "nan_mode": nan_mode}
    model = fit(kind, x, target(share), loss_function=loss, **settings)
    unseen, _ = make_table(1, categories=True, missing=True)
    for source, reloaded in iter_sources(model, tmp_path):
        assert_agrees(source, reloaded, unseen)


@pytest.mark.parametrize(
    "ctrs",
    [
        ["Borders"],
        ["Borders:TargetBorderCount=3"],
        ["Buckets:TargetBorderCount=3:Prior=0.3"],
        ["BinarizedTargetMeanValue:TargetBorderCount=3"],
        ["Counter"],
        ["Borders:TargetBorderCount=1", "Borders:TargetBorderCount=4:Prior=-1", "Counter"],
    ],
    ids=" ".join,
)
def test_ctr_types_with_combinations(ctrs):
    x, share = make_table(categories=True, missing=True)
    settings = {"simple_ctr": ctrs, "combinations_ctr": ctrs, "max_ctr_complexity": 4}
    settings |= {
        "iterations": 60,
        "depth": 5,
        "one_hot_max_size": 3,
        "model_size_reg": 0,
        "nan_mode": "Max",
    }
    model = fit(CatBoostRegressor, x, share, **settings)
    assert_agrees(model, model, make_table(1, categories=True, missing=True)[0])
    tests = {part.test for item in ts.load(model).key_tables for part in item.parts}
    assert tests == {"none", "above", "equals"}


@pytest.mark.parametrize(
    ("trained", "kind"),
    [("BinarizedTargetMeanValue", "FloatTargetMeanValue"), ("Counter", "FeatureFreq")],
)
def test_ctr_types_that_only_a_gpu_trains(trained, kind, tmp_path):
    x, share = make_table(categories=True)
    model = fit(CatBoostRegressor, x, share, simple_ctr=[trained], combinations_ctr=[trained])
    model.save_model(str(path := tmp_path / "model.json"), "json")
    assert trained in path.read_text()
    path.write_text(path.read_text().replace(trained, kind))
    for source, reloaded in iter_sources(
        CatBoostRegressor().load_model(str(path), "json"), tmp_path
    ):
        assert_agrees(source, reloaded, x)


def test_json_that_catboost_misreads_is_rejected(tmp_path):
    x, share = make_table(categories=True)
    ctrs = ["BinarizedTargetMeanValue:TargetBorderCount=3"]
    model = fit(CatBoostRegressor, x, share, simple_ctr=ctrs)
    model.save_model(path := str(tmp_path / "model.json"), "json")
    assert not np.allclose(CatBoost().load_model(path, "json").predict(x), model.predict(x))
    with pytest.raises(ModelError, match=r"save the model as \.cbm"):
        ts.load(path)


@pytest.mark.parametrize("loss", ["RMSE", "MultiRMSE"])
def test_scale_and_bias_are_not_dropped(loss, tmp_path):
    x, share = make_table()
    model = fit(CatBoostRegressor, x, TASKS[loss][1](share), loss_function=loss)
    model.set_scale_and_bias(0.37, [1.1] if loss == "RMSE" else [1.1, -2.3])
    for source, reloaded in iter_sources(model, tmp_path):
        assert_agrees(source, reloaded, x)


def test_early_stopping_and_rounds():
    x, share = make_table()
    model = CatBoostRegressor(40, learning_rate=1, thread_count=1, allow_writing_files=False)
    model.fit(x[:100], share[:100], eval_set=(x[100:], share[100:]), verbose=False)
    assert 2 < assert_agrees(model, model).signature.trees == model.best_iteration_ + 1 < 40
    assert assert_matches(model, rounds=2)[0].signature.trees == 2
    with pytest.raises(DataError, match="only"):
        ts.load(model, rounds=40)


def test_rounds_of_non_symmetric_trees():
    model = fit(CatBoostRegressor, *make_table(categories=True), grow_policy="Lossguide")
    assert assert_matches(model, rounds=3)[0].signature.trees == 3


def test_offset_is_the_baseline():
    x, share = make_table()
    model = fit(CatBoostRegressor, x, share, loss_function="Poisson")
    model.set_scale_and_bias(0.7, 0.1)
    expected = model.predict(Pool(x, baseline=share.astype(np.float32)), "RawFormulaVal")
    found = ts.compile(model, cache=False).predict_raw(x, offset=share.astype(np.float32))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("labels", "settings"),
    [
        ([False, True], {}),
        ([0.5, 2.0], {}),
        (["b", "a"], {"class_names": ["b", "a"]}),
        ([3, 9], {"loss_function": "Logloss", "target_border": 5}),
        ([0, 1], {"loss_function": "MultiClass"}),
        ([0, 2, 3], {"loss_function": "MultiClass", "classes_count": 5}),
        (["c", "a", "d"], {"loss_function": "MultiClass", "class_names": list("dcba")}),
    ],
)
def test_class_labels(labels, settings, tmp_path):
    x, share = make_table()
    y = np.array(labels)[(share * 0.999 * len(labels)).astype(int)]
    for source, reloaded in iter_sources(fit(CatBoostClassifier, x, y, **settings), tmp_path):
        assert_agrees(source, reloaded, x)


def test_probability_threshold(tmp_path):
    x, share = make_table()
    model = fit(CatBoostClassifier, x, share > 0.5)
    model.set_probability_threshold(0.8)
    for source, reloaded in iter_sources(model, tmp_path):
        assert assert_agrees(source, reloaded, x).predict_label(x).mean() < 0.45


@pytest.mark.parametrize("growth", GROW_POLICIES)
def test_trees_without_splits(growth, tmp_path):
    settings = {"depth": 0} if growth == "SymmetricTree" else {"min_data_in_leaf": ROWS + 1}
    model = fit(CatBoostRegressor, *make_table(), grow_policy=growth, **settings)
    for source, _ in iter_sources(model, tmp_path):
        assert_matches(source)


def test_summed_models_of_different_depths(tmp_path):
    x, share = make_table(categories=True)
    parts = [fit(CatBoostClassifier, x, share > 0.5, depth=depth) for depth in (1, 5, 3)]
    model = catboost.to_classifier(catboost.sum_models(parts, [0.2, 0.5, 0.3]))
    for source, reloaded in iter_sources(model, tmp_path):
        assert_agrees(source, reloaded, x)


def test_more_borders_and_one_hot_values_than_a_byte_holds():
    random = np.random.default_rng(0)
    x = pd.DataFrame({"a": random.normal(size=2000), "town": random.integers(250, size=2000)})
    settings = {"border_count": 1000, "one_hot_max_size": 255, "iterations": 120, "depth": 6}
    model = fit(CatBoostRegressor, x, random.normal(size=2000) + 3 * np.sin(99 * x.a), **settings)
    assert len(model.get_borders()[0]) > 255
    assert_agrees(model, model, x)


def test_dropped_features_keep_their_columns():
    x, share = make_table()
    x = x[["a", "unused", "b", "c"]].to_numpy()
    model = fit(CatBoostRegressor, x, share)
    model.drop_unused_features()
    assert_agrees(model, model, x)


def test_frames_are_matched_by_name_and_value():
    x, share = make_table(categories=True)
    model = fit(CatBoostRegressor, x, share)
    reordered = x[x.columns[::-1]].assign(town=pd.Categorical(x.town, sorted(set(x.town))[::-1]))
    np.testing.assert_array_equal(ts.compile(model).predict(reordered), model.predict(x))


@pytest.mark.parametrize("growth", GROW_POLICIES[:2])
def test_cover_counts_the_training_rows(growth):
    x, share = make_table(categories=True)
    model = fit(CatBoostRegressor, x, share, one_hot_max_size=20, grow_policy=growth)
    trees = ts.load(model).trees
    reached = model.calc_leaf_indexes(x)
    counted = (reached[:, trees.leaf_tree] == trees.leaf_id).sum(axis=0)
    np.testing.assert_array_equal(trees.cover, counted)


def test_the_hash_is_catboosts_for_every_length(tmp_path):
    random = np.random.default_rng(0)
    letters = np.array(list("abcXYZ019 ~"))
    texts = ["".join(random.choice(letters, size)) for size in range(201)]
    texts += ["é" * size + "x" * (size % 2) for size in range(1, 101)] + ["日本" * 200, "-7", "0"]
    pool = Pool(pd.DataFrame({"town": texts}), np.arange(len(texts)), ["town"])
    model = CatBoostRegressor(2, verbose=False, allow_writing_files=False, thread_count=1).fit(pool)
    model.save_model(str(path := tmp_path / "model.json"), "json", pool=pool)
    listed = json.loads(path.read_bytes())["features_info"]["cat_features_hash"]
    theirs = {entry["value"]: entry["hash"] for entry in listed}
    hash_texts = ts.compile(model).library.hash_texts
    assert hash_texts(texts).view(np.uint32).tolist() == [theirs[text] for text in texts]
    expected = random.integers(-(2**31), 2**31, 300)
    np.testing.assert_array_equal(hash_texts(find_preimages(expected)), expected)


def test_decimals_are_rounded_as_catboost_rounds_them(tmp_path):
    model = fit(CatBoostRegressor, *make_table(), iterations=40)
    random, count = np.random.default_rng(0), len(model.get_leaf_values())
    values = random.normal(size=count) * 10.0 ** random.choice([-320, -30, -5, -1, 0, 3, 40], count)
    model.set_leaf_values(values)
    model.save_model(path := str(tmp_path / "model.json"), "json")
    reloaded = CatBoost().load_model(path, "json").get_leaf_values()
    assert (reloaded != values).any()
    np.testing.assert_array_equal(ts.load(path).trees.value[:, 0], reloaded)
    assert parse_decimals([b"[1E+2, -0.5,\r\n 2.5e-1]", b"7"]).tolist() == [100, -0.5, 0.25, 7]


@pytest.mark.parametrize(
    "name",
    [
        "cat_2018_adult_ctr.cbm",
        "cat_ctr_binary.json",
        "cat_multiclass_string_labels.cbm",
        "cat_nonsymmetric_binary.json",
    ],
)
def test_public_models(name, public_models):
    path = public_models / name
    assert_agrees(path, CatBoostClassifier().load_model(str(path), path.suffix[1:]))
    assert ("ctr" in name) == any(isinstance(item, Statistic) for item in ts.load(path).signals)


def test_a_text_feature_is_rejected_by_name(public_models):
    with pytest.raises(ModelError, match="text feature 'review_text'"):
        ts.load(public_models / "cat_text_feature.cbm")


def test_an_embedding_feature_is_rejected_by_name():
    x, share = make_table()
    x = x[["a"]].assign(vector=list(x[["b", "c"]].to_numpy()))
    model = fit(CatBoostClassifier, x, share > 0.5, {"embedding_features": ["vector"]})
    with pytest.raises(ModelError, match="embedding feature 'vector'"):
        ts.load(model)


def test_what_is_not_a_fitted_model_is_rejected():
    with pytest.raises(ModelError, match="not fitted"):
        ts.load(CatBoostRegressor())
    with pytest.raises(ModelError, match="Pool is not a model"):
        ts.load(Pool([[1.0]]))


def test_an_unknown_json_field_is_rejected(tmp_path):
    fit(CatBoostRegressor, *make_table()).save_model(str(path := tmp_path / "model.json"), "json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"calibration": 2}))
    with pytest.raises(ModelError, match="calibration"):
        ts.load(path)


class PythonLogloss:
    def calc_ders_range(self, scores, targets, weights):
        return [(targets[i] - 1 / (1 + np.exp(-scores[i])), -0.25) for i in range(len(targets))]


@pytest.mark.filterwarnings("ignore")
def test_files_of_a_classifier_with_a_python_loss(tmp_path):
    x, share = make_table()
    labels = np.where(share > 0.5, "yes", "no")
    model = fit(CatBoostClassifier, x, labels, loss_function=PythonLogloss(), eval_metric="Logloss")
    for source, _ in iter_sources(model, tmp_path):
        predictor = ts.compile(source)
        assert_near(predictor.predict(x), model.predict_proba(x)[:, 1])
        assert predictor.predict_label(x).tolist() == model.predict(x).tolist()


def test_unlisted_categories_are_bounded_by_the_encoding():
    x, share = make_table(categories=True)
    model = fit(CatBoostRegressor, x, share, one_hot_max_size=4, iterations=30)
    features = {feature.name: feature for feature in ts.load(model).inputs.features}
    assert (len(features["town"].hashes), features["town"].max_unlisted_categories) == (9, 0)
    assert len(features["colour"].hashes) + features["colour"].max_unlisted_categories == 4
    assert features["a"].max_unlisted_categories is None
