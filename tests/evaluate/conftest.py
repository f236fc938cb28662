from types import SimpleNamespace

import lightgbm
import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def loans():
    """`twin` is strongly correlated with `income`; `noise` and `flat` are uninformative."""
    random = np.random.default_rng(0)
    income, noise, jitter = random.normal(size=(3, 2000))
    home = pd.Categorical(random.choice(["own", "rent", "other"], 2000))
    x = pd.DataFrame({"income": income, "home": home, "noise": noise, "flat": 1.0})
    x["twin"] = -income + jitter / 20
    y = np.where(income + 1.5 * (home == "own") + random.logistic(size=2000) > 0, "good", "bad")
    model = lightgbm.LGBMClassifier(n_estimators=40, num_leaves=15, verbose=-1)
    model.fit(x[:1000], y[:1000])
    return SimpleNamespace(model=model, x=x[1000:], y=y[1000:], training=(x[:1000], y[:1000]))
