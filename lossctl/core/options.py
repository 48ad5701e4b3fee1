"""Every option that losses share, declared once. A loss declares its own parameters in its record."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any, TypeAlias, TypeVar, cast

from lossctl.core import option
from lossctl.core.option import FRACTION, NOT_NEGATIVE, POSITIVE, Bounds, Form, Option, between
from lossctl.core.roles import Scale

T = TypeVar("T")
AnyOption: TypeAlias = Option[Any]


class By(StrEnum):
    """The groupings of --by that need no column. A column of the same name is preferred, except for `class`."""

    CLASS = "class"
    FILE = "file"
    SEQUENCE = "sequence"
    POSITION = "position"
    CONFIDENCE = "confidence"


class Reduce(StrEnum):
    """The values of --reduction."""

    MEAN = "mean"
    SUM = "sum"
    NONE = "none"
    BATCHMEAN = "batchmean"
    COLUMNS = "columns"


class Format(StrEnum):
    """The values of --format."""

    CSV = "csv"
    TSV = "tsv"
    JSON = "json"
    JSONL = "jsonl"
    NPY = "npy"
    NPZ = "npz"
    PARQUET = "parquet"
    SAFETENSORS = "safetensors"
    PT = "pt"
    FEATHER = "feather"
    XLSX = "xlsx"


class Decimal(StrEnum):
    """The values of --decimal."""

    POINT = "point"
    COMMA = "comma"

    @classmethod
    def _missing_(cls, value: object) -> "Decimal | None":
        """Accepts the mark itself in place of its name."""
        return {".": cls.POINT, ",": cls.COMMA}.get(str(value))


class MaskLayout(StrEnum):
    """What the axes are, of masks that have none for the classes."""

    BATCH = "batch"
    SINGLE = "single"


class Side(StrEnum):
    """The operand to which a prefixed reading option applies, as in --pred-delimiter and --label-header."""

    PRED = "pred"
    LABEL = "label"


_CLIPPING = Bounds("from 0 to below 0.5", lambda value: 0 <= value < 0.5)


class Options:
    """The options of one request. `options.shift` is a value, and `Options.shift` the option itself."""

    reduction = option.choice("How the rows' losses become one number.", Reduce)
    weight = option.operand("Weights.", "W")
    pos_weight = option.operand("Weights for the positive labels, usually one per class.", "W")
    sample_weight = option.operand("One weight per row: a file, typed values or a column.", "W")
    mask = option.operand("Leave out the positions where M is 0. It is a file, typed values, a column or a key.", "M")
    from_ = option.choice("What the predictions are. The default is logits.", Scale)
    label_smoothing = option.number("Spread this much of each label over all classes.", "E", 0.0, FRACTION)
    temperature = option.number("Divide the logits by T.", "T", 1.0, POSITIVE)
    clip = option.number("Clip probabilities to [EPS, 1-EPS].", "EPS", 0.0, _CLIPPING)
    normalize = option.flag("Rescale rows of probabilities to sum to 1.")
    class_axis = option.whole_number("The axis of the classes: 1, or -1 for (batch, time, vocabulary).", "K", None)
    batch_first = option.flag("The predictions are (batch, frames, classes).")
    layout = option.choice("With no class axis: axis 0 is a batch, or all is one image or volume.", MaskLayout)
    channels_last = option.flag("The classes are on the last axis, as in (batch, height, width, classes).")
    label_maps = option.flag("The predictions too are class indices, in the shape of the labels.")
    ignore_index = option.whole_numbers("Leave out this label. Repeatable.", "LABEL")
    one_based = option.flag("The labels count from 1.")
    classes = option.names(
        "The class of each prediction column, in order, or a file of names such as tokenizer.json.", "A,B,C"
    )
    shift = option.flag("Score each position against the next label, as for a language model.")
    positive = option.text("The label value that counts as 1.", "VALUE")
    threshold = option.number("A row is positive where its probability is above this.", "T", 0.5, FRACTION)
    top = option.whole_number("Count a row as right if its label is among its K highest scores.", "K", None, POSITIVE)
    squeeze = option.flag("Drop size-1 axes so that the shapes fit.")
    bits = option.flag("Use logarithms in base 2.")
    force = option.flag("Go on past a suspected mistake, and give PyTorch's answer.")
    strict = option.flag("Treat warnings as errors.")

    pred = option.names(
        "The columns or key of the predictions, such as p0,p1 or 'p*' or a range A:C.", "COLS"
    ).for_reading()
    label = option.names("The columns or key of the labels.", "COLS").for_reading()
    on = option.text(
        "Pair two tables' rows by this column. Write A,B for two columns, and A=B if the names differ.", "ID"
    ).for_reading()
    skip_missing = option.flag("Leave out rows with an empty, NA, ? or NaN value.").for_reading()
    format = option.choice("The file's format, if it cannot be told from the content.", Format, "NAME").for_reading()
    delimiter = option.text("The separator: a character, 'tab' or 'space'.", "CHAR").for_reading()
    header = option.switch("Whether the first row names the columns.").for_reading()
    skip_lines = option.whole_number("Skip the first N lines.", "N", None, NOT_NEGATIVE).for_reading()
    drop_line = option.lines("Leave out line N, of one file if named. Repeatable.", "[FILE:]N").for_reading()
    keep_blank_lines = option.flag("In a file of one column, read a blank line as a missing value.").for_reading()
    quotes = option.switch('Whether " encloses a cell, or is plain text.').for_reading()
    encoding = option.text("The text encoding, if not UTF-8.", "NAME").for_reading()
    decimal = option.choice("The decimal mark, if a number such as 1,250 can be read both ways.", Decimal).for_reading()
    sheet = option.text("The sheet of a workbook.", "NAME").for_reading()

    rows = option.whole_number("Show the first K rows.", "K", None, between(0, 10_000)).for_showing()
    digits = option.whole_number("Show K decimals in the table.", "K", 4, between(0, 17)).for_showing()
    worst = option.whole_number("Show the K rows with the highest loss.", "K", None, between(1, 10_000)).for_showing()
    by = option.text(
        "Show the loss of each group: by a column, or by class, file, sequence, position or confidence.", "COLUMN"
    ).for_showing()
    grad = option.flag("Give the gradient with respect to the predictions.").for_showing()
    expect = option.text("Fail unless the loss is VALUE, and say what would give VALUE.", "VALUE").for_showing()
    min = option.number("Fail if the value is below this.", "VALUE", None).for_showing()
    max = option.number("Fail if the value is above this.", "VALUE", None).for_showing()
    tolerance = option.number("The relative tolerance of --expect.", "REL", None, NOT_NEGATIVE).for_showing()

    def __init__(self, declared: Iterable[AnyOption], given: Mapping[str, object]) -> None:
        """Parses the raw values in `given`, which are for some of the `declared` options. The rest get defaults."""
        self.declared = {option.name: option for option in declared}
        self.given: dict[str, object] = {}
        for name, value in given.items():
            is_switched_off = self.declared[name].form is Form.FLAG and not value
            if value is not None and not is_switched_off:
                self.given[name] = self.declared[name].parse(value)
        defaults = {name: option.default for name, option in self.declared.items()}
        vars(self).update(defaults | self.given)  # each value becomes an attribute, such as self.shift

    def value(self, option: Option[T]) -> T:
        """Returns the value of an option, which may be one of a loss's own, such as --delta."""
        return cast(T, vars(self).get(option.name, option.default))

    def has(self, option: AnyOption) -> bool:
        """Tells whether the user gave the option."""
        return option.name in self.given

    def takes(self, option: AnyOption) -> bool:
        """Tells whether the loss accepts the option."""
        return option.name in self.declared


READING_OPTIONS: tuple[AnyOption, ...] = (
    Options.format,
    Options.delimiter,
    Options.header,
    Options.skip_lines,
    Options.drop_line,
    Options.keep_blank_lines,
    Options.quotes,
    Options.encoding,
    Options.decimal,
    Options.sheet,
)
_ONE_SIDED = {
    (side, option.name): option.but(name=f"{side}_{option.name}", hidden=True)
    for side in Side
    for option in READING_OPTIONS
}
ONE_SIDED_OPTIONS = tuple(_ONE_SIDED.values())


def one_sided(option: Option[T], side: Side | None) -> Option[T]:
    """Returns the variant of a reading option for one operand, such as --pred-header. With no side, it is unchanged."""
    return _ONE_SIDED[side, option.name] if side else option


def from_option(choices: tuple[Scale, ...], default: Scale) -> Option[Scale | None]:
    """Returns --from for a loss that takes only these scales. `default` is only named in its help."""
    return Options.from_.but(help=f"What the predictions are. The default is {default}.", choices=choices)
