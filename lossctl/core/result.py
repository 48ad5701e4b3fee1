"""What a run gives, as plain data. It refers to no input, no request and no kernel."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, overload

from lossctl.core.arrays import Array, Shape
from lossctl.core.diagnostics import Diagnostic
from lossctl.core.options import Reduce
from lossctl.core.roles import Role
from lossctl.core.steps import Figure, StepKind
from lossctl.core.stored import Stored, StoredCells

if TYPE_CHECKING:
    from lossctl.core.metric_steps import MetricSteps


class Row(NamedTuple):
    """The steps of one row. A step has a value for each of `columns`, or one for the whole row."""

    row: int
    position: Shape  # its index
    file: str | None  # where the input has several
    id: str | None
    label: str | None
    label_column: int | None
    columns: list[int]  # the most important first
    column_names: list[str]
    steps: dict[str, list[float] | float]
    kinds: Mapping[str, StepKind]
    marked: frozenset[str]  # the steps whose first value the label picks
    loss: float
    context: str | None = None  # the tokens before its label

    @property
    def name(self) -> str:
        """The row's index as the table shows it, such as "3" or "0,17"."""
        return ",".join(map(str, self.position))


class Group(NamedTuple):
    """The loss of the rows that --by has put together."""

    name: str
    value: float
    rows: int
    share: float  # of the sum of all losses
    predicted: float | None = None  # with --by confidence: the mean predicted probability
    observed: float | None = None  # and how often the prediction came true


class Groups(Sequence[Group]):
    """A list of groups, kept by column, since there may be a million."""

    def __init__(
        self, names: Sequence[str], values: Array, rows: Array, shares: Array, calibration: Array | None = None
    ) -> None:
        """Takes arrays with an entry for each name. `calibration` is (groups, 2): predicted, and observed."""
        self.names, self.values, self.rows, self.shares, self.calibration = names, values, rows, shares, calibration
        predicted_and_observed = () if calibration is None else calibration.T
        self._columns = (values, rows, shares, *predicted_and_observed)  # in the order of Group's fields

    def __len__(self) -> int:
        return len(self.names)

    @overload
    def __getitem__(self, index: int) -> Group: ...
    @overload
    def __getitem__(self, index: slice) -> list[Group]: ...
    def __getitem__(self, index: int | slice) -> Group | list[Group]:
        if isinstance(index, slice):
            return list(map(Group, self.names[index], *(column[index].tolist() for column in self._columns)))
        return Group(self.names[index], *(column[index].item() for column in self._columns))

    def __repr__(self) -> str:
        return repr(self[:])


class Bin(NamedTuple):
    """One bar of the histogram: the rows whose loss is below `below`, and not in an earlier bar."""

    below: float
    rows: int


class OperandLine(NamedTuple):
    """One operand, as the heading describes it."""

    role: Role
    name: str  # empty for typed values and arrays in memory
    shape: str
    meaning: str


class PageLayout(NamedTuple):
    """What the step table needs to know beside the numbers."""

    name: str  # of the loss, as the user typed it
    title: str
    steps: str
    operands: Sequence[OperandLine]
    width: int  # the values in one row
    by_class: bool  # the columns are classes
    has_labels: bool  # it is no filter
    row_is_mean: bool  # a row's loss is the mean of its values
    negates: bool  # a loss is the negative of the last step
    finish: str | None  # what is done to the mean, which stands for {}
    constant: str  # what the best constant prediction is, such as "the median"
    is_squared_error: bool  # a row's loss is the square of an error in the labels' unit
    digits: int
    bits: bool
    by: str | None
    by_file: bool
    value_name: str  # heads a column of values: "loss", or the name of a metric
    shows_worst: bool
    is_a_share: bool  # the result is usually quoted as a percentage


class CsvLayout(NamedTuple):
    """How an array result is written as CSV."""

    width: int
    header: Sequence[str] = ()
    passthrough: StoredCells | None = None  # the ids, keys and labels that a filter passes on
    passthrough_names: Sequence[str] = ()
    before: int = 0  # how many of those stand before the numbers


class Result(NamedTuple):
    """A loss, how it came about, and what there is to say about the input."""

    loss: str
    reduction: Reduce | None
    number: float | None  # the reduced loss
    sum: float | None
    denominator: float | None
    shapes: dict[str, tuple[int | None, ...]]  # None for an axis on which the parts differ
    diagnostics: list[Diagnostic]
    values: Array | Stored | None  # the unreduced losses, or a filter's result
    gradient: Array | Stored | None
    rows: list[Row]
    rows_counted: int
    rows_ignored: int
    groups: Groups | None
    histogram: list[Bin]
    figures: dict[Figure, float]
    layout: PageLayout | None  # only where rows were asked for
    csv: CsvLayout | None
    metric: "MetricSteps | None" = None  # how a metric came about, in place of `rows`
