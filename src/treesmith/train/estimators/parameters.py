"""Constraints on the estimators' parameters."""

import difflib
import math
from collections.abc import Collection, Iterable, Mapping
from numbers import Integral

import numpy as np

from treesmith.datasets.parameters import (
    Constraint,
    ParameterError,
    require_between,
    require_choice,
    require_integer,
    require_number,
)
from treesmith.train.boosting.settings import MAX_LEAVES

# Other libraries' parameter names. They appear in hints, but are not accepted as aliases.
_FOREIGN_NAMES = {
    "min_samples_leaf": "min_child_samples",
    "min_data_in_leaf": "min_child_samples",
    "max_leaf_nodes": "num_leaves",
    "min_impurity_decrease": "min_split_gain",
    "gamma": "min_split_gain",
    "loss": "objective",
    "eta": "learning_rate",
    "iterations": "n_estimators",
    "max_iter": "n_estimators",
    "l2_leaf_reg": "reg_lambda",
    "seed": "random_state",
}


NONE = Constraint("None", lambda v: v is None)
FUNCTION = Constraint("a function", callable)
_FLAG = Constraint("True or False", lambda v: isinstance(v, bool | np.bool_))
_POSITIVE = require_number("a positive number", lambda v: 0 < v < math.inf)
_NOT_NEGATIVE = require_number("a number from 0", lambda v: 0 <= v < math.inf)
_FRACTION = require_number("a number above 0 and up to 1", lambda v: 0 < v <= 1)
_LIST = Constraint("a list", lambda v: isinstance(v, Collection) and not isinstance(v, str | bytes))
_DICT = Constraint("a dict", lambda v: isinstance(v, Mapping))
_GENERATOR_TYPES = np.random.RandomState, np.random.Generator
_GENERATOR = Constraint("a generator", lambda v: isinstance(v, _GENERATOR_TYPES))

CONSTRAINTS = {
    "n_estimators": require_integer(1),
    "growth": require_choice("leafwise", "depthwise", "oblivious"),
    "num_leaves": require_integer(2, MAX_LEAVES) | NONE,
    "max_depth": require_integer(-1) | NONE,
    "min_child_samples": require_integer(0),
    "higher_is_better": _FLAG | NONE,
    "cat_smooth": _NOT_NEGATIVE | NONE,
    "min_weight_fraction_leaf": require_number("a number from 0 to 0.5", lambda v: 0 <= v <= 0.5),
    "monotone_constraints": _LIST | _DICT | NONE,
    "boosting_type": require_choice("gbdt", "goss", "ordered"),
    "subsample_freq": require_integer(0),
    "max_bin": require_integer(2, 255),
    "categorical_feature": _LIST | NONE,
    "categorical_encoding": require_choice("auto", "native", "target"),
    "max_cat_threshold": require_integer(1),
    "early_stopping_rounds": require_integer(1) | NONE,
    "validation_fraction": require_between(0, 1),
    "eval_metric": require_choice("auc") | FUNCTION | NONE,
    "max_flash": Constraint("a size", lambda v: isinstance(v, str | Integral)) | NONE,
    "class_weight": require_choice("balanced") | _DICT | NONE,
    "max_features": require_choice("sqrt", "log2") | require_integer(1) | _FRACTION | NONE,
    "max_samples": require_integer(1) | _FRACTION | NONE,
    "random_state": require_integer(0, 2**64) | _GENERATOR | NONE,
    "n_jobs": require_number("an integer other than 0", lambda v: v != 0, Integral) | NONE,
    "verbose": _FLAG | require_integer(-1) | NONE,
    **dict.fromkeys(["learning_rate", "alpha"], _POSITIVE),
    **dict.fromkeys(["eval_at", "lambdarank_truncation_level"], require_integer(1)),
    **dict.fromkeys(["subsample", "colsample_bytree", "top_rate", "other_rate"], _FRACTION),
    **dict.fromkeys(["linear_tree", "enable_bundle", "score_training"], _FLAG),
    **dict.fromkeys(["bootstrap", "oob_score"], _FLAG),
    **dict.fromkeys(["min_child_weight", "min_split_gain", "max_delta_step"], _NOT_NEGATIVE),
    **dict.fromkeys(["reg_alpha", "reg_lambda", "linear_lambda"], _NOT_NEGATIVE),
    **dict.fromkeys(["cat_l2", "ccp_alpha"], _NOT_NEGATIVE),
}


def check_values(parameters: Mapping[str, object], overrides: Mapping[str, Constraint]) -> None:
    for name, value in parameters.items():
        if constraint := overrides.get(name) or CONSTRAINTS.get(name):
            constraint.check_value(name, value)


def check_names(estimator: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            matches = difflib.get_close_matches(_FOREIGN_NAMES.get(name, name), known, n=1)
            remedy = f"did you mean {matches[0]}?" if matches else f"it has {', '.join(known)}"
            raise ParameterError(f"{estimator} has no parameter {name!r}; {remedy}")
