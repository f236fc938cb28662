"""Source detection, load options and damaged files."""

import codecs
import gzip
import json
import pickle
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import catboost
import joblib
import lightgbm
import numpy as np
import pytest
import xgboost

import treesmith as ts
from tests.support.boosters import make_target, make_training_rows, train_lightgbm, train_xgboost
from treesmith.errors import DataError, ModelError
from treesmith.model.serialization import serialize_record
from treesmith.train import GradientBoostingRegressor

EXAMPLE = Path(__file__).parents[2] / "examples" / "diabetes" / "model.txt"
TEXT_FORMS = ["xgboost json", "xgboost text dump", "xgboost json dump", "lightgbm", "lightgbm dump"]
FORMS = [*TEXT_FORMS, "xgboost ubj", "treesmith"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Map each file format to its content and required options."""
    x, score = make_training_rows(np.nan, categories=True)
    y, told = make_target("binary", score), {"objective": "binary:logistic", "base_score": 0.5}
    xgb = train_xgboost(x, y, 2, categories=True, max_depth=3, **told)
    lgb = train_lightgbm(x, y, 2, categories=True, objective="binary", linear_tree=True)
    told = {"config": xgb.save_config()}
    folder = tmp_path_factory.mktemp("dumps")
    for form in ("text", "json"):
        xgb.dump_model(folder / form, with_stats=True, dump_format=form)
    return {
        "xgboost json": (json.dumps(json.loads(xgb.save_raw("json")), indent=0).encode(), {}),
        "xgboost ubj": (bytes(xgb.save_raw("ubj")), {}),
        "xgboost text dump": ((folder / "text").read_bytes(), told),
        "xgboost json dump": ((folder / "json").read_bytes(), told),
        "lightgbm": (re.sub(r"\[\w+: .*\]\n", "", lgb.model_to_string()).encode(), {}),
        "lightgbm dump": (json.dumps(lgb.dump_model(), indent=0).encode(), {}),
        "treesmith": (serialize_record(ts.load(lgb)), {}),
    }


@pytest.mark.parametrize("form", FORMS)
def test_the_format_is_detected_from_the_content(files, form, tmp_path):
    content, told = files[form]
    (tmp_path / "model.cbm").write_bytes(content)
    assert serialize_record(ts.load(tmp_path / "model.cbm", **told)) == serialize_record(
        ts.load(content, **told)
    )


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_line_ends_and_a_byte_order_mark_do_not_matter(files, form):
    content, told = files[form]
    for line_end in (b"\r\n", b"\r", b" \n", b"\n\n"):
        saved = codecs.BOM_UTF8 + line_end + content.replace(b"\n", line_end) + line_end
        assert serialize_record(ts.load(saved, **told)) == serialize_record(
            ts.load(content, **told)
        )


@pytest.mark.parametrize("form", FORMS)
def test_a_file_truncated_never_gives_other_trees(files, form):
    content, told = files[form]
    whole = ts.load(content, **told)
    for size in range(0, len(content), 1 + len(content) // 500):
        try:
            part = ts.load(content[:size], **told)
        except ts.TreesmithError:
            continue
        assert serialize_record(part) == serialize_record(whole)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the pickle was run",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b" \r\n", "empty"),
        (b"a,b\n1,2\n", "not a model that treesmith reads"),
        (b'{"weights": []}', "not a model that treesmith reads"),
        *[(pickle.dumps(Trap(), protocol), "pass the object") for protocol in range(6)],
        (gzip.compress(b"tree\n", mtime=0), "compressed"),
        (b"binf" + bytes(200), "damaged"),
        (bytes(136) + b"\x0f" + bytes(7) + b"binary:logistic", "truncated"),
        (b"\x7fELF\x02", "built library"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("tree\n".encode("utf-16"), "UTF-16"),
        (b'{"learner": ' + b"[" * 100_000, "damaged"),
        (b"{L" + bytes(8) + b"[" * 100_000, "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_rejected_with_their_path(tmp_path, content, message):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(ModelError, match=f"(?s)model: .*{message}"):
        ts.load(tmp_path / "model")


@pytest.mark.parametrize("compress", [0, 3, "gzip", "xz", "bz2"])
def test_joblib_files_are_never_loaded(tmp_path, compress):
    joblib.dump(Trap(), tmp_path / "model", compress)
    with pytest.raises(ModelError, match="pass the object"):
        ts.load(tmp_path / "model")


def test_paths_that_are_not_files(tmp_path):
    for path, message in ((tmp_path, "without an MLmodel"), (tmp_path / "absent", "cannot read")):
        with pytest.raises(ts.TreesmithError, match=message):
            ts.load(path)


def test_a_model_text_is_not_a_path():
    with pytest.raises(ts.TreesmithError, match=r"\.encode\(\)"):
        ts.load(EXAMPLE.read_text())


@pytest.mark.parametrize("source", [None, 3, {"learner": {}}, np.zeros(3), xgboost.XGBRegressor])
def test_other_objects_are_rejected(source):
    with pytest.raises(ModelError, match="fitted"):
        ts.load(source)


def test_an_ensemble_is_returned_unchanged():
    ensemble = ts.load(EXAMPLE, rounds=None, missing=None)
    assert ts.load(ensemble) is ts.load(SimpleNamespace(ensemble_=ensemble)) is ensemble


def test_a_subclass_is_read_like_its_parent():
    class Mine(xgboost.XGBRanker):
        pass

    x, score = make_training_rows()
    model = Mine(n_estimators=2).fit(x, make_target("classes", score), group=[len(x)])
    assert ts.load(model).origin.estimator == "ranker"


@pytest.mark.parametrize(
    ("base", "method"),
    [
        (xgboost.XGBRegressor, "predict"),
        (xgboost.XGBClassifier, "predict_proba"),
        (xgboost.Booster, "inplace_predict"),
        (lightgbm.LGBMRegressor, "predict"),
        (lightgbm.Booster, "predict"),
        (catboost.CatBoostRegressor, "predict"),
        (catboost.CatBoostClassifier, "_predict"),
        (GradientBoostingRegressor, "predict"),
    ],
)
def test_an_overridden_prediction_method_is_rejected(base, method):
    mixin = type("Mixin", (), {method: lambda self, rows: 0})
    subclass = type("Subclass", (mixin, base), {})
    model = subclass(model_file=EXAMPLE) if base is lightgbm.Booster else subclass()
    with pytest.raises(ModelError, match=f"Mixin replaces the {method} method"):
        ts.load(model)


def test_a_prediction_method_replaced_on_the_instance_is_rejected():
    booster = lightgbm.Booster(model_file=EXAMPLE)
    booster.predict = np.expm1
    with pytest.raises(ModelError, match="attribute of this Booster replaces the predict"):
        ts.load(booster)


@pytest.mark.parametrize("error", [AttributeError, KeyError, TypeError, ValueError])
def test_an_importer_bug_is_not_reported_as_damage(monkeypatch, error):
    def raise_error(*arguments):
        raise error

    monkeypatch.setattr("treesmith.importers.lightgbm.translate_model", raise_error)
    with pytest.raises(error) as raised:
        ts.load(EXAMPLE)
    assert not isinstance(raised.value, ts.TreesmithError)


def test_reading_a_file_imports_no_training_library():
    program = f"import sys, treesmith; treesmith.load({str(EXAMPLE)!r}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"lightgbm", "xgboost", "catboost", "sklearn", "onnx"} & set(modules)


def test_classes_and_feature_names(files):
    content, _ = files["xgboost json"]
    ensemble = ts.load(content, classes=np.array(["no", "yes"]), feature_names=iter("abcd"))
    assert ensemble.label.classes == ("no", "yes")
    assert [feature.name for feature in ensemble.inputs.features] == list("abcd")
    assert ensemble.inputs.named
    assert not ts.load(content).inputs.named


@pytest.mark.parametrize(
    ("form", "options", "message"),
    [
        ("lightgbm", {"round": 1}, "no option 'round'.*are rounds"),
        *[
            ("lightgbm", {"rounds": bad}, "an integer of 1 or more")
            for bad in (0, -1, 1.5, "1", True)
        ],
        *[("lightgbm", {"classes": bad}, "labels") for bad in ("ab", [1, 1], [1, "a"], {1, 2})],
        *[("lightgbm", {"feature_names": bad}, "strings") for bad in ("abcd", [1], ["a", "a"])],
        ("lightgbm", {"classes": [1, 2, 3]}, "lists 3, but the model has 2"),
        ("lightgbm", {"feature_names": ["a"]}, "lists 1, but the model has 4"),
        ("lightgbm", {"missing": 0}, "missing does not apply to a LightGBM model"),
        ("xgboost json", {"missing": "NA"}, "must be a number"),
        ("xgboost json", {"objective": "reg:logistic"}, "objective does not apply"),
        ("xgboost json", {"base_score": 0.5}, "base_score does not apply"),
        *[("xgboost text dump", {"base_score": bad}, "finite") for bad in ([], np.nan, "1")],
        ("treesmith", {"rounds": 1}, "rounds does not apply"),
    ],
)
def test_options_are_never_ignored(files, form, options, message):
    with pytest.raises(DataError, match=message):
        ts.load(files[form][0], **options)


def test_a_regressor_takes_no_classes():
    with pytest.raises(DataError, match="not a classifier"):
        ts.load(EXAMPLE, classes=["a", "b"])
