"""The one rule of binding: settle the labels, and then every prediction of them is a model."""

from collections.abc import Iterable

from lossctl.bind import values
from lossctl.bind.clues import Strength, names_a_model, names_another_quantity
from lossctl.bind.columns import Choice, Columns
from lossctl.bind.labels import LabelSearch, label_columns, same_columns
from lossctl.bind.predictions import ModelSearch
from lossctl.bind.scorecard import target_by_target
from lossctl.bind.selectors import by_number
from lossctl.bind.task import Output, Pair, Task
from lossctl.bind.unnamed import appended_readings, is_a_data_set
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Change, Fix, error, fix, note
from lossctl.core.errors import Findings, LossError, NoLabels, failure
from lossctl.core.options import Options
from lossctl.core.words import listed, quoted
from lossctl.read import names
from lossctl.read.container import Container
from lossctl.read.names import Meaning
from lossctl.request import Request

MOST_OFFERS = 8
_IN_ANOTHER_FILE = "if the labels are in another file, name that after this one"
_MOST_RANKED = 200
_HINT = 0.2  # what a column's place or its set of values counts for, beside a correlation


def choose(task: Task, findings: Findings) -> list[Pair]:
    """Returns every model with its labels, in the table's order, or raises an error with a fix for each reading."""
    if task.loss.labels is None:
        pairs = _without_labels(task)
    else:
        search = LabelSearch(task)
        pairs = _column_by_column(task) or _with_named_labels(search) or _with_guessed_labels(search, findings)
        pairs = _without_other_quantities(task, pairs, findings)
    for pair in pairs:
        if task.pred_table is task.label_table and set(pair.pred) & set(pair.labels) and not task.loss.needs_no_labels:
            raise NoLabels(error(Code.USAGE, "--pred and --label overlap: a column cannot be both"))
        _require_no_stray_column(task, pair)
    return [one for pair in pairs for one in target_by_target(task, pair)] if task.loss.is_scorecard else pairs


def _without_labels(task: Task) -> list[Pair]:
    """A filter's labels only help to find its classes."""
    named = [task.given_labels] if task.given_labels else label_columns(task.pred_table)
    labels = named[0] if named and len(task.pred_table.fields) > 1 else ()
    if len(task.pred_table.usable) == 1 and not task.given_pred:
        return [Pair(tuple(task.pred_table.usable), (), Output.CLASS_SCORES)]
    if pairs := ModelSearch(task, labels).models():
        return pairs
    raise _no_predictions(task, labels)


def _column_by_column(task: Task) -> list[Pair]:
    """Two tables with the same columns pair off by name. Each column is a target, unless they belong together."""
    shared = same_columns(task)
    pred = task.given_pred or by_number(task.pred_table.container, shared)
    labels = task.given_labels or by_number(task.label_table.container, sorted(shared.values()))
    if not shared:
        return []
    are_numbered = any(set(pred) == set(family) for family in task.pred_table.numbered.values())
    are_classes = Output.CLASS_SCORES in task.outputs and values.sum_to_one(task.label_table, labels)
    if are_numbered or are_classes or task.pools_targets or task.given_pred or task.given_labels:
        return [ModelSearch(task, labels).pair(pred)]
    return [ModelSearch(task, (theirs,)).pair((ours,)) for ours, theirs in shared.items()]


def _with_named_labels(search: LabelSearch) -> list[Pair]:
    """Takes the labels of the surest rule that finds some which have a model."""
    task = search.task
    for candidates in search.by_evidence():
        models = _models_of_each(search, candidates)
        if not models:
            continue
        if pairs := _by_subject(task, models):
            return pairs
        proven = [labels for labels in models if search.has_a_residual(labels)]
        if len(proven) != 1:
            raise _open_labels(task, models, "several columns could be the labels")
        return models[proven[0]]
    # Labels that are surely named, or given by the user, are not given up for a guess because they have no model.
    if sure := [labels for labels in search.named if task.label_table.clues[labels[0]].strength > Strength.WEAK]:
        raise _no_predictions(task, sure[0])
    if task.given_labels or (search.has_own_file and len(search.usable) <= 1):
        raise _no_predictions(task, task.given_labels or tuple(search.usable))
    return []


def _without_other_quantities(task: Task, pairs: list[Pair], findings: Findings) -> list[Pair]:
    """Where only pred_price says that price is the labels, pred_rent is no model of them. A note names it."""
    if task.given_labels or task.given_pred:
        return pairs
    pointed_to = {
        pair.labels
        for pair in pairs
        if pair.output is Output.VALUE and not pair.is_guessed and task.label_table.meanings[pair.labels[0]] is None
        if _shared_words(task, pair) == len(task.pred_table.clues[pair.pred[0]].subject) > 0
    }
    kept = []
    for pair in pairs:
        name, column = task.pred_table.fields[pair.pred[0]].name, pair.labels[0]
        if pair.labels in pointed_to and names_another_quantity(name, task.label_table.clues[column].subject):
            labels = quoted(task.label_table.fields[column].name)
            message = f"left out {quoted(name)}, which is named after something other than {labels}; --pred scores it"
            findings.add(note(Code.COLUMNS, message))
        else:
            kept.append(pair)
    return kept


def _models_of_each(search: LabelSearch, candidates: list[Choice]) -> dict[Choice, list[Pair]]:
    """Returns the models of each candidate that has any. Of two spellings of one target, it keeps the more useful."""
    task, found, seen = search.task, {}, set()

    def usefulness(pairs: list[Pair]) -> tuple[bool, bool, bool]:
        """Ranks named predictions first, then scores over answers, then the spelling that the model itself uses."""
        model = pairs[0]
        is_text = task.label_table.fields[model.labels[0]].kind == "text"
        has_scores = model.output in (Output.CLASS_SCORES, Output.PROBABILITY)
        columns = task.pred_table.names(model.pred)
        is_matched = len(columns) > 1 and bool(
            names.matching_names(columns, task.label_table.distinct_values(model.labels))
        )
        prefers_text = is_matched or not has_scores  # scores that are not named after the classes need indices
        return not model.is_guessed, has_scores, is_text == prefers_text

    for labels in candidates:
        spellings = [labels, *search.other_spellings(labels)]
        readings = [pairs for one in spellings if labels not in seen and (pairs := ModelSearch(task, one).models())]
        seen.update(spellings)
        if readings:
            best = max(readings, key=usefulness) if len(readings) > 1 else readings[0]
            found[best[0].labels] = best
    return {labels: pairs for labels, pairs in found.items() if not pairs[0].is_guessed} or found


def _by_subject(task: Task, models: dict[Choice, list[Pair]]) -> list[Pair]:
    """Gives each prediction to the target that it is named after or, failing that, whose scale it has.

    Returns nothing if some prediction could belong to several targets.
    """
    claims: dict[Choice, list[Pair]] = {}  # for each prediction, its pair with every target that it could predict
    for pairs in models.values():
        for pair in pairs:
            claims.setdefault(pair.pred, []).append(pair)
    names_tell_targets = any(_shared_words(task, pair) for rivals in claims.values() for pair in rivals)
    found = []
    for pred, rivals in claims.items():
        is_named_after_a_rival = any(_shared_words(task, pair) for pair in rivals)
        if not is_named_after_a_rival and _is_named_after_a_target(task, pred, models):
            continue  # that target has a better prediction, as a probability is than a class
        # Where others are named after their targets, one that is not may be left out, and stops nothing.
        is_a_bystander = names_tell_targets and not is_named_after_a_rival
        owners = _likeliest_pairs(task, rivals, must_suit=is_a_bystander)
        if len(owners) == 1:
            found += owners
        elif owners and not is_a_bystander:
            return []
    return sorted(found, key=lambda pair: (pair.labels, pair.pred))


def _is_named_after_a_target(task: Task, pred: Choice, targets: Iterable[Choice]) -> bool:
    """Says whether a single column's name has the whole subject of one of the targets, as price_pred has price."""
    subjects = (task.label_table.clues[labels[0]].subject for labels in targets)
    return len(pred) == 1 and any(subject and subject <= task.pred_table.clues[pred[0]].subject for subject in subjects)


def _likeliest_pairs(task: Task, rivals: list[Pair], must_suit: bool) -> list[Pair]:
    """Narrows down one prediction's targets: by name, then by scale, and then to the one with a plain name, as y_true.

    With `must_suit`, even a lone target is dropped if it lies on another scale.
    """
    most = max(_shared_words(task, pair) for pair in rivals)
    owners = [pair for pair in rivals if _shared_words(task, pair) == most]
    if len(owners) > 1 or must_suit:
        owners = [pair for pair in owners if _suits(task, pair)]
    plain = [pair for pair in owners if task.label_table.clues[pair.labels[0]].subject <= {"y"}]
    return plain if len(plain) == 1 else owners


def _shared_words(task: Task, pair: Pair) -> int:
    """Returns how many words of the labels' subject the prediction's name has, if it has them all."""
    subject = task.label_table.clues[pair.labels[0]].subject
    return len(subject) if len(pair.pred) == 1 and subject <= task.pred_table.clues[pair.pred[0]].subject else 0


def _suits(task: Task, pair: Pair) -> bool:
    """Says whether a predicted value lies on its labels' scale. Classes and their scores always suit."""
    pred, labels = task.pred_table.fields[pair.pred[0]], task.label_table.fields[pair.labels[0]]
    return pair.output is not Output.VALUE or values.on_one_scale(pred, labels)


def _with_guessed_labels(search: LabelSearch, findings: Findings) -> list[Pair]:
    """No name speaks for any column, so the labels are the only one left that could be."""
    task = search.task
    models = {labels: pairs for labels in search.possible() if (pairs := ModelSearch(task, labels).models())}
    if any(
        task.pred_table.clues[column].strength for column in task.pred_table.predictions
    ):  # the labels must be what those predict
        models = {labels: pairs for labels, pairs in models.items() if not pairs[0].is_guessed}
    if len(models) == 1:
        (pairs,) = models.values()
        if _is_a_safe_guess(search, pairs):
            return pairs
    if len(models) == 2 and _are_mirrored(task, *models.values()):
        pair = max((pairs[0] for pairs in models.values()), key=lambda pair: pair.labels)  # labels last
        both = " and ".join(map(quoted, task.pred_table.names((*pair.pred, *pair.labels))))
        findings.add(
            note(Code.COLUMNS, f"{task.loss.name} is the same whichever of the columns {both} holds the labels")
        )
        return [pair]
    has_answers = task.pred_table.predicted_classes or Meaning.CONFIDENCE in task.pred_table.meanings
    if not models and has_answers and task.scale:  # the loss takes probabilities or logits, and those are what it lacks
        raise _no_predictions(task, ())
    if is_a_data_set(task, models):
        raise _open_labels_and_predictions(task)
    if Output.CLASS in task.outputs:
        models |= search.like_the_answers()
    raise _open_labels(task, models, "no column is named as the labels")


def _is_a_safe_guess(search: LabelSearch, pairs: list[Pair]) -> bool:
    """Says whether these models' labels suit them, and are either clearly related to them or the only column left."""
    task = search.task
    is_related = any(_strength_of_relation(task, pair) > values.RELATED for pair in pairs)
    stands_out = is_related and not search.is_among_features(pairs[0])
    is_alone = search.is_the_only_plain_column(pairs[0].labels)
    return (stands_out or is_alone) and any(_suits(task, pair) for pair in pairs)


def _are_mirrored(task: Task, first: list[Pair], second: list[Pair]) -> bool:
    """Whether two readings differ only by a swap, which does not change this loss."""
    if len(first) != 1 or len(second) != 1:
        return False
    one, other = first[0], second[0]
    is_a_swap = (one.pred, one.labels) == (other.labels, other.pred) and _suits(task, one)
    return is_a_swap and task.pred_table is task.label_table and task.loss.symmetric and not task.request.options.grad


def _strength_of_relation(task: Task, pair: Pair) -> float:
    """Returns how closely a prediction follows its labels on the first rows, where 1 is perfectly."""
    pred, labels = task.pred_table.fields[pair.pred[0]], task.label_table.fields[pair.labels[0]]
    if pair.output is Output.CLASS and len(set(labels.sample)) > 2:
        return values.agreement(pred, labels)
    if pair.output is Output.CLASS and pred.kind == "text":
        return 2 * values.agreement(pred, labels) - 1  # two classes agree half the time by chance
    found = values.correlation(task, pair.pred, pair.labels) or 0
    return abs(found) if labels.kind == "text" else found  # names have no order, so the sign means nothing


def _require_no_stray_column(task: Task, pair: Pair) -> None:
    """Stops if one of a model's columns may be an id, and offers the reading without it and the one with it."""
    if len(pair.pred) > 1 and (strays := ModelSearch(task, pair.labels).stray_columns(pair.pred)):
        rest = tuple(column for column in pair.pred if column not in strays)
        labels = pair.labels
        if len(labels) == len(pair.pred) and not task.label_table.named:
            labels = tuple(column for column in labels if column not in strays)
        message = f"{task.pred_table.container.name} has no header, and its column {strays[0] + 1} may be an id"
        fixes = (
            offer(task, rest, labels if len(pair.labels) > 1 else ()),
            offer(task, pair.pred, pair.labels if len(labels) > 1 else ()),
        )
        if (
            len(labels) < len(pair.labels)
            and task.pred_table is not task.label_table
            and task.request.options.on is None
        ):
            key = task.pred_table.container.selector(strays)
            join = fix(f"pair the rows by column {key}", Options.on.to(key))
            by_position = fixes[0]._replace(text=f"{fixes[0].text}, only if the rows are in the same order")
            raise failure(Code.AMBIGUOUS_COLUMNS, f"{message}; pair the rows with --on", join, by_position, fixes[1])
        raise failure(Code.AMBIGUOUS_COLUMNS, f"{message}; choose with --pred", *fixes)


def offer(task: Task, pred: Choice, labels: Choice) -> Fix:
    """Returns a fix that names these columns, but for what the user has named already."""
    sides = [("predictions", Options.pred, task.pred_table, pred), ("labels", Options.label, task.label_table, labels)]
    named = [(word, option, text) for word, option, side, fields in sides if (text := side.container.selector(fields))]
    text = ", ".join(f"{word} {quoted(text)}" for word, _, text in named)
    return fix(text, *(option.to(text) for _, option, text in named if not task.request.options.has(option)))


def _are_unmarked_values(task: Task, pairs: list[Pair]) -> bool:
    """Says whether the scorecard would take these columns for models by their scale alone."""
    are_guessed = bool(pairs) and all(pair.is_guessed and pair.output is Output.VALUE for pair in pairs)
    return are_guessed and task.loss.is_scorecard and task.pred_table is task.label_table


def _offer_of_labels(task: Task, labels: Choice, pairs: list[Pair]) -> Fix:
    """Returns the fix for these labels. If they are two names and the model answers 0 or 1, it says which name is 1."""
    if _are_unmarked_values(task, pairs):  # the fix shows which columns it takes for models
        return offer(task, tuple(column for pair in pairs for column in pair.pred), labels)
    plain, seen = offer(task, (), labels), task.label_table.distinct_values(labels)
    answers = [pair.pred for pair in pairs if set(task.pred_table.distinct_values(pair.pred)) == {"0", "1"}]
    field = task.label_table.fields[labels[0]]
    if not answers or len(seen) != 2 or field.kind != "text" or not task.loss.is_scorecard:
        return plain
    rows = list(zip(field.sample, task.pred_table.fields[answers[0][0]].sample))
    positive = max(seen, key=lambda name: sum((label == name) == (answer == 1) for label, answer in rows))
    pred, label = (
        task.pred_table.container.selector([column for (column,) in answers]),
        task.label_table.container.selector(labels),
    )
    settings = (Options.pred.to(pred), Options.label.to(label), Options.positive.to(positive))
    return Fix(f"{plain.text}, where {quoted(positive)} counts as 1", Change(settings=settings, loss="accuracy"))


def _evidence(task: Task, pair: Pair) -> float:
    """Returns how much speaks for these labels: the model follows them, has their values, or stands next to them."""
    column = pair.labels[0]
    has_their_values = set(task.pred_table.distinct_values(pair.pred)) == set(
        task.label_table.distinct_values(pair.labels)
    )
    is_well_placed = task.pred_table is task.label_table and column in (
        min(pair.pred) - 1,
        max(pair.pred) + 1,
        task.pred_table.usable[-1],
    )
    return _strength_of_relation(task, pair) + _HINT * (has_their_values + is_well_placed)


def _open_labels_and_predictions(task: Task) -> LossError:
    """Returns the stop whose fixes name both sides, so that no feature is taken for a model."""
    problem = "no column is named as the labels or as a prediction; choose with --label and --pred"
    fixes = [offer(task, pred, labels) for pred, labels in appended_readings(task)[:MOST_OFFERS]]
    message = f"{task.pred_table.container.name}: {problem}. {_inventory(task)}"
    return failure(Code.AMBIGUOUS_COLUMNS, message, *fixes, Fix(_IN_ANOTHER_FILE))


def _open_labels(task: Task, models: dict[Choice, list[Pair]], problem: str) -> LossError:
    """Returns the stop with a fix for each column that could be the labels.

    Those that the named predictions follow stand first. Where none are named, those on the scale of a column with a
    model's name do. The rest keep their order, since the closest two may well be two models.
    """

    def likelihood(labels: Choice) -> float:
        if _are_unmarked_values(task, models[labels]):
            return any(names_a_model(task.pred_table.fields[pair.pred[0]].name) for pair in models[labels])
        are_named = not all(pair.is_guessed for pair in models[labels]) or models[labels][0].output is not Output.VALUE
        return max(_evidence(task, pair) for pair in models[labels]) if are_named else 0

    offers = sorted(models, key=likelihood, reverse=True)[:MOST_OFFERS]
    if len(offers) == 1 and task.pred_table is task.label_table and not task.given_pred:
        rivals = [pair.pred for pair in models[offers[0]] if pair.output is Output.VALUE]
        offers += rivals if len(rivals) == 2 else []  # one may be measured against the other
    fixes = [_offer_of_labels(task, labels, models.get(labels, [])) for labels in offers]
    if task.pred_table is task.label_table and not label_columns(task.pred_table):
        fixes.append(Fix(_IN_ANOTHER_FILE))
    message = f"{task.label_table.container.name}: {problem}; choose with --label. {_inventory(task, of_labels=True)}"
    return failure(Code.AMBIGUOUS_COLUMNS, message, *fixes, *_swap(task))


def _no_predictions(task: Task, labels: Choice) -> LossError:
    """Returns the stop for labels that have no model, with the most specific cause that applies."""
    return _names_for_numbers(task, labels) or _only_answers(task) or _open_predictions(task, labels)


def _names_for_numbers(task: Task, labels: Choice) -> LossError | None:
    """Returns the stop for labels that are text, where the loss compares numbers."""
    if labels and task.label_table.fields[labels[0]].kind == "text" and not task.takes_classes and task.loss.labels:
        what = f"{quoted(task.label_table.fields[labels[0]].name)} in {task.label_table.container.name}"
        return failure(Code.TEXT_LABELS, f"{what} holds names, and {task.loss.name} needs numbers")
    return None


def _only_answers(task: Task) -> LossError | None:
    """Returns the stop for a table with predicted classes or confidences, where the loss needs probabilities."""
    first = task.pred_table
    confidences = [column for column in first.unnumbered if first.meanings[column] is Meaning.CONFIDENCE]
    answers = first.names([*first.predicted_classes, *confidences])
    if answers and task.scale and task.loss.labels and Output.CLASS not in task.outputs:
        wanted = "the probabilities or logits of all classes" if task.loss.by_class else "the probability of label 1"
        message = (
            f"{first.container.name} has only the predicted class or its confidence ({listed(answers)}), and a log "
            f"loss needs the probability given to the true class: save {wanted}"
        )
        return failure(Code.NO_PROBABILITIES, message)
    return None


def _open_predictions(task: Task, labels: Choice) -> LossError:
    """Returns the stop that asks for --pred. It offers the columns that follow the labels best."""
    first = task.pred_table
    search = ModelSearch(task, labels)
    columns = sorted(
        search.remaining[:_MOST_RANKED], key=lambda column: -(values.correlation(task, (column,), labels) or 0)
    )
    offers = [offer(task, (column,), ()) for column in columns[:MOST_OFFERS] if labels]
    message = f"{first.container.name}: no column holds predictions; choose with --pred. {_inventory(task)}"
    numbers = [column for column in first.predictions if first.fields[column].kind == "integer"]
    if numbers and labels and task.label_table.fields[labels[0]].kind == "text":
        ours, theirs = first.fields[numbers[0]], task.label_table.fields[labels[0]]
        message = (
            f"{quoted(ours.name)} holds numbers, but the labels in {quoted(theirs.name)} are names "
            f"({listed(sorted(set(theirs.sample)))}); if the numbers stand for those classes, say so with --pred"
        )
    return failure(Code.AMBIGUOUS_COLUMNS, message, *_swap(task), *offers)


def _swap(task: Task) -> list[Fix]:
    """Returns the fix for two files in scikit-learn's order, if only the second looks like predictions."""

    def has_predictions(columns: Columns) -> bool:
        return bool(columns.predictions) or any(columns.fields[column].kind == "decimal" for column in columns.usable)

    if has_predictions(task.pred_table) or not has_predictions(task.label_table):
        return []
    return [Fix("give the predictions first, and then the labels", Change(swap=True))]


def _inventory(task: Task, of_labels: bool = False) -> str:
    container = (task.label_table if of_labels else task.pred_table).container
    if container.named:
        return f"It has {listed(container.names, 24)}"
    return f"It has no header, and {len(container.names):,} columns"


def holds_both(request: Request, container: Container) -> bool:
    """Whether a file has labels and predictions of its own, so that another like it is a further part."""
    if not container.named or len(container.fields) < 2:
        return False
    columns = Columns(container)
    try:
        task = Task(request, columns, columns)
        pairs = _with_named_labels(LabelSearch(task))
    except LossError as problem:  # it lacks what --pred or --label names, or leaves open which column is the labels
        return problem.cause.code is not Code.USAGE and bool(columns.predictions and label_columns(columns))
    has_classes = task.loss.takes_indices and any(len(pair.pred) > 1 for pair in pairs)
    is_plain = has_classes or any(columns.clues[pair.labels[0]].strength > Strength.USUAL for pair in pairs)
    return any((is_plain or not pair.is_guessed) and set(pair.pred).isdisjoint(pair.labels) for pair in pairs)
