"""The readings of a table or a set of keys: which fields could be ids, labels or predictions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from typing import NamedTuple

from lossctl.bind.selectors import by_number, select
from lossctl.read import names
from lossctl.read.cells import as_text, loose
from lossctl.read.container import Container, Field
from lossctl.request import Request

Choice = tuple[int, ...]

_HARD_NAMES = {
    "pred",
    "preds",
    "prediction",
    "predictions",
    "predicted",
    "predict",
    "y_pred",
    "y_hat",
    "yhat",
}


class Chosen(NamedTuple):
    pred: Choice
    labels: Choice = ()
    guessed: bool = False  # the predictions are simply the columns that were left


def given(survey: Survey, request: Request, option: str) -> list[Choice]:
    return [select(survey.container, request[option], f"--{option}")] if request[option] is not None else []


class Survey:
    def __init__(self, container: Container, key: Choice = ()) -> None:
        self.container, self.fields = container, container.fields
        self._key = key

    @cached_property
    def _numbered(self) -> list[tuple[str, Choice]]:
        return self.families(range(len(self.fields)), lambda name: (names.numbered(name) or [None])[0])

    @cached_property
    def _loners(self) -> list[int]:
        """The fields outside any numbered family. Only their names need a closer look, which spares wide tables."""
        members = {position for _, family in self._numbered for position in family}
        return [position for position in range(len(self.fields)) if position not in members]

    def families(self, positions: Iterable[int], stem_of: Callable[[str], str | None]) -> list[tuple[str, Choice]]:
        groups = defaultdict(list)
        for position in positions if self.container.named else ():
            field = self.fields[position]
            if not field.cell and position not in self._key and (stem := stem_of(field.name)):
                groups[stem].append(position)
        return [
            (stem, by_number(self.container, group))
            for stem, group in groups.items()
            if len(group) > 1 and any(self.fields[position].numeric for position in group)
        ]

    @cached_property
    def ids(self) -> list[int]:
        """The likeliest first: the one named by --on, those named like ids, text that does not repeat, an index."""

        def rank(position: int) -> int | None:
            field = self.fields[position]
            if position in self._key:
                return 0
            if field.cell or field.kind in ("decimal", "other"):
                return None
            if self.container.named and names.is_id(field.name):
                return 3 if names.is_index(field.name) else 1
            return 2 if field.kind == "text" and field.distinct and not names.is_usual(field.name) else None

        ranks = {position: found for position in self._loners if (found := rank(position)) is not None}
        return sorted(ranks, key=ranks.__getitem__) if len(self.fields) > 1 else []

    @cached_property
    def data(self) -> Choice:
        empty_columns = self.container.empty_columns
        return tuple(
            position
            for position in range(len(self.fields))
            if position not in self.ids and position not in empty_columns
        )

    def labels(self) -> list[Choice]:
        """The fields that are named as labels."""
        if not self.container.named:
            return []
        free = [position for position in self._loners if position not in self.ids]
        families = [family for stem, family in self._numbered if self._are_labels(stem, family)]
        families += [family for _, family in self.families(self._numeric(free), names.label_stem)]
        return [(position,) for position in free if names.is_label(self.fields[position].name)] + families

    def _are_labels(self, stem: str, family: Choice) -> bool:
        """class_0 and class_1 may be either one-hot labels or scores, and so may LABEL_0 beside a plain label."""
        if not names.is_label(stem.replace("#", "")):
            return False
        has_rival = "class" in stem.lower() or any(names.is_label(self.fields[at].name) for at in self._loners)
        return not has_rival or all(self.fields[position].kind == "whole" for position in family)

    def _numeric(self, positions: Iterable[int]) -> list[int]:
        return [position for position in positions if self.fields[position].numeric]

    def predictions(self, taken: Collection[int], classes: Collection[str], scores: bool) -> list[Choice]:
        """The fields that are named as predictions, alone or as a family.

        `classes` are label values. With `scores`, a predicted class will not do.
        """
        if not self.container.named:
            return []
        free = [position for position in self._loners if position not in taken and position not in self.ids]
        free = [position for position in free if not (scores and is_hard(self.fields[position]))]
        known = set(map(loose, classes))
        members = [position for position in free if _is_member(self.fields[position], known)]
        numbered = [
            (stem, self._with_named_members(stem, family, members, known))
            for stem, family in self._numbered
            if family[0] not in taken
            and not names.is_aside(stem.replace("#", ""))
            and not self._are_labels(stem, family)
        ]
        found = [family for stem, family in numbered if stem == "#" or names.is_prediction(stem.replace("#", ""))]
        members = [position for position in members if not any(position in family for family in found)]
        found += [family for _, family in self.families(members, names.prediction_stem)]
        grouped = {position for family in found for position in family}
        singles = [
            position
            for position in free
            if position not in grouped and (self.fields[position].kind != "text" or self.fields[position].cell)
        ]
        found += [(position,) for position in singles if names.is_prediction(self.fields[position].name)]
        if any(len(choice) > 1 or self.fields[choice[0]].cell for choice in found):
            return found
        return found + (self._named_after(self._numeric(free), classes) or [family for _, family in numbered])

    def _with_named_members(self, stem: str, family: Choice, loners: list[int], known: set[str]) -> Choice:
        """p_other belongs with p_1 and p_2."""
        if stem == "#":
            counts_from_0 = self.fields[family[0]].name == "0"
            fields = {position: self.fields[position] for position in loners}
            more = [
                at
                for at, field in fields.items()
                if loose(field.name) in known or (field.kind == "decimal" and not counts_from_0)
            ]
        else:
            more = [position for position in loners if names.prediction_stem(self.fields[position].name) == stem]
        return tuple(sorted([*family, *more])) if more else family

    def _named_after(self, positions: list[int], classes: Collection[str]) -> list[Choice]:
        """Families with any prefix or suffix around a label's value, such as class_cat and class_dog."""
        stems = set()
        for name in (self.fields[position].name.lower() for position in positions[:2000]):
            for value in (value.lower() for value in classes if not value[:1].isdigit()):
                if value and name != value and name.endswith(value) and not name[-len(value) - 1].isalnum():
                    stems.add((name[: -len(value)], ""))
                elif value and name != value and name.startswith(value) and not name[len(value)].isalnum():
                    stems.add(("", name[len(value) :]))

        def stem_of(name: str) -> str | None:
            lowered = name.lower()
            return next((f"{a}#{b}" for a, b in sorted(stems) if lowered.startswith(a) and lowered.endswith(b)), None)

        return [family for _, family in self.families(positions, stem_of)]

    def rest(self, taken: Collection[int], classes: Collection[str], scores: bool) -> Choice:
        """The fields that hold numbers and have no other job."""
        known, loners = set(map(loose, classes)), set(self._loners)

        def is_free(position: int) -> bool:
            field = self.fields[position]
            if not self.container.named or position not in loners or loose(field.name) in known:
                return True
            named_id = names.is_id(field.name) and field.kind == "decimal"
            return (named_id or not names.is_aside(field.name)) and not (scores and is_hard(field))

        return tuple(filter(is_free, self._numeric(position for position in self.data if position not in taken)))

    def classes(self, choice: Choice) -> list[str]:
        return names.class_names([self.fields[position].name for position in choice])

    def values(self, choice: Choice) -> list[str]:
        """The different values in the first rows of one field."""
        sample = self.fields[choice[0]].sample if len(choice) == 1 else ()
        return [text for text in dict.fromkeys(map(as_text, dict.fromkeys(sample))) if text]


def is_hard(field: Field) -> bool:
    """Whether it holds predicted classes."""
    if field.cell or field.kind == "decimal":
        return False
    return names.is_predicted_class(field.name) or loose(field.name).strip("_") in _HARD_NAMES


def _is_member(field: Field, known: set[str]) -> bool:
    """p_loss may be a class, as in win, draw and loss. pred_loss and prob_max are not."""
    if field.kind == "text" or names.is_predicted_class(field.name):
        return False
    if loose(field.name).rpartition("_")[2] in known:
        return True
    if not names.is_aside(field.name):
        return not names.is_statistic(field.name)
    scored = names.is_probability(field.name) or "logit" in field.name.lower()
    summary = names.is_statistic(field.name) or names.is_confidence(field.name)
    return scored and field.kind == "decimal" and not summary
