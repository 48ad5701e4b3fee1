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
    free = set(columns.free)
    singles = [(at,) for at in columns.unnumbered if at in free and columns.parts[at] is Meaning.LABEL]
    families = []
    for stem, family in columns.numbered.items():
        # class_0 and class_1 may be one-hot labels or scores, and so may LABEL_0 beside a plain label.
        may_be_scores = "class" in stem.lower() or bool(singles)
        is_whole = all(columns.fields[at].kind == "integer" for at in family)
        if columns.parts[family[0]] is Meaning.LABEL and (is_whole or not may_be_scores):
            families.append(family)
    return singles + families


class LabelSearch:
    """Each rule is a method that returns the columns for which it has evidence."""

    def __init__(self, task: Task) -> None:
        self.task, self.columns = task, task.second
        self.has_own_file = task.first is not task.second
        self.free = [at for at in self.columns.free if self.has_own_file or at not in task.told_pred]
        self.named = [choice for choice in label_columns(self.columns) if choice[0] in self.free]
        self.predictions = list(task.told_pred or task.first.predictions)[:_MOST_GUESSES]
        if self.has_own_file and not self.predictions and len(task.first.free) == 1:
            self.predictions = task.first.free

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
        if self.task.told_labels:
            return [self.task.told_labels]
        only = self.free or sorted(self.columns.ids)[-1:]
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

    def _bears_out_a_weak_name(self, at: int) -> bool:
        """A column y or class may be a feature. If it does not suit the predictions, it loses to one that does."""
        field = self.columns.fields[at]
        numbers_the_rows = field.name.lower() == "obs" and field.kind == "integer" and field.distinct
        if not self._has_the_right_kind(at) or (numbers_the_rows and len(field.sample) >= values.FEWEST_ROWS):
            return False
        rivals = list(filter(self._is_on_scale, self._plain()))
        if not self._is_on_scale(at):
            return not rivals
        own = self._relation(at)
        return (
            own is None or own > _UNRELATED or all((self._relation(one) or 0) < own + values.RELATED for one in rivals)
        )

    def _relation(self, at: int) -> float | None:
        """Returns how closely the first named prediction follows a column, where both hold one number a row."""
        found = values.correlation(self.task, tuple(self.predictions[:1]), (at,)) if self.predictions else None
        return None if found is None else abs(found)

    def _pointed_to(self, exactly: bool) -> list[Choice]:
        """A prediction is named after them, as PredictedPrice is after Price and, less exactly, after SalePrice."""
        if not self.task.first.named:
            return []
        first = self.task.first
        subjects = {
            first.clues[at].subject for at in self.predictions if is_marked_as_a_prediction(first.fields[at].name)
        }
        found: list[Choice] = []
        for at in self.columns.unnumbered:
            clues = self.columns.clues[at]
            if at not in self.free or not clues.subject or not self._may_be_pointed_to(at):
                continue
            is_within = any(subject and (subject < clues.subject or subject > clues.subject) for subject in subjects)
            # A partial match of the names is weak evidence, so the values must bear it out.
            is_named_after = (clues.subject in subjects) if exactly else (is_within and self._is_on_scale(at))
            if is_named_after:
                found.append((at,))
        is_only_y = all(self.columns.clues[at].subject == {"y"} for (at,) in found)  # y_pred says no more than pred
        return [] if is_only_y else found

    def _may_be_pointed_to(self, at: int) -> bool:
        name = self.columns.fields[at].name
        is_excluded = names_an_error(name) or names_a_model(name) or names_the_past(name)
        return self._has_the_right_kind(at) and not is_excluded and not is_marked_as_a_prediction(name)

    def _naming_the_columns(self) -> list[Choice]:
        """Their values are the names of other columns, as species beside setosa and virginica."""
        scores = self.task.first.names(self.task.first.numbers)
        known = {normalized_name(name) for name in scores} | {
            normalized_name(name).rpartition("_")[2] for name in scores
        }
        texts = [at for at in self._plain() if self.columns.fields[at].kind == "text"]
        seen = {at: set(map(normalized_name, self.columns.values((at,)))) for at in texts}
        return [(at,) for at in texts if len(seen[at]) > 1 and seen[at] <= known]

    def _proven_by_a_residual(self) -> list[Choice]:
        return [(at,) for at in [*self._plain(), *self._weak()] if self.has_a_residual((at,))]

    def has_a_residual(self, labels: Choice) -> bool:
        """Whether the table has a column with the difference between these labels and a prediction."""
        fields = self.task.first.fields
        errors = [fields[at] for at in self.task.first.numbers[:_MOST_GUESSES] if names_an_error(fields[at].name)]
        models = self.predictions or [at for at in self.task.first.numbers if errors and names_a_model(fields[at].name)]
        own = self.columns.fields[labels[0]]
        return any(values.is_residual(error, fields[at], own) for error in errors for at in models)

    def _tokens(self) -> list[Choice]:
        """A language model's labels are its input."""
        found = [at for at in self.free if re.fullmatch(_TOKENS, self.columns.fields[at].name)]
        return [(at,) for at in found if self.task.loss.takes_indices and self.columns.fields[at].kind == "integer"]

    def _masks(self) -> list[Choice]:
        """A segmentation's labels are called its mask."""
        found = [at for at in self.free if re.fullmatch(_MASKS, self.columns.fields[at].name)]
        return [(at,) for at in found if self.task.loss.shape.per_class and self.task.request.options.mask is None]

    def possible(self) -> list[Choice]:
        """Returns the columns that no name speaks for, and that could be the labels all the same."""
        plain = self._plain()
        numbers = by_number(self.columns.container, [at for at in self.columns.numbers if self._is_plain(at)])
        if self.has_own_file and len(numbers) > 1 and self._is_as_wide(numbers):
            has_a_counter = not self.columns.named and counts_rows(self.columns.fields[0])
            return [numbers[1:], numbers] if has_a_counter else [numbers]
        found = [*plain, *self._weak()]
        return [(at,) for at in [at for at in found if self._is_on_scale(at)] or found]

    def like_the_answers(self) -> dict[Choice, list[Pair]]:
        """Returns the columns that have a model's classes or, next to it, as many under other names."""
        found: dict[Choice, list[Pair]] = {}
        predicted = self.task.first.predicted_classes[:_MOST_GUESSES]
        neighbours = set() if self.has_own_file else {pred + step for pred in predicted for step in (-1, 1)}
        for pred in predicted:
            answers = set(self.task.first.values((pred,)))
            for at in self._plain():
                own = set(self.columns.values((at,)))
                is_renamed = self.columns.fields[at].kind == "text" and at in neighbours
                if len(own) == len(answers) > 1 and (own == answers or is_renamed):
                    found.setdefault((at,), []).append(Pair((pred,), (at,), Output.CLASS))
        return found

    def is_the_only_plain_column(self, labels: Choice) -> bool:
        return set(self._plain()) <= set(labels)

    def is_among_features(self, pair: Pair) -> bool:
        """Among many columns of its kind, one may suit the predictions by chance, or since the model was given it."""
        kinds = [self.columns.fields[at].kind for at in self._plain()]
        alike = len(kinds) if pair.output is Output.VALUE else kinds.count(self.columns.fields[pair.labels[0]].kind)
        return alike > _FEW_FEATURES

    def _is_as_wide(self, numbers: Choice) -> bool:
        """Whether a file of labels is one array with a column for each of the predictions' own."""
        first = self.task.first
        if not self.columns.named or any(field.row_shape for field in first.fields):
            return True
        one_hot = all(self.columns.fields[at].kind == "integer" for at in numbers) and values.sum_to_one(
            self.columns, numbers
        )
        are_decimal = all(self.columns.fields[at].kind == "decimal" for at in numbers)
        return one_hot or (len(numbers) == len(first.numbers) and (are_decimal or not self.task.loss.takes_indices))

    def _plain(self) -> list[int]:
        return [at for at in self.free[-10 * _MOST_GUESSES :] if self._is_plain(at) and self._has_the_right_kind(at)]

    def _weak(self) -> list[int]:
        """Returns the columns with a name such as score or weight, which may be what is predicted."""
        sure = [at for at in self.predictions if self.task.first.clues[at].strength or self.task.told_pred]
        if not sure and not self.has_own_file:
            return []  # with no surer prediction beside it, such a column is the prediction itself
        found = []
        for at in self.columns.unnumbered:
            clues = self.columns.clues[at]
            is_weak = clues.meaning is Meaning.PREDICTION and not clues.strength and not clues.scale
            may_be_a_target = is_weak or clues.subject in ({"weight"}, {"loss"}, {"time"})
            if at in self.free and may_be_a_target and at not in sure and self._has_the_right_kind(at):
                found.append(at)
        return found

    def _is_plain(self, at: int) -> bool:
        field = self.columns.fields[at]
        if self.columns.parts[at] is not None or field.name in self.task.shared_keys:
            return False
        if self.has_own_file and not self.columns.named:
            return True
        is_a_counter = is_evenly_spaced(field) and len(field.sample) >= values.FEWEST_ROWS
        return not (is_a_counter or (self.columns.named and (names_a_model(field.name) or names_the_past(field.name))))

    def _has_the_right_kind(self, at: int) -> bool:
        field = self.columns.fields[at]
        if field.kind == "text":
            return self.task.takes_classes and not (field.sample and DATE.match(str(field.sample[0])))
        if field.kind == "decimal" and Output.VALUE not in self.task.outputs and self.task.takes_classes:
            return self.columns.parts[at] is Meaning.LABEL and bool(self.columns.clues[at].strength or field.row_shape)
        # Reading labels that are no array will say what is wrong with them.
        return field.numeric or self.columns.parts[at] is Meaning.LABEL

    def _is_on_scale(self, at: int) -> bool:
        """Whether the column could be what one of the named predictions predicts."""
        field, first = self.columns.fields[at], self.task.first
        classes = set(values.texts(field))
        if field.row_shape:
            return True
        if Output.VALUE not in self.task.outputs and Output.CLASS_SCORES not in self.task.outputs:
            return len(classes) <= 2
        return not self.predictions or any(self._could_predict(first, one, at) for one in self.predictions)

    def _could_predict(self, first: Columns, pred: int, at: int) -> bool:
        """Whether the column `pred` of the predictions' table could predict the column `at` of the labels' table."""
        own, field = first.fields[pred], self.columns.fields[at]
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
        columns = by_number(self.columns.container, [at for choice in found for at in choice])
        if len(found) < 2 or not set(columns) <= set(self.columns.numbers):
            return found
        are_classes = Output.CLASS_SCORES in self.task.outputs and values.sum_to_one(self.columns, columns)
        return [columns] if are_classes or self.task.pools_targets else found

    def other_spellings(self, labels: Choice) -> list[Choice]:
        """Returns the named labels that say the same as these, as true_index does beside true_name."""
        own = self.columns.fields[labels[0]]
        found: list[Choice] = []
        for choice in self.named if len(labels) == 1 and not own.row_shape and not self.task.told_labels else ():
            other = self.columns.fields[choice[0]]
            are_classes = {own.kind, other.kind} == {"integer", "text"} and values.one_to_one(own.sample, other.sample)
            if choice != labels and len(choice) == 1 and (are_classes or list(own.sample) == list(other.sample)):
                found.append(choice)
        return found


def same_columns(task: Task) -> dict[int, int]:
    """For two tables with the same columns, returns the labels' counterpart of each of the predictions' columns."""
    first, second = task.first, task.second
    if first is second or not (first.named and second.named) or any(field.row_shape for field in first.fields):
        return {}
    if first.predictions and label_columns(first):
        return {}  # it holds labels of its own
    theirs = {normalized_name(second.fields[at].name): at for at in second.numbers}
    found = {at: theirs.get(normalized_name(first.fields[at].name)) for at in first.numbers}
    told = {at: other for at, other in found.items() if at in task.told_pred or other in task.told_labels}
    to_score = told or {at: other for at, other in found.items() if not _is_a_key(task, at)}
    shared = {at: other for at, other in to_score.items() if other is not None}
    if len(shared) < len(to_score):
        return {}  # some prediction has no namesake
    needs_classes = task.outputs == {Output.CLASS_SCORES} and task.takes_classes
    if needs_classes and len(shared) == 1 and len(second.free) > 1 and not told:
        return {}  # one column cannot score all the classes, so the labels are another
    return shared


def _is_a_key(task: Task, at: int) -> bool:
    """Whether a column of the predictions' table says which row this is. The two tables must then agree on it."""
    first, field = task.first, task.first.fields[at]
    is_an_empty_class = names.numbered(field.name) is not None and not any(field.sample)
    if len(first.numbers) == 1 or is_an_empty_class:
        return False
    is_beside_decimals = any(first.fields[other].kind == "decimal" for other in first.numbers[:_MOST_GUESSES])
    never_repeats = len(field.sample) >= _FEWEST_IDS and field.distinct
    may_be_an_id = field.kind == "integer" and (is_beside_decimals or (never_repeats and at == first.numbers[0]))
    return may_be_an_id or field.name in task.shared_keys or first.parts[at] is Meaning.KEY
