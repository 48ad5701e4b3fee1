"""Finds the columns that belong together as one model's scores for the classes, such as p_cat and p_dog."""

from collections.abc import Collection

from lossctl.bind.columns import Choice, Columns
from lossctl.bind.selectors import by_number
from lossctl.read import names
from lossctl.read.cells import label_number, normalized_name
from lossctl.read.names import Meaning


def families_of(columns: Columns, among: Collection[int], classes: Collection[str]) -> dict[str, Choice]:
    """Returns the families by their stems. `classes` are values of the labels, in their normalized spelling.

    The names in a family differ in a number, in what stands beside a word such as logit, or in a class's name.
    """
    if not columns.named:
        return {}
    found = {stem: list(family) for stem, family in columns.numbered.items() if family[0] in among}
    others = set(columns.unnumbered)
    for stem in _numbered_by_chance(columns, found, among, classes):
        others.update(found.pop(stem))
    members = {
        column: columns.fields[column].name
        for column in sorted(others)
        if column in among and _may_join(columns, column, classes)
    }
    for column, stem in _stems_of(members, classes).items():
        found.setdefault(stem, []).append(column)
    return {stem: by_number(columns.container, sorted(group)) for stem, group in found.items() if len(group) > 1}


def _numbered_by_chance(
    columns: Columns, families: dict[str, list[int]], among: Collection[int], classes: Collection[str]
) -> list[str]:
    """Returns the stems of the families whose digits belong to their classes' names, as in p_b1, p_b2 and p_other."""
    if all(label_number(name) is not None for name in classes):
        return []
    numbered = set(among).difference(columns.unnumbered)
    around_classes = {stem for column in numbered for stem in names.stems(columns.fields[column].name, classes)}
    return [
        stem
        for stem, family in families.items()
        if len(family) < len(among) and around_classes.intersection(names.stems(columns.fields[family[0]].name))
    ]


def _stems_of(members: dict[int, str], classes: Collection[str]) -> dict[int, str]:
    """Returns the stem of each column that has one: what stands around a class in some name, or a word like logit."""
    found = {}
    around_classes = {stem for name in members.values() for stem in names.stems(name, classes)}
    for column, name in members.items():
        stem = next((stem for stem in names.stems(name) if stem in around_classes), None)
        if stem := stem or names.prediction_stem(name):
            found[column] = stem
    return found


def names_a_class(name: str, classes: Collection[str]) -> bool:
    return normalized_name(name) in classes or any(names.stems(name, classes))


def _may_join(columns: Columns, column: int, classes: Collection[str]) -> bool:
    """p_loss may be a class, as in win, draw and loss. pred_error and prob_max are not."""
    name, clues = columns.fields[column].name, columns.clues[column]
    is_a_score = clues.scale is not None and clues.meaning is not Meaning.CONFIDENCE
    may_be_a_class = (is_a_score or clues.meaning in (None, Meaning.PREDICTION)) and not names.is_statistic(name)
    return may_be_a_class or names_a_class(name, classes)
