"""Renders a Plan as C source and packaging files."""

import math
import re
from decimal import ROUND_CEILING, Context
from functools import cache

import jinja2
import numpy as np

from treesmith.compiler import c_source
from treesmith.compiler.embedded import tables
from treesmith.compiler.embedded.feature_rules import describe_rule
from treesmith.compiler.embedded.labels import round_down
from treesmith.compiler.embedded.macros import list_macro_groups
from treesmith.compiler.embedded.node_tables import unroll_trees
from treesmith.compiler.embedded.pipeline import Plan
from treesmith.compiler.embedded.resource_usage import estimate_usage
from treesmith.model.signals import KEY_MULTIPLIER


class Emitter:
    def __init__(self, plan: Plan, name: str) -> None:
        self.plan, self.name = plan, name
        real = np.dtype(np.int32 if plan.fixed else plan.ensemble.aggregation.precision)
        self._environment, self._context = (
            _create_environment(real, _get_math_type(plan)),
            _build_context(plan, name, real),
        )

    def render_file(self, template: str, **context: object) -> str:
        text = self._environment.get_template(f"embedded/{template}.j2").render(
            self._context | context
        )
        return re.sub(r"\n{3,}", "\n\n", text)


def describe_accuracy(plan: Plan) -> str:
    has_exp2 = plan.ensemble.aggregation.curve != "none"
    if plan.options.vote:
        return "Labels are by majority vote, and can differ from those by mean probability."
    if plan.options.integer:
        bound = float(Context(3, ROUND_CEILING).create_decimal(plan.error_bound))
        subject = "score's exponent" if has_exp2 else "raw score"
        return f"Each {subject} is within {bound:.3g} of the model's own."
    if has_exp2:
        return "Each score's power of two is within 4 units in the last place."
    if plan.program and plan.program.functions:
        return (
            "The trees' sums are the model's own, bit for bit; each exponential, logarithm and "
            "root after them is within 4 units in the last place."
        )
    if plan.options.input_type == "float32" and plan.ensemble.inputs.precision == "float64":
        return "Raw scores are the model's own for the row's float32 values, bit for bit."
    return "Raw scores are the model's own, bit for bit."


def _get_math_type(plan: Plan) -> np.dtype:
    """A composite computes its functions in float64, and then rounds them."""
    return np.dtype(np.float64 if plan.program else plan.ensemble.aggregation.precision)


@cache
def _read_link_source(link: str) -> str:
    # In links.h, blank lines separate functions and occur nowhere else.
    blocks = re.split(r"\n\n+", (c_source.CODEGEN / "links.h").read_text("utf-8"))
    return next(block for block in blocks if f"void ts_link_{link}(" in block)


def _instantiate_link(link: str, c_type: str) -> str:
    """Return `ts_link_LINK_TYPE`, since a composite's members may differ in precision."""
    source = _read_link_source(link).replace(f"ts_link_{link}(", f"ts_link_{link}_{c_type}(")
    return re.sub(r"\bts_(exp|log1p)\(", r"(ts_real)\g<0>", source).replace("ts_real", c_type)


@cache
def _create_environment(real: np.dtype, math_type: np.dtype) -> jinja2.Environment:
    environment = c_source.load_templates().overlay()
    environment.filters = environment.filters | {
        "literals": tables.format_literals,
        "literal": lambda value: tables.format_literals(value)[0],
        "real": lambda value: tables.format_literals(real.type(value))[0],
        "math": lambda value: tables.format_literals(math_type.type(value))[0],
        "initializers": tables.format_initializers,
        "quoted": lambda text: c_source.escape_comment(f'"{text}"'),
        "strings": lambda texts: tables.wrap_items(
            map(c_source.format_string_literal, texts), " \\"
        ),
    }
    return environment


def _build_context(plan: Plan, name: str, real: np.dtype) -> dict[str, object]:
    ensemble, options = plan.ensemble, plan.options
    aggregation, output, inputs = ensemble.aggregation, ensemble.output, ensemble.inputs
    factors = [aggregation.divisor, aggregation.scale]
    factors += [output.divisor, output.scale] * plan.applies_link
    has_products = plan.has_linear_leaves or plan.needs_exp2 or set(factors) != {1}
    precisions = {real.name, options.input_type, inputs.precision if plan.has_linear_leaves else ""}
    precisions.add("float64" if plan.program else "")
    series_type = _get_math_type(plan)
    exp_terms, log_terms = (14, 23) if series_type == np.float64 else (8, 11)
    links = sorted(plan.program.links) if plan.program else []
    cityhash = (c_source.CODEGEN / "cityhash.h").read_text("utf-8")
    return {
        "plan": plan,
        "name": name,
        "NAME": name.upper(),
        "accuracy": describe_accuracy(plan),
        "usage": estimate_usage(plan),
        "unrolled": unroll_trees(plan.nodes, plan.binning) if plan.is_unrolled else None,
        "macro_groups": list_macro_groups(ensemble, name.upper()),
        "rules": [describe_rule(feature, options.input_type) for feature in inputs.features],
        "is_pipeline": any(reader.transform for reader in plan.source.readers),
        "real_type": c_source.get_c_type(real),
        "math_type": c_source.get_c_type(series_type),
        "output_type": c_source.get_c_type(ensemble.signature.precision if plan.program else real),
        "needs_double": "float64" in precisions or aggregation.method == "median",
        "needs_rounding": has_products and not options.integer,
        "may_refuse": plan.refuses_missing
        or plan.checks_rules
        or (plan.hashed and "float" in options.input_type),
        "error_units": plan.fixed and math.ceil(plan.error_bound * 2.0**plan.fixed.fraction_bits),
        "nan": np.array(np.nan, aggregation.precision),
        "zero_band": round_down(inputs.zero_band, inputs.precision),
        "tree_index_type": c_source.get_c_type(tables.to_narrowest([len(ensemble.trees)])),
        "key_multiplier": KEY_MULTIPLIER,
        "exp_series": np.array([1 / math.factorial(n) for n in range(2, exp_terms)], series_type)[
            ::-1
        ],
        "log_series": np.array([2 / n for n in range(3, log_terms, 2)], series_type)[::-1],
        "link_source": _read_link_source(plan.link),
        "member_link_sources": [_instantiate_link(*link) for link in links],
        "hash_source": re.sub(r"(?m)^#(pragma|include).*\n", "", cityhash).strip(),
    }
