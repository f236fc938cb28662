"""A folded pipeline takes its raw columns, in every container, as the fitted pipeline does."""

import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer, StandardScaler
from xgboost import XGBRegressor

import treesmith as ts
from tests.support.converters import assert_converts, create_converter, hash_texts
from tests.support.loan_pipelines import LOANS, RECORDS, RISK, compile_pipeline, fit_pipeline
from treesmith.errors import DataError
from treesmith.io import read_rows
from treesmith.model.signature import Feature, Inputs
from treesmith.runtime.inputs import CellError

pytestmark = pytest.mark.filterwarnings("ignore:Found unknown categories")

WEB_LOANS = LOANS.assign(channel=pd.Series("web", LOANS.index, object))
"""Their only null in a category is `home`'s NaN, which every container can hold."""
NUMBERS = LOANS[["income", "rate"]]
FLOAT32 = {"income": "float32", "rate": "float32"}


@pytest.fixture(autouse=True)
def use_short_chunks(monkeypatch):
    monkeypatch.setattr("treesmith.runtime.inputs.converter.CHUNK_ROWS", 50)


def get_outcome(method, x):
    try:
        return method(x).tolist()
    except CellError as error:
        return error.row, error.column


def list_input_forms(frame, predictor, directory):
    yield from (frame, frame.iloc[:, ::-1], frame.drop(columns="note"), frame.astype(object))
    yield from (frame.astype({"home": "category", "channel": "str"}), frame.assign(note=pd.NaT))
    yield from (frame.to_numpy(), frame.to_numpy().tolist(), frame.to_records(index=False))
    yield from (frame.to_dict("list"), frame.to_dict("records"), list(frame.itertuples()))
    if len(frame) == 1:
        record = frame.iloc[0].to_dict()
        yield from (frame.iloc[0], record, record | {"note": [1, 2]}, next(frame.itertuples()))
        yield {key: value if value == value else None for key, value in record.items()}
    table = pl.from_pandas(frame.astype({"home": "str"}))
    if not table["home"].has_nulls():
        yield from (table, table.to_arrow())
    for name, columns in ("csv", table), ("ndjson", table.drop("note")), ("parquet", table):
        getattr(columns, f"write_{name}")(path := directory / name)
        yield read_rows(path, predictor.signature.inputs).features


@pytest.mark.parametrize(
    "cell",
    [True, 2**70, 10**400, "1.5", "x", Decimal(2), np.timedelta64(1, "ns"), 1j, pd.NA, b"own"],
    ids=type,
)
@pytest.mark.parametrize("column", ["rate", "home"])
def test_one_dict_agrees_with_a_batch_for_unusual_cells(column, cell):
    predict, record = compile_pipeline("ignore").predict, LOANS.iloc[0].to_dict() | {column: cell}
    single = get_outcome(predict, record)
    assert get_outcome(predict, [record] * 2) == (single if single == (0, column) else single * 2)


@pytest.mark.parametrize("name", ["ignore", "error", "calibrated"])
def test_every_form_and_batch_size_agrees_with_the_pipeline(name, tmp_path):
    pipeline, predictor = fit_pipeline(name), compile_pipeline(name)
    random = np.random.default_rng(0)
    anomalies = [("home", "boat"), ("home", np.nan), ("term", 24), ("income", np.nan)]
    for column, value in anomalies:
        frame = WEB_LOANS.sample(random.choice([2, 9, 70]), random_state=random, ignore_index=True)
        frame.loc[row := random.integers(len(frame)), column] = value
        for rows, row_index in (frame, row), (frame[row : row + 1], 0):
            try:
                is_classifier = name == "calibrated"
                scores = (
                    pipeline.predict_proba(rows)[:, 1] if is_classifier else pipeline.predict(rows)
                )
                expected = scores.tolist()
            except ValueError:
                expected = row_index, column
            for x in list_input_forms(rows, predictor, tmp_path):
                assert get_outcome(predictor.predict, x) == expected, x


@pytest.mark.parametrize("row_count", [1, 7, 300])
def test_none_differs_from_nan_where_the_pipeline_distinguishes_them(row_count):
    pipeline, predictor = fit_pipeline("ignore"), compile_pipeline("ignore")
    frame = LOANS[:row_count].copy()
    frame.loc[0, ["home", "channel"]] = None
    imputed = frame.assign(home=frame["home"].where(frame["home"].notna(), np.nan))
    assert pipeline.predict(frame)[0] != pipeline.predict(imputed)[0]
    for x in frame, frame.to_numpy():
        assert_array_equal(predictor.predict(x), pipeline.predict(frame))
    table = pl.from_pandas(frame, schema_overrides={"home": pl.String, "channel": pl.String})
    for x in table, table.to_arrow():
        assert_array_equal(predictor.predict(x), pipeline.predict(table))
    # A record's None is missing, except in `channel`, where training saw None.
    records = frame.to_dict("records")
    for x in frame.to_dict("list"), records, records[0] if row_count == 1 else records:
        assert_array_equal(predictor.predict(x), pipeline.predict(imputed))
    with pytest.raises(CellError, match=r"row 0 .*'home'.*is None"):
        compile_pipeline("error").predict(frame)


def test_unseen_category_overrides_handle_unknown():
    def predict(name, policy, home):
        return get_outcome(compile_pipeline(name, policy).predict, LOANS[:1].assign(home=home))

    assert predict("ignore", None, " own") == predict("ignore", None, "own")
    assert predict("ignore", "library", " own") == predict("ignore", None, "boat")
    with pytest.raises(DataError, match="refuses unseen numbers in 'term'"):
        predict("error", "missing", "boat")
    for name, policy, home in ("error", None, " own"), ("ignore", "error", "boat"):
        assert predict(name, policy, home) == (0, "home")


@pytest.mark.parametrize("row_count", [1, 20, 300])
def test_float32_follows_the_pipeline(row_count, tmp_path):
    pipeline, predictor = fit_pipeline("ignore"), compile_pipeline("ignore")
    frame = WEB_LOANS.fillna({"home": "own"}).astype(FLOAT32)
    widened = frame.astype(dict.fromkeys(FLOAT32, float))
    differs = pipeline.predict(frame) != pipeline.predict(widened)
    assert differs.any()
    rows = np.argsort(~differs)[:row_count]
    frame, widened = frame.iloc[rows], widened.iloc[rows]
    mixes = [frame.astype({"rate": dtype}) for dtype in ("float64", "Float32", "int16", "int32")]
    table = pl.from_pandas(frame)
    for x in frame, *mixes, table:
        assert_array_equal(predictor.predict(x), pipeline.predict(x))
    table.write_parquet(path := tmp_path / "rows.parquet")
    file_rows = read_rows(path, predictor.signature.inputs).features
    for x in frame.to_records(index=False), table.to_dict(), file_rows, file_rows[:row_count]:
        assert_array_equal(predictor.predict(x), pipeline.predict(frame))
    assert_array_equal(predictor.predict(frame.to_dict("records")), pipeline.predict(widened))


def test_matrices_keep_their_dtype_and_their_bounds():
    steps = SimpleImputer(), PowerTransformer("box-cox")
    matrix = NUMBERS.abs().to_numpy() + 1
    pipeline = make_pipeline(*steps, XGBRegressor(n_estimators=9, n_jobs=1)).fit(matrix, RISK)
    predictor, narrow = ts.compile(pipeline), matrix.astype(np.float32)
    for x in matrix, narrow, list(narrow), pd.DataFrame(narrow[:9]), narrow.astype(object):
        assert_array_equal(predictor.predict(x), pipeline.predict(x))
    with pytest.raises(CellError, match=r"row 1 .*-1.0 is outside the range"):
        predictor.predict(np.array([[1.0, 1], [1, -1]]))
    for x, message in (matrix.astype(np.float16), "float16"), (sparse.csr_array(matrix), "sparse"):
        with pytest.raises(DataError, match=message):
            predictor.predict(x)


def test_a_column_in_steps_of_different_dtypes_is_refused():
    scalers = (StandardScaler(), ["income"]), (StandardScaler(), ["income", "rate"])
    pipeline = make_pipeline(make_column_transformer(*scalers), XGBRegressor(n_estimators=3))
    with pytest.raises(DataError, match="'income' in float32 in one step"):
        ts.compile(pipeline.fit(NUMBERS, RISK)).predict(NUMBERS.astype({"income": "float32"}))


def test_a_vectorizer_takes_records_with_absent_keys(tmp_path):
    pipeline, predictor = fit_pipeline("vectorizer"), compile_pipeline("vectorizer")
    records = [*RECORDS[:60], {"home": "boat", "Rate": 2.0, "other": 1}, {}, {"income": None}]
    expected = pipeline.predict(records)
    assert_array_equal(predictor.predict(records), expected)
    assert_array_equal(np.concatenate(list(map(predictor.predict, records))), expected)
    records = [{"rate": 1.5}, {"rate": 1.5, "income": None}, {"home": "own", "income": 3}]
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, records)))
    rows = read_rows(path, predictor.signature.inputs).features
    assert_array_equal(predictor.predict(rows), pipeline.predict(records))
    for record, message in ({"home=own": 1}, "separator"), ({"rate": "2"}, "is text"):
        with pytest.raises(DataError, match=message):
            predictor.predict(record)


def test_an_imputed_hashed_feature_takes_missing_values(tmp_path):
    city = Feature("city", "hashed", missing_text="Oslo")
    expected = hash_texts("Oslo", "Rome", "Oslo")[:, None]
    assert_converts(create_converter(city), {"city": [None, "Rome", np.nan]}, expected)
    (path := tmp_path / "rows.csv").write_text("city,id\n,1\nRome,2\nNA,3\n")
    rows = read_rows(path, Inputs((city,), True, "float64")).features
    assert_converts(create_converter(city), rows, expected)


def test_a_code_out_of_range_is_located():
    with pytest.raises(CellError, match=r"row 0 .*'home': 99.0 is not a category code"):
        compile_pipeline("ignore").predict(np.array([1.0, 1, 0, 99, 0, 12]))


def test_a_composite_refuses_an_offset():
    predictor = compile_pipeline("calibrated")
    assert predictor.predict(RECORDS[0] | {"channel": "web"}).dtype == predictor.signature.precision
    with pytest.raises(DataError, match="offset"):
        predictor.predict(LOANS, offset=0)
