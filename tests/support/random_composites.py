"""Seeded random transforms, feature rules and expressions, for the ensembles of random_models."""

from dataclasses import replace

import numpy as np

from treesmith.model.ensemble import LabelRule
from treesmith.model.expression import ELEMENTWISE_OPERATORS, Expression, Operation
from treesmith.model.links import LINKS
from treesmith.model.signals import Category, Statistic
from treesmith.model.signature import Feature
from treesmith.model.transforms import StepFunction, Transform

EXACT_OPERATORS = ("round", "add", "subtract", "multiply", "divide", "greater", "select", "sqrt")
RAW_FEATURES = (
    Feature("free"),
    Feature("bounded", bounds=(-1.1, 2.3), accepts_missing=False),
    Feature("dropped", is_used=False),
    Feature("listed", allowed_values=(-1.0, 0.1, 0.5, 2.0, 300.0)),
    Feature("grade", allowed_values=(-1.0, 0.0, 2.0, 3.0), accepts_missing=False),
    Feature("open", "category", tuple("abcdefg"), unseen="code", none="category"),
    Feature("closed", "category", tuple("xyz"), unseen="error", none="code"),
)


def add_transforms(ensemble, seed=0, features=RAW_FEATURES, shapes=("rising", "one-hot", "any")):
    """Derives each of the ensemble's columns from one of `features`, with one of `shapes`."""
    random = np.random.default_rng(seed)
    used = [index for index, feature in enumerate(features) if feature.is_used]
    values = [random.normal(size=60) for _ in ensemble.inputs.features]
    for reader in ensemble.readers:
        if isinstance(reader, Category):
            values[reader.feature] = np.arange(-1.0, 12)
    for table in ensemble.key_tables:
        if table.is_solvable:
            (part,) = (part for part in table.parts if part.test == "none")
            values[part.feature] = np.append(table.solve_hashes(), 5.0)

    def generate_steps(column, feature, shape):
        is_code = features[feature].kind == "category"
        candidates = np.arange(1.0, 9) if is_code else random.normal(size=50)
        edges = np.unique(random.choice(candidates, 2 if shape == "one-hot" else 40))
        choices = values[column]
        if shape != "rising" and ensemble.inputs.features[column].kind != "hashed":
            choices = np.append(choices, [np.nan, 0.0] * (1 + len(choices) // 10))
        results = random.choice(choices, len(edges) + 1)
        if shape == "one-hot" and len(edges) == 2:
            results[2] = results[0]
        results = np.sort(results) if shape == "rising" else results
        return StepFunction(edges, results, random.choice(choices))

    columns = []
    for column in range(len(values)):
        feature, shape = int(random.choice(used)), random.choice(shapes)
        steps, float32_steps = (generate_steps(column, feature, shape) for _ in range(2))
        is_typed = features[feature].kind == "number" and random.random() < 0.7
        columns.append((feature, Transform(steps, float32_steps if is_typed else None)))

    def rebase_reader(reader):
        feature, transform = columns[reader.feature]
        return replace(reader, feature=feature, transform=transform)

    signals = [s if isinstance(s, Statistic) else rebase_reader(s) for s in ensemble.signals]
    tables = [replace(t, parts=tuple(map(rebase_reader, t.parts))) for t in ensemble.key_tables]
    inputs = replace(ensemble.inputs, features=features, precision="float64", zero_band=0.0)
    return replace(ensemble, inputs=inputs, signals=tuple(signals), key_tables=tuple(tables))


def derive_columns(bare, folded, rows):
    """Returns the input of `bare` that equals `rows` for `folded`, and each column's feature."""
    readers = dict(zip((reader.feature for reader in bare.readers), folded.readers, strict=True))
    columns, features = np.zeros((len(rows), len(bare.inputs.features))), {}
    for column, reader in readers.items():
        columns[:, column] = reader.transform.steps.evaluate(rows[:, reader.feature])
        features[column] = reader.feature
    return columns, features


def add_expression(ensemble, seed=0, precision="float64", float32_count=0, is_exact=True):
    """Its raw scores are affine. Unless `is_exact`, its predictions call the math library."""
    random, operations = np.random.default_rng(seed), []
    count = ensemble.accumulator_count

    def emit(operator, *arguments, constants=None, precision=precision):
        nonlocal count
        operations.append(Operation(operator, precision, tuple(map(int, arguments)), constants))
        count += operations[-1].result_count
        return count - 1

    raw = []
    for _ in range(2):
        total = emit("constant", constants=random.normal(size=1))
        for index in random.permutation(ensemble.accumulator_count)[:3]:
            weight = emit("constant", constants=1 + random.random(1))
            term = emit(str(random.choice(["multiply", "divide"])), index, weight)
            total = emit(str(random.choice(["add", "subtract"])), total, term)
        raw.append(total)

    operators = EXACT_OPERATORS if is_exact else (*ELEMENTWISE_OPERATORS,)
    links = ("signed_square", "step", "sorted") if is_exact else (*LINKS,)
    predictions = list(raw)
    for operator in (*operators, *(f"link:{link}" for link in links), "look_up"):
        kind = str(random.choice(["float32", "float64"]))
        argument_count = ELEMENTWISE_OPERATORS.get(operator, [3])[0]
        # Links are not defined for NaN, which other operators can give.
        pool = [*raw, 0] if operator.startswith("link:") else [*raw, *raw, *predictions]
        sources = random.choice(pool, argument_count)
        arguments = [emit("round", source, precision=kind) for source in sources]
        if operator == "look_up":
            edges = np.sort(random.normal(size=random.integers(1, 9)))
            index = emit("find_interval", arguments[0], constants=edges)
            predictions.append(emit(operator, index, constants=edges, precision=kind))
            predictions.append(emit(operator, arguments[1], constants=edges, precision=kind))
        else:
            predictions.append(emit(operator, *arguments, precision=kind))
    class_index = emit("greater", *raw)
    expression = Expression(
        tuple(operations),
        precision,
        raw=(*raw, *[raw[0]] * (len(predictions) - 2)),
        prediction=tuple(predictions),
        class_index=(class_index,),
        raw_description="a weighted sum",
    )
    aggregation = replace(ensemble.aggregation, float32_count=float32_count)
    label = LabelRule("argmax", "prediction")
    return replace(ensemble, aggregation=aggregation, label=label, expression=expression)


def pad_leaves(ensemble, size=2):
    """Pads scalar leaves with zeros, as for a member beside others with vector leaves."""
    trees, padding = ensemble.trees, (0, size - 1)
    return replace(
        ensemble,
        trees=replace(trees, value=np.pad(trees.value, [(0, 0), padding])),
        aggregation=replace(
            ensemble.aggregation, start=np.pad(ensemble.aggregation.start, padding)
        ),
    )
