"""The first step of binding: which columns may be the labels."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from lossctl.bind import values
from lossctl.bind.clues import Strength, is_marked_as_a_prediction, names_a_model, names_an_error, names_the_past
from lossctl.bind.columns import Choice, Columns, counts_rows, is_evenly_spaced
from lossctl.bind.selectors import by_number
from lossctl.bind.task import Output, Pair, Task
from lossctl.read import names
from lossctl.read.cells import DATE, normalized_name
from lossctl.read.names import Meaning

_MOST_GUESSES = 60  # columns to try one by one
_UNRELATED = 0.1  # a correlation that chance gives on the first rows
_FEWEST_IDS = 20  # fewer whole numbers may all differ by chance
_FEW_FEATURES = 5  # a table with more is a data set, and no longer just predictions and their labels
_MASKS = r"(?i)(.*\.)?(masks?|seg|segmentations?|seg_masks?)"
_TOKENS = r"(?i)(.*\.)?(input_ids|tokens|token_ids)"


def label_columns(columns: Columns) -> list[Choice]:
    """Returns the columns that are named as labels. A numbered family, such as y_0 to y_9, is one entry."""
    free = set(columns.usable)
    singles = [
        (column,) for column in columns.unnumbered if column in free and columns.meanings[column] is Meaning.LABEL
    ]
    families = []
    for stem, family in columns.numbered.items():
        # class_0 and class_1 may be one-hot labels or scores, and so may LABEL_0 beside a plain label.
        may_be_scores = "class" in stem.lower() or bool(singles)
        is_whole = all(columns.fields[column].kind == "integer" for column in family)
        if columns.meanings[family[0]] is Meaning.LABEL and (is_whole or not may_be_scores):
            families.append(family)
    return singles + families


class LabelSearch:
    """Each rule is a method that returns the columns for which it has evidence."""

    def __init__(self, task: Task) -> None:
        self.task, self.columns = task, task.label_table
        self.has_own_file = task.pred_table is not task.label_table
        self.usable = [column for column in self.columns.usable if self.has_own_file or column not in task.given_pred]
        self.named = [choice for choice in label_columns(self.columns) if choice[0] in self.usable]
        self.predictions = list(task.given_pred or task.pred_table.predictions)[:_MOST_GUESSES]
        if self.has_own_file and not self.predictions and len(task.pred_table.usable) == 1:
            self.predictions = task.pred_table.usable

    def by_evidence(self) -> Iterator[list[Choice]]:
        """Yields the columns of each rule that finds any, the surest rule first."""
        rules: list[Callable[[], list[Choice]]] = [
            self._told,
            partial(self._with_a_word, Strength.CERTAIN),
            partial(self._with_a_word, Strength.STRONG),
            partial(self._pointed_to, exactly=True),
            partial(self._with_a_word, Strength.USUAL),
            self._naming_the_columns,
            self._proven_by_a_residual,
            partial(self._with_a_word, Strength.WEAK),
            partial(self._pointed_to, exactly=False),
            self._tokens,
            self._masks,
        ]
        for rule in rules:
            if found := rule():
                yield self._grouped(found)

    def _told(self) -> list[Choice]:
        """The user names them, or their file holds nothing else: one column, or numbers with no header."""
        if self.task.given_labels:
            return [self.task.given_labels]
        only = self.usable or sorted(self.columns.ids)[-1:]
        is_an_array = (
            not self.columns.named and only == self.columns.numbers and not counts_rows(self.columns.fields[0])
        )
        return [tuple(only)] if self.has_own_file and only and (len(only) == 1 or is_an_array) else []

    def _with_a_word(self, strength: Strength) -> list[Choice]:
        """Their name has a word such as actual, target or label."""
        found = [choice for choice in self.named if self.columns.clues[choice[0]].strength is strength]
        if strength is Strength.WEAK:
            return [choice for choice in found if len(choice) > 1 or self._bears_out_a_weak_name(choice[0])]
        return [choice for choice in found if len(choice) > 1 or self._has_the_right_kind(choice[0])]

    def _bears_out_a_weak_name(self, column: int) -> bool:
        """A column y or class may be a feature. If it does not suit the predictions, it loses to one that does."""
        field = self.columns.fields[column]
        numbers_the_rows = field.name.lower() == "obs" and field.kind == "integer" and field.distinct
        if not self._has_the_right_kind(column) or (numbers_the_rows and len(field.sample) >= values.FEWEST_ROWS):
            return False
        rivals = list(filter(self._is_on_scale, self._plain()))
        if not self._is_on_scale(column):
            return not rivals
        own = self._relation(column)
        return (
            own is None or own > _UNRELATED or all((self._relation(one) or 0) < own + values.RELATED for one in rivals)
        )

    def _relation(self, column: int) -> float | None:
        """Returns how closely the first named prediction follows a column, where both hold one number a row."""
        found = values.correlation(self.task, tuple(self.predictions[:1]), (column,)) if self.predictions else None
        return None if found is None else abs(found)

    def _pointed_to(self, exactly: bool) -> list[Choice]:
        """A prediction is named after them, as PredictedPrice is after Price and, less exactly, after SalePrice."""
        if not self.task.pred_table.named:
            return []
        first = self.task.pred_table
        subjects = {
            first.clues[column].subject
            for column in self.predictions
            if is_marked_as_a_prediction(first.fields[column].name)
        }
        found: list[Choice] = []
        for column in self.columns.unnumbered:
            clues = self.columns.clues[column]
            if column not in self.usable or not clues.subject or not self._may_be_pointed_to(column):
                continue
            is_within = any(subject and (subject < clues.subject or subject > clues.subject) for subject in subjects)
            # A partial match of the names is weak evidence, so the values must bear it out.
            is_named_after = (clues.subject in subjects) if exactly else (is_within and self._is_on_scale(column))
            if is_named_after:
                found.append((column,))
        is_only_y = all(
            self.columns.clues[column].subject == {"y"} for (column,) in found
        )  # y_pred says no more than pred
        return [] if is_only_y else found

    def _may_be_pointed_to(self, column: int) -> bool:
        name = self.columns.fields[column].name
        is_excluded = names_an_error(name) or names_a_model(name) or names_the_past(name)
        return self._has_the_right_kind(column) and not is_excluded and not is_marked_as_a_prediction(name)

    def _naming_the_columns(self) -> list[Choice]:
        """Their values are the names of other columns, as species beside setosa and virginica."""
        scores = self.task.pred_table.names(self.task.pred_table.numbers)
        known = {normalized_name(name) for name in scores} | {
            normalized_name(name).rpartition("_")[2] for name in scores
        }
        texts = [column for column in self._plain() if self.columns.fields[column].kind == "text"]
        seen = {column: set(map(normalized_name, self.columns.distinct_values((column,)))) for column in texts}
        return [(column,) for column in texts if len(seen[column]) > 1 and seen[column] <= known]

    def _proven_by_a_residual(self) -> list[Choice]:
        return [(column,) for column in [*self._plain(), *self._weak()] if self.has_a_residual((column,))]

    def has_a_residual(self, labels: Choice) -> bool:
        """Whether the table has a column with the difference between these labels and a prediction."""
        fields = self.task.pred_table.fields
        errors = [
            fields[column]
            for column in self.task.pred_table.numbers[:_MOST_GUESSES]
            if names_an_error(fields[column].name)
        ]
        models = self.predictions or [
            column for column in self.task.pred_table.numbers if errors and names_a_model(fields[column].name)
        ]
        own = self.columns.fields[labels[0]]
        return any(values.is_residual(error, fields[column], own) for error in errors for column in models)

    def _tokens(self) -> list[Choice]:
        """A language model's labels are its input."""
        found = [column for column in self.usable if re.fullmatch(_TOKENS, self.columns.fields[column].name)]
        return [
            (column,)
            for column in found
            if self.task.loss.takes_indices and self.columns.fields[column].kind == "integer"
        ]

    def _masks(self) -> list[Choice]:
        """A segmentation's labels are called its mask."""
        found = [column for column in self.usable if re.fullmatch(_MASKS, self.columns.fields[column].name)]
        return [
            (column,) for column in found if self.task.loss.shape.per_class and self.task.request.options.mask is None
        ]

    def possible(self) -> list[Choice]:
        """Returns the columns that no name speaks for, and that could be the labels all the same."""
        plain = self._plain()
        numbers = by_number(
            self.columns.container, [column for column in self.columns.numbers if self._is_plain(column)]
        )
        if self.has_own_file and len(numbers) > 1 and self._is_as_wide(numbers):
            has_a_counter = not self.columns.named and counts_rows(self.columns.fields[0])
            return [numbers[1:], numbers] if has_a_counter else [numbers]
        found = [*plain, *self._weak()]
        return [(column,) for column in [column for column in found if self._is_on_scale(column)] or found]

    def like_the_answers(self) -> dict[Choice, list[Pair]]:
        """Returns the columns that have a model's classes or, next to it, as many under other names."""
        found: dict[Choice, list[Pair]] = {}
        predicted = self.task.pred_table.predicted_classes[:_MOST_GUESSES]
        neighbours = set() if self.has_own_file else {pred + step for pred in predicted for step in (-1, 1)}
        for pred in predicted:
            answers = set(self.task.pred_table.distinct_values((pred,)))
            for column in self._plain():
                own = set(self.columns.distinct_values((column,)))
                is_renamed = self.columns.fields[column].kind == "text" and column in neighbours
                if len(own) == len(answers) > 1 and (own == answers or is_renamed):
                    found.setdefault((column,), []).append(Pair((pred,), (column,), Output.CLASS))
        return found

    def is_the_only_plain_column(self, labels: Choice) -> bool:
        return set(self._plain()) <= set(labels)

    def is_among_features(self, pair: Pair) -> bool:
        """Among many columns of its kind, one may suit the predictions by chance, or since the model was given it."""
        kinds = [self.columns.fields[column].kind for column in self._plain()]
        alike = len(kinds) if pair.output is Output.VALUE else kinds.count(self.columns.fields[pair.labels[0]].kind)
        return alike > _FEW_FEATURES

    def _is_as_wide(self, numbers: Choice) -> bool:
        """Whether a file of labels is one array with a column for each of the predictions' own."""
        first = self.task.pred_table
        if not self.columns.named or any(field.row_shape for field in first.fields):
            return True
        one_hot = all(self.columns.fields[column].kind == "integer" for column in numbers) and values.sum_to_one(
            self.columns, numbers
        )
        are_decimal = all(self.columns.fields[column].kind == "decimal" for column in numbers)
        return one_hot or (len(numbers) == len(first.numbers) and (are_decimal or not self.task.loss.takes_indices))

    def _plain(self) -> list[int]:
        return [
            column
            for column in self.usable[-10 * _MOST_GUESSES :]
            if self._is_plain(column) and self._has_the_right_kind(column)
        ]

    def _weak(self) -> list[int]:
        """Returns the columns with a name such as score or weight, which may be what is predicted."""
        sure = [
            column for column in self.predictions if self.task.pred_table.clues[column].strength or self.task.given_pred
        ]
        if not sure and not self.has_own_file:
            return []  # with no surer prediction beside it, such a column is the prediction itself
        found = []
        for column in self.columns.unnumbered:
            clues = self.columns.clues[column]
            is_weak = clues.meaning is Meaning.PREDICTION and not clues.strength and not clues.scale
            may_be_a_target = is_weak or clues.subject in ({"weight"}, {"loss"}, {"time"})
            if column in self.usable and may_be_a_target and column not in sure and self._has_the_right_kind(column):
                found.append(column)
        return found

    def _is_plain(self, column: int) -> bool:
        field = self.columns.fields[column]
        if self.columns.meanings[column] is not None or field.name in self.task.shared_keys:
            return False
        if self.has_own_file and not self.columns.named:
            return True
        is_a_counter = is_evenly_spaced(field) and len(field.sample) >= values.FEWEST_ROWS
        return not (is_a_counter or (self.columns.named and (names_a_model(field.name) or names_the_past(field.name))))

    def _has_the_right_kind(self, column: int) -> bool:
        field = self.columns.fields[column]
        if field.kind == "text":
            return self.task.takes_classes and not (field.sample and DATE.match(str(field.sample[0])))
        if field.kind == "decimal" and Output.VALUE not in self.task.outputs and self.task.takes_classes:
            return self.columns.meanings[column] is Meaning.LABEL and bool(
                self.columns.clues[column].strength or field.row_shape
            )
        # Reading labels that are no array will say what is wrong with them.
        return field.numeric or self.columns.meanings[column] is Meaning.LABEL

    def _is_on_scale(self, column: int) -> bool:
        """Whether the column could be what one of the named predictions predicts."""
        field, first = self.columns.fields[column], self.task.pred_table
        classes = set(values.texts(field))
        if field.row_shape:
            return True
        if Output.VALUE not in self.task.outputs and Output.CLASS_SCORES not in self.task.outputs:
            return len(classes) <= 2
        return not self.predictions or any(self._could_predict(first, one, column) for one in self.predictions)

    def _could_predict(self, first: Columns, pred: int, column: int) -> bool:
        """Whether the column `pred` of the predictions' table could predict the column `at` of the labels' table."""
        own, field = first.fields[pred], self.columns.fields[column]
        classes = set(values.texts(field))
        if own.row_shape:  # a list of scores is for classes
            return field.kind != "decimal"
        if self.task.takes_classes and own.kind != "decimal" and not first.clues[pred].scale:
            answers = set(values.texts(own))
            if own.kind == "text" or len(answers) <= values.FEWEST_ROWS:
                return len(classes & answers) > len(classes | answers) / 2  # predicted classes share most values
        if self.task.takes_classes and (first.clues[pred].scale or Output.VALUE not in self.task.outputs):
            # A lone score tells two classes apart, and several scores at most one class for each column.
            most_classes = max(len(first.numbers), 2) if len(self.predictions) > 1 else 2
            return field.kind != "decimal" and len(classes) <= most_classes
        if self.task.takes_classes and field.kind == "text":
            return len(classes) <= 2 and values.in_unit_interval(own)
        return field.numeric and values.on_one_scale(own, field)

    def _grouped(self, found: list[Choice]) -> list[Choice]:
        """Makes one target of several columns where they are one-hot, or where the loss takes them together."""
        columns = by_number(self.columns.container, [column for choice in found for column in choice])
        if len(found) < 2 or not set(columns) <= set(self.columns.numbers):
            return found
        are_classes = Output.CLASS_SCORES in self.task.outputs and values.sum_to_one(self.columns, columns)
        return [columns] if are_classes or self.task.pools_targets else found

    def other_spellings(self, labels: Choice) -> list[Choice]:
        """Returns the named labels that say the same as these, as true_index does beside true_name."""
        own = self.columns.fields[labels[0]]
        found: list[Choice] = []
        for choice in self.named if len(labels) == 1 and not own.row_shape and not self.task.given_labels else ():
            other = self.columns.fields[choice[0]]
            are_classes = {own.kind, other.kind} == {"integer", "text"} and values.one_to_one(own.sample, other.sample)
            if choice != labels and len(choice) == 1 and (are_classes or list(own.sample) == list(other.sample)):
                found.append(choice)
        return found


def same_columns(task: Task) -> dict[int, int]:
    """For two tables with the same columns, returns the labels' counterpart of each of the predictions' columns."""
    first, second = task.pred_table, task.label_table
    if first is second or not (first.named and second.named) or any(field.row_shape for field in first.fields):
        return {}
    if first.predictions and label_columns(first):
        return {}  # it holds labels of its own
    theirs = {normalized_name(second.fields[column].name): column for column in second.numbers}
    found = {column: theirs.get(normalized_name(first.fields[column].name)) for column in first.numbers}
    told = {column: other for column, other in found.items() if column in task.given_pred or other in task.given_labels}
    to_score = told or {column: other for column, other in found.items() if not _is_a_key(task, column)}
    shared = {column: other for column, other in to_score.items() if other is not None}
    if len(shared) < len(to_score):
        return {}  # some prediction has no namesake
    needs_classes = task.outputs == {Output.CLASS_SCORES} and task.takes_classes
    if needs_classes and len(shared) == 1 and len(second.usable) > 1 and not told:
        return {}  # one column cannot score all the classes, so the labels are another
    return shared


def _is_a_key(task: Task, column: int) -> bool:
    """Whether a column of the predictions' table says which row this is. The two tables must then agree on it."""
    first, field = task.pred_table, task.pred_table.fields[column]
    is_an_empty_class = names.numbered(field.name) is not None and not any(field.sample)
    if len(first.numbers) == 1 or is_an_empty_class:
        return False
    is_beside_decimals = any(first.fields[other].kind == "decimal" for other in first.numbers[:_MOST_GUESSES])
    never_repeats = len(field.sample) >= _FEWEST_IDS and field.distinct
    may_be_an_id = field.kind == "integer" and (is_beside_decimals or (never_repeats and column == first.numbers[0]))
    return may_be_an_id or field.name in task.shared_keys or first.meanings[column] is Meaning.KEY
