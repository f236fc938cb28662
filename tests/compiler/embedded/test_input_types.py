"""The choice and validation of a row's C type."""

import lightgbm
import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

import treesmith as ts
from treesmith.exporters.edge import flash_bytes

RANDOM = np.random.default_rng(0)
UNIFORM = RANDOM.random(800)


def fit_lightgbm(*columns, **settings):
    model = lightgbm.LGBMRegressor(n_estimators=4, verbose=-1, **settings)
    return model.fit(np.column_stack(columns), sum(np.argsort(np.argsort(x)) for x in columns))


@pytest.mark.parametrize(
    ("column", "leaf_count", "expected"),
    [
        (1.7e9 + np.arange(800.0), 31, "float64"),
        (1.7e9 + np.arange(800.0), 2, "float64"),
        (1 + UNIFORM * 1e-6, 31, "float64"),
        ((59 + UNIFORM).round(6), 31, "float64"),
        ((100 * UNIFORM).round(2), 31, "float32"),
        (UNIFORM, 31, "float32"),
        ((1e9 + 1e5 * UNIFORM).astype("float32"), 31, "float32"),
    ],
)
def test_the_default_type_resolves_the_training_data(column, leaf_count, expected, tmp_path):
    model = fit_lightgbm(column, num_leaves=leaf_count)
    report = ts.export_c(model, tmp_path)
    assert report.input_type == expected
    assert report.flash == flash_bytes(ts.load(model))
    rows = column[:, None]
    np.testing.assert_array_equal(model.predict(rows.astype(expected)), model.predict(rows))


def test_constant_time_demands_a_type_where_float32_would_not_do(tmp_path):
    with pytest.raises(ts.TreesmithError, match="choose an --input-type"):
        ts.export_c(fit_lightgbm(1.7e9 + np.arange(800.0)), tmp_path, constant_time=True)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ([UNIFORM], "fractions"),
        ([UNIFORM / 5 - 0.1], "fractions"),
        ([UNIFORM, RANDOM.integers(99, size=800)], "fractions"),
        ([UNIFORM * 1e4 + 4e4], r"outside the range -32768\.\.32767"),
    ],
)
def test_an_integer_type_that_cannot_resolve_thresholds_is_refused(columns, cause, tmp_path):
    with pytest.raises(ts.TreesmithError, match=cause):
        ts.export_c(fit_lightgbm(*columns), tmp_path, input_type="int16")
    assert not list(tmp_path.iterdir())


def test_binary_features_fit_an_integer_type():
    flags, counts = RANDOM.integers(2, size=800), RANDOM.integers(99, size=800)
    for model in (
        fit_lightgbm(flags),
        RandomForestRegressor(2).fit(flags[:, None], flags),
        ExtraTreesRegressor(2).fit(np.column_stack([flags, counts]), flags + counts / 50),
    ):
        assert flash_bytes(ts.load(model), input_type="uint8") > 0


def test_a_misspelled_option_is_named(tmp_path):
    model = fit_lightgbm(UNIFORM)
    with pytest.raises(ts.TreesmithError, match="'intger' is unknown"):
        ts.export_c(model, tmp_path, intger=True)
    with pytest.raises(ts.TreesmithError, match="'unrol' is unknown"):
        flash_bytes(ts.load(model), unrol=True)
