"""A container's fields, as their names and first values show them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cached_property

import numpy as np

from lossctl.bind.clues import Clues, clues_of
from lossctl.bind.selectors import by_number
from lossctl.core.arrays import Array
from lossctl.read import names
from lossctl.read.cells import as_text
from lossctl.read.container import Container, Field
from lossctl.read.names import Meaning

Choice = tuple[int, ...]  # fields, by position


class Columns:
    """Sorts a container's fields. `key` is what --on names, and `taken` are those that have another job."""

    def __init__(self, container: Container, key: Choice = (), taken: Collection[int] = ()) -> None:
        self.container, self.fields, self.named = container, container.fields, container.named
        self.numbered = self.families(range(len(self.fields)), _numbered_stem)
        # A numbered family is judged once, by its stem, which spares wide tables.
        shared: dict[int, Clues] = {}
        for stem, family in self.numbered.items():
            shared |= dict.fromkeys(family, clues_of(stem))
        self.clues = [shared.get(column) or self._clues(field) for column, field in enumerate(self.fields)]
        self.meanings = [clues.meaning for clues in self.clues]  # the part that each field plays, if its name says
        self.unnumbered = [column for column in range(len(self.fields)) if column not in shared]
        self.ids = self._ids(key)
        self.usable = self._free(taken)

    def _ids(self, key: Choice) -> list[int]:
        """Returns the fields that may say which row this is, the likeliest first. A lone field is no id."""
        ranks = {column: rank for column in {*self.unnumbered, *key} if (rank := self._rank_as_id(column, key))}
        return sorted(ranks, key=lambda column: (ranks[column], column)) if len(self.fields) > 1 else []

    def _free(self, taken: Collection[int]) -> list[int]:
        """Returns the fields that may be scored. The labels stay free even if taken, since --by may name them."""
        unfree = {
            *self.ids,
            *self.repeated_labels,
            *(column for column, field in enumerate(self.fields) if field.is_empty),
            *(column for column in taken if self.meanings[column] is not Meaning.LABEL),
        }
        return [column for column in range(len(self.fields)) if column not in unfree or len(self.fields) == 1]

    def _clues(self, field: Field) -> Clues:
        """Returns what the field's name means, as far as its values allow."""
        if not self.named:
            return Clues(None)
        clues = clues_of(field.name)
        if field.kind != "decimal" and not field.row_shape:
            return clues
        if clues.meaning is Meaning.ID:
            return clues._replace(meaning=None)
        return clues._replace(meaning=Meaning.PREDICTION) if clues.meaning is Meaning.PREDICTED_CLASS else clues

    def _rank_as_id(self, column: int, key: Choice) -> int | None:
        """Ranks a field as an id, or returns None if it is none.

        From 1 to 5: named by --on, named like an id, text that does not repeat, an index, a counter of flattened lists.
        """
        field, part = self.fields[column], self.meanings[column]
        if column in key:
            return 1
        if column in (self.container.counters or ()):
            return 5
        if part is Meaning.INDEX or (self.container.index_added and column == len(self.fields) - 1):
            return 4
        if part is Meaning.ID and field.kind != "other":
            return 2
        return (
            3 if field.name and not part and field.kind == "text" and not field.row_shape and field.distinct else None
        )

    @cached_property
    def repeated_labels(self) -> list[int]:
        """The later copies of a column of labels, which some tables have beside each model."""
        labels = [column for column in self.unnumbered if self.meanings[column] is Meaning.LABEL]
        firsts: dict[tuple[str, ...], int] = {}
        for column in labels:
            firsts.setdefault((self.fields[column].name, *map(as_text, self.fields[column].sample)), column)
        return [
            column for column in labels if column not in firsts.values() and len(self.distinct_values((column,))) > 1
        ]

    def families(self, among: Iterable[int], stem_of: Callable[[str], str | None]) -> dict[str, Choice]:
        """The columns whose names share a stem, such as p_#."""
        groups = defaultdict(list)
        for column in among if self.named else ():
            if not self.fields[column].row_shape and (stem := stem_of(self.fields[column].name)):
                groups[stem].append(column)
        return {
            stem: by_number(self.container, group)
            for stem, group in groups.items()
            if len(group) > 1 and any(self.fields[column].numeric for column in group)
        }

    @cached_property
    def numbers(self) -> list[int]:
        """The free columns that hold one number a row."""
        return [column for column in self.usable if self.fields[column].numeric and not self.fields[column].row_shape]

    @cached_property
    def predictions(self) -> list[int]:
        """The free columns that are named as predictions of any kind."""
        return [
            column for column in self.usable if self.meanings[column] in (Meaning.PREDICTION, Meaning.PREDICTED_CLASS)
        ]

    @cached_property
    def predicted_classes(self) -> list[int]:
        """The columns that hold whole numbers or text under a name such as y_pred."""
        return [
            column
            for column in self.predictions
            if self.fields[column].kind in ("integer", "text") and not self.fields[column].row_shape
            if self.clues[column].strength and not self.clues[column].scale
        ]

    def names(self, choice: Iterable[int]) -> list[str]:
        return [self.fields[column].name for column in choice]

    def width(self, choice: Choice) -> int:
        return len(choice) * int(np.prod(self.fields[choice[0]].row_shape))

    def distinct_values(self, choice: Choice) -> list[str]:
        """The different values in the first rows of one field."""
        sample = self.fields[choice[0]].sample if len(choice) == 1 else ()
        return [text for text in dict.fromkeys(map(as_text, dict.fromkeys(sample))) if text]

    def sample(self, choice: Choice) -> Array:
        """The first rows of columns of numbers. Text and lists give no rows."""
        fields = [self.fields[column] for column in choice]
        rows = min(len(field.sample) if field.numeric else 0 for field in fields)
        return np.array([field.sample[:rows] for field in fields], np.float64).T


def _numbered_stem(name: str) -> str | None:
    found = names.numbered(name)
    return found.stem if found else None


def is_evenly_spaced(field: Field) -> bool:
    """As a row number or a clock is."""
    steps = np.diff(field.sample) if field.numeric and len(field.sample) >= 4 else np.zeros(1)
    return bool(steps[0]) and np.allclose(steps, steps[0], 1e-6, 0)


def counts_rows(field: Field) -> bool:
    return is_evenly_spaced(field) and tuple(field.sample[:2]) in ((0, 1), (1, 2))
