"""Every shared option, once: the flags, the Python keywords and their validation all come from here."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from lossctl.core.diagnostics import failure
from lossctl.core.words import quoted

Kind = Literal["flag", "switch", "int", "float", "text", "names", "array"]


class Bounds(NamedTuple):
    text: str
    hold: Callable[[float], bool]


FINITE = Bounds("a finite number", math.isfinite)
POSITIVE = Bounds("above 0", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = Bounds("0 or more", lambda value: 0 <= value < math.inf)
FRACTION = Bounds("from 0 to 1", lambda value: 0 <= value <= 1)


def between(low: int, high: int) -> Bounds:
    return Bounds(f"from {low} to {high:,}", lambda value: low <= value <= high)


class Option(NamedTuple):
    name: str
    kind: Kind
    help: str
    metavar: str = ""
    default: Any = None
    bounds: Bounds = FINITE
    choices: tuple[str, ...] = ()
    repeatable: bool = False
    group: str = "Meaning"
    hidden: bool = False

    @property
    def flag(self) -> str:
        return "--" + self.name.rstrip("_").replace("_", "-")

    def parse(self, value: Any) -> Any:
        """Takes the text of a flag or the value of a keyword."""
        if self.repeatable:
            several = isinstance(value, list | tuple)
            return tuple(map(self._parse_one, value if several else [value]))
        return self._parse_one(value)

    def _parse_one(self, value: Any) -> Any:
        if self.choices:
            choice = str(value).lower().replace("_", "-")
            self._require(choice in self.choices, "one of " + ", ".join(self.choices), value)
            return choice
        if self.kind in ("int", "float"):
            return self._number(value)
        if self.kind == "names":
            return value if isinstance(value, str) else ",".join(map(str, value))
        if self.kind == "text":
            return str(value)
        return value if self.kind == "array" else bool(value)

    def _number(self, value: Any) -> float:
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        self._require(not math.isnan(number), "a number", value)
        self._require(self.kind == "float" or number.is_integer(), "a whole number", value)
        self._require(self.bounds.hold(number), self.bounds.text, value)
        return int(number) if self.kind == "int" else number

    def _require(self, holds: bool, expected: str, value: Any) -> None:
        if not holds:
            raise failure("usage", f"{self.flag} must be {expected}, not {quoted(str(value))}")


def _grouped(group: str, *options: Option) -> tuple[Option, ...]:
    return tuple(option._replace(group=group) for option in options)


REDUCTION = Option("reduction", "text", "How to combine the losses.", "", "mean", choices=("mean", "sum", "none"))
CLASS_AXIS = Option("class_axis", "int", "The axis of the classes: 1, or -1 for (batch, time, vocabulary).", "K")
TEMPERATURE = Option("temperature", "float", "Divide the logits by T.", "T", 1.0, POSITIVE)
CLIP = Option(
    "clip", "float", "Clip probabilities to [EPS, 1-EPS].", "EPS", 0.0,
    Bounds("from 0 to below 0.5", lambda value: 0 <= value < 0.5),
)  # fmt: skip
BITS = Option("bits", "flag", "Use logarithms in base 2.")
POSITIVE_LABEL = Option("positive", "text", "The label value that counts as 1.", "VALUE")
FORCE = Option("force", "flag", "Give PyTorch's answer wherever it gives one.")
STRICT = Option("strict", "flag", "Fail on a warning.")

IGNORE_INDEX = Option("ignore_index", "int", "Leave out this label. Repeatable.", "LABEL", repeatable=True)
INDEX_LABELS = (
    Option("one_based", "flag", "The labels count from 1."),
    Option("classes", "names", "The label value that each prediction column stands for.", "A,B,C"),
    Option("shift", "flag", "Score each position against the next label."),
)
PAIRING = (
    Option("squeeze", "flag", "Drop size-1 axes so that the shapes fit."),
    Option("sample_weight", "array", "One weight a row: an operand or a column.", "W"),
)

FORMATS = ("csv", "tsv", "json", "jsonl", "npy", "npz", "parquet", "safetensors")
OVERRIDES = _grouped(
    "Reading",
    Option("format", "text", "The format, when the content does not tell.", "NAME", choices=FORMATS),
    Option("delimiter", "text", "The separator: a character, 'tab' or 'space'.", "CHAR"),
    Option("header", "switch", "Whether the first row names the columns."),
    Option("skip_lines", "int", "Skip the first N lines.", "N", None, NOT_NEGATIVE),
    Option("drop_line", "int", "Leave out line N. Repeatable.", "N", None, POSITIVE, repeatable=True),
    Option("keep_blank_lines", "flag", "In one column, a blank line is a missing value."),
    Option("encoding", "text", "The text encoding, if not UTF-8.", "NAME"),
)
# --pred-delimiter and --label-delimiter aim --delimiter at one operand, and so on.
AIMED = tuple(
    option._replace(name=f"{side}_{option.name}", hidden=True) for side in ("pred", "label") for option in OVERRIDES
)
COLUMNS = _grouped(
    "Reading",
    Option("pred", "names", "Prediction columns or key: p0,p1 or 'p*' or A:C or 2:.", "COLS"),
    Option("label", "names", "Label columns or key.", "COLS"),
)
ROWS = _grouped(
    "Reading",
    Option("on", "text", "Pair two tables' rows by id: ID, or A,B, or PRED_ID=LABEL_ID.", "ID"),
    Option("skip_missing", "flag", "Leave out rows with an empty, NA, ? or NaN value."),
)

TABLE = _grouped(
    "Showing",
    Option("rows", "int", "Show the first K rows.", "K", None, between(0, 10_000)),
    Option("digits", "int", "Decimals in the table.", "K", 4, between(0, 17)),
)
ANALYSIS = _grouped(
    "Showing",
    Option("worst", "int", "Show the K rows with the highest loss.", "K", None, between(1, 10_000)),
    Option("by", "text", "The loss of each group: a column, or 'class'.", "COLUMN"),
    Option("grad", "flag", "The gradient for the predictions."),
    Option("expect", "text", "Fail unless the loss matches, and say what would.", "VALUE"),
    Option("tolerance", "float", "The relative tolerance of --expect.", "REL", None, NOT_NEGATIVE),
)
