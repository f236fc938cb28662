"""Converts a StoredModel of LightGBM to an Ensemble."""

import numpy as np

from treesmith.formatting import format_value
from treesmith.importers.lightgbm.features import read_inputs
from treesmith.importers.lightgbm.stored import StoredModel
from treesmith.importers.lightgbm.trees import read_trees
from treesmith.importers.options import select_round_count
from treesmith.importers.validation import (
    build_unsupported_error,
    convert_field,
    reject_unknown_fields,
)
from treesmith.model.arrays import check_model
from treesmith.model.ensemble import Aggregation, Ensemble, LabelRule, Output
from treesmith.model.signature import Origin
from treesmith.options import LoadOptions

VERSIONS = ("v2", "v3", "v4")
HEADER_FIELDS = (
    *("tree", "version", "num_class", "num_tree_per_iteration", "label_index", "max_feature_idx"),
    *("objective", "average_output", "monotone_constraints", "tree_sizes", "boost_from_average"),
)

SQRT_OBJECTIVES = ("regression", "regression_l1", "fair", "quantile", "mape")
LINKS = {
    **dict.fromkeys((*SQRT_OBJECTIVES, "huber", "lambdarank", "rank_xendcg", "custom"), "identity"),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), "exp"),
    **dict.fromkeys(("binary", "multiclassova", "cross_entropy", "xentropy"), "sigmoid"),
    **dict.fromkeys(("cross_entropy_lambda", "xentlambda"), "softplus"),
    "multiclass": "softmax",
}


def translate_model(
    stored: StoredModel, options: LoadOptions, best_rounds: int | None = None
) -> Ensemble:
    header, output_count = stored.header, stored.output_count
    version = convert_field(header.get("version"), str, "version")
    if version not in VERSIONS:
        raise build_unsupported_error(f"LightGBM's model version {version!r:.20}")
    reject_unknown_fields(header, HEADER_FIELDS, "LightGBM's header")
    check_model(
        header.get("num_class") == str(output_count), "num_class and num_tree_per_iteration differ"
    )
    rounds = select_round_count(options, stored.rounds, best_rounds)
    objective, *tokens = header.get("objective", "").split() or ["custom"]
    parameters = dict(token.partition(":")[::2] for token in tokens)
    signals, trees = read_trees(stored, rounds * output_count)
    divisor = rounds if "average_output" in header else 1
    return Ensemble(
        inputs=read_inputs(stored),
        signals=signals,
        trees=trees,
        aggregation=Aggregation("float64", np.zeros(output_count)),
        output=_make_output(objective, parameters, output_count, divisor),
        label=_make_label_rule(objective),
        origin=Origin(
            "LightGBM", version, objective, rounds, stored.rounds, best_rounds=best_rounds
        ),
    )


def _make_output(
    objective: str, parameters: dict[str, str], output_count: int, divisor: int
) -> Output:
    if objective not in LINKS:
        raise build_unsupported_error(f"LightGBM's objective {format_value(objective)}")
    reject_unknown_fields(parameters, ("sqrt", "sigmoid", "num_class"), "LightGBM's objective")
    if objective != "custom":
        expected = parameters.get("num_class") if objective.startswith("multiclass") else "1"
        check_model(
            str(output_count) == expected, f"{objective} does not have {output_count} outputs"
        )
    is_squared = "sqrt" in parameters and objective in SQRT_OBJECTIVES
    link = "signed_square" if is_squared else LINKS[objective]
    has_scale = objective in ("binary", "multiclassova")
    scale = convert_field(parameters.get("sigmoid"), float, "sigmoid") if has_scale else 1.0
    check_model(0 < scale < np.inf, f"its sigmoid is {scale}, not a positive number")
    return Output(link, float(divisor), scale)


def _make_label_rule(objective: str) -> LabelRule | None:
    if objective.startswith("multiclass"):
        return LabelRule("argmax", "prediction")
    return LabelRule("above", "prediction", 0.5) if LINKS[objective] == "sigmoid" else None
