"""Columns of predictions and of labels that pair off by name, whatever else those names suggest."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from lossctl.bind.candidates import Choice, Chosen, Survey, given
from lossctl.bind.selectors import by_number
from lossctl.read import names
from lossctl.read.cells import loose
from lossctl.read.container import Field
from lossctl.request import Request


def _scalars(survey: Survey, taken: Collection[int] = ()) -> dict[str, int]:
    fields = {at: survey.fields[at] for at in survey.data if at not in taken and survey.container.named}
    return {loose(field.name): at for at, field in fields.items() if field.numeric and not field.cell}


def twins(first: Survey, second: Survey, request: Request, reserved: Sequence[Collection[int]]) -> list[Chosen]:
    """Two tables with the same columns."""
    ours, theirs = _scalars(first, reserved[0]), _scalars(second, reserved[1])
    if not ours or ours.keys() != theirs.keys() or any(field.cell for field in first.fields):
        return []
    if first.labels() and first.predictions((), (), False):
        return []

    def side(survey: Survey, columns: dict[str, int], option: str, wanted: Collection[str]) -> Choice:
        own = by_number(survey.container, (at for name, at in columns.items() if name in wanted))
        return (given(survey, request, option) or [own])[0]

    def reading(wanted: Collection[str]) -> Chosen:
        return Chosen(side(first, ours, "pred", wanted), side(second, theirs, "label", wanted))

    for survey, option in ((first, "pred"), (second, "label")):
        for choice in given(survey, request, option):
            found = reading({loose(survey.fields[position].name) for position in choice})
            return [found] if found.pred and found.labels else []
    decimals = any(first.fields[position].kind == "decimal" for position in ours.values())
    keys = {name for name in ours if _may_be_a_key(first.fields[ours[name]], second.fields[theirs[name]], decimals)}
    if not keys or len(keys) == len(ours):
        return [reading(ours)]
    return [reading(ours.keys() - keys), *([] if all(map(names.is_aside, keys)) else [reading(ours)])]


def _may_be_a_key(ours: Field, theirs: Field, beside_decimals: bool) -> bool:
    """The same values in both tables, or whole numbers in both, as a time, a fold or a store's number are."""
    same = len(ours.sample) > 1 and sorted(ours.sample) == sorted(theirs.sample)
    return any(ours.sample) and (same or (beside_decimals and ours.kind == theirs.kind == "whole"))


def paired_families(first: Survey, second: Survey, request: Request) -> list[Chosen]:
    """pred_x and pred_y, with true_x and true_y, or with plain x and y."""
    single_label = request.loss.takes_indices and any(len(choice) == 1 for choice in second.labels())
    if request["pred"] is not None or request["label"] is not None or single_label or len(first.fields) > 2000:
        return []
    columns = _scalars(second)
    label_families = [family for _, family in second.families(columns.values(), names.marks_labels)]
    readings = []
    for _, family in first.families(_scalars(first).values(), names.marks_predictions):
        wanted = set(_classes(first, family))
        matching = [labels for labels in label_families if set(_classes(second, labels)) == wanted]
        if not matching and wanted <= columns.keys():
            matching = [by_number(second.container, sorted(columns[name] for name in wanted))]
        readings += [Chosen(family, labels) for labels in matching]
    return readings


def _classes(survey: Survey, family: Choice) -> list[str]:
    return list(map(loose, survey.classes(family)))
