"""The second step of binding: once the labels are settled, every prediction of them is a model."""

from collections.abc import Callable, Iterable
from functools import cached_property

from lossctl.bind import values
from lossctl.bind.clues import Strength, names_a_component, names_a_model, names_the_past, words_of
from lossctl.bind.columns import Choice, counts_rows, is_evenly_spaced
from lossctl.bind.families import families_of, names_a_class
from lossctl.bind.labels import label_columns
from lossctl.bind.selectors import by_number
from lossctl.bind.task import Output, Pair, Task
from lossctl.core.options import Options
from lossctl.core.roles import Scale
from lossctl.losses.scores import QUANTILE
from lossctl.read import names
from lossctl.read.cells import label_number, normalized_name
from lossctl.read.class_names import class_names
from lossctl.read.names import Meaning

_FEW_COLUMNS = 5
_MOST_RUN = 30  # among more columns than this, no run that sums to 1 is looked for


class ModelSearch:
    """Finds the models of one target. Each rule is a method that returns its columns, one entry a model."""

    def __init__(self, task: Task, labels: Choice) -> None:
        self.task, self.columns, self.labels = task, task.pred_table, labels
        self.label = task.label_table.fields[labels[0]] if labels else None
        self.seen = task.label_table.distinct_values(labels) if labels else []
        self.classes = set(map(normalized_name, [*self.seen, *class_names(task.request.options.classes).names[:200]]))
        taken = {
            column for choice in label_columns(task.pred_table) for column in choice if not self._scores_a_class(column)
        }
        if len(taken) == len(task.pred_table.usable):  # a submission often keeps the labels' name
            taken.clear()
        if task.pred_table is task.label_table:
            taken.update(labels)
        self.usable = [
            column
            for column in task.pred_table.usable
            if column not in taken and task.pred_table.fields[column].kind != "other"
        ]
        self.numbers = [column for column in task.pred_table.numbers if column not in taken]

    def models(self) -> list[Pair]:
        """Returns the models of the first rule that finds any. The rules for named predictions stand first."""
        if told := self._told():
            return told
        named: list[tuple[Output, Callable[[], list[Choice]]]] = [
            (Output.CLASS_SCORES, self._class_families),
            (Output.PROBABILITY, self._probabilities),
            (Output.CLASS_SCORES, self._columns_that_sum_to_one),
            (Output.CLASS, self._predicted_classes),
            (Output.VALUE, self._predicted_values),
        ]
        remaining: list[tuple[Output, Callable[[], list[Choice]]]] = [
            (Output.PROBABILITY, self._remaining_probabilities),
            (Output.CLASS, self._remaining_classes),
            (Output.VALUE, self._remaining_values),
            (Output.CLASS_SCORES, self._remaining_as_classes),
        ]
        if found := self._arrays() or self._for_several_columns():
            return found
        for output, rule in (*named, *remaining):
            if output in self.task.outputs and (choices := rule()):
                pairs = [Pair(pred, self.labels, output, (output, rule) in remaining) for pred in choices]
                if pairs[0].is_guessed and self._look_like_features(choices):
                    return []
                return pairs + self._classes_of_other_models(pairs)
        return self._misfits()

    def _look_like_features(self, guesses: list[Choice]) -> bool:
        """Whether these are a few of a data set's many columns, which happen to lie on the labels' scale."""
        if any(len(pred) > 1 or names_a_model(self.columns.fields[pred[0]].name) for pred in guesses):
            return False
        return len(self.remaining) > max(2 * len(guesses), _FEW_COLUMNS)

    def _told(self) -> list[Pair]:
        """The user names the columns, or their file holds nothing else. Several are one model's classes, or models."""
        told = self.task.given_pred
        if not told and len(self.columns.usable) == 1 and self.task.pred_table is not self.task.label_table:
            is_a_class = bool(self.columns.predicted_classes) and self.task.scale is not None
            told = () if is_a_class else tuple(self.columns.usable)
        if len(told) > 1 and len(self.labels) == 1 and not self._are_one_model(told):
            return [self.pair((column,)) for column in told]
        return [self.pair(told)] if told else []

    def _are_one_model(self, told: Choice) -> bool:
        """Whether the columns that the user named are one model's scores for the classes, and not a model each."""
        options = self.task.request.options
        if all(self.columns.fields[column].row_shape for column in told):  # each holds a whole list in every row
            return False
        if (
            self.task.outputs == {Output.CLASS_SCORES}
            or self.task.pools_targets
            or (self.label and self.label.row_shape)
        ):
            return True
        if self.task.outputs == {Output.VALUE} or (self.label and self.label.kind == "decimal"):  # there are no classes
            return False
        if options.normalize or options.has(Options.classes) or self._are_classes(told):
            return True
        return len(self.seen) > 2 and Output.VALUE not in self.task.outputs and self._all_decimal(told)

    def pair(self, pred: Choice) -> Pair:
        """Returns these columns as one model, with the output that their values suggest."""
        outputs, field = self.task.outputs, self.columns.fields[pred[0]]
        if len(outputs) == 1:
            return Pair(pred, self.labels, next(iter(outputs)))
        is_like_the_labels = self.label is not None and (len(pred), field.row_shape) == (
            len(self.labels),
            self.label.row_shape,
        )
        if self.columns.width(pred) > 1 and not (is_like_the_labels and self._are_real_values(pred)):
            return Pair(pred, self.labels, Output.CLASS_SCORES)
        if Output.CLASS in outputs and field.kind != "decimal" and self._has_classes(pred[0]):
            return Pair(pred, self.labels, Output.CLASS)
        if Output.VALUE in outputs and not self._is_a_probability(pred[0]):
            return Pair(pred, self.labels, Output.VALUE)
        return Pair(pred, self.labels, Output.PROBABILITY)

    def _are_real_values(self, pred: Choice) -> bool:
        if Output.VALUE not in self.task.outputs or self.label is None:
            return False
        return self.label.kind == "decimal" and not values.sum_to_one(self.task.label_table, self.labels)

    def _arrays(self) -> list[Pair]:
        """A field that holds a list in each row is a model on its own."""
        arrays = [
            column
            for column in self.usable
            if self.columns.fields[column].row_shape and self.columns.fields[column].numeric
        ]
        named = [column for column in arrays if column in self.columns.predictions]
        named_scores = set(self.usable).intersection(self.columns.predictions) - set(self.columns.predicted_classes)
        if named_scores and not named:
            return []  # plain columns are named as the predictions, so the lists are something else
        plain = [column for column in arrays if self.columns.meanings[column] is None]
        decimal = [column for column in named or plain if self.columns.fields[column].kind == "decimal"]
        found = decimal or named or plain
        needs_one_number_a_row = (
            self.label and not self.label.row_shape and Output.CLASS_SCORES not in self.task.outputs
        )
        if needs_one_number_a_row and not named:
            found = [] if self.numbers else decimal  # such a list is a feature, unless nothing else could be scored
        return [self.pair(pred) for pred in self._best_form([(column,) for column in found])]

    def _for_several_columns(self) -> list[Pair]:
        """Labels in several columns call for as many predictions: a family, the named ones, or all that remain."""
        are_lists = self.label and self.label.row_shape and self.label.row_shape != (1,)
        if len(self.labels) < 2 and not are_lists:
            return []
        width = self.task.label_table.width(self.labels)
        named = by_number(
            self.columns.container, [column for column in self.numbers if column in self.columns.predictions]
        )
        groups = [[family for family in self.families.values() if self._is_named(family)], [named], [self.remaining]]
        for group in groups:
            if found := [pred for pred in group if len(pred) == width]:
                return [self.pair(pred) for pred in self._best_form(found)]
        misfit = named or self.remaining  # the loss's shape rule will say that its width is wrong
        return [self.pair(misfit)] if misfit else []

    @cached_property
    def families(self) -> dict[str, Choice]:
        among = {
            column
            for column in self.numbers
            if column not in self.columns.predicted_classes or self._names_a_class(column)
        }
        return families_of(self.columns, among, self.classes)

    def _class_families(self) -> list[Choice]:
        """Columns such as logit_cat and logit_dog, p0 to p9, or cat and dog beside those labels."""
        if self.label and self.label.kind == "decimal" and Output.VALUE in self.task.outputs:
            return []
        found = [family for family in self.families.values() if self._is_named(family) and self._are_classes(family)]
        if not found and self.label and self.label.kind == "text":
            bare = tuple(column for column in self.numbers if self._is_a_class_column(column))
            found = [bare] if len(bare) > 1 and bare == self.remaining else []
        return self._best_form(found)

    def _is_named(self, family: Choice) -> bool:
        """Whether a family's names say that it holds scores. x1 and x2 are features."""
        first = self.columns.fields[family[0]].name
        if self._are_other_scores(family):
            return False
        if self.columns.meanings[family[0]] in (Meaning.PREDICTION, Meaning.PREDICTED_CLASS, Meaning.LABEL):
            return True
        if names.numbered(first) and family[0] not in self.columns.unnumbered:
            return label_number(first) is not None and (first == "0" or family == self.remaining)
        return any(map(self._names_a_class, family))

    def _are_other_scores(self, family: Choice) -> bool:
        """Beside a named prediction, columns such as home_score are a model's only if their values bear that out."""
        columns, clues = self.columns, self.columns.clues[family[0]]
        if clues.strength or "score" not in clues.subject or values.sum_to_one(columns, family):
            return False
        is_outranked = any(columns.clues[column].strength for column in columns.predictions)
        return is_outranked and not any(
            values.follow_from(columns, column, family) for column in columns.predicted_classes
        )

    def _are_classes(self, family: Choice) -> bool:
        """Whether several columns are one model's classes, and not several models, as pred_a and pred_b may be."""
        if values.sum_to_one(self.columns, family) and any(
            self.columns.fields[column].kind == "decimal" for column in family
        ):
            return True
        classes = names.class_names(self.columns.names(family))
        clues = self.columns.clues[family[0]]
        if self.label and self.label.kind == "text" and names.matching_names(self.columns.names(family), self.seen):
            return True
        if self.task.outputs == {Output.CLASS_SCORES}:  # the loss takes nothing else, so any hint will do
            return (
                clues.scale is not None or classes[0] == "0" or self.classes.issuperset(map(normalized_name, classes))
            )
        if clues.scale and len(self.seen) > 2:  # one column could not score so many classes
            return True
        # Beside two classes, probabilities that do not sum to 1 are several models, unless --normalize is given.
        counts_from_zero = classes == list(map(str, range(len(family)))) and self._all_decimal(family)
        has_a_column_each = self.classes == set(map(normalized_name, classes))
        is_no_probability = clues.scale is not Scale.PROBS or self.task.request.options.normalize
        return counts_from_zero and (clues.scale is Scale.LOGITS or (has_a_column_each and is_no_probability))

    def _columns_that_sum_to_one(self) -> list[Choice]:
        """A family with any name, all the columns that remain, or the longest run of columns."""
        if not self.task.loss.by_class or (self.label and self.label.kind == "decimal"):
            return []
        groups = [*self.families.values(), self.remaining]
        pool = tuple(column for column in self.numbers if column not in self.columns.predicted_classes)
        if self.task.scale is not Scale.LOGITS and len(pool) <= _MOST_RUN:
            for size in range(len(pool), 1, -1):  # every run of neighbours, the longest first
                groups += [pool[start : start + size] for start in range(len(pool) - size + 1)]
        for group in groups:
            has_rows = len(group) > 1 and len(self.columns.fields[group[0]].sample) > 1
            if has_rows and self._all_decimal(group) and values.sum_to_one(self.columns, group):
                return [group]
        return []

    @cached_property
    def has_many_classes(self) -> bool:
        """Whether there are over two. In a table that is sorted by its labels, the model's mistakes show that first."""
        answers = [set(values.texts(self.columns.fields[column])) - {""} for column in self.columns.predicted_classes]
        seen = set(map(normalized_name, self.seen))
        # Two answers beside two labels are two classes, even where one is written otherwise, as -1 is for 0.
        others = [own for own in answers if not own.isdisjoint(seen) and not len(own) == len(seen) == 2]
        return len(seen) > 2 or any(len(own | seen) > 2 for own in others)

    def _probabilities(self) -> list[Choice]:
        """Columns such as prob or oof_lgb, beside two classes. A confidence in the predicted class is none."""
        if self.has_many_classes and Output.CLASS_SCORES in self.task.outputs:
            return []
        in_families = {column for family in self.families.values() if self._are_classes(family) for column in family}
        named = [column for column in self.numbers if column in self.columns.predictions and column not in in_families]
        if not named:
            named = [column for column in self.numbers if self._is_a_probability_called_confidence(column)]
        return self._best_form(self._surest(self._usable_as_probabilities(named), self._remaining_probabilities))

    def _usable_as_probabilities(self, named: list[int]) -> list[int]:
        """Drops the predicted classes and confidences, unless the score only ranks the rows, as AUC does."""
        scores = [column for column in named if column not in self.columns.predicted_classes]
        takes_answers = Output.CLASS in self.task.outputs  # then a later rule takes the predicted classes
        if self.task.request.scale is None and not takes_answers:
            return scores or named
        scores = [column for column in scores if not self._is_a_confidence(column)]
        if takes_answers and len(self.task.outputs) > 1:
            return [column for column in scores if self._is_a_probability(column)]
        return scores

    def _is_a_probability(self, column: int) -> bool:
        """Whether a column is a classifier's output for these labels, where it might be a value or a class too."""
        field, clues = self.columns.fields[column], self.columns.clues[column]
        if self.has_many_classes or self.label is None or self.label.kind == "decimal" or not field.numeric:
            return False
        are_percentages = clues.scale is Scale.PROBS and not values.in_unit_interval(field)
        if clues.scale or self.task.scale:
            return not (are_percentages and self.columns.predicted_classes)
        if values.in_unit_interval(field):
            return field.kind == "decimal"
        # Scores of both signs are logits, unless the table has the classes that they stand for.
        sample = values.numbers(field)
        return field.kind == "decimal" and sample.min() < -1 and not self.columns.predicted_classes

    def _is_a_confidence(self, column: int) -> bool:
        """Where the first rows all have one label and one answer, it may be. The class is then the safer to score."""
        field, answers = self.columns.fields[column], self.columns.predicted_classes
        is_untold = len(self.seen) == 1 and any(len(set(self.columns.fields[one].sample)) == 1 for one in answers)
        if is_untold and Output.CLASS in self.task.outputs and (values.numbers(field) >= 0.5).all():
            return True
        return values.is_a_confidence(self.columns, column, self.other_labels)

    def _is_a_probability_called_confidence(self, column: int) -> bool:
        """A confidence in the likelier of two classes is never below 0.5, so one that is may be a probability."""
        if (
            self.columns.meanings[column] is not Meaning.CONFIDENCE
            or not (values.numbers(self.columns.fields[column]) < 0.5).any()
        ):
            return False
        verdicts = [self.columns.fields[one] for one in self.columns.predicted_classes]
        return not verdicts or any(values.class_above_threshold(one, self.columns.fields[column]) for one in verdicts)

    @cached_property
    def other_labels(self) -> list[int]:
        """Beside labels with a surer name, a column that is called just `label` holds the model's own answer."""
        is_surer = self.label is not None and self.task.label_table.clues[self.labels[0]].strength > Strength.USUAL
        found = self.columns.container.positions.get("label", []) if is_surer or self.task.given_labels else []
        return [
            column for column in found if self.label and values.agreement(self.columns.fields[column], self.label) < 1
        ]

    def _predicted_classes(self) -> list[Choice]:
        named = [
            column
            for column in self.usable
            if column in self.columns.predictions and self.columns.fields[column].kind != "decimal"
        ]
        return self._surest(
            [column for column in named or self.other_labels if self._has_classes(column)], self._remaining_classes
        )

    def _has_classes(self, column: int) -> bool:
        """Whether a column of whole numbers or text holds the labels' classes. Counts and prices are values."""
        field = self.columns.fields[column]
        if self.label is None or self.label.kind == "decimal" or self.columns.clues[column].scale:
            return False
        own = set(values.texts(field))
        if "text" in (field.kind, self.label.kind):
            # The first rows of a sorted table may have just one label, which the model never gives.
            is_untold = field.kind == self.label.kind and len(self.seen) < 2
            return not own.isdisjoint(self.classes) or is_untold or bool(field.row_shape) or not self.label.sample
        if Output.VALUE not in self.task.outputs:
            return True
        is_named_so = {"class", "label", "labels", "idx", "id"}.intersection(
            words_of(f"{field.name} {self.label.name}")
        )
        look_so = values.are_classes(values.numbers(field), values.numbers(self.label))
        return bool(is_named_so) or (look_so and self.labels not in self.task.amounts)

    def _classes_of_other_models(self, found: list[Pair]) -> list[Pair]:
        """A model's probability is preferred to its own class. Any other column of classes is a model too."""
        if Output.CLASS not in self.task.outputs or found[0].output not in (Output.CLASS_SCORES, Output.PROBABILITY):
            return []
        answers = [pred for pred in self._predicted_classes() if self.columns.clues[pred[0]].strength]

        def is_own_class(answer: Choice, scores: Choice) -> bool:
            ours, theirs = self._subject(answer), self._subject(scores)
            names_agree = len(answers) == 1 or ours <= theirs or theirs <= ours
            return names_agree and values.follow_from(self.columns, answer[0], scores)

        others = [answer for answer in answers if not any(is_own_class(answer, pair.pred) for pair in found)]
        return [Pair(pred, self.labels, Output.CLASS) for pred in others]

    def _predicted_values(self) -> list[Choice]:
        """Columns such as forecast or price_pred_lgb. For a quantile, a column such as q90."""
        if self.label is None or not self.label.numeric:
            return []
        named = [column for column in self.numbers if column in self.columns.predictions]
        quantiles = {column: names.quantile_of(self.columns.fields[column].name) for column in self.numbers[:_MOST_RUN]}
        wanted = self.task.request.options.value(QUANTILE)
        exact = [column for column, quantile in quantiles.items() if quantile == wanted]
        if exact and QUANTILE in self.task.loss.options:
            return [(column,) for column in exact]
        points = [column for column in named if quantiles.get(column) is None]  # other quantiles are bounds
        plain = [column for column in points if not self.columns.clues[column].scale]
        if len(self.task.outputs) > 1 and not plain:
            points = [
                column for column in points if self.label.kind == "decimal" and values.in_unit_interval(self.label)
            ]
        found = self._surest(plain or points or exact or named * (len(self.task.outputs) == 1), self._remaining_values)
        if found and self.task.loss.is_scorecard:
            return sorted({*found, *filter(self._is_plainly_a_model, self._remaining_values())})
        return found

    def _is_plainly_a_model(self, pred: Choice) -> bool:
        """Whether a column has a model's name, as avg_ensemble has, and decimals that follow the labels."""
        field = self.columns.fields[pred[0]]
        if not names_a_model(field.name) or names_a_component(field.name) or names_the_past(field.name):
            return False
        return field.kind == "decimal" and self.columns.meanings[pred[0]] is None and self._is_related(pred)

    def _surest(self, named: list[int], remaining: Callable[[], list[Choice]]) -> list[Choice]:
        """A weak name, such as score, counts only where there is no better one, and then does not shut others out."""
        own = self._subject(self.labels, of_labels=True)
        sure = [
            column
            for column in named
            if self.columns.clues[column].strength or (own and own == self._subject((column,)))
        ]
        if sure or not named:
            return [(column,) for column in sure]
        if all(self._is_related((column,)) for column in named):
            return [(column,) for column in named]
        return sorted({*((column,) for column in named), *filter(self._is_related, remaining())})

    def _is_related(self, pred: Choice) -> bool:
        found = values.correlation(self.task, pred, self.labels)
        return found is None or abs(found) > values.RELATED

    def _best_form(self, found: list[Choice]) -> list[Choice]:
        """Where models give both logits and probabilities, keeps the form that the loss takes."""
        wanted = self.task.scale or Scale.PROBS
        scales = {pred: self.columns.clues[pred[0]].scale for pred in found}
        if wanted in scales.values():
            subjects = [self._subject(pred) for pred in found if scales[pred] is wanted]

            def is_another_model(pred: Choice) -> bool:
                """A name that states no scale is another model's, unless it is generic or shares a kept subject."""
                subject = self._subject(pred)
                return not (scales[pred] or subject <= {"score", "raw", "y"} or subject in subjects)

            return [pred for pred in found if scales[pred] is wanted or is_another_model(pred)]
        return [pred for pred in found if scales[pred] is None] or found

    def _subject(self, choice: Choice, of_labels: bool = False) -> frozenset[str]:
        """Returns the words that all these columns' names share, beside the marks of a prediction or a label."""
        columns = self.task.label_table if of_labels else self.columns
        subjects = [columns.clues[column].subject for column in choice[:2]]
        return frozenset.intersection(*subjects) if subjects else frozenset()

    @cached_property
    def remaining(self) -> Choice:
        """The columns of numbers that nothing else accounts for. Those are taken too, if the labels need them all."""
        decimals = [column for column in self.numbers if self.columns.fields[column].kind == "decimal"]
        left = [
            column
            for column in self.numbers
            if self._is_a_class_column(column) or self._remains(column, len(decimals) > 1)
        ]
        indices = [int(value) for value in self.seen if value.isdecimal()]
        needed = max(indices) + 1 if self.task.outputs == {Output.CLASS_SCORES} and 0 in indices else len(self.labels)
        return by_number(self.columns.container, decimals if len(left) < needed == len(decimals) > 1 else left)

    def _remains(self, column: int, is_beside_decimals: bool) -> bool:
        """Whether a column of numbers may be a prediction, for all that its name and its kind say."""
        field, part = self.columns.fields[column], self.columns.meanings[column]
        if not self.columns.named:
            return True
        if column in self.columns.predicted_classes and self.task.request.scale is not None:
            return False
        if self.task.outputs == {Output.CLASS_SCORES} and self.task.loss.by_class:
            if field.kind == "integer" and is_beside_decimals:
                return not part and not any(field.sample)  # an age or a count is no score
            if part is Meaning.DERIVED:
                return min(field.sample, default=0) < 0  # a loss or a weight is never negative
        return part in (None, Meaning.PREDICTION) and field.name not in self.task.shared_keys

    def _one_by_one(self, among: Iterable[int]) -> list[Choice]:
        """In a file of predictions with no header, the columns are one array and no models."""
        if not self.columns.named and self.task.pred_table is not self.task.label_table and len(self.remaining) > 1:
            return []
        found = list(among)
        return [(column,) for column in found if len(found) == 1 or not is_evenly_spaced(self.columns.fields[column])]

    def _remaining_probabilities(self) -> list[Choice]:
        """Takes each column of decimals that no name accounts for as a model's probability, beside two classes."""
        if self.has_many_classes and Output.CLASS_SCORES in self.task.outputs:
            return []
        decimals = [column for column in self.remaining if self.columns.fields[column].kind == "decimal"]
        if len(self.task.outputs) > 1 and len(decimals) > 1 and self.task.scale is Scale.LOGITS:
            return []  # they are the logits of the classes
        decimals = self._with_the_values_of_probabilities(decimals)
        if any(set(decimals) & set(family) and self._are_classes(family) for family in self.families.values()):
            return []  # they are one model's classes
        is_alone = len(self.remaining) == 1 and Output.CLASS not in self.task.outputs
        return self._one_by_one(self.remaining if is_alone else decimals)

    def _with_the_values_of_probabilities(self, decimals: list[int]) -> list[int]:
        """Keeps the columns whose values suit. A lone one may lie outside [0, 1], which a later check explains."""
        needs_unit_interval = self.task.request.scale is Scale.PROBS or len(self.task.outputs) > 1
        if needs_unit_interval and len(decimals) > 1:
            decimals = [column for column in decimals if values.in_unit_interval(self.columns.fields[column])]
        if Output.CLASS in self.task.outputs:
            decimals = [
                column for column in decimals if self._is_a_probability(column) and not self._is_a_confidence(column)
            ]
        return decimals

    def _remaining_classes(self) -> list[Choice]:
        """Another column of the labels' classes is a model if it agrees with them more often than chance would."""
        assert self.label is not None
        plain = [
            column
            for column in self.usable
            if self.columns.meanings[column] is None and self.columns.fields[column].kind != "decimal"
        ]
        found = [column for column in plain if self._has_classes(column)]
        within = [column for column in found if self.classes.issuperset(values.texts(self.columns.fields[column]))]
        is_alone = len(plain if self.columns.named else found) == 1
        return self._one_by_one(found if is_alone else [column for column in within if self._is_related((column,))])

    def _remaining_values(self) -> list[Choice]:
        label = self.label
        if label is None or not label.numeric:
            return []
        if len(self.remaining) == 1 and len(self.task.outputs) == 1:
            return [self.remaining]
        if len(self.task.outputs) > 1 and label.kind == "integer" and len(self.seen) == len(self.remaining) > 1:
            return []  # there is a column for each class
        found = {column for column in self.remaining if values.on_one_scale(self.columns.fields[column], label)}
        for family in self.columns.numbered.values():
            if len(found.intersection(family)) > len(family) / 2:  # the rest are poor models, such as constant ones
                found.update(family)
        return self._one_by_one(column for column in self.remaining if column in found)

    def _remaining_as_classes(self) -> list[Choice]:
        if self.label and self.label.kind == "decimal" and Output.VALUE in self.task.outputs:
            return []
        unsure = [family for family in self.families.values() if self._is_named(family)]
        found = unsure or [self.remaining]
        if Output.CLASS in self.task.outputs and all(
            self.columns.fields[column].kind == "integer" for column in self.numbers
        ):
            found = unsure  # whole numbers are answers, and no scores
        return [pred for pred in found if len(pred) > 1 or (pred and not self.task.loss.by_class)]

    def _misfits(self) -> list[Pair]:
        """Returns predictions of another width than the loss takes, so that its shape rule can say what is wrong."""
        if unusable := [column for column in self.columns.predictions if self.columns.fields[column].kind == "other"]:
            return [self.pair((unusable[0],))]  # reading it will say what is wrong with it
        if Output.CLASS in self.task.outputs:
            return []
        families = [family for family in self.families.values() if self._is_named(family)]
        is_an_array = not self.columns.named and self.task.pred_table is not self.task.label_table
        singles = [
            (column,)
            for column in self.remaining
            if column in self.columns.predictions and not self._is_a_confidence(column)
        ]
        found = families or singles
        if not found and (is_an_array or len(self.remaining) == 1):
            found = [self.remaining]
        return [self.pair(pred) for pred in found[:1] if pred and not self._is_a_confidence(pred[0])]

    def stray_columns(self, pred: Choice) -> Choice:
        """In a table with no header, returns the columns that are unlike the rest of a model's, as an id is."""
        fields = self.columns.fields
        if self.columns.named or self.task.given_pred or self.task.loss.shape.per_class:  # an image has no key columns
            return ()
        if keys := self._alike_in_the_labels(pred):
            return keys
        if not any(fields[column].kind == "decimal" for column in pred):
            return ()
        if self.task.loss.by_class:
            # Among the classes' scores, whole numbers that take more values than 0 and 1 are out of place.
            whole = [column for column in pred if fields[column].kind == "integer"]
            return tuple(
                column for column in whole if len(fields[column].sample) >= 4 and len(set(fields[column].sample)) > 2
            )
        # The first rows of two long tables in different orders share few of their ids.
        firsts = (fields[0], self.task.label_table.fields[0])
        are_ids = all(
            one.kind == "integer" and one.distinct and len(one.sample) >= values.FEWEST_ROWS for one in firsts
        )
        return (0,) if 0 in pred and (counts_rows(fields[0]) or (are_ids and 0 in self.labels)) else ()

    def _alike_in_the_labels(self, pred: Choice) -> Choice:
        """Returns the columns that hold the same values as their labels do, unless all of them do."""
        if len(pred) != len(self.labels) or self.task.loss.takes_indices:
            return ()
        found = []
        for column, other in zip(pred, self.labels):
            ours, theirs = self.columns.fields[column], self.task.label_table.fields[other]
            if len(set(ours.sample)) > 1 and sorted(ours.sample) == sorted(theirs.sample):
                found.append(column)
        return tuple(found) if len(found) < len(pred) else ()

    def _all_decimal(self, choice: Choice) -> bool:
        """A class that a model never predicts has a column of zeros, which counts as decimal here."""
        fields = [self.columns.fields[column] for column in choice]
        has_decimals = any(field.kind == "decimal" for field in fields)
        return has_decimals and all(field.kind == "decimal" or not any(field.sample) for field in fields)

    def _names_a_class(self, column: int) -> bool:
        return names_a_class(self.columns.fields[column].name, self.classes)

    def _scores_a_class(self, column: int) -> bool:
        """Whether a column with a weak name for labels, as class_cat has, holds the scores of a class."""
        is_weak = not self.columns.clues[column].strength and self.columns.fields[column].kind == "decimal"
        return self._is_a_class_column(column) or (is_weak and self._names_a_class(column))

    def _is_a_class_column(self, column: int) -> bool:
        """Whether a column of numbers has a class for its whole name, which may be any word, even `loss` or `real`."""
        field = self.columns.fields[column]
        return self.columns.named and field.numeric and normalized_name(field.name) in self.classes
