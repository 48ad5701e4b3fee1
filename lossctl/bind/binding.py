"""What binding hands on: each operand by its role, and what is known about their rows and classes."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from lossctl.bind.classes import Classes
from lossctl.core.diagnostics import Diagnostic, Setting
from lossctl.core.roles import Role
from lossctl.core.shapes import UNKNOWN
from lossctl.losses.record import Loss
from lossctl.read.container import Container, Field
from lossctl.read.operand import Operand, Stream
from lossctl.request import Request


class PassFacts(NamedTuple):
    """What the whole pass showed."""

    rows: int
    lowest_label: float  # as class indices
    highest_label: float
    highest_stray: float  # of the labels that are no class
    misses: int  # rows whose label is not the predicted class
    lowest_prediction: float
    length: int = 0  # of axis 0, with the rows that do not count


Doubt = Callable[[PassFacts], Diagnostic | None]  # judges a guess about the columns, once all the rows are known


class KeyPair(NamedTuple):
    """Two columns that should agree row by row: one beside the predictions, and one in another table."""

    first: Operand
    second: Operand


class RowMetadata(NamedTuple):
    """What is read for each index of axis 0, and not scored."""

    id: Operand | None = None
    group: Operand | None = None
    passthrough: Operand | None = None  # what a filter passes on
    keys: Sequence[KeyPair] = ()
    key: Operand | None = None  # what pairs it with another model's row
    unit: Operand | None = None  # the sequence that it was taken from
    shared_keys: Sequence[Operand] = ()  # the columns that must agree with another model's
    shuffled_ids: Operand | None = None  # ids out of order, which the other operand lacks
    input_ids: Operand | None = None  # a language model's input, of which the labels may be a copy

    def all(self) -> list[Operand]:
        singles = (self.id, self.group, self.passthrough, self.key, self.unit, self.shuffled_ids, self.input_ids)
        return [*filter(None, singles), *self.shared_keys, *(operand for pair in self.keys for operand in pair)]

    def mapped(self, change: Callable[[Operand], Operand]) -> "RowMetadata":
        """Returns the same metadata, with the change made to each of its operands."""
        singles = {name: change(operand) for name, operand in self._asdict().items() if isinstance(operand, Operand)}
        keys = [KeyPair(*map(change, pair)) for pair in self.keys]
        return RowMetadata(**singles, keys=keys, shared_keys=list(map(change, self.shared_keys)))


RowChoice = tuple[tuple[Role, str, str], ...]  # for each mask, a column and the value that its rows must have


class Wanted(NamedTuple):
    """What the caller wants of binding, beside the operands."""

    ids: bool = False  # rows will be shown
    pairing: bool = False  # they will be paired with another model's
    several: bool = False  # it can take more than one model
    row_choices: Sequence[RowChoice] = ((),)  # in a table that names each row's model: the rows of each
    amounts: frozenset[tuple[int, ...]] = frozenset()  # the labels that a whole pass has shown to be no classes
    resampled: Mapping[Container, Mapping[int, Field]] = {}  # better samples, where the first rows are not typical


class Model(NamedTuple):
    """What a model and its labels are called, and the options that choose it alone."""

    name: str
    labels: str
    settings: tuple[Setting, ...] = ()


class Chosen(NamedTuple):
    """Which fields are scored. Later files with the same outline are read in the same way."""

    outline: object  # the tables' names and kinds of columns, only to be compared
    pred: tuple[int, ...]
    labels: tuple[int, ...]
    classes: Classes
    settings: tuple[Setting, ...]  # what the columns settle about the request, such as the positive class
    loss: Loss  # in the form that takes these columns


class Binding(NamedTuple):
    """One model's operands."""

    request: Request  # as the columns have settled it
    model: Model
    operands: dict[Role, Operand]  # the loss's inputs and weights
    metadata: RowMetadata
    classes: Classes
    containers: list[Container]
    doubts: Sequence[Doubt] = ()
    on: str | None = None  # what --on would say, for two tables that share keys
    passthrough_before: int = 0  # how many passthrough columns stood before the predictions
    chosen: Chosen | None = None
    model_count: int = 1  # how many models draw on the same reading of the input
    is_on_scorecard: bool = False  # the loss is one of several scores

    @property
    def has_streams(self) -> bool:
        return any(isinstance(operand.values, Stream) for operand in (*self.operands.values(), *self.metadata.all()))

    def materialized(self) -> "Binding":
        """Returns a binding whose operands have their true shapes, and can be read in any order."""
        operands = {role: operand.materialized() for role, operand in self.operands.items()}
        return self._replace(operands=operands, metadata=self.metadata.mapped(Operand.materialized))

    def shapes(self) -> dict[str, tuple[int | None, ...]]:
        """Returns the shape of each operand that the user gave, with None for a size that is not known yet."""
        return {
            role.key: tuple(None if size == UNKNOWN else size for size in operand.possible_shapes()[0])
            for role, operand in self.operands.items()
            if role.is_given
        }
