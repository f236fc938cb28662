"""`treesmith.polars` and `treesmith.duckdb`, compared with Predictor and the source libraries."""

import pickle
from functools import cache

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost
from numpy.testing import assert_array_equal

import treesmith as ts
from tests.support.loan_pipelines import LOANS, RECORDS, compile_pipeline, fit_pipeline
from treesmith.errors import DataError
from treesmith.queries import QueryScorer

ROW_COUNT = 5000  # More than two of DuckDB's chunks.
SIZE, TOWN, FLOOR = "^size.*$", "Home Town", "floor'); DROP TABLE t; --"
RANDOM = np.random.default_rng(0)
HOMES = pl.DataFrame(
    {
        SIZE: pl.Series(RANDOM.normal(size=ROW_COUNT), dtype=pl.Float32).scatter([1, 2500], None),
        TOWN: RANDOM.choice(["Oslo", "Łódź", "NA", None], ROW_COUNT).tolist(),
        FLOOR: pl.Series(RANDOM.integers(0, 9, ROW_COUNT)).scatter([2, 4999], None),
        "exposure": RANDOM.normal(size=ROW_COUNT),
        "day": pl.Series(range(ROW_COUNT)).cast(pl.Date),
    }
)
MATRIX = RANDOM.normal(size=(300, 3))
MATRIX[::7, 1] = np.nan


@cache
def compile_homes(class_count=2):
    x = HOMES.to_pandas()[[SIZE, TOWN, FLOOR]].astype({TOWN: "category"})
    y = (x[TOWN].cat.codes + (x[FLOOR] > 4) + (x[SIZE] > 0)) % class_count
    model = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1)
    return ts.compile(model.fit(x, np.array(["a", 'b "c"', "d"])[y]), explain=True)


@cache
def compile_unnamed():
    model = xgboost.XGBRegressor(n_estimators=5)
    return ts.compile(model.fit(MATRIX, np.nansum(MATRIX * [1, 2, 3], axis=1)))


@pytest.fixture
def connection():
    duckdb = pytest.importorskip("duckdb")
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        yield connection


@pytest.fixture(params=["in-memory", "streaming", "duckdb"])
def run_query(request):
    """Return a function that scores a Polars frame in one engine, and returns a Series."""

    def run_polars(frame, model, **options):
        query = frame.lazy().select(ts.polars.predict(model, **options))
        result = query.collect(engine=request.param)
        assert result.schema == query.collect_schema()
        return result.to_series()

    def run_duckdb(frame, model, **options):
        import duckdb

        ts.duckdb.register(connection, model, "score", **options)
        try:
            connection.register("t", frame.to_arrow())
            return connection.sql("SELECT score(t) FROM t").pl().to_series()
        except duckdb.Error as error:
            raise DataError(str(error)) from error
        finally:
            connection.remove_function("score")

    if request.param != "duckdb":
        return run_polars
    connection = request.getfixturevalue("connection")
    return run_duckdb


def test_predictions_match_predictor(run_query):
    predictor = compile_homes()
    expected = predictor.predict(HOMES)
    assert_array_equal(run_query(HOMES, predictor), expected, strict=True)
    renamed = HOMES.rename({TOWN: " HOME  town"})
    assert_array_equal(
        run_query(renamed[renamed.columns[:0:-1]].hstack([HOMES[SIZE]]), predictor), expected
    )
    categorical = HOMES.with_columns(HOMES[TOWN].cast(pl.Categorical))
    assert_array_equal(run_query(categorical, predictor), expected)
    assert run_query(HOMES.clear(), predictor).to_list() == []


def test_several_results_form_a_struct(run_query):
    predictor, offset = compile_homes(), HOMES["exposure"].to_numpy()
    options = {"raw": True, "labels": True, "offset": "exposure"}
    result = run_query(HOMES, predictor, **options).struct.unnest()
    assert result.columns == ["raw", "label"]
    assert_array_equal(result["raw"], predictor.predict_raw(HOMES, offset=offset))
    assert result["label"].to_list() == predictor.predict_label(HOMES, offset=offset).tolist()

    result = run_query(HOMES, compile_homes(3), labels=True, output_name="p").struct.unnest()
    assert result.columns == ["p_a", 'p_b "c"', "p_d", "p_label"]
    assert_array_equal(result[:, :3], compile_homes(3).predict(HOMES))


@pytest.mark.parametrize(("class_count", "direction"), [(2, "up"), (3, "any")])
def test_reasons_match_explanations(run_query, class_count, direction):
    predictor, rows = compile_homes(class_count), HOMES.head(200)
    result = run_query(rows, predictor, reasons=2, direction=direction, explain=True)
    expected = ts.evaluate.explain(predictor, rows).reasons(2, direction)
    for row, reasons in zip(result, expected, strict=True):
        actual = [[row[f"reason_{rank}{end}"] for end in ("", "_value", "_shap")] for rank in "12"]
        assert actual[len(reasons) :] == [[None] * 3] * (2 - len(reasons))
        for (feature, text, shap), reason in zip(actual, reasons, strict=False):
            assert (feature, shap) == (reason.feature, reason.shap)
            if isinstance(reason.value, float):
                assert np.float32(text) == np.float32(reason.value)
            else:
                assert text == reason.value
    shap = result.struct.unnest().select(pl.selectors.starts_with("shap_", "expected_value"))
    assert_array_equal(shap, predictor.explain(rows).reshape(len(rows), -1))


def test_leaves(run_query):
    predictor = compile_homes()
    result = run_query(HOMES, predictor, leaves=True).struct.unnest()
    assert_array_equal(result["prediction"], predictor.predict(HOMES))
    assert_array_equal(result.drop("prediction"), predictor.predict_leaves(HOMES))


def test_model_without_names(run_query):
    predictor, frame = compile_unnamed(), pl.DataFrame(MATRIX, ["c", "b", "a"], nan_to_null=True)
    expected = predictor.predict(MATRIX)
    assert_array_equal(run_query(frame, predictor), expected, strict=True)
    shifted = run_query(frame.select(pl.lit(2).alias("base"), pl.all()), predictor, offset="base")
    assert_array_equal(shifted, predictor.predict(MATRIX, offset=2))
    with pytest.raises(DataError, match="exactly 3 columns"):
        run_query(frame.with_row_index(), predictor)


def test_vector_column(run_query):
    predictor = compile_unnamed()
    expected = predictor.predict(MATRIX).tolist()
    assert run_query(pl.DataFrame({"v": MATRIX}), predictor).to_list() == expected
    lists = [None, *pl.DataFrame(MATRIX).fill_nan(None).rows(), None]
    frame = pl.DataFrame({"v": lists}, {"v": pl.List(pl.Float64)})
    assert run_query(frame, predictor).to_list() == [None, *expected, None]
    assert run_query(frame.head(1), predictor).to_list() == [None]
    with pytest.raises(DataError, match=r"a vector has [24] elements"):
        run_query(pl.DataFrame({"v": [[1.0, 2.0], [1.0, 2.0, 3.0, 4.0]]}), predictor)
    with pytest.raises(DataError, match="'v' has the type"):
        run_query(pl.DataFrame({"v": [["1", "2", "3"]]}), predictor)


def test_batch_of_unseen_catboost_categories_is_scored(run_query):
    towns = RANDOM.integers(0, 20, 400)
    x = pd.DataFrame({"town": [f"town {town}" for town in towns], "zone": towns + 100})
    model = catboost.CatBoostRegressor(
        10, cat_features=["town", "zone"], verbose=0, allow_writing_files=False, thread_count=1
    ).fit(x, towns % 3)
    unseen = pd.DataFrame({"town": [f"new {row}" for row in range(99)], "zone": range(500, 599)})
    predictor = ts.compile(model)
    with pytest.raises(DataError, match="knows none of the values"):
        predictor.predict(unseen)
    assert_array_equal(run_query(pl.from_pandas(unseen), predictor), model.predict(unseen))


def test_errors_name_the_column(run_query):
    predictor = compile_homes()
    invalid_frames = {
        "no column 'Home_Town'": HOMES.drop(TOWN),
        "the data has no column": HOMES.select("day"),
        "column 'Home_Town': 'OSLO' differs": HOMES.with_columns(pl.lit("OSLO").alias(TOWN)),
        "has the type": HOMES.with_columns(HOMES["day"].alias(FLOOR)),
        "2 columns for 'Home_Town'": HOMES.drop(TOWN).with_columns(
            HOMES[TOWN].alias("home town"), HOMES[TOWN].alias("home_town")
        ),
    }
    for message, frame in invalid_frames.items():
        with pytest.raises(DataError, match=message):
            run_query(frame, predictor)
    with pytest.raises(DataError, match="column 'exposure': the offset is missing"):
        run_query(HOMES.with_columns(exposure=None), predictor, offset="exposure")
    with pytest.raises(DataError, match="'exposure' is not numeric"):
        run_query(HOMES.with_columns(exposure=pl.lit("a")), predictor, offset="exposure")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reasons": True}, "reasons is True"),
        ({"reasons": 1}, "not built to explain"),
        ({"direction": "up"}, "also give reasons"),
        ({"labels": True}, "not a classifier"),
        ({"output_name": ""}, "output_name is ''"),
        ({"offset": ["a", "b"]}, "one offset column"),
    ],
)
def test_invalid_options(options, message):
    with pytest.raises(DataError, match=message):
        ts.polars.predict(compile_unnamed(), **options)


@pytest.mark.parametrize("batch_rows", [1, 7, 40])
def test_results_do_not_depend_on_batch_size(batch_rows):
    scorer = QueryScorer.open(compile_homes(3), labels=True, reasons=3)

    def score_frame(frame):
        return pl.DataFrame(dict(zip(scorer.names, scorer.score_columns(frame), strict=True)))

    batches = map(score_frame, HOMES.head(80).iter_slices(batch_rows))
    actual, expected = pl.concat(batches), score_frame(HOMES).head(80)
    shap = pl.selectors.ends_with("_shap")  # The SHAP kernel's rounding depends on the row count.
    assert actual.drop(shap).equals(expected.drop(shap))
    np.testing.assert_allclose(actual.select(shap), expected.select(shap), rtol=0, atol=1e-12)


@pytest.fixture
def scored_row_counts(monkeypatch):
    """The row count of each batch that is scored."""
    row_counts, score_rows = [], QueryScorer._score_rows

    def count_rows(*arguments):
        results = score_rows(*arguments)
        row_counts.append(len(results[0]))
        return results

    monkeypatch.setattr(QueryScorer, "_score_rows", count_rows)
    return row_counts


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_polars_query(engine, scored_row_counts, tmp_path):
    predictor = compile_homes()
    score = ts.polars.predict(predictor)
    expected = HOMES.with_columns(prediction=predictor.predict(HOMES))
    HOMES.write_parquet(tmp_path / "homes.parquet", row_group_size=700)
    homes = pl.scan_parquet(tmp_path / "homes.parquet")
    assert "3/5 COLUMNS" in homes.select(score).explain()

    is_high = pl.col("prediction") > 0.5
    result = homes.with_columns(score).filter(is_high).collect(engine=engine)
    assert result.equals(expected.filter(is_high))
    assert sum(scored_row_counts) == ROW_COUNT
    assert homes.filter(score > 0.5).collect(engine=engine).equals(result.drop("prediction"))

    maxima = homes.group_by(TOWN).agg(score.max()).sort(TOWN).collect(engine=engine)
    assert maxima.equals(expected.group_by(TOWN).agg(pl.max("prediction")).sort(TOWN))
    restored = pickle.loads(pickle.dumps(score))
    assert HOMES.with_columns(restored).equals(expected)


def test_polars_features_argument():
    predictor, frame = compile_unnamed(), pl.DataFrame(MATRIX, ["c", "*", "a"])
    expected = predictor.predict(MATRIX)
    grouped = frame.group_by("c", maintain_order=True).agg(ts.polars.predict(predictor).first())
    assert_array_equal(grouped["prediction"], expected)
    frame = frame.with_row_index()
    score = ts.polars.predict(predictor, ["a", "*", pl.col("c") * 2], offset="a")
    expected = predictor.predict(MATRIX[:, ::-1] * [1, 1, 2], offset=MATRIX[:, 2])
    assert_array_equal(frame.select(score).to_series(), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pipelines(connection, dtype):
    loans = LOANS.astype({"income": dtype, "rate": dtype})
    loans["channel"] = loans["channel"].where(loans["channel"].notna(), None)
    table, pipeline = pa.table(loans.drop(columns="note")), fit_pipeline("calibrated")
    predictor = compile_pipeline("calibrated")

    # A SQL null is NaN in `home`, and the None that training saw in `channel`.
    ts.duckdb.register(connection, predictor, "score")
    result = connection.from_arrow(table).query("t", "SELECT score(t) FROM t").pl().to_series()
    assert_array_equal(result, pipeline.predict_proba(loans)[:, 1])

    frame = pl.from_arrow(table)
    result = frame.select(ts.polars.predict(predictor)).to_series()
    assert_array_equal(result, predictor.predict(frame))


def test_dict_vectorizer(run_query):
    records = [record for record in RECORDS if len(record) == 5]
    frame, predictor = pl.DataFrame(records).rename(str.upper), compile_pipeline("vectorizer")
    with pytest.raises(DataError, match="no column 'home'"):
        run_query(frame.drop("HOME"), predictor)
    result = run_query(frame, predictor)
    assert_array_equal(result, fit_pipeline("vectorizer").predict(records))


def test_duckdb_arguments(connection, scored_row_counts):
    predictor = compile_homes()
    expected = predictor.predict(HOMES)
    ts.duckdb.register(connection, predictor, 'a "name"; --')
    table = HOMES.rename({SIZE: "size", TOWN: "town", FLOOR: "floor"}).with_row_index("id")
    connection.from_arrow(table.to_arrow()).create("t")
    connection.sql("CREATE TYPE towns AS ENUM ('unused', 'NA', 'Oslo', 'Łódź')")

    def select_scores(arguments, condition="true"):
        scores = f'SELECT id, "a ""name""; --"({arguments}) AS score FROM t'
        query = f"SELECT score FROM ({scores}) WHERE {condition} ORDER BY id"
        return connection.sql(query).pl().to_series().to_list()

    assert select_scores("size, town, floor", "score > 0.5") == expected[expected > 0.5].tolist()
    assert sum(scored_row_counts) == ROW_COUNT
    assert select_scores("size::DOUBLE, town::towns, floor::DECIMAL(9, 2)") == expected.tolist()
    assert select_scores("NULL, NULL, NULL") == predictor.predict([[np.nan] * 3]).tolist() * len(
        table
    )

    names = [feature.name for feature in predictor.signature.inputs.features]
    struct = f'{{"{names[2]}": floor, "{names[0]}": size, "{names[1]}": town}}'
    scores = select_scores(f"CASE WHEN id > 2100 AND id % 2 THEN {struct} END")
    assert scores == [score if id > 2100 and id % 2 else None for id, score in enumerate(expected)]
    with pytest.raises(Exception, match="got 2 arguments"):
        select_scores("size, town")


def test_duckdb_list_argument(connection):
    ts.duckdb.register(connection, compile_unnamed(), "score", offset="base")
    result = connection.execute(
        "SELECT score([0.1, NULL, 2], 3), score(0.1, NULL, 2, 3)"
    ).fetchone()
    expected = compile_unnamed().predict([[0.1, np.nan, 2]], offset=3).item()
    assert result == (expected, expected)


def test_duckdb_names_that_collide(connection):
    with pytest.raises(DataError, match="already has a function 'ABS'"):
        ts.duckdb.register(connection, compile_unnamed(), "ABS")
    model = lightgbm.LGBMClassifier(n_estimators=1, verbose=-1).fit(MATRIX, ["a", "A", "b"] * 100)
    with pytest.raises(DataError, match="differ only in letter case"):
        ts.duckdb.register(connection, model, "score")
