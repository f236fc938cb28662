"""Held-out quality compared with LightGBM and CatBoost at equal settings, on six public tasks.

python -m benchmarks.training_quality [TASK...]
"""

import sys

from tests.support import training_tasks as tasks


def main(names: list[str]) -> None:
    print("| Task | Metric | Leaf-wise | LightGBM | Oblivious | CatBoost |")
    print("|---|---|---|---|---|---|")
    trainers = tasks.fit_leafwise, tasks.fit_lightgbm, tasks.fit_oblivious, tasks.fit_catboost
    for name in names or tasks.TASKS:
        task = tasks.TASKS[name]()
        results = [task.score_model(fit_model(task)) for fit_model in trainers]
        cells = [name, results[0][0], *(f"{score:.4g}" for _, score in results)]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
