"""Finds the models that have a column for each class, such as logit_cat and logit_dog, or p0 to p9."""

from collections.abc import Iterator

from lossctl.bind import values
from lossctl.bind.clues import clues_of
from lossctl.bind.columns import Choice
from lossctl.bind.predictions.target import Target
from lossctl.bind.task import Output
from lossctl.core.roles import Scale
from lossctl.read import names
from lossctl.read.cells import label_number, normalized_name
from lossctl.read.names import Meaning

_MOST_COLUMNS_FOR_RUNS = 30  # among more, there are too many runs of neighbours to try each


def named_class_scores(target: Target) -> list[Choice]:
    """Returns the families that are named as scores, or else columns such as cat and dog beside those labels."""
    if target.holds_real_values:
        return []
    families = [_without_strays(target, family) for family in named_families(target)]
    models = [family for family in families if are_one_models_classes(target, family)]
    if not models and target.label_kind == "text":
        bare_classes = tuple(column for column in target.numbers if column in target.class_columns)
        if len(bare_classes) > 1 and bare_classes == target.remaining:
            models = [bare_classes]
    named = tuple(target.table.of_kind("decimal", among=target.named_numbers))
    if not models and len(named) == 2 and is_a_distribution(target, named):
        models = [named]  # two probabilities that sum to 1 are one model's, whatever their names
    return target.in_best_form(models)


def _without_strays(target: Target, family: Choice) -> Choice:
    """Drops p_actual from beside p_home, p_draw and p_away: it names no class, and the rest sum to 1 without it."""
    if target.label_kind != "text":  # then the family is numbered, and a column such as p_actual never joined it
        return family
    of_classes = tuple(filter(target.names_a_class, family))
    has_strays = is_a_distribution(target, of_classes) and not values.sum_to_one(target.table, family)
    return of_classes if has_strays else family


def named_families(target: Target) -> list[Choice]:
    """Returns the families whose names say that they hold scores. x1 and x2 are features."""
    return [family for family in target.families if _is_named(target, family) and not _are_game_scores(target, family)]


def _is_named(target: Target, family: Choice) -> bool:
    """Says whether a family is named as predictions, after the classes, or by bare numbers as pandas writes them."""
    first_name = target.table.fields[family[0]].name
    if target.table.meanings[family[0]] in (Meaning.PREDICTION, Meaning.PREDICTED_CLASS, Meaning.LABEL):
        return True
    if family[0] in target.table.unnumbered:
        return any(map(target.names_a_class, family))
    is_a_bare_number = label_number(first_name) is not None
    return is_a_bare_number and (first_name == "0" or family == target.remaining)


def _are_game_scores(target: Target, family: Choice) -> bool:
    """Says whether columns such as home_score and away_score are features, since a surer prediction ignores them."""
    table, clues = target.table, target.table.clues[family[0]]
    if clues.is_sure or clues.subject.isdisjoint(clues_of("score").subject) or values.sum_to_one(table, family):
        return False
    is_outranked = any(table.clues[column].is_sure for column in table.predictions)
    gives_the_classes = any(values.classes_follow_from(table, column, family) for column in table.predicted_classes)
    return is_outranked and not gives_the_classes


def are_one_models_classes(target: Target, family: Choice) -> bool:
    """Says whether several columns are one model's scores for the classes, and not a model each like pred_a, pred_b."""
    table, scale = target.table, target.table.clues[family[0]].scale
    if scale and target.task.takes_only(Output.CLASS_SCORES):
        return True
    if values.sum_to_one(table, family) and table.of_kind("decimal", among=family):
        return True
    if target.label_kind == "text" and names.matching_names(table.names(family), target.seen_labels):
        return True
    classes = names.class_names(table.names(family))
    if target.task.takes_only(Output.CLASS_SCORES):  # the loss takes nothing else, so any hint will do
        return classes[0] == "0" or target.classes.issuperset(map(normalized_name, classes))
    if scale and len(target.seen_labels) > 2:  # one column could not score so many classes
        return True
    if classes != [str(number) for number in range(len(family))] or not target.are_all_decimal(family):
        return False
    # Beside two classes, probabilities that do not sum to 1 are several models, unless --normalize is given.
    are_probabilities = scale is Scale.PROBS and not target.task.options.normalize
    has_one_for_each_class = target.classes == set(map(normalized_name, classes))
    return scale is Scale.LOGITS or (has_one_for_each_class and not are_probabilities)


def is_a_distribution(target: Target, choice: Choice) -> bool:
    """Says whether several columns of decimals sum to 1 on each of several rows."""
    has_rows = len(choice) > 1 and len(target.table.fields[choice[0]].sample) > 1
    return has_rows and target.are_all_decimal(choice) and values.sum_to_one(target.table, choice)


def columns_that_sum_to_one(target: Target) -> list[Choice]:
    """Returns each group of columns, with any names, that holds a distribution in every row."""
    if not target.task.loss.by_class or target.label_kind == "decimal":
        return []
    models: list[Choice] = []
    taken: set[int] = set()
    for group in _groups_to_try(target):
        if taken.isdisjoint(group) and is_a_distribution(target, group):
            models.append(group)
            taken.update(group)
    if not models:
        return []
    # One-hot features and shares sum to 1 as well, so a further group must follow the labels.
    first, *further = models
    return [first] + [pred for pred in further if len(pred) == len(first) and target.is_followed_by(pred)]


def _groups_to_try(target: Target) -> Iterator[Choice]:
    """Yields each family, then all the remaining columns, and then every run of neighbours, the longest first."""
    yield from target.families
    yield target.remaining
    if target.task.scale is not Scale.LOGITS and len(target.numbers) <= _MOST_COLUMNS_FOR_RUNS:
        columns = tuple(column for column in target.numbers if column not in target.table.predicted_classes)
        for size in range(len(columns), 1, -1):
            yield from (columns[start : start + size] for start in range(len(columns) - size + 1))


def unnamed_class_scores(target: Target) -> list[Choice]:
    """Returns the named families that nothing showed to be classes, or else all the remaining columns as one model."""
    if target.holds_real_values:
        return []
    # Where classes can be scored too, columns of integers are predicted classes and no scores.
    are_classes = target.task.takes(Output.CLASS) and target.table.all_of_kind("integer", target.numbers)
    models = named_families(target) or ([] if are_classes else [target.remaining])
    fewest_columns = 2 if target.task.loss.by_class else 1
    return [pred for pred in models if len(pred) >= fewest_columns]


def cover_the_labels(target: Target, pred: Choice) -> bool:
    """Says whether each class among the labels can be matched with one of these columns."""
    table, options = target.table, target.task.options
    if target.label_kind != "text" or options.classes or options.positive:
        return True
    if names.name_every_class(table.names(pred), target.seen_labels):
        return True
    has_an_order = any(values.classes_follow_from(table, column, pred) for column in table.predicted_classes)
    return has_an_order and len(pred) >= len(target.classes)
