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
from lossctl.read.container import Field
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

    def __init__(
        self, request: Request, pred_table: Columns, label_table: Columns, amounts: Collection[Choice] = ()
    ) -> None:
        self.request, self.loss, self.options = request, request.loss, request.options
        self.pred_table, self.label_table = pred_table, label_table
        self.has_two_tables = pred_table is not label_table
        self.amounts = amounts  # the labels that a whole pass has shown to be no classes
        # The columns that the user chose with --pred and --label, if any.
        pred, label = self.options.pred, self.options.label
        self.given_pred = select(pred_table.container, pred, Options.pred.flag) if pred is not None else ()
        self.given_labels = select(label_table.container, label, Options.label.flag) if label is not None else ()
        self.outputs = _outputs_scored_by(request)
        self.takes_classes = bool(self.loss.takes_indices or self.loss.label_pair or self.loss.predicts_classes)

    def for_request(self, request: Request) -> "Task":
        """Returns the task of the same tables under another form of the loss."""
        return self if request is self.request else Task(request, self.pred_table, self.label_table, self.amounts)

    def takes(self, output: Output) -> bool:
        """Says whether the loss can score this kind of prediction."""
        return output in self.outputs

    def takes_only(self, output: Output) -> bool:
        return self.outputs == {output}

    @property
    def takes_several_kinds(self) -> bool:
        """Whether the columns must show what kind of prediction they are, as for accuracy or the scorecard."""
        return len(self.outputs) > 1

    def fields_of(self, pair: Pair) -> tuple[Field, Field]:
        """Returns a pair's first column of predictions, and its first column of labels."""
        return self.pred_table.fields[pair.pred[0]], self.label_table.fields[pair.labels[0]]

    @property
    def scale(self) -> Scale | None:
        """Whether the predictions must be probabilities or logits. It is None where the loss goes by their values."""
        return self.options.from_ if self.takes(Output.CLASS) else self.request.scale

    @property
    def pools_targets(self) -> bool:
        """Whether several columns of labels are one target, for this loss or under an option about columns."""
        if self.takes_only(Output.CLASS_SCORES):
            return not self.loss.takes_indices
        options = self.options
        reports_by_column = options.reduction in (Reduce.COLUMNS, Reduce.NONE) or options.by == By.CLASS
        weights_the_columns = options.has(Options.weight) or options.has(Options.pos_weight)
        return reports_by_column or weights_the_columns or len(self.loss.inputs) > 2

    @cached_property
    def namesakes(self) -> list[tuple[Field, Field]]:
        """The columns of the predictions' table that the labels' table has too, each with that other column."""
        by_name = {field.name: field for field in self.label_table.fields}
        return [(field, by_name[field.name]) for field in self.pred_table.fields if field.name in by_name]

    @cached_property
    def shared_keys(self) -> set[str]:
        """The names of the columns that two tables have with the same values."""
        if not (self.has_two_tables and self.pred_table.named and self.label_table.named):
            return set()
        return {field.name for field, namesake in self.namesakes if _have_the_same_values(field, namesake)}

    @cached_property
    def rows_agree(self) -> bool:
        """Whether the first rows of the two tables seem to belong together, so that their values can be compared."""
        if self.options.on is not None:
            return False
        if not self.has_two_tables:
            return True
        keys = self.shared_keys.union(self.pred_table.names(self.pred_table.ids))
        return all(_start_alike(field, namesake) for field, namesake in self.namesakes if field.name in keys)


def _have_the_same_values(field: Field, other: Field) -> bool:
    """Says whether two columns hold the same values in any order. Any two counters or clocks pass as well."""
    if field.kind != other.kind or len(field.sample) < 2:
        return False
    return sorted(field.sample) == sorted(other.sample) or (is_evenly_spaced(field) and is_evenly_spaced(other))


def _start_alike(field: Field, other: Field) -> bool:
    return all(as_text(value) == as_text(other_value) for value, other_value in zip(field.sample, other.sample))


def _outputs_scored_by(request: Request) -> set[Output]:
    """Returns the kinds of predictions that the request's loss can score."""
    loss = request.loss
    if loss.is_scorecard:
        return set(Output)
    if loss.predicts_classes:
        return {Output.CLASS}
    if may_be_classes(request):  # as for accuracy
        return {Output.CLASS_SCORES, Output.PROBABILITY, Output.CLASS}
    if loss.of_one_column:  # as for logloss
        return {Output.CLASS_SCORES, Output.PROBABILITY}
    if loss.shape.reduces is not ReducedAxes.NONE or loss.labels is None:  # as for ce and softmax
        return {Output.CLASS_SCORES}
    if loss.label_pair:  # as for bce
        return {Output.PROBABILITY}
    return {Output.VALUE} if request.scale is None else {Output.CLASS_SCORES}
