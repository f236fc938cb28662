"""`treesmith inspect`: describes a model, or draws one of its trees."""

import json
from dataclasses import asdict
from typing import Annotated, Any, Unpack

import numpy as np
import typer

from treesmith.cli.conditions import join_values
from treesmith.cli.options import ModelOrLibrary, with_load_options
from treesmith.cli.tree_drawing import draw_tree
from treesmith.errors import DataError
from treesmith.formatting import escape_unprintable
from treesmith.model.ensemble import Ensemble
from treesmith.model.signature import Signature
from treesmith.options import LoadOptions
from treesmith.runtime.library_format import is_library

ROW_KERNELS = {"lanes": "tree-parallel", "walk": "traversal", "direct": "direct traversal"}
MAX_LISTED_LINES = 50


@with_load_options
def run(
    model: ModelOrLibrary,
    as_json: Annotated[bool, typer.Option("--json", help="Print every detail as JSON.")] = False,
    tree: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Draw this tree instead; 0 is the first.")
    ] = None,
    **load_options: Unpack[LoadOptions],
) -> None:
    """Describe a model: its objective, features, trees and kernels."""
    if tree is not None and as_json:
        raise DataError("a tree is drawn as text; give either --tree or --json")
    if is_library(model) and tree is None:
        from treesmith.api import open_model

        predictor = open_model(model, **load_options)
        details = _describe_signature(predictor.signature)
        details["kernels"] = predictor.library.description.get("choices", {})
        details["build"] = {
            "treesmith_version": predictor.library.description["treesmith_version"],
            "prefix": predictor.library.description["prefix"],
            "variant": predictor.variant,
            "explains": predictor.explains,
        }
    else:
        from treesmith.importers import load

        ensemble = load(model, **load_options)
        if tree is not None:
            for line in draw_tree(ensemble, tree):
                print(line)
            return
        details = _describe_signature(ensemble.signature)
        details |= {"shape": _describe_shape(ensemble), "kernels": _describe_kernels(ensemble)}
    print(json.dumps(details, indent=2) if as_json else _format_report(details))


def _describe_signature(signature: Signature) -> dict[str, Any]:
    details = signature.to_dict()
    origin, inputs = details.pop("origin"), details.pop("inputs")
    for feature in inputs["features"]:
        del feature["hashes"]
    inputs["input_precision"] = inputs.pop("precision")
    return origin | details | inputs


def _describe_shape(ensemble: Ensemble) -> dict[str, Any]:
    trees = ensemble.trees
    ranges = {
        name: {
            "least": int(values.min()),
            "mean": float(values.mean()),
            "greatest": int(values.max()),
        }
        for name, values in (("depth", trees.depths), ("leaves", trees.leaf_counts))
    }
    value_kind = "vector" if trees.leaf_vector_size > 1 else "scalar"
    return ranges | {
        "splits": len(trees.signal),
        "categorical_splits": int(np.count_nonzero(ensemble.is_set_split)),
        "leaf_kind": "linear" if trees.linear else value_kind,
        "aggregation": ensemble.aggregation.method,
    }


def _describe_kernels(ensemble: Ensemble) -> dict[str, Any]:
    """Return the kernels that a build would select. Planning needs no C compiler."""
    from treesmith.compiler.native.pipeline import create_plan

    plan = create_plan(ensemble)
    return {variant: asdict(choice) for variant, choice in plan.choices.items()}


def _format_report(details: dict[str, Any]) -> str:
    rounds, stored = details["rounds"], details["stored_rounds"]
    link = "" if details["raw_description"] else f", {details['link']} link"
    rows = [
        ("Source", f"{details['library']} {details['version']}"),
        ("Objective", details["objective"]),
        ("Outputs", f"{details['outputs']} ({details['precision']}{link})"),
        ("Raw score", details["raw_description"] or ""),
        ("Classes", join_values(details["classes"] or ())),
        ("Rounds", f"{rounds:,} of {stored or rounds:,} used" if rounds else ""),
        ("Trees", f"{details['trees']:,}"),
    ]
    rows += _format_section("Members", _shorten_list(list(details.get("members", ()))))
    if shape := details.get("shape"):
        range_format = "{least:,} to {greatest:,}, mean {mean:,.1f}"
        rows += [
            ("Depth", range_format.format(**shape["depth"])),
            ("Leaves", f"{range_format.format(**shape['leaves'])} ({shape['leaf_kind']})"),
            ("Splits", f"{shape['splits']:,} ({shape['categorical_splits']:,} categorical)"),
        ]
    if build := details.get("build"):
        built = "treesmith {treesmith_version}, symbols {prefix}_*, runs here as {variant}"
        rows.append(("Build", built.format(**build) + ", explains" * build["explains"]))
    rows += _format_section(
        "Kernels", [_format_kernels(*pair) for pair in details["kernels"].items()]
    )
    features = details["features"]
    lines = [f"{len(features):,}, matched by {'name' if details['named'] else 'position'}"]
    rows += _format_section("Features", lines + _shorten_list(list(map(_format_feature, features))))
    return "\n".join(
        f"{title:<11}{escape_unprintable(text)}".rstrip() for title, text in rows if text
    )


def _format_feature(feature: dict[str, Any]) -> str:
    if not feature["is_used"]:
        return f"{feature['name']} (unused)"
    values = feature["categories"] or [f"{value:.16g}" for value in feature["allowed_values"] or ()]
    rules = [feature["kind"] + (f": {join_values(values)}" if values else "")]
    if feature["bounds"]:
        rules.append("from {} to {}".format(*feature["bounds"]))
    refused = {
        "other values": feature["allowed_values"] or feature["unseen"] == "error",
        "missing values": not feature["accepts_missing"],
    }
    if names := [name for name, is_refused in refused.items() if is_refused]:
        rules.append(f"refuses {' and '.join(names)}")
    return f"{feature['name']} ({'; '.join(rules)})"


def _shorten_list(lines: list[str]) -> list[str]:
    if len(lines) <= MAX_LISTED_LINES:
        return lines
    return [
        *lines[:MAX_LISTED_LINES],
        f"and {len(lines) - MAX_LISTED_LINES:,} more; --json lists all",
    ]


def _format_section(title: str, lines: list[str]) -> list[tuple[str, str]]:
    return [("" if index else title, line) for index, line in enumerate(lines)]


def _format_kernels(variant: str, choice: dict[str, Any]) -> str:
    from treesmith.compiler.native.kernel_selection import NEVER

    kernels = choice["float_rows"]
    parts = [f"{ROW_KERNELS[kernels['row_kernel']]} for one row"]
    if kernels["block_from"] < kernels["sliced_from"]:
        parts.append(f"direct traversal in blocks from {kernels['block_from']} rows")
    if kernels["sliced_from"] < NEVER:
        parts.append(f"bit-sliced from {kernels['sliced_from']} rows")
    return f"{variant}: {'; '.join(parts)}"
