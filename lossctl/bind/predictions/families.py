"""Finds the columns that belong together as one model's scores for the classes, such as p_cat and p_dog."""

from collections.abc import Collection

from lossctl.bind.columns import Choice, Columns
from lossctl.bind.selectors import by_number
from lossctl.read import names
from lossctl.read.cells import label_number, normalized_name
from lossctl.read.names import Meaning


def families_of(table: Columns, among: set[int], classes: Collection[str]) -> dict[str, Choice]:
    """Returns the families among these columns, by a stem such as p_#. `classes` are the labels' normalized values.

    The names in a family differ in a number, in what stands beside a word such as logit, or in a class's name.
    """
    if not table.named:
        return {}
    families = {stem: family for stem, family in table.numbered.items() if family[0] in among}
    others = set(table.unnumbered)
    for stem in _numbered_by_chance(table, families, among, classes):
        others.update(families.pop(stem))
    members = {
        column: table.fields[column].name for column in sorted(others & among) if _may_join(table, column, classes)
    }
    for column, stem in _stems_of(members, classes).items():
        families[stem] = by_number(table.container, sorted([*families.get(stem, ()), column]))
    return {stem: family for stem, family in families.items() if len(family) > 1}


def _numbered_by_chance(
    table: Columns, families: dict[str, Choice], among: set[int], classes: Collection[str]
) -> list[str]:
    """Returns the stems of the families whose digits belong to their classes' names, as in p_b1, p_b2 and p_other."""
    if all(label_number(name) is not None for name in classes):
        return []
    numbered_names = table.names(among.difference(table.unnumbered))
    around_classes = {stem for name in numbered_names for stem in names.stems(name, classes)}
    return [
        stem
        for stem, family in families.items()
        if len(family) < len(among) and around_classes.intersection(names.stems(table.fields[family[0]].name))
    ]


def _stems_of(members: dict[int, str], classes: Collection[str]) -> dict[int, str]:
    """Returns the stem of each column that has one: what stands around a class in some name, or a word like logit."""
    stems = {}
    around_classes = {stem for name in members.values() for stem in names.stems(name, classes)}
    for column, name in members.items():
        shared_stem = next((stem for stem in names.stems(name) if stem in around_classes), None)
        if stem := shared_stem or names.prediction_stem(name):
            stems[column] = stem
    return stems


def names_a_class(name: str, classes: Collection[str]) -> bool:
    """Says whether one of the classes is the whole name, or stands at either end of it."""
    return normalized_name(name) in classes or any(names.stems(name, classes))


def _may_join(table: Columns, column: int, classes: Collection[str]) -> bool:
    """Says whether a column may score a class. p_loss may, beside p_win, but pred_error and prob_max may not."""
    name, clues = table.fields[column].name, table.clues[column]
    is_a_score = clues.scale is not None and clues.meaning is not Meaning.CONFIDENCE
    may_be_a_class = (is_a_score or clues.meaning in (None, Meaning.PREDICTION)) and not names.is_statistic(name)
    return may_be_a_class or names_a_class(name, classes)
