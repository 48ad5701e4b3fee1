"""What a loss is: one record, whose kernel scores a block of rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from lossctl.core import options as shared
from lossctl.core.arrays import Array, Shape
from lossctl.core.options import Option

# How an operand's shape follows from the predictions'.
Rule = Literal["same", "index", "index-or-same", "row", "variance", "classes", "trailing", "rows"]


class Range(NamedTuple):
    """The values that an operand may hold, and the diagnostic for any other."""

    code: str
    text: str
    low: float = -math.inf
    high: float = math.inf
    ends_only: bool = False
    enforced: bool = False  # PyTorch refuses other values too


PROBABILITY = Range("not-probs", "in [0, 1]", 0, 1)
BINARY = Range("label-range", "in [0, 1]", 0, 1)
SIGNED = Range("label-range", "-1 or 1", -1, 1, ends_only=True)


class Input(NamedTuple):
    role: str
    holds: str
    rule: Rule = "same"
    valid: Range | None = None


SAMPLE_WEIGHT = Input("sample_weight", "weights", "rows", Range("negative-weight", "0 or more", 0))


class Picked(NamedTuple):
    """A step that takes one value a row, from the label's column."""

    values: Array


class Score(NamedTuple):
    """A figure that gives the loss a scale: `finish` of the mean of `values`."""

    values: Array | float
    finish: Callable[[float], float] = float


Steps = dict[str, "Array | Picked"]


class Terms(NamedTuple):
    """A kernel's answer. All but the loss is lazy, and closes over the kernel's own intermediates."""

    loss: Array
    grad: Callable[[], Array]
    steps: Callable[[], Steps]
    weight: Array | None = None  # what each term adds to the mean's denominator, if not 1
    scores: Callable[[], dict[str, Score]] = dict


class Loss(NamedTuple):
    """A kernel takes the inputs in order, then the options by name, as float64 blocks of shape (rows, width).

    Class indices come as integers of shape (rows,), and so do other one-a-row inputs, as floats.
    """

    name: str
    title: str
    task: str
    pytorch: str  # the function
    aliases: tuple[str, ...]
    inputs: tuple[Input, ...]
    kernel: Callable[..., Terms]
    steps: str
    formula: str
    use: str
    example: str
    options: tuple[Option, ...] = ()
    weights: tuple[Input, ...] = ()
    axis: Literal["class", "last"] | None = None  # the axis that a row's loss runs over
    ranks: tuple[int, int] = (0, 64)
    broadcasts: Literal["never", "freely", "to-predictions", "at-equal-rank"] = "never"  # in PyTorch
    reduction: Option | None = shared.REDUCTION
    traps: tuple[str, ...] = ()  # the codes of the value checks that it needs beyond its ranges
    in_nats: bool = False
    ignores: tuple[int, ...] = (-100,)  # the class indices that are left out by default
    widens: bool = False  # its kernel also takes float32 inputs, and widens them in its own first pass
    hides_nan: bool = False  # a NaN in the input need not show in the loss

    @property
    def is_filter(self) -> bool:
        return len(self.inputs) == 1

    @property
    def labels(self) -> Input | None:
        return next((spec for spec in self.inputs if spec.role == "labels"), None)

    @property
    def takes_indices(self) -> bool:
        return self.labels is not None and self.labels.rule.startswith("index")

    @property
    def label_pair(self) -> tuple[float, float] | None:
        """The negative and the positive label of a binary loss."""
        valid = self.labels.valid if self.labels else None
        return (valid.low, valid.high) if valid and valid.code == BINARY.code else None

    def takes_rank(self, shape: Shape) -> bool:
        return self.ranks[0] <= len(shape) <= self.ranks[1]

    def weight_rules(self) -> dict[str, Rule]:
        return {spec.role: spec.rule for spec in self.weights}

    def variable(self, spec: Input, holds: str) -> str:
        """An operand's name in a printed line of Python."""
        if spec.role != "pred":
            return spec.role
        return holds.replace("-", "_") if holds in ("logits", "probs", "log-probs", "anchor") else "pred"

    def all_options(self) -> list[Option]:
        paired = not self.is_filter
        reduced = self.reduction is not None
        wanted = [
            (reduced, [self.reduction or shared.REDUCTION]),
            (True, [Option(spec.role, "array", spec.holds, "W") for spec in self.weights]),
            (True, self.options),
            (self.axis == "class", [shared.CLASS_AXIS]),
            (self.takes_indices, [shared.IGNORE_INDEX._replace(default=self.ignores), *shared.INDEX_LABELS]),
            (self.label_pair is not None, [shared.POSITIVE_LABEL]),
            (paired, shared.PAIRING),
            (self.in_nats, [shared.BITS]),
            (True, [shared.FORCE, shared.STRICT, *shared.COLUMNS]),
            (paired, shared.ROWS + shared.AIMED),
            (True, shared.OVERRIDES + shared.TABLE),
            (reduced, shared.ANALYSIS),
        ]
        return [option for applies, options in wanted if applies for option in options]
