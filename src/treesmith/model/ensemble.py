"""The Ensemble: the intermediate representation, which states exactly what a model predicts."""

import hashlib
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from treesmith.files import StrPath, write_bytes
from treesmith.model.arrays import Array, check_indices, check_model, check_shapes, freeze_arrays
from treesmith.model.expression import Expression
from treesmith.model.links import LINKS
from treesmith.model.serialization import serialize_record
from treesmith.model.signals import Category, KeyTable, Number, Reader, Signal, Statistic
from treesmith.model.signature import Inputs, Origin, Precision, ScoreKind, Signature, Value
from treesmith.model.transforms import Transform
from treesmith.model.trees import Trees


@dataclass(frozen=True, eq=False)
class Aggregation:
    """How leaves become raw scores. Every operation is rounded to `precision`.

    Each accumulator is initialized to `start` and adds its trees' leaves in tree order. Then
    `raw = curve(sum / divisor) * scale + bias`.
    """

    precision: Precision
    start: Array
    method: Literal["sum", "min", "max", "median"] = "sum"
    tree_weights: Array | None = None
    """For the median: the lowest leaf with at least half of this weight at or below it."""
    divisor: float = 1.0
    curve: Literal["none", "exp2"] = "none"
    scale: float = 1.0
    bias: Array | None = None
    offset: Literal["replaces_start", "added_last"] = "added_last"
    """How a row's offset is applied."""
    hidden: int = 0
    """The number of leading accumulators that only the label rule reads, such as the first
    class of a binary forest."""
    float32_count: int = 0
    """In a float64 composite: so many leading accumulators belong to float32 members. Their start,
    their leaves and each addition are rounded to float32."""

    def __post_init__(self) -> None:
        freeze_arrays(self, start=np.float64, tree_weights=np.float64, bias=np.float64)
        check_model(
            self.start.ndim == 1 and 0 <= self.hidden < len(self.start),
            f"it has no outputs (start has shape {self.start.shape}, hidden is {self.hidden})",
        )
        check_shapes(self, self.start.shape, "bias")


@dataclass(frozen=True)
class Output:
    """`prediction = link(raw / divisor * scale + shift)`."""

    link: str = "identity"
    divisor: float = 1.0
    scale: float = 1.0
    shift: float = 0.0


@dataclass(frozen=True)
class LabelRule:
    """Selects a class: the first maximum score, or class 1 for each score above `cut`.

    A composite's expression computes the class indices itself. `rule` then only says whether there
    is one label per row ("argmax") or one per output ("above").
    """

    rule: Literal["argmax", "above"]
    scores: Literal["raw", "prediction"]
    cut: float = 0.0
    classes: tuple[Value, ...] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Ensemble:
    """An immutable model, validated when built. `treesmith.model.reference` evaluates it."""

    inputs: Inputs
    signals: tuple[Signal, ...]
    trees: Trees
    aggregation: Aggregation
    output: Output
    label: LabelRule | None
    origin: Origin
    key_tables: tuple[KeyTable, ...] = ()
    expression: Expression | None = None
    """For a composite: turns the accumulators into every result. `aggregation` then only sums,
    `output` is the identity, and rows take no offset."""

    def __post_init__(self) -> None:
        self._check_signals()
        self._check_trees()
        if self.expression:
            self._check_expression(self.expression)
        check_model(self.output.link in LINKS, f"the link function {self.output.link!r} is unknown")
        if self.label and (classes := self.label.classes) is not None:
            check_model(
                len(classes) == self.class_count,
                f"it has {len(classes)} class labels, but outputs for {self.class_count} classes",
            )

    def __repr__(self) -> str:
        return f"<Ensemble: {self.signature.summarize()}>"

    @property
    def accumulator_count(self) -> int:
        return len(self.aggregation.start)

    @property
    def output_count(self) -> int:
        if self.expression:
            return len(self.expression.prediction)
        return self.accumulator_count - self.aggregation.hidden

    @property
    def class_count(self) -> int:
        if self.label is None:
            return 0
        if self.label.rule == "above":
            return 2
        return max(self.output_count, 2) if self.expression else self.accumulator_count

    @cached_property
    def is_set_split(self) -> Array:
        """For each split, whether it tests a set rather than a threshold."""
        categorical = [isinstance(signal, Category) for signal in self.signals]
        return np.array(categorical, bool)[self.trees.signal]

    @cached_property
    def signature(self) -> Signature:
        label = self.label
        # A binary forest loses its hidden accumulator to a decision threshold.
        is_probability = self.aggregation.hidden > 0 or (
            (self.output, self.output_count, self.class_count) == (Output(), 1, 2)
            and self.origin.library in ("scikit-learn", "treesmith")
        )
        if self.expression:
            is_probability = self.expression.is_raw_probability
        score_kind: ScoreKind = "probability" if is_probability else "margin"
        return Signature(
            inputs=self.inputs,
            outputs=self.output_count,
            precision=(self.expression or self.aggregation).precision,
            link=self.output.link,
            labels=0 if label is None else 1 if label.rule == "argmax" else self.output_count,
            classes=label.classes if label else None,
            trees=len(self.trees),
            origin=self.origin,
            score_kind="path_length" if self.aggregation.curve == "exp2" else score_kind,
            raw_description=self.expression.raw_description if self.expression else None,
        )

    @property
    def readers(self) -> list[Reader]:
        """Every signal and key part that reads a feature."""
        signals = [signal for signal in self.signals if not isinstance(signal, Statistic)]
        return [*signals, *(part for table in self.key_tables for part in table.parts)]

    def for_float32_input(self) -> Self:
        """Return the ensemble that gives the predictions for float32 input."""
        transforms = {
            transform: Transform(transform.float32_steps)
            for reader in self.readers
            if (transform := reader.transform) and transform.float32_steps
        }
        if not transforms:
            return self

        def select_steps[T: Reader](reader: T) -> T:
            transform = reader.transform and transforms.get(reader.transform, reader.transform)
            return replace(reader, transform=transform)

        signals = [s if isinstance(s, Statistic) else select_steps(s) for s in self.signals]
        key_tables = [
            replace(table, parts=tuple(map(select_steps, table.parts))) for table in self.key_tables
        ]
        return replace(self, signals=tuple(signals), key_tables=tuple(key_tables))

    def save(self, path: StrPath) -> None:
        """Write the ensemble in treesmith's own format, which `treesmith.load` reads."""
        write_bytes(path, serialize_record(self))

    def compute_digest(self) -> bytes:
        """Return a SHA-256 hash of all fields."""
        digest = hashlib.sha256()
        pending: list[object] = [self]
        while pending:
            part = pending.pop()
            if isinstance(part, np.ndarray):
                digest.update(repr((part.dtype, part.shape)).encode())
                digest.update(part.data)
            elif is_dataclass(part):
                digest.update(type(part).__name__.encode())
                pending += [getattr(part, field.name) for field in fields(part) if field.init]
            elif isinstance(part, tuple):
                digest.update(b"(%d)" % len(part))
                pending += part
            else:
                digest.update(ascii(part).encode() + b",")
        return digest.digest()

    def _check_signals(self) -> None:
        check_model(self.inputs.features, "it has no features")
        for index, table in enumerate(self.key_tables):
            for part in table.parts:
                self._check_feature(f"key table {index}", part, part.test != "above")
        for index, signal in enumerate(self.signals):
            if isinstance(signal, Statistic):
                check_model(
                    0 <= signal.table < len(self.key_tables),
                    f"signal {index}: there is no key table {signal.table}",
                )
                check_shapes(signal, (len(self.key_tables[signal.table].keys) + 1,), "values")
            else:
                is_hashed = False if isinstance(signal, Number) else None
                self._check_feature(f"signal {index}", signal, is_hashed)

    def _check_feature(self, name: str, reader: Reader, is_hashed: bool | None) -> None:
        """Check that the feature exists, and that it is hashed or not, unless that is None."""
        features, index = self.inputs.features, reader.feature
        check_model(0 <= index < len(features), f"{name}: there is no feature {index}")
        kind = features[index].kind
        is_hashed = False if reader.transform else is_hashed
        check_model(
            is_hashed in (None, kind == "hashed"),
            f"{name} cannot read feature {index}, whose kind is {kind}",
        )

    def _check_expression(self, expression: Expression) -> None:
        expression.check_registers(self.accumulator_count)
        rule = self.aggregation
        check_model(
            (rule.method, rule.divisor, rule.curve, rule.scale) == ("sum", 1, "none", 1)
            and rule.bias is None
            and not rule.hidden
            and self.output == Output(),
            "with an expression, the aggregation must be a plain sum and the link the identity",
        )
        check_model(
            len(expression.class_index) == self.signature.labels,
            f"its expression gives {len(expression.class_index)} of {self.signature.labels} labels",
        )

    def _check_trees(self) -> None:
        trees, aggregation = self.trees, self.aggregation
        check_indices(trees.signal, len(self.signals), "split", "signal")
        first_output_stop = self.accumulator_count - trees.leaf_vector_size + 1
        check_indices(trees.output, first_output_stop, "tree", "output")
        if trees.set_values.size:
            invalid = np.flatnonzero(np.diff(trees.set_start) * ~self.is_set_split)
            check_model(not invalid.size, f"the numeric splits {invalid[:5]} have category sets")
        if trees.linear:
            is_number = [
                isinstance(signal, Number) and not signal.transform for signal in self.signals
            ]
            invalid = np.setdiff1d(trees.linear.signal, np.flatnonzero(is_number))
            check_model(not invalid.size, f"linear terms read non-numeric signals {invalid[:5]}")
            check_model(
                trees.leaf_vector_size == 1 and aggregation.method == "sum",
                f"linear leaves must be scalar and summed, but the method is {aggregation.method} "
                f"and the leaf vector size is {trees.leaf_vector_size}",
            )
        if aggregation.method == "median":
            check_model(
                self.accumulator_count == 1 and aggregation.tree_weights is not None,
                "a median needs exactly one output, and tree_weights",
            )
            check_shapes(aggregation, (len(trees),), "tree_weights")
        if aggregation.hidden:
            check_model(
                self.output == Output() and self.label and self.label.rule == "argmax",
                "hidden accumulators need the identity link and the argmax label rule",
            )
