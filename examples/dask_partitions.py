"""Predict a Dask DataFrame on worker processes, one partition at a time."""

from pathlib import Path

import dask.dataframe as dd
import pandas as pd

import treesmith as ts

DIABETES = Path(__file__).parent / "diabetes"


def with_prediction(partition: pd.DataFrame, predictor: ts.Predictor) -> pd.DataFrame:
    # Dask already runs a task on every core.
    return partition.assign(prediction=predictor.predict(partition, threads=1))


def main() -> None:
    predictor = ts.compile(DIABETES / "model.txt")
    patients = dd.from_pandas(pd.read_csv(DIABETES / "patients.csv"), npartitions=2)
    # Predicting no rows tells Dask the result's columns. The predictor pickles with its library.
    columns = with_prediction(patients.head(0), predictor)
    scored = patients.map_partitions(with_prediction, predictor, meta=columns)
    print(scored.compute(scheduler="processes").to_csv(index=False), end="")


if __name__ == "__main__":
    main()
