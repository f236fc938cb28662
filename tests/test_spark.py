import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest

import treesmith as ts
from tests.support.loan_pipelines import LOANS, fit_pipeline
from treesmith.errors import DataError

EXAMPLES = Path(__file__).parents[1] / "examples"

pytestmark = pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas")


@pytest.fixture
def spark(monkeypatch):
    pytest.importorskip("pyspark", minversion="4.1")
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        pytest.skip("Spark needs Java")
    from tests.support.spark import start_local_cluster

    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
    with start_local_cluster(executor_count=2, megabytes=512) as session:
        yield session


def test_executors_match_local_predictions(spark, monkeypatch):
    """This is a single test, since starting the cluster dominates its cost."""
    import pyarrow as pa

    random = np.random.default_rng(0)
    x = pd.DataFrame(
        {
            "size.cm": np.where(random.random(600) < 0.2, np.nan, random.normal(size=600)),
            "home town": random.choice(["Oslo", "Łódź", "NA", None], 600),
            "floor": random.choice([30, 10, 20], 600),
        }
    ).astype({"home town": "category", "floor": "category"})
    y = (x["home town"].cat.codes + x["floor"].cat.codes + (x["size.cm"] > 0)) % 2
    model = lightgbm.LGBMClassifier(n_estimators=5, min_data_per_group=5, verbose=-1)
    predictor = ts.compile(model.fit(x, np.array(["no", "yes"])[y]))

    rows = x.astype({"home town": object, "floor": "Int64"})
    rows = rows.assign(id=range(600), exposure=random.normal(size=600))
    rows.loc[0, "home town"], rows.loc[1, "floor"] = "Lima", None
    frame = spark.createDataFrame(pa.table(rows[rows.columns[::-1]])).repartition(4)
    scored = ts.spark.predict(frame, model)
    scored = ts.spark.predict(scored, predictor, raw=True, labels=True, offset="exposure")
    assert scored.columns == [*frame.columns, "prediction", "raw", "label"]

    result = scored.toArrow().sort_by("id").to_pydict()
    offset = rows["exposure"].to_numpy()
    assert result["prediction"] == predictor.predict(rows).tolist()
    assert result["prediction"][2:] == model.predict_proba(x)[2:, 1].tolist()
    assert result["raw"] == predictor.predict_raw(rows, offset=offset).tolist()
    assert result["label"] == predictor.predict_label(rows, offset=offset).tolist()

    explained = ts.spark.predict(frame, model, explain=True).toArrow().sort_by("id")
    shap_names = ["shap_size.cm", "shap_home_town", "shap_floor", "expected_value"]
    assert explained.column_names == [*frame.columns, "prediction", *shap_names]
    expected = ts.compile(model, explain=True).explain(rows)
    np.testing.assert_array_equal(explained.select(shap_names).to_pandas(), expected)
    with pytest.raises(DataError, match="explain=True"):
        ts.spark.predict(frame, predictor, explain=True)

    invalid_frames = {
        "no column 'floor'": frame.drop("floor"),
        "'floor' has the type": frame.withColumn("floor", frame.floor.cast("timestamp")),
        "would replace 'prediction'": scored,
    }
    for message, invalid_frame in invalid_frames.items():
        with pytest.raises(DataError, match=message):
            ts.spark.predict(invalid_frame, predictor)

    # Spark has one null, which is NaN in `home`, and the None that training saw in `channel`.
    loans = LOANS.astype({"income": "float32", "rate": "float32"})
    loans["channel"] = loans["channel"].where(loans["channel"].notna(), None)
    table = pa.table(loans.drop(columns="note").assign(id=range(len(loans))))
    scored = ts.spark.predict(spark.createDataFrame(table), fit_pipeline("calibrated"))
    expected = fit_pipeline("calibrated").predict_proba(loans)[:, 1]
    np.testing.assert_array_equal(scored.toArrow().sort_by("id")["prediction"], expected)

    check_reasons_under_filter(spark, frame, model, rows, monkeypatch)
    check_vector_column(spark)


def check_reasons_under_filter(spark, frame, model, rows, monkeypatch):
    from pyspark.sql import functions

    scored_row_count, arrow_udf = spark.sparkContext.accumulator(0), functions.arrow_udf

    def create_counting_udf(function, return_type):
        @functools.wraps(function)
        def count_rows(*columns):
            scored_row_count.add(len(columns[0]))
            return function(*columns)

        return arrow_udf(count_rows, return_type)

    with monkeypatch.context() as patch:
        patch.setattr(functions, "arrow_udf", create_counting_udf)
        scored = ts.spark.predict(frame, model, reasons=1, output_name="risk")
    reason_names = ["risk_reason_1", "risk_reason_1_value", "risk_reason_1_shap"]
    assert scored.columns == [*frame.columns, "risk", *reason_names]
    result = scored.filter("risk > 0.5").toArrow().sort_by("id").to_pydict()
    assert scored_row_count.value == len(rows)
    is_high = ts.compile(model).predict(rows) > 0.5
    assert result["id"] == np.flatnonzero(is_high).tolist()
    reasons = [first for (first,) in ts.evaluate.explain(model, rows[is_high]).reasons(1)]
    assert result["risk_reason_1"] == [reason.feature for reason in reasons]
    assert result["risk_reason_1_shap"] == [reason.shap for reason in reasons]


def check_vector_column(spark):
    from pyspark.ml.linalg import Vectors

    matrix = np.random.default_rng(0).normal(size=(200, 3))
    model = lightgbm.LGBMRegressor(n_estimators=5, verbose=-1).fit(matrix, matrix @ [1, 2, 3])
    vectors = [Vectors.dense(1, np.nan, -1), Vectors.sparse(3, {1: 2.0})]
    frame = spark.createDataFrame(list(enumerate(vectors)), ["id", "x"]).coalesce(1)
    result = ts.spark.predict(frame, model, features="x").select("prediction").toArrow()
    expected = model.booster_.predict(np.array([vector.toArray() for vector in vectors]))
    np.testing.assert_array_equal(result["prediction"], expected)


def test_dask_example():
    pytest.importorskip("dask.dataframe")
    command = [sys.executable, EXAMPLES / "dask_partitions.py"]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    scored = pl.read_csv(output)
    model = lightgbm.Booster(model_file=EXAMPLES / "diabetes" / "model.txt")
    patients = pd.read_csv(EXAMPLES / "diabetes" / "patients.csv")
    np.testing.assert_array_equal(scored["prediction"], model.predict(patients))
