"""Chooses the prediction and label fields when exactly one reading fits, and otherwise stops and lists them."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from lossctl.diagnostics import Findings, LossError, doubt, failure, fix
from lossctl.read import names
from lossctl.read.candidates import Choice, Survey, is_hard
from lossctl.read.cells import split_names
from lossctl.read.container import Field
from lossctl.read.selectors import by_number, select
from lossctl.request import Request
from lossctl.words import listed, quoted

_MOST_OFFERS = 8


class Chosen(NamedTuple):
    pred: Choice
    labels: Choice = ()
    guessed: bool = False  # the predictions are simply the columns that were left


def _given(survey: Survey, request: Request, option: str) -> list[Choice]:
    return [select(survey.container, request[option], f"--{option}")] if request[option] is not None else []


def _width(survey: Survey, choice: Choice) -> int:
    return len(choice) * math.prod(survey.fields[choice[0]].cell)


def _is_discrete(request: Request) -> bool:
    return request.loss.takes_indices or request.loss.label_pair is not None


def _wants_scores(request: Request) -> bool:
    return request.holds in ("logits", "probs", "log-probs") and not request.loss.is_filter


def _predictions(
    survey: Survey, request: Request, taken: Collection[int], values: Sequence[str], label_width: int | None
) -> tuple[list[Choice], bool]:
    """The readings that fit labels of that width, and whether they are a guess."""
    if given := _given(survey, request, "pred"):
        return given, False
    if len(survey.fields) == 1 and not taken and not (survey.container.named and is_hard(survey.fields[0])):
        return [(0,)], False
    classes = [*values, *split_names(request["classes"] or "")]
    scores, per_class = _wants_scores(request), request.loss.axis == "class"
    named = survey.predictions(taken, classes, scores)
    rest = survey.rest(taken, classes, scores)
    lists: list[Choice] = [(position,) for position in rest if survey.fields[position].cell]
    scalars = by_number(survey.container, (position for position in rest if not survey.fields[position].cell))
    unnamed = lists or [scalars] * bool(scalars)

    def fits(choice: Choice) -> bool:
        return _width(survey, choice) > 1 if per_class else label_width in (None, _width(survey, choice))

    if fitting := list(filter(fits, named)):
        return fitting, False
    if label_width == 1 and not per_class and survey.container.named:
        # p0, p1 are classes, and the shape rule will say so. pred_a, pred_b are two models.
        families = [choice for choice in named if _stands_for_classes(survey, choice, values) and scores]
        singles = [position for choice in named or unnamed for position in choice]
        return families or [(position,) for position in singles], False
    if named and not any(map(fits, unnamed)):
        return named, False
    if per_class and unnamed == [scalars] and survey.container.named:
        return _without_counts(survey, scalars, classes), True
    return unnamed, False


def _stands_for_classes(survey: Survey, choice: Choice, values: Sequence[str]) -> bool:
    return (
        len(choice) > 1
        and names.matching_names([survey.fields[position].name for position in choice], [*values, "0"]) is not None
    )


def _without_counts(survey: Survey, choice: Choice, classes: Sequence[str]) -> list[Choice]:
    """Beside decimal scores, a column of whole numbers may be anything: an age, a count."""
    fields = {position: survey.fields[position] for position in choice}
    scores = tuple(
        position
        for position, field in fields.items()
        if field.kind == "decimal" or field.name in classes or not any(field.sample)
    )
    if len(scores) < 2 or scores == choice or not any(field.kind == "decimal" for field in fields.values()):
        return [choice]
    return [scores] if any(field.name in classes for field in fields.values()) else [scores, choice]


def from_one(survey: Survey, request: Request, findings: Findings, reserved: Collection[int]) -> Chosen:
    """One operand holds both. `reserved` fields have been named for something else."""
    container = survey.container
    if container.names == [""] or len(survey.fields) == 1:
        wanted = " ".join(spec.role.upper() for spec in request.loss.inputs)
        raise failure("usage", f"{container.name} holds one array, so give them all: {request.loss.name} {wanted}")
    pred = [position for choice in _given(survey, request, "pred") for position in choice]
    labels = _given(survey, request, "label") or [choice for choice in survey.labels() if choice[0] not in pred]
    certain = bool(labels)
    if not labels and pred and len(left := [position for position in survey.data if position not in pred]) == 1:
        labels, certain = [tuple(left)], True
    labels = labels or _possible_labels(survey, request, [*pred, *reserved])
    readings = []
    for label in labels:
        if len(labels) == 1 and survey.fields[label[0]].kind == "text" and not _is_discrete(request):
            names_of = f"{quoted(survey.fields[label[0]].name)} in {container.name} holds names"
            raise failure("text-labels", f"{names_of}, and {request.loss.name} needs numbers")
        taken = {*label, *reserved, *(position for other in labels if certain for position in other)}
        found, guessed = _predictions(survey, request, taken, survey.values(label), _width(survey, label))
        readings += [Chosen(choice, label, guessed) for choice in found]
    if len(readings) != 1 or not certain:
        problem = "no column is named as the labels" if not certain else ""
        raise _undecided(survey, survey, request, readings, problem)
    if set(readings[0].pred) & set(readings[0].labels):
        raise failure("usage", "--pred and --label overlap: a column cannot be both")
    _check_plain_columns(survey, readings[0].pred, request, "pred", findings)
    _check_order(survey, survey, readings[0], request, findings)
    return readings[0]


def _possible_labels(survey: Survey, request: Request, taken: Collection[int]) -> list[Choice]:
    kinds = ("whole", "text") if _is_discrete(request) else ("whole", "decimal")
    free = [position for position in survey.data if position not in taken and survey.fields[position].kind in kinds]
    return [(position,) for position in free[::-1][:_MOST_OFFERS]]


def from_two(
    first: Survey, second: Survey, request: Request, findings: Findings, reserved: Sequence[Collection[int]]
) -> Chosen:
    readings = _twins(first, second, request, reserved)
    labels = _given(second, request, "label") or _labels_alone(second, first, reserved[1])
    copies = [position for choice in first.labels() if len(first.data) > len(choice) for position in choice]
    for label in () if readings else labels:
        stated = not second.container.is_table and second.fields[label[0]].cell  # it may have any number of axes
        width = None if stated else _width(second, label)
        found, _ = _predictions(first, request, {*reserved[0], *copies}, second.values(label), width)
        readings += [Chosen(choice, label) for choice in found]
    if len(readings) != 1:
        raise _undecided(first, second, request, readings, "" if labels else "it has no column of labels")
    chosen = readings[0]
    _check_plain_columns(first, chosen.pred, request, "pred", findings)
    _check_plain_columns(second, chosen.labels, request, "label", findings)
    _check_order(first, second, chosen, request, findings)
    return chosen


def alone(survey: Survey, request: Request, findings: Findings, reserved: Collection[int]) -> Chosen:
    """The predictions for a filter, and the labels that it passes on."""
    labels = _given(survey, request, "label") or survey.labels()
    taken = tuple(position for choice in labels for position in choice) if len(survey.fields) > 1 else ()
    found, _ = _predictions(survey, request, {*taken, *reserved}, survey.values(labels[0]) if labels else (), None)
    if len(found) != 1:
        raise _undecided(survey, survey, request, [Chosen(choice) for choice in found], "")
    _check_plain_columns(survey, found[0], request, "pred", findings)
    return Chosen(found[0], tuple(position for position in taken if position not in found[0]))


def numbers_of(survey: Survey, role: str) -> Choice:
    """An operand that is neither predictions nor labels: the field of that name, or all the numbers."""
    named = [position for position, field in enumerate(survey.fields) if field.name.lower().startswith(role)]
    if not named and not survey.container.is_table and len(survey.data) > 1:
        raise failure("usage", f"{survey.container.name} has no key {role!r}; it has {listed(survey.container.names)}")
    numeric = [position for position in survey.data if survey.fields[position].numeric]
    return by_number(survey.container, named or numeric or survey.data)


def _twins(first: Survey, second: Survey, request: Request, reserved: Sequence[Collection[int]]) -> list[Chosen]:
    """Two tables with the same columns are compared column by column, whatever the names suggest."""
    ours, theirs = (
        {
            field.name: position
            for position in survey.data
            if (field := survey.fields[position]).numeric and position not in taken
        }
        for survey, taken in zip((first, second), reserved)
    )
    if not (first.container.named and second.container.named and ours) or ours.keys() != theirs.keys():
        return []
    if any(first.fields[position].cell for position in ours.values()) or (
        first.labels() and first.predictions((), (), False)
    ):
        return []

    def reading(wanted: Collection[str]) -> Chosen:
        pred, labels = (
            (
                _given(survey, request, option)
                or [by_number(survey.container, (side[name] for name in side if name in wanted))]
            )[0]
            for survey, side, option in ((first, ours, "pred"), (second, theirs, "label"))
        )
        return Chosen(pred, labels)

    for survey, option in ((first, "pred"), (second, "label")):
        for choice in _given(survey, request, option):
            return [reading({survey.fields[position].name for position in choice})]
    keys = {name for name in ours if _may_be_a_key(first.fields[ours[name]], second.fields[theirs[name]])}
    if keys and any(first.fields[position].kind == "decimal" for position in ours.values()):
        return [reading(ours.keys() - keys)] + [reading(ours)] * (not all(map(names.is_aside, keys)))
    return [reading(ours)]


def _may_be_a_key(ours: Field, theirs: Field) -> bool:
    """Whole numbers in both tables, such as a fold or a store's number."""
    return ours.kind == theirs.kind == "whole" and any(ours.sample)


def _labels_alone(survey: Survey, other: Survey, reserved: Collection[int]) -> list[Choice]:
    data = [position for position in survey.data if position not in reserved] or sorted(survey.ids)[-1:]
    if len(data) == 1:
        return [tuple(data)]
    if named := survey.labels():
        return named
    numeric = survey.rest(reserved, (), False)
    as_wide = len(numeric) <= len(other.data) or not other.container.is_table
    together = len(numeric) > 1 and not any(survey.fields[position].cell for position in numeric)
    if not survey.container.named or (together and as_wide):
        return [by_number(survey.container, numeric if together else data)]
    plain = [position for position in data if not names.is_aside(survey.fields[position].name)]
    return [(position,) for position in plain or data]


def _undecided(first: Survey, second: Survey, request: Request, readings: list[Chosen], problem: str) -> LossError:
    several_labels = len({reading.labels for reading in readings}) > 1 or bool(problem)
    survey = second if several_labels else first
    container = survey.container
    if not readings and not problem and _wants_scores(request):
        hard = [field.name for field in first.fields if is_hard(field) or names.is_confidence(field.name)]
        if hard:
            message = (
                f"{first.container.name} has only the predicted class or its confidence ({listed(hard)}). A log loss "
                "needs the probability given to the true class, which is unknown wherever the prediction is wrong: "
                "save the probabilities or logits of all classes"
            )
            return failure("no-probabilities", message)
    offers = []
    for reading in readings[:_MOST_OFFERS]:
        pred = first.container.selector(reading.pred) or None
        label = second.container.selector(reading.labels) or None
        said = [f"{role} {quoted(text)}" for role, text in (("predictions", pred), ("labels", label)) if text]
        offers.append(fix(", ".join(said), pred=pred, label=label))
    which = "labels" if several_labels else "predictions"
    problem = problem or (f"several readings of the {which} fit" if readings else "no column holds predictions")
    has = listed(container.names, 24) if container.named else f"no header, and {len(container.names):,} columns"
    flag = "--label" if several_labels else "--pred"
    return failure("ambiguous-columns", f"{container.name}: {problem}; choose with {flag}. It has {has}", *offers)


def _check_plain_columns(survey: Survey, choice: Choice, request: Request, option: str, findings: Findings) -> None:
    """Without a header, only the values can tell that a column is an index, or has been left out by mistake."""
    container = survey.container
    if request[option] is not None or not container.is_table or len(choice) < 2:
        return
    between = [field for field in survey.fields[min(choice) : max(choice)] if field.kind == "text"]
    if between and not container.named:
        message = f"{container.name}: column {between[0].name} holds text such as {quoted(between[0].sample[0])}"
        raise failure("ambiguous-columns", f"{message} among the numbers; choose the columns with --{option}")
    counter = list(survey.fields[0].sample)
    counts = choice[0] == 0 and len(counter) >= 4 and counter[0] in (0, 1)
    if container.named or not counts or counter != [counter[0] + step for step in range(len(counter))]:
        return
    if option == "label" or any(survey.fields[position].kind == "decimal" for position in choice[1:]):
        last = container.names[choice[-1]] if choice[-1] + 1 < len(container.names) else ""
        rest = f"2:{last}" if choice == tuple(range(len(choice))) else container.selector(choice[1:])
        findings.add(
            doubt(
                "ambiguous-columns",
                f"{container.name}: the first column counts the rows, so it may be an index and not data",
                fix("leave the index out", None, **{option: rest}),
                fix("it is data", None, **{option: container.selector(choice)}),
            )
        )


def _check_order(first: Survey, second: Survey, chosen: Chosen, request: Request, findings: Findings) -> None:
    if not (first.container.named and second.container.named) or request["label"] is not None:
        return
    ours = names.class_names([first.fields[position].name.lower() for position in chosen.pred])
    theirs = names.class_names([second.fields[position].name.lower() for position in chosen.labels])
    if ours != theirs and sorted(ours) == sorted(theirs):
        place = dict(zip(theirs, chosen.labels))
        reordered = second.container.selector([place[name] for name in ours])
        findings.add(
            doubt(
                "column-order",
                f"the columns stand in different orders: {listed(ours)} in {first.container.name}, "
                f"but {listed(theirs)} in {second.container.name}",
                fix("read the labels in the predictions' order", label=reordered),
            )
        )
