"""Where a table has several targets, gives each prediction to the one that it is for."""

from collections import defaultdict
from collections.abc import Iterable

from lossctl.bind import values
from lossctl.bind.clues import is_marked_as_a_prediction, names_another_quantity, names_the_past
from lossctl.bind.columns import Choice
from lossctl.bind.predictions.amounts import unnamed_amounts
from lossctl.bind.predictions.classes import unnamed_classes
from lossctl.bind.predictions.target import Target
from lossctl.bind.task import Output, Pair, Task
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, note
from lossctl.core.roles import Scale
from lossctl.core.words import listed, quoted
from lossctl.read.names import Meaning, quantile_of


def pairs_by_subject(task: Task, models: dict[Choice, list[Pair]]) -> list[Pair]:
    """Gives each prediction to the target that it is named after or, failing that, whose scale it has.

    `models` has every possible model of each target. It returns nothing if some prediction could belong to several.
    """
    readings: dict[Choice, list[Pair]] = defaultdict(list)  # for each prediction, its pair with every possible target
    for pairs in models.values():
        for pair in pairs:
            readings[pair.pred].append(pair)
    names_tell_targets = any(_shared_words(task, pair) for pairs in readings.values() for pair in pairs)
    chosen = []
    for pred, pairs in readings.items():
        is_named_after_one = any(_shared_words(task, pair) for pair in pairs)
        if not is_named_after_one and _is_named_after_a_target(task, pred, models):
            continue  # that target has a better prediction, as a probability is than a class
        # Where others are named after their targets, one that is not may be left out, and stops nothing.
        is_a_bystander = names_tell_targets and not is_named_after_one
        likeliest = _likeliest_pairs(task, pairs, must_suit=is_a_bystander)
        if len(likeliest) == 1:
            chosen += likeliest
        elif likeliest and not is_a_bystander:
            return []
    return sorted(chosen, key=lambda pair: (pair.labels, pair.pred))


def _is_named_after_a_target(task: Task, pred: Choice, targets: Iterable[Choice]) -> bool:
    """Says whether a single column's name has the whole subject of one of the targets, as price_pred has price."""
    subjects = (task.label_table.clues[labels[0]].subject for labels in targets)
    words = task.pred_table.clues[pred[0]].subject
    return len(pred) == 1 and any(subject and subject <= words for subject in subjects)


def _likeliest_pairs(task: Task, pairs: list[Pair], must_suit: bool) -> list[Pair]:
    """Narrows down one prediction's targets: by name, then by scale, and then to the one with a plain name, as y_true.

    With `must_suit`, even a lone target is dropped if it lies on another scale.
    """
    most_words = max(_shared_words(task, pair) for pair in pairs)
    pairs = [pair for pair in pairs if _shared_words(task, pair) == most_words]
    # For heading_pred, heading is likelier than heading_sin, which has a word that the prediction lacks.
    pairs = [pair for pair in pairs if len(task.label_table.clues[pair.labels[0]].subject) == most_words > 0] or pairs
    if len(pairs) > 1 or must_suit:
        pairs = [pair for pair in pairs if values.suits_its_labels(task, pair)]
    plainly_named = [pair for pair in pairs if task.label_table.clues[pair.labels[0]].subject <= {"y"}]
    return plainly_named if len(plainly_named) == 1 else pairs


def _shared_words(task: Task, pair: Pair) -> int:
    """Returns how many words a prediction's subject shares with its labels', if one has all the other's, or else 0."""
    of_labels, of_pred = task.label_table.clues[pair.labels[0]].subject, task.pred_table.clues[pair.pred[0]].subject
    is_contained = len(pair.pred) == 1 and (of_labels <= of_pred or of_pred <= of_labels)
    return len(of_labels & of_pred) if is_contained else 0


def is_named_after_its_labels(task: Task, pair: Pair) -> bool:
    """Says whether a sure prediction suits its labels, and all that it is named after stands in their name too."""
    clues, label_subject = task.pred_table.clues[pair.pred[0]], task.label_table.clues[pair.labels[0]].subject
    has_a_word = any(word.isalpha() for word in clues.subject)
    return clues.is_sure and has_a_word and clues.subject <= label_subject and values.suits_its_labels(task, pair)


def without_other_quantities(task: Task, pairs: list[Pair]) -> list[Pair]:
    """Drops pred_rent where only pred_price says that the column price is the labels."""
    if task.given_labels or task.given_pred:
        return pairs
    found_by_a_prediction = {pair.labels for pair in pairs if _alone_marks_its_labels(task, pair)}

    def is_about_something_else(pair: Pair) -> bool:
        name, subject = task.pred_table.fields[pair.pred[0]].name, task.label_table.clues[pair.labels[0]].subject
        return pair.labels in found_by_a_prediction and names_another_quantity(name, subject)

    return [pair for pair in pairs if not is_about_something_else(pair)]


def note_on_left_out(task: Task, pairs: list[Pair]) -> Diagnostic | None:
    """Names the predictions that have no line, although their names mark them and they are no other form of a model."""
    if task.given_labels or task.given_pred:
        return None
    if pairs[0].output is Output.VALUE and task.takes(Output.VALUE):
        left_out, reason = _unscored_amounts(task, pairs), "no labels seem to go with that; --pred and --label score it"
    elif pairs[0].output is Output.PROBABILITY:
        left_out, reason = _unscored_logits(task, pairs), "that is named as logits; --pred scores it"
    else:
        return None
    if not left_out:
        return None
    message = f"left out {listed(list(map(quoted, task.pred_table.names(left_out))))}, since {reason}"
    return note(Code.COLUMNS, message)._replace(is_shown_in_pipes=True)


def _unscored_predictions(task: Task, pairs: list[Pair]) -> list[int]:
    table, scored = task.pred_table, {column for pair in pairs for column in pair.pred}
    decimals = table.of_kind("decimal", among=table.predictions)
    return [column for column in decimals if column not in scored and table.clues[column].is_sure]


def _unscored_amounts(task: Task, pairs: list[Pair]) -> list[int]:
    table = task.pred_table
    amounts = [column for column in _unscored_predictions(task, pairs) if not table.clues[column].scale]
    return [column for column in amounts if quantile_of(table.fields[column].name) is None]


def _unscored_logits(task: Task, pairs: list[Pair]) -> list[int]:
    """Returns the logits whose names have a subject of their own, unlike lgb_logit beside lgb_prob."""
    clues = task.pred_table.clues
    subjects = {clues[pair.pred[0]].subject for pair in pairs}
    logits = [column for column in _unscored_predictions(task, pairs) if clues[column].scale is Scale.LOGITS]
    return [column for column in logits if clues[column].subject and clues[column].subject not in subjects]


def note_on_unmarked(task: Task, pairs: list[Pair]) -> Diagnostic | None:
    """Names the columns that a scorecard leaves out, though they could be models."""
    first = pairs[0]
    is_a_single_column = first.output is not Output.CLASS_SCORES and len(first.labels) == 1
    if not task.loss.is_scorecard or task.given_pred or not is_a_single_column:
        return None
    target = Target(task, first.labels)
    if first.is_guessed and first.output is Output.VALUE:  # only their scale has told the models from the rest
        columns = task.pred_table.of_kind("decimal", among=target.remaining)
    elif first.output is Output.PROBABILITY:
        columns = []
    else:
        columns = _close_followers(target, first)
    columns = sorted({*columns, *_doubtful_predictions(target)})
    scored = {column for pair in pairs for column in (*pair.pred, *pair.labels)}
    names = task.pred_table.names(column for column in columns if column not in scored)
    names = [quoted(name) for name in names if not names_the_past(name) and quantile_of(name) in (None, 0.5)]
    if not names:
        return None
    message = f"left out {listed(names)}, which may be models or features; --pred scores any column"
    return note(Code.COLUMNS, message)._replace(is_shown_in_pipes=True)


def _doubtful_predictions(target: Target) -> list[int]:
    """Returns columns such as predicted_count or pred_loss that follow the labels. Only some of those are models."""
    table = target.table
    doubtful = [column for column in target.named_numbers if not table.clues[column].is_sure]
    marked = [column for column in doubtful if is_marked_as_a_prediction(table.fields[column].name)]
    return [column for column in table.of_kind("decimal", among=marked) if target.is_followed_by((column,))]


def _close_followers(target: Target, model: Pair) -> list[int]:
    """Returns the unnamed columns of a model's kind that follow its labels closely, and are no copy of them."""
    find_unnamed = unnamed_amounts if model.output is Output.VALUE else unnamed_classes
    pairs = [model._replace(pred=pred) for pred in find_unnamed(target)]
    pairs = [pair for pair in pairs if values.follows_closely(target.task, pair)]
    return [pair.pred[0] for pair in pairs if values.agreement(*target.task.fields_of(pair)) < 1]


def _alone_marks_its_labels(task: Task, pair: Pair) -> bool:
    """Says whether a predicted amount is named after its labels, and those have no word such as actual."""
    has_a_word = task.label_table.meanings[pair.labels[0]] is Meaning.LABEL
    return pair.output is Output.VALUE and not has_a_word and is_named_after_its_labels(task, pair)
