"""Chooses the prediction and label fields when exactly one reading fits, and otherwise stops and lists them."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from lossctl.bind.candidates import Choice, Chosen, Survey, given, is_hard
from lossctl.bind.doubts import check_choice, check_plain_columns
from lossctl.bind.pairs import paired_families, twins
from lossctl.bind.selectors import by_number
from lossctl.core.diagnostics import Findings, LossError, failure, fix
from lossctl.core.words import listed, quoted
from lossctl.read import names
from lossctl.read.cells import split_names
from lossctl.request import Request

_MOST_OFFERS = 8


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
    if chosen := given(survey, request, "pred"):
        return chosen, False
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
        # With no names among the labels, nothing shows that every member of p_cat, p_dog, p_extra is a class.
        return fitting, per_class and _are_indices(values) and not names.numbered(survey.fields[fitting[0][-1]].name)
    if label_width == 1 and not per_class and survey.container.named:
        # p0, p1 are classes, and the shape rule will say so. pred_a, pred_b are two models.
        families = [choice for choice in named if _stands_for_classes(survey, choice, values) and scores]
        singles = [position for choice in named or unnamed for position in choice]
        if singles and scores and not named:  # a nameless leftover is no likelier than a confidence
            singles += [position for position in survey.data if names.is_confidence(survey.fields[position].name)]
        return families or [(position,) for position in singles], False
    if named and not any(map(fits, unnamed)):
        return named, False
    if per_class and unnamed == [scalars] and survey.container.named:
        decimals = tuple(at for at in survey.data if survey.fields[at].kind == "decimal" and at not in taken)
        if _are_indices(values) and len(scalars) < max(map(int, values)) + 1 == len(decimals) and "0" in values:
            return [decimals], True  # as in win, draw, loss
        return _without_counts(survey, scalars, classes), True
    return unnamed, False


def _are_indices(values: Sequence[str]) -> bool:
    return bool(values) and all(map(str.isdecimal, values))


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
    pred = [position for choice in given(survey, request, "pred") for position in choice]
    labels = given(survey, request, "label") or [choice for choice in survey.labels() if choice[0] not in pred]
    readings = paired_families(survey, survey, request)
    certain = bool(labels or readings)
    if not labels and pred and len(left := [position for position in survey.data if position not in pred]) == 1:
        labels, certain = [tuple(left)], True
    labels = labels or _possible_labels(survey, request, [*pred, *reserved])
    for label in () if readings else labels:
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
    check_choice(survey, survey, readings[0], request, findings)
    return readings[0]


def _possible_labels(survey: Survey, request: Request, taken: Collection[int]) -> list[Choice]:
    kinds = ("whole", "text") if _is_discrete(request) else ("whole", "decimal")
    free = [position for position in survey.data if position not in taken and survey.fields[position].kind in kinds]
    return [(position,) for position in free[::-1][:_MOST_OFFERS]]


def from_two(
    first: Survey, second: Survey, request: Request, findings: Findings, reserved: Sequence[Collection[int]]
) -> Chosen:
    readings = twins(first, second, request, reserved) or paired_families(first, second, request)
    labels = given(second, request, "label") or _labels_alone(second, first, reserved[1])
    copies = [position for choice in first.labels() if len(first.data) > len(choice) for position in choice]
    for label in () if readings else labels:
        stated = not second.container.is_table and second.fields[label[0]].cell  # it may have any number of axes
        width = None if stated else _width(second, label)
        found, _ = _predictions(first, request, {*reserved[0], *copies}, second.values(label), width)
        readings += [Chosen(choice, label) for choice in found]
    if len(readings) != 1:
        raise _undecided(first, second, request, readings, "" if labels else "it has no column of labels")
    check_choice(first, second, readings[0], request, findings)
    return readings[0]


def alone(survey: Survey, request: Request, findings: Findings, reserved: Collection[int]) -> Chosen:
    """The predictions for a filter, and the labels that it passes on."""
    labels = given(survey, request, "label") or survey.labels()
    taken = tuple(position for choice in labels for position in choice) if len(survey.fields) > 1 else ()
    found, _ = _predictions(survey, request, {*taken, *reserved}, survey.values(labels[0]) if labels else (), None)
    if len(found) != 1:
        raise _undecided(survey, survey, request, [Chosen(choice) for choice in found], "")
    check_plain_columns(survey, found[0], request, "pred", findings)
    return Chosen(found[0], tuple(position for position in taken if position not in found[0]))


def numbers_of(survey: Survey, role: str) -> Choice:
    """An operand that is neither predictions nor labels: the field of that name, or all the numbers."""
    named = [position for position, field in enumerate(survey.fields) if names.has_role(field.name, role)]
    if not named and not survey.container.is_table and len(survey.data) > 1:
        raise failure("usage", f"{survey.container.name} has no key {role!r}; it has {listed(survey.container.names)}")
    numeric = [position for position in survey.data if survey.fields[position].numeric]
    return by_number(survey.container, named or numeric or survey.data)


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
