"""What is to be found in the tables: the columns that the user named, and the predictions that the loss can score."""

from collections.abc import Collection
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from lossctl.bind.columns import Choice, Columns, is_evenly_spaced
from lossctl.bind.metrics import may_be_classes
from lossctl.bind.selectors import select
from lossctl.core.options import By, Options, Reduce
from lossctl.core.roles import Scale
from lossctl.losses.record import ReducedAxes
from lossctl.read.cells import as_text
from lossctl.request import Request


class Output(Enum):
    """What a model gives for each row."""

    CLASS_SCORES = auto()  # a probability or a logit for each class, or any other vector that is scored whole
    PROBABILITY = auto()  # of the positive class, or its logit
    CLASS = auto()
    VALUE = auto()


class Pair(NamedTuple):
    """One model's columns, and the labels that it predicts."""

    pred: Choice
    labels: Choice
    output: Output
    is_guessed: bool = False  # no name says that these columns are predictions


class Task:
    """Holds the tables of the predictions and of the labels, which may be one, and what the loss asks of them."""

    def __init__(self, request: Request, first: Columns, second: Columns, amounts: Collection[Choice] = ()) -> None:
        self.amounts = amounts  # the labels that a whole pass has shown to be no classes
        self.request, self.loss, self.pred_table, self.label_table = request, request.loss, first, second
        pred, label = request.options.pred, request.options.label
        self.given_pred = select(first.container, pred, Options.pred.flag) if pred is not None else ()
        self.given_labels = select(second.container, label, Options.label.flag) if label is not None else ()
        self.outputs = _outputs(request)
        self.takes_classes = bool(self.loss.takes_indices or self.loss.label_pair or self.loss.predicts_classes)

    def for_request(self, request: Request) -> "Task":
        """Returns the task of the same tables under another form of the loss."""
        return self if request is self.request else Task(request, self.pred_table, self.label_table, self.amounts)

    @property
    def scale(self) -> Scale | None:
        """What the predictions must be, unless the loss goes by their values."""
        return self.request.options.from_ if Output.CLASS in self.outputs else self.request.scale

    @property
    def pools_targets(self) -> bool:
        """Whether several columns of labels are one target, for this loss or under an option about columns."""
        options = self.request.options
        if self.outputs == {Output.CLASS_SCORES}:
            return not self.loss.takes_indices
        by_column = options.reduction in (Reduce.COLUMNS, Reduce.NONE) or options.by == By.CLASS
        return by_column or options.has(Options.weight) or options.has(Options.pos_weight) or len(self.loss.inputs) > 2

    @cached_property
    def shared_keys(self) -> set[str]:
        """The names of the columns that two tables have with the same values."""
        if self.pred_table is self.label_table or not (self.pred_table.named and self.label_table.named):
            return set()
        theirs = {field.name: field for field in self.label_table.fields}
        return {
            ours.name
            for ours in self.pred_table.fields
            if (other := theirs.get(ours.name)) and ours.kind == other.kind and len(ours.sample) > 1
            if sorted(ours.sample) == sorted(other.sample) or (is_evenly_spaced(ours) and is_evenly_spaced(other))
        }

    @cached_property
    def rows_agree(self) -> bool:
        """Whether the first rows of the two tables seem to belong together, so that their values can be compared."""
        theirs = {field.name: field for field in self.label_table.fields}
        keys = [
            field
            for column, field in enumerate(self.pred_table.fields)
            if field.name in theirs and (column in self.pred_table.ids or field.name in self.shared_keys)
        ]
        pairs = (zip(field.sample, theirs[field.name].sample) for field in keys)
        return self.request.options.on is None and all(as_text(a) == as_text(b) for pair in pairs for a, b in pair)


def _outputs(request: Request) -> set[Output]:
    """Returns the kinds of predictions that the request's loss can score."""
    loss = request.loss
    if loss.is_scorecard:
        return set(Output)
    if loss.predicts_classes:
        return {Output.CLASS}
    if may_be_classes(request):
        return {Output.CLASS_SCORES, Output.PROBABILITY, Output.CLASS}
    if loss.of_one_column:
        return {Output.CLASS_SCORES, Output.PROBABILITY}
    if loss.shape.reduces is not ReducedAxes.NONE or loss.labels is None:
        return {Output.CLASS_SCORES}
    if loss.label_pair:
        return {Output.PROBABILITY}
    return {Output.VALUE} if request.scale is None else {Output.CLASS_SCORES}
