"""Six public training tasks, and trainers with equal settings in three libraries."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import log_loss, mean_squared_error, ndcg_score, roc_auc_score
from sklearn.preprocessing import OneHotEncoder

from tests.support import public_data
from treesmith import train
from treesmith.model.arrays import Array, compute_offsets

ROUNDS = 200
LEARNING_RATE = 0.1
DEPTH = 6
L2 = 3.0


@dataclass(frozen=True)
class Task:
    kind: str
    """Classifier, Regressor or Ranker."""
    x: Any
    y: Array
    test_x: Any
    test_y: Array
    group: Array | None = None
    test_group: Array | None = None

    def fit(self, model: Any) -> Any:
        return model.fit(self.x, self.y, **({} if self.group is None else {"group": self.group}))

    def score_model(self, model: Any) -> tuple[str, float]:
        if self.kind == "Classifier":
            probabilities = model.predict_proba(self.test_x)
            if probabilities.shape[1] == 2:
                return "AUC", roc_auc_score(self.test_y, probabilities[:, 1])
            return "log loss", log_loss(self.test_y, probabilities)
        scores = model.predict(self.test_x)
        if self.test_group is None:
            return "squared error", mean_squared_error(self.test_y, scores)
        ends = compute_offsets(self.test_group)[1:-1]
        queries = zip(np.split(2**self.test_y - 1, ends), np.split(scores, ends), strict=True)
        return "NDCG@10", np.mean(
            [ndcg_score([gain], [query_scores], k=10) for gain, query_scores in queries]
        )


def split_task(kind: str, x: Any, y: Array, row_count: int = 150_000) -> Task:
    """Hold out a third of the first `row_count` rows, which are already shuffled."""
    row_count = min(row_count, len(y))
    return Task(
        kind,
        x[row_count // 3 : row_count],
        y[row_count // 3 : row_count],
        x[: row_count // 3],
        y[: row_count // 3],
    )


def load_categorical_task() -> Task:
    table, late = public_data.load_flights_table()
    return split_task(
        "Classifier", table.astype(dict.fromkeys(public_data.FLIGHT_CATEGORIES, "category")), late
    )


def load_sparse_task() -> Task:
    """Load students' ratings of lecturers at ETH Zurich, one-hot encoded in 4,126 columns."""
    table = public_data.load_public_table("lme4", "InstEval").sample(frac=1, random_state=0)
    x = OneHotEncoder().fit_transform(table.drop(columns="y"))
    return split_task("Classifier", x, (table["y"] > 3).to_numpy(int))


def load_ranking_task() -> Task:
    """Load MovieLens ratings with one query per user. A third of the users are held out."""
    table = public_data.load_public_table("dslabs", "movielens").sample(frac=1, random_state=0)
    table = table.sort_values("userId", kind="stable")
    is_test = (table["userId"] % 3 == 0).to_numpy()
    x = table["genres"].str.get_dummies().assign(year=table["year"], film=table["movieId"])
    x = x.assign(viewers=table["movieId"].map(table["movieId"].value_counts())).to_numpy(float)
    y = np.maximum(table["rating"].to_numpy() - 1, 0).astype(int)
    sizes = [table[rows].groupby("userId").size().to_numpy() for rows in (~is_test, is_test)]
    return Task("Ranker", x[~is_test], y[~is_test], x[is_test], y[is_test], *sizes)


TASKS: dict[str, Callable[[], Task]] = {
    "binary": lambda: split_task("Classifier", *public_data.load_flights()),
    "multiclass": lambda: split_task("Classifier", *public_data.load_diamonds("cut")),
    "regression": lambda: split_task("Regressor", *public_data.load_diamonds("price")),
    "ranking": load_ranking_task,
    "categorical": load_categorical_task,
    "sparse": load_sparse_task,
}


def fit_leafwise(task: Task, **settings: Any) -> Any:
    kind = getattr(train, f"GradientBoosting{task.kind}")
    return task.fit(kind(n_estimators=ROUNDS, learning_rate=LEARNING_RATE, n_jobs=1, **settings))


def fit_oblivious(task: Task, **settings: Any) -> Any:
    shape = {"growth": "oblivious", "max_depth": DEPTH, "min_child_samples": 1}
    return fit_leafwise(task, reg_lambda=L2, **shape, **settings)


def fit_lightgbm(task: Task, **settings: Any) -> Any:
    import lightgbm

    kind = getattr(lightgbm, f"LGBM{task.kind}")
    return task.fit(
        kind(n_estimators=ROUNDS, learning_rate=LEARNING_RATE, n_jobs=1, verbose=-1, **settings)
    )


def fit_catboost(task: Task, **settings: Any) -> Any:
    """Fit without sampling, score noise or feature combinations, with one Newton step per leaf."""
    import catboost

    settings |= {
        "iterations": ROUNDS,
        "learning_rate": LEARNING_RATE,
        "depth": DEPTH,
        "l2_leaf_reg": L2,
    }
    settings |= {"bootstrap_type": "No", "random_strength": 0, "max_ctr_complexity": 1}
    settings |= {"leaf_estimation_iterations": 1, "leaf_estimation_method": "Newton"}
    settings |= {"thread_count": 1, "verbose": False, "allow_writing_files": False}
    kind = getattr(catboost, f"CatBoost{task.kind}")
    if task.group is not None:
        queries = np.repeat(np.arange(len(task.group)), task.group)
        model = kind(loss_function="LambdaMart:metric=NDCG;type=Exp", **settings)
        return model.fit(task.x, task.y, group_id=queries)
    names = public_data.FLIGHT_CATEGORIES if hasattr(task.x, "columns") else None
    return kind(cat_features=names, **settings).fit(task.x, task.y)
