"""Converts XGBoost's model document to an Ensemble."""

import msgspec
import numpy as np

from treesmith.errors import DataError, ModelError
from treesmith.formatting import format_value
from treesmith.importers.options import select_round_count
from treesmith.importers.parsing import parse_lists
from treesmith.importers.tree_lists import TreeLists
from treesmith.importers.validation import (
    build_damage_error,
    build_unsupported_error,
    check_size,
    convert_field,
    reject_unknown_fields,
)
from treesmith.importers.xgboost.document import (
    Attributes,
    Booster,
    Document,
    Model,
    join_document_lists,
    read_attributes,
)
from treesmith.importers.xgboost.features import has_unencoded_categories, make_inputs
from treesmith.importers.xgboost.objectives import LATEST_VERSION, Objective, Version
from treesmith.importers.xgboost.trees import Forest, convert_linear_weights, read_trees
from treesmith.model.arrays import Array, check_model, is_offset_array
from treesmith.model.ensemble import Aggregation, Ensemble, Output
from treesmith.model.signature import Inputs, Origin
from treesmith.options import LoadOptions

# An objective's parameters affect only training.
OBJECTIVE_FIELDS = (
    *("name", "reg_loss_param", "poisson_regression_param", "tweedie_regression_param"),
    *("softmax_multiclass_param", "lambda_rank_param", "lambdarank_param", "ti+", "tj-"),
    *("aft_loss_param", "pseudo_huber_param", "pseduo_huber_param", "quantile_loss_param"),
    "expectile_loss_param",
)


def translate_model(document: Document, options: LoadOptions, stops_at_best: bool) -> Ensemble:
    learner, version = document.learner, validate_version(document.version)
    objective_name = convert_field(learner.objective.get("name"), str, "objective")
    objective = Objective(objective_name, document.version)
    reject_unknown_fields(learner.objective, OBJECTIVE_FIELDS, "XGBoost's objective")
    sizes, booster = learner.learner_model_param, learner.gradient_booster
    feature_count, output_count = sizes.num_feature, max(sizes.num_class, sizes.num_target)
    check_size(feature_count, output_count)
    model, missing = _get_model(booster), get_missing_value(options)
    attributes, best_rounds = read_attributes(document), None
    base_margins = objective.compute_base_margins(parse_base_scores(sizes.base_score, output_count))

    if booster.name == "gblinear":
        if "rounds" in options:
            raise DataError("gblinear keeps only its final weights; leave out the option rounds")
        rounds = stored_rounds = model.boosted_rounds
        weights, _ = join_document_lists([model.weights], np.float32)
        forest = convert_linear_weights(weights, feature_count, output_count, missing)
        base_margins[:] = base_margins[0]  # gblinear reads only the first, even if there are more.
    else:
        trees = _get_trees(model)
        leaf_size = _read_leaf_size(trees, output_count)
        round_offsets = _compute_round_offsets(model, output_count // leaf_size, attributes)
        stored_rounds = len(round_offsets) - 1
        if attributes.best_iteration is not None:
            best_rounds = attributes.best_iteration + 1
        rounds = select_round_count(options, stored_rounds, best_rounds if stops_at_best else None)
        if best_rounds is not None and not 0 < best_rounds <= stored_rounds:
            best_rounds = None
        tree_count = int(round_offsets[rounds])
        tree_output = np.array(model.tree_info[:tree_count], np.int32)
        dart_weights = _read_dart_weights(booster, model, tree_count)
        trees = trees.select_first(tree_count)
        forest = read_trees(trees, tree_output, feature_count, leaf_size, missing, dart_weights)
    names, types = learner.feature_names, learner.feature_types
    encodings = model.cats.enc if model.cats else None
    codes_are_values = has_unencoded_categories(names, types, encodings)
    inputs = make_inputs(
        feature_count, names, forest.signals, codes_are_values, types, encodings, document.version
    )
    origin = Origin(
        "XGBoost", version, objective.name, rounds, stored_rounds, best_rounds=best_rounds
    )
    return build_ensemble(inputs, forest, objective, base_margins, origin)


def validate_version(version: Version) -> str:
    """Reject a major version that is too new, and return the version as text."""
    text = ".".join(map(str, version))
    if version[0] > LATEST_VERSION[0]:
        raise build_unsupported_error(f"XGBoost {text}")
    return text


def build_ensemble(
    inputs: Inputs, forest: Forest, objective: Objective, base_margins: Array, origin: Origin
) -> Ensemble:
    aggregation = Aggregation("float32", base_margins, offset="replaces_start")
    output = Output(objective.get_link(len(base_margins)))
    return Ensemble(inputs, *forest, aggregation, output, objective.label, origin)


def get_missing_value(options: LoadOptions) -> float | None:
    missing = options.get("missing")
    return None if missing is None or np.isnan(missing) else float(np.float32(missing))


def _get_model(booster: Booster) -> Model:
    if booster.name not in ("gbtree", "dart", "gblinear"):
        raise build_unsupported_error(f"XGBoost's booster {format_value(booster.name)}")
    model = (booster.gbtree or booster).model
    if model is None:
        raise build_damage_error("its booster has no model")
    return model


def _get_trees(model: Model) -> TreeLists:
    trees = model.trees
    if not isinstance(trees, TreeLists):  # The UBJSON decoder may have indexed them already.
        fields = convert_field(trees, list[dict[str, object]], "list of trees")
        trees = TreeLists(fields, join_document_lists)
    check_model(len(trees) == len(model.tree_info), "some of its trees are missing")
    return trees


def parse_base_scores(text: str, output_count: int) -> Array:
    scores, _ = parse_lists([text.strip("[] ").encode()], b",", np.float32)
    count = len(scores)
    check_model(count in (1, output_count), f"{count} base scores for {output_count} outputs")
    return np.broadcast_to(scores, output_count)


def _read_leaf_size(trees: TreeLists, output_count: int) -> int:
    if output_count == 1 or not trees:
        return 1
    parameters = trees.trees[0].get("tree_param")
    if isinstance(parameters, msgspec.Raw):
        parameters = msgspec.json.decode(parameters)
    parameters = convert_field(parameters, dict[str, int], "tree_param")
    leaf_size = max(parameters.get("size_leaf_vector", 1), 1)
    check_model(leaf_size in (1, output_count), f"size_leaf_vector {leaf_size} is not num_target")
    _, weights = trees.read_with_sizes("base_weights", np.float32)
    _, nodes = trees.read_with_sizes("parents", np.float32)
    if ((weights > nodes) != (leaf_size > 1)).any():
        raise ModelError("the model mixes scalar and vector leaves; train with one multi_strategy")
    return leaf_size


def _compute_round_offsets(model: Model, group_count: int, attributes: Attributes) -> Array:
    tree_count, counts = len(model.tree_info), model.gbtree_model_param
    check_model(counts and counts.num_trees == tree_count, "some of its trees are missing")
    if model.iteration_indptr is not None:
        offsets = np.array(model.iteration_indptr, np.int64)
    else:
        parallel_count = counts and counts.num_parallel_tree
        parallel_count = parallel_count or _infer_parallel_count(model, group_count, attributes)
        check_model(parallel_count > 0, f"its num_parallel_tree is {parallel_count}")
        offsets = np.arange(0, tree_count + 1, parallel_count * group_count)
    is_valid = len(offsets) and is_offset_array(offsets, len(offsets) - 1, tree_count)
    check_model(is_valid, f"its {tree_count} trees are not a whole number of rounds")
    return offsets


def _infer_parallel_count(model: Model, group_count: int, attributes: Attributes) -> int:
    """Infer num_parallel_tree, which files before version 1.6 do not store."""
    if group_count > 1 and 1 in model.tree_info:
        return max(model.tree_info.index(1), 1)
    if wrapper := attributes.wrapper:
        if wrapper.class_name.startswith("XGBRF"):
            return max(len(model.tree_info), 1)
        if wrapper.num_parallel_tree:
            return wrapper.num_parallel_tree
    if attributes.best_ntree_limit and attributes.best_iteration is not None:
        return max(attributes.best_ntree_limit // max(attributes.best_iteration + 1, 1), 1)
    return 1


def _read_dart_weights(booster: Booster, model: Model, tree_count: int) -> Array | None:
    """Return dart's weights, which are stored beside the model, or from 3.4.1 inside it."""
    weights, _ = join_document_lists([booster.weight_drop, model.weight_drop], np.float32)
    if not len(weights) and booster.name != "dart":
        return None
    check_model(len(weights) == len(model.tree_info), f"it has {len(weights)} dart weights")
    return weights[:tree_count]
