"""Train the bundled model: LightGBM on the diabetes data of Efron, Hastie, Johnstone and
Tibshirani (2004), as scikit-learn ships it."""

from pathlib import Path

import lightgbm
from sklearn.datasets import load_diabetes

HERE = Path(__file__).parent
HELD_OUT = 10

patients, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
settings = {"num_leaves": 8, "learning_rate": 0.08, "deterministic": True, "verbose": -1}
data = lightgbm.Dataset(patients[HELD_OUT:], progression[HELD_OUT:])
lightgbm.train(settings, data, num_boost_round=40).save_model(HERE / "model.txt")
patients[:HELD_OUT].to_csv(HERE / "patients.csv", index=False)
