"""One reading of the labels, and the columns that are left to predict them."""

from collections.abc import Callable, Iterable
from functools import cached_property

from lossctl.bind import values
from lossctl.bind.clues import clues_of
from lossctl.bind.columns import Choice, is_evenly_spaced
from lossctl.bind.labels import label_columns
from lossctl.bind.predictions.families import families_of, names_a_class
from lossctl.bind.selectors import by_number
from lossctl.bind.task import Output, Task
from lossctl.core.roles import Scale
from lossctl.read.cells import normalized_name
from lossctl.read.class_names import class_names
from lossctl.read.names import Meaning

_MOST_GIVEN_CLASSES = 200  # so many of --classes are enough to recognise a family of columns
_MANY_COLUMNS = 15  # a table with more columns of numbers is mostly features
_GENERIC_WORDS = clues_of("raw y score").subject  # a name made of these does not say which model it is for


class Target:
    """What the rules for predictions share. `labels` is empty for a filter, such as softmax, on a table without any."""

    def __init__(self, task: Task, labels: Choice) -> None:
        self.task, self.table, self.labels = task, task.pred_table, labels
        self.label_field = task.label_table.fields[labels[0]] if labels else None
        self.label_kind = self.label_field.kind if self.label_field else None
        self.seen_labels = task.label_table.distinct_values(labels) if labels else []
        given_classes = class_names(task.options.classes).names[:_MOST_GIVEN_CLASSES]
        self.classes = set(map(normalized_name, [*self.seen_labels, *given_classes]))

        taken = self._columns_of_labels()
        self.candidates = [column for column in self.table.usable if column not in taken]
        self.numbers = [column for column in self.table.numbers if column not in taken]

    def _columns_of_labels(self) -> set[int]:
        """Returns the columns of the predictions' table that hold these labels, or are named as any others."""
        named = {column for choice in label_columns(self.table) for column in choice}
        taken = {column for column in named if not self._scores_a_class(column)}
        taken -= {column for column in taken if self._is_a_variant_of_y(column)}
        if len(taken) == len(self.table.usable):  # a submission often keeps the labels' name
            taken.clear()
        return taken if self.task.has_two_tables else taken.union(self.labels)

    def _is_a_variant_of_y(self, column: int) -> bool:
        """Says whether a column such as y_raw or y_calibrated holds probabilities, beside classes named as y_true."""
        field, clues = self.table.fields[column], self.table.clues[column]
        has_sure_classes = self.label_kind == "integer" and self.task.label_table.clues[self.labels[0]].is_sure
        is_named_so = not clues.is_sure and clues.subject > {"y"}
        return has_sure_classes and is_named_so and field.kind == "decimal" and values.in_unit_interval(field)

    def _scores_a_class(self, column: int) -> bool:
        """Says whether a column that seems to be named as labels, as class_cat does, holds the scores of a class."""
        may_be_scores = not self.table.clues[column].is_sure and self.table.fields[column].kind == "decimal"
        return column in self.class_columns or (may_be_scores and self.names_a_class(column))

    @cached_property
    def class_columns(self) -> set[int]:
        """The columns of numbers that have a class for their whole name, which may be any word, even loss or real."""
        if not self.table.named:
            return set()
        # Where the classes are mere numbers, a family such as p_0 to p_999 cannot match, which spares wide tables.
        have_words = not all(map(str.isdecimal, self.seen_labels)) or self.task.options.classes
        columns = self.table.numbers if have_words else [*self.table.unnumbered, *self.table.numbered.get("#", ())]
        fields = {column: self.table.fields[column] for column in columns}
        return {
            column for column, field in fields.items() if field.numeric and normalized_name(field.name) in self.classes
        }

    def names_a_class(self, column: int) -> bool:
        """Says whether a class is all or part of the column's name, as cat is of p_cat."""
        return names_a_class(self.table.fields[column].name, self.classes)

    @property
    def holds_real_values(self) -> bool:
        """Whether the labels are decimals that the loss can take as amounts, and so are no classes."""
        return self.label_kind == "decimal" and self.task.takes(Output.VALUE)

    @cached_property
    def has_many_classes(self) -> bool:
        """Whether there are over two classes, among the labels or among the predicted classes that overlap them."""
        labels = set(map(normalized_name, self.seen_labels))
        for column in self.table.predicted_classes:
            predicted = set(values.texts(self.table.fields[column])) - {""}
            # Two beside two are two classes, even where one is written otherwise, as -1 is for 0.
            if predicted & labels and len(predicted | labels) > 2 and not len(predicted) == len(labels) == 2:
                return True
        return len(labels) > 2

    @cached_property
    def named(self) -> list[int]:
        """The candidates that are named as predictions."""
        return self.table.with_meaning(Meaning.PREDICTION, Meaning.PREDICTED_CLASS, among=self.candidates)

    @cached_property
    def named_numbers(self) -> list[int]:
        """The candidates that are named as predictions, and hold one number a row."""
        return self.table.with_meaning(Meaning.PREDICTION, Meaning.PREDICTED_CLASS, among=self.numbers)

    @cached_property
    def families(self) -> list[Choice]:
        """The groups of columns whose names differ only in a number or a class."""
        predicted_classes = {column for column in self.table.predicted_classes if not self.names_a_class(column)}
        return list(families_of(self.table, set(self.numbers) - predicted_classes, self.classes).values())

    @cached_property
    def remaining(self) -> Choice:
        """The columns of numbers that nothing else accounts for, or all the decimals if the labels need so many."""
        decimals = self.table.of_kind("decimal", among=self.numbers)
        remaining = [
            column
            for column in self.numbers
            if column in self.class_columns or self._may_be_a_prediction(column, is_beside_decimals=len(decimals) > 1)
        ]
        needs_all_decimals = len(remaining) < len(decimals) and len(decimals) == self._needed_width() > 1
        return by_number(self.table.container, decimals if needs_all_decimals else remaining)

    def _needed_width(self) -> int:
        """Returns how many columns the labels call for: one for each class index from 0, or for each of their own."""
        indices = [int(value) for value in self.seen_labels if value.isdecimal()]
        if self.task.takes_only(Output.CLASS_SCORES) and 0 in indices:
            return max(indices) + 1
        return len(self.labels)

    def _may_be_a_prediction(self, column: int, is_beside_decimals: bool) -> bool:
        """Says whether neither the name of a column of numbers nor its kind speaks against scoring it."""
        field, meaning = self.table.fields[column], self.table.meanings[column]
        if not self.table.named:
            return True
        if column in self.table.predicted_classes and self.task.request.scale is not None:
            return False  # the loss takes probabilities or logits
        if self.task.loss.by_class and self.task.takes_only(Output.CLASS_SCORES):
            if field.kind == "integer" and is_beside_decimals:
                return meaning is None and not any(field.sample)  # an age or a count is no score
            if meaning is Meaning.DERIVED:
                return min(field.sample, default=0) < 0  # a loss or a weight is never negative
        if meaning is Meaning.LABEL:
            return self._is_a_variant_of_y(column)
        return meaning in (None, Meaning.PREDICTION) and field.name not in self.task.shared_keys

    def are_all_decimal(self, choice: Choice) -> bool:
        """Says whether these columns hold decimals. A class that is never predicted has only zeros, which pass too."""
        fields = [self.table.fields[column] for column in choice]
        has_decimals = any(field.kind == "decimal" for field in fields)
        return has_decimals and all(field.kind == "decimal" or not any(field.sample) for field in fields)

    def is_followed_by(self, pred: Choice) -> bool:
        """Says whether these columns go with the labels, or the sample cannot tell."""
        correlation = values.correlation(self.task, pred, self.labels)
        return correlation is None or abs(correlation) > values.RELATED

    def subject_of(self, pred: Choice) -> frozenset[str]:
        """Returns the words that say which model or target these columns are about, such as lgb for lgb_p0, lgb_p1."""
        first, last = self.table.clues[pred[0]], self.table.clues[pred[-1]]
        return first.subject & last.subject

    def one_model_each(self, columns: Iterable[int]) -> list[Choice]:
        """Makes a model of each column that is no counter. A file of predictions with no header is one array."""
        if self.task.has_two_tables and not self.table.named and len(self.remaining) > 1:
            return []
        columns = list(columns)
        return [(column,) for column in columns if len(columns) == 1 or not is_evenly_spaced(self.table.fields[column])]

    def surest(self, named: list[int], find_unnamed: Callable[["Target"], list[Choice]]) -> list[Choice]:
        """Keeps the columns with a sure name, such as pred, or with the labels' own subject.

        A weak name, such as score, counts only where there is none. If such a column does not even follow the labels,
        the models that `find_unnamed` gives are taken as well, and in a wide table it is taken for a feature.
        """
        subject = self.task.label_table.clues[self.labels[0]].subject if self.labels else frozenset()
        sure: list[Choice] = [
            (column,)
            for column in named
            if self.table.clues[column].is_sure or (subject and subject == self.table.clues[column].subject)
        ]
        weak: list[Choice] = [(column,) for column in named]
        if sure or all(map(self.is_followed_by, weak)):
            return sure or weak
        if len(self.remaining) > _MANY_COLUMNS:
            return list(filter(self.is_followed_by, weak))
        return sorted({*weak, *filter(self.is_followed_by, find_unnamed(self))})

    def in_best_form(self, models: list[Choice]) -> list[Choice]:
        """Where a model gives both logits and probabilities, keeps the form that the loss takes."""
        wanted = self.task.scale or Scale.PROBS
        scales = {pred: self.table.clues[pred[0]].scale for pred in models}
        unstated = [pred for pred in models if scales[pred] is None]
        if wanted not in scales.values():
            return unstated or models
        subjects = {self.subject_of(pred) for pred in models if scales[pred] is wanted}
        # A name that states no scale is another model's, unless it is generic or has the subject of one that is kept.
        others = [pred for pred in unstated if self.subject_of(pred) - _GENERIC_WORDS]
        others = [pred for pred in others if self.subject_of(pred) not in subjects]
        return [pred for pred in models if scales[pred] is wanted or pred in others]
