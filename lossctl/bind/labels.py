"""The first step of binding: which columns may be the labels."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property, partial

from lossctl.bind import values
from lossctl.bind.clues import (
    Strength,
    clues_of,
    is_marked_as_a_prediction,
    names_a_difference,
    names_a_model,
    names_an_error,
    names_the_past,
)
from lossctl.bind.columns import Choice, Columns, counts_rows, is_evenly_spaced
from lossctl.bind.selectors import by_number
from lossctl.bind.task import Output, Task
from lossctl.read.cells import DATE, normalized_name
from lossctl.read.container import Field
from lossctl.read.names import Meaning

MOST_PREDICTIONS = 60  # so many are compared with each column that could be the labels
_MOST_GUESSES = 600  # in a wider table, labels that no name marks are looked for among the last columns
_UNRELATED = 0.1  # a correlation that chance gives in a sample
_QUANTITIES = [clues_of(name).subject for name in ("weight", "loss", "time")]  # these may be what is predicted
_MASKS = r"(?i)(.*\.)?(masks?|seg|segmentations?|seg_masks?)"
_TOKENS = r"(?i)(.*\.)?(input_ids|tokens|token_ids)"


def label_columns(table: Columns) -> list[Choice]:
    """Returns the columns that are named as labels. A numbered family, such as y_0 to y_9, is one entry."""
    named = table.with_meaning(Meaning.LABEL, among=table.unnumbered)
    singles = [(column,) for column in named if column in table.usable]
    families = []
    for stem, family in table.numbered.items():
        # class_0 and class_1 may be one-hot labels or scores, and so may LABEL_0 beside a plain label.
        may_be_scores = "class" in stem.lower() or bool(singles)
        if table.meanings[family[0]] is Meaning.LABEL and (table.all_of_kind("integer", family) or not may_be_scores):
            families.append(family)
    return [*singles, *families]


class LabelSearch:
    """Looks for the labels in one task. Each rule is a method that returns the columns for which it has evidence."""

    def __init__(self, task: Task) -> None:
        self.task, self.table = task, task.label_table
        given_pred = set() if task.has_two_tables else set(task.given_pred)
        self.candidates = [column for column in self.table.usable if column not in given_pred]
        self.named = [choice for choice in label_columns(self.table) if choice[0] not in given_pred]
        self.predictions = list(task.given_pred or task.pred_table.predictions)[:MOST_PREDICTIONS]
        if task.has_two_tables and len(task.pred_table.usable) == 1:
            self.predictions = self.predictions or task.pred_table.usable

    def by_evidence(self) -> Iterator[list[Choice]]:
        """Yields the columns of each rule that finds any, the surest rule first."""
        rules: list[Callable[[], list[Choice]]] = [
            self._given,
            partial(self._with_a_word, Strength.CERTAIN),
            partial(self._with_a_word, Strength.STRONG),
            self.named_in_a_prediction,
            partial(self._with_a_word, Strength.USUAL),
            self._naming_the_columns,
            self._proven_by_a_residual,
            self._with_a_weak_word,
            self._partly_named_in_a_prediction,
            self._tokens,
            self._masks,
        ]
        for rule in rules:
            if choices := rule():
                yield self._joined_if_one_target(choices)

    def _given(self) -> list[Choice]:
        """Returns what the user named, or all that a file of labels holds: one column, or numbers with no header."""
        if self.task.given_labels:
            return [self.task.given_labels]
        if not self.task.has_two_tables:
            return []
        columns = self.candidates
        if not columns and self.table.ids:  # labels that never repeat were taken for an id
            columns = [max(self.table.ids)]
        is_an_array = not self.table.named and columns == self.table.numbers and not counts_rows(self.table.fields[0])
        return [tuple(columns)] if len(columns) == 1 or (columns and is_an_array) else []

    def _with_a_word(self, strength: Strength) -> list[Choice]:
        """Returns the columns whose names have a word of this strength, such as actual, target or label."""
        choices = [choice for choice in self.named if self.table.clues[choice[0]].strength is strength]
        return [choice for choice in choices if len(choice) > 1 or self._has_the_right_kind(choice[0])]

    def _with_a_weak_word(self) -> list[Choice]:
        """Returns the columns with a name such as y or class, unless their values show them to be features."""
        choices = self._with_a_word(Strength.WEAK)
        return [choice for choice in choices if len(choice) > 1 or self._bears_out_a_weak_name(choice[0])]

    def _bears_out_a_weak_name(self, column: int) -> bool:
        """Says whether a column suits the predictions and follows them, or else no unnamed column does better."""
        field = self.table.fields[column]
        numbers_the_rows = field.name.lower() == "obs" and field.kind == "integer" and field.distinct
        if numbers_the_rows and len(field.sample) >= values.FEWEST_ROWS:
            return False
        rivals = list(filter(self._suits_the_predictions, self.unnamed))
        if not self._suits_the_predictions(column):
            return not rivals
        relation = self._relation_to_the_prediction(column)
        if relation is None or relation > _UNRELATED:
            return True
        return all((self._relation_to_the_prediction(rival) or 0) < relation + values.RELATED for rival in rivals)

    def _relation_to_the_prediction(self, column: int) -> float | None:
        """Returns how closely the first named prediction follows a column, or None if that cannot be told."""
        if not self.predictions:
            return None
        correlation = values.correlation(self.task, (self.predictions[0],), (column,))
        return None if correlation is None else abs(correlation)

    def named_in_a_prediction(self) -> list[Choice]:
        """Returns the columns that a prediction is named after, as PredictedPrice is after Price."""
        subjects = self._subjects_of_columns()
        choices = [choice for choice, subject in subjects.items() if subject in self._predicted_subjects]
        is_only_y = all(subjects[choice] == {"y"} for choice in choices)  # y_pred says no more than pred
        return [] if is_only_y else choices

    def _partly_named_in_a_prediction(self) -> list[Choice]:
        """Returns columns such as SalePrice beside PredictedPrice. That is weak evidence, so they must suit as well."""
        return [
            choice
            for choice, subject in self._subjects_of_columns().items()
            if any(subject < predicted or subject > predicted for predicted in self._predicted_subjects)
            if subject != {"y"}
            and not names_a_difference(self.table.fields[choice[0]].name)
            and self._suits_the_predictions(choice[0])
        ]

    def named_in_any_prediction(self) -> list[Choice]:
        return self.named_in_a_prediction() + self._partly_named_in_a_prediction()

    @cached_property
    def _predicted_subjects(self) -> set[frozenset[str]]:
        """What the named predictions say that they predict, such as {price} for predicted_price."""
        table = self.task.pred_table
        marked = [column for column in self.predictions if is_marked_as_a_prediction(table.fields[column].name)]
        return {table.clues[column].subject for column in marked if table.clues[column].subject}

    def _subjects_of_columns(self) -> dict[Choice, frozenset[str]]:
        """Returns the words in the name of each column, or numbered family, that a prediction could be named after."""
        if not self._predicted_subjects:
            return {}
        predicted_widths = {
            len(family) for family in self.task.pred_table.numbered.values() if family[0] in self.predictions
        }
        families = [family for family in self.table.numbered.values() if len(family) in predicted_widths]
        subjects = {}
        for choice in [*((column,) for column in self._unnumbered_candidates()), *families]:
            name, subject = self.table.fields[choice[0]].name, self.table.clues[choice[0]].subject
            is_an_output = names_an_error(name) or names_a_model(name) or is_marked_as_a_prediction(name)
            if subject and self._has_the_right_kind(choice[0]) and not is_an_output and not names_the_past(name):
                subjects[choice] = subject
        return subjects

    def _naming_the_columns(self) -> list[Choice]:
        """Returns the columns whose values are the names of other columns, as species has setosa and virginica."""
        texts = self.table.of_kind("text", among=self.unnamed)
        if not texts:
            return []
        score_names = set(map(normalized_name, self.task.pred_table.names(self.task.pred_table.numbers)))
        last_words = {name.rpartition("_")[2] for name in score_names}
        classes = {column: set(map(normalized_name, self.table.distinct_values((column,)))) for column in texts}
        return [
            (column,) for column in texts if len(classes[column]) > 1 and classes[column] <= score_names | last_words
        ]

    def _proven_by_a_residual(self) -> list[Choice]:
        return [(column,) for column in [*self.unnamed, *self._weakly_named_amounts()] if self.has_a_residual(column)]

    def has_a_residual(self, column: int) -> bool:
        """Says whether the table has a column of errors that holds the difference between this one and a prediction."""
        table = self.task.pred_table
        numbers = [table.fields[other] for other in table.numbers[:MOST_PREDICTIONS]]
        errors = [field for field in numbers if names_an_error(field.name)]
        if not errors:
            return False
        models = [table.fields[other] for other in self.predictions]
        models = models or [field for field in numbers if names_a_model(field.name)]
        return any(values.is_residual(error, model, self.table.fields[column]) for error in errors for model in models)

    def _tokens(self) -> list[Choice]:
        """Returns a language model's input, which is also its labels."""
        if not self.task.loss.takes_indices:
            return []
        return [(column,) for column in self.table.of_kind("integer", among=self._called(_TOKENS))]

    def _masks(self) -> list[Choice]:
        """Returns a segmentation's labels, which are called its mask."""
        if not self.task.loss.shape.per_class or self.task.options.mask is not None:
            return []
        return [(column,) for column in self._called(_MASKS)]

    def _called(self, pattern: str) -> list[int]:
        return [
            column for column in self._unnumbered_candidates() if re.fullmatch(pattern, self.table.fields[column].name)
        ]

    def _unnumbered_candidates(self) -> list[int]:
        return sorted(set(self.table.unnumbered).intersection(self.candidates))

    def guesses(self) -> list[Choice]:
        """Returns the columns that no name speaks for, and that could be the labels all the same."""
        numbers = by_number(self.table.container, filter(self._has_no_other_role, self.table.numbers))
        if self.task.has_two_tables and len(numbers) > 1 and self._are_one_array(numbers):
            starts_with_a_counter = not self.table.named and counts_rows(self.table.fields[0])
            return [numbers[1:], numbers] if starts_with_a_counter else [numbers]
        columns = [*self.unnamed, *self._weakly_named_amounts()]
        suitable = list(filter(self._suits_the_predictions, columns))
        return [(column,) for column in suitable or columns]

    def _are_one_array(self, numbers: Choice) -> bool:
        """Says whether these columns of a file of labels belong together, with one for each of the predictions'."""
        pred_table = self.task.pred_table
        if not self.table.named or any(field.row_shape for field in pred_table.fields):
            return True
        are_one_hot = self.table.all_of_kind("integer", numbers) and values.sum_to_one(self.table, numbers)
        may_be_indices = self.task.loss.takes_indices and not self.table.all_of_kind("decimal", numbers)
        return are_one_hot or (len(numbers) == len(pred_table.numbers) and not may_be_indices)

    @cached_property
    def unnamed(self) -> list[int]:
        """The columns that have no telling name, and values of a kind that the loss takes as labels."""
        columns = self.candidates[-_MOST_GUESSES:]
        return [column for column in columns if self._has_no_other_role(column) and self._has_the_right_kind(column)]

    def _weakly_named_amounts(self) -> list[int]:
        """Returns the columns with a name such as score or weight, which may be what a surer prediction predicts."""
        task = self.task
        sure = [column for column in self.predictions if task.given_pred or task.pred_table.clues[column].is_sure]
        if not sure and not task.has_two_tables:
            return []  # such a column is then the prediction itself
        columns = []
        for column in self._unnumbered_candidates():
            clues, name = self.table.clues[column], self.table.fields[column].name
            is_a_quantity = clues.meaning is Meaning.PREDICTION or clues.subject in _QUANTITIES
            if is_a_quantity and not is_marked_as_a_prediction(name) and self._has_the_right_kind(column):
                columns.append(column)
        return columns

    def _has_no_other_role(self, column: int) -> bool:
        """Says whether a column is neither a key, a counter, a model nor a past value, as far as can be told."""
        field = self.table.fields[column]
        if self.table.meanings[column] is not None or field.name in self.task.shared_keys:
            return False
        if self.task.has_two_tables and not self.table.named:
            return True
        is_a_counter = len(field.sample) >= values.FEWEST_ROWS and is_evenly_spaced(field)
        return not (is_a_counter or names_a_model(field.name) or names_the_past(field.name))

    def _has_the_right_kind(self, column: int) -> bool:
        """Says whether the loss can take this column's kind of values as labels."""
        field, clues = self.table.fields[column], self.table.clues[column]
        is_named = clues.meaning is Meaning.LABEL
        if field.kind == "text":
            are_dates = bool(field.sample and DATE.match(str(field.sample[0])))
            return self.task.takes_classes and not are_dates
        if field.kind == "decimal" and self.task.takes_classes and not self.task.takes(Output.VALUE):
            return is_named and (clues.is_sure or bool(field.row_shape))  # they may be soft labels
        return field.numeric or is_named  # reading labels that are no array will say what is wrong with them

    def _suits_the_predictions(self, column: int) -> bool:
        """Says whether the column could be what one of the named predictions predicts."""
        field = self.table.fields[column]
        if field.row_shape:
            return True
        if not self.task.takes(Output.VALUE) and not self.task.takes(Output.CLASS_SCORES):
            return len(set(values.texts(field))) <= 2
        return not self.predictions or any(self._could_predict(pred, field) for pred in self.predictions)

    def _could_predict(self, pred: int, labels: Field) -> bool:
        """Says whether the column `pred` of the predictions' table could hold predictions of these labels."""
        task, table = self.task, self.task.pred_table
        field, classes = table.fields[pred], set(values.as_classes(labels))
        if field.row_shape:  # a list of scores is for classes
            return labels.kind != "decimal"
        if not task.takes_classes:
            return labels.numeric and values.on_one_scale(field, labels)
        predicted = set(values.as_classes(field))
        holds_classes = field.kind == "text" or (field.kind == "integer" and len(predicted) <= values.FEWEST_ROWS)
        if holds_classes and not table.clues[pred].scale:
            return len(classes & predicted) > len(classes | predicted) / 2  # they share most of their values
        if table.clues[pred].scale or not task.takes(Output.VALUE):
            # A lone score tells two classes apart, and several scores at most one class each.
            scores = len(table.predictions or self.predictions) - len(table.predicted_classes)
            return labels.kind != "decimal" and len(classes) <= max(scores, 2)
        if labels.kind == "text":
            return len(classes) <= 2 and values.in_unit_interval(field)
        return labels.numeric and values.on_one_scale(field, labels)

    def _joined_if_one_target(self, choices: list[Choice]) -> list[Choice]:
        """Makes one target of several columns where they are one-hot, or where the loss takes them together."""
        if len(choices) < 2:
            return choices
        columns = by_number(self.table.container, [column for choice in choices for column in choice])
        if not set(columns) <= set(self.table.numbers):
            return choices
        are_classes = self.task.takes(Output.CLASS_SCORES) and values.sum_to_one(self.table, columns)
        return [columns] if are_classes or self.task.pools_targets else choices

    def other_spellings(self, labels: Choice) -> list[Choice]:
        """Returns the columns that say the same as these labels, as true_index or species does beside true_name."""
        field = self.table.fields[labels[0]]
        if len(labels) > 1 or field.row_shape or self.task.given_labels:
            return []
        others = [choice for choice in self.named if len(choice) == 1 and choice != labels]
        if field.kind == "integer" and self.task.takes(Output.CLASS):  # the predicted classes may be names
            others += [(column,) for column in self.table.of_kind("text", among=self.unnamed) if (column,) != labels]
        return [choice for choice in others if _say_the_same(field, self.table.fields[choice[0]])]


def _say_the_same(field: Field, other: Field) -> bool:
    """Says whether two columns are equal, or hold the same classes once as numbers and once as names."""
    if {field.kind, other.kind} == {"integer", "text"}:
        return len(set(field.sample)) > 1 and values.one_to_one(field.sample, other.sample)
    return list(field.sample) == list(other.sample)
