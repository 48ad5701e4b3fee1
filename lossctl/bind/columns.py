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
        self.clues = [shared.get(at) or self._clues(field) for at, field in enumerate(self.fields)]
        self.parts = [clues.meaning for clues in self.clues]  # the part that each field plays, if its name says
        self.unnumbered = [at for at in range(len(self.fields)) if at not in shared]
        self.ids = self._ids(key)
        self.free = self._free(taken)

    def _ids(self, key: Choice) -> list[int]:
        """Returns the fields that may say which row this is, the likeliest first. A lone field is no id."""
        ranks = {at: rank for at in {*self.unnumbered, *key} if (rank := self._rank_as_id(at, key))}
        return sorted(ranks, key=lambda at: (ranks[at], at)) if len(self.fields) > 1 else []

    def _free(self, taken: Collection[int]) -> list[int]:
        """Returns the fields that may be scored. The labels stay free even if taken, since --by may name them."""
        unfree = {
            *self.ids,
            *self.repeated_labels,
            *(at for at, field in enumerate(self.fields) if field.is_empty),
            *(at for at in taken if self.parts[at] is not Meaning.LABEL),
        }
        return [at for at in range(len(self.fields)) if at not in unfree or len(self.fields) == 1]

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

    def _rank_as_id(self, at: int, key: Choice) -> int | None:
        """Ranks a field as an id, or returns None if it is none.

        From 1 to 5: named by --on, named like an id, text that does not repeat, an index, a counter of flattened lists.
        """
        field, part = self.fields[at], self.parts[at]
        if at in key:
            return 1
        if at in (self.container.counters or ()):
            return 5
        if part is Meaning.INDEX or (self.container.index_added and at == len(self.fields) - 1):
            return 4
        if part is Meaning.ID and field.kind != "other":
            return 2
        return (
            3 if field.name and not part and field.kind == "text" and not field.row_shape and field.distinct else None
        )

    @cached_property
    def repeated_labels(self) -> list[int]:
        """The later copies of a column of labels, which some tables have beside each model."""
        labels = [at for at in self.unnumbered if self.parts[at] is Meaning.LABEL]
        firsts: dict[tuple[str, ...], int] = {}
        for at in labels:
            firsts.setdefault((self.fields[at].name, *map(as_text, self.fields[at].sample)), at)
        return [at for at in labels if at not in firsts.values() and len(self.values((at,))) > 1]

    def families(self, among: Iterable[int], stem_of: Callable[[str], str | None]) -> dict[str, Choice]:
        """The columns whose names share a stem, such as p_#."""
        groups = defaultdict(list)
        for at in among if self.named else ():
            if not self.fields[at].row_shape and (stem := stem_of(self.fields[at].name)):
                groups[stem].append(at)
        return {
            stem: by_number(self.container, group)
            for stem, group in groups.items()
            if len(group) > 1 and any(self.fields[at].numeric for at in group)
        }

    @cached_property
    def numbers(self) -> list[int]:
        """The free columns that hold one number a row."""
        return [at for at in self.free if self.fields[at].numeric and not self.fields[at].row_shape]

    @cached_property
    def predictions(self) -> list[int]:
        """The free columns that are named as predictions of any kind."""
        return [at for at in self.free if self.parts[at] in (Meaning.PREDICTION, Meaning.PREDICTED_CLASS)]

    @cached_property
    def predicted_classes(self) -> list[int]:
        """The columns that hold whole numbers or text under a name such as y_pred."""
        return [
            at
            for at in self.predictions
            if self.fields[at].kind in ("integer", "text") and not self.fields[at].row_shape
            if self.clues[at].strength and not self.clues[at].scale
        ]

    def names(self, choice: Iterable[int]) -> list[str]:
        return [self.fields[at].name for at in choice]

    def width(self, choice: Choice) -> int:
        return len(choice) * int(np.prod(self.fields[choice[0]].row_shape))

    def values(self, choice: Choice) -> list[str]:
        """The different values in the first rows of one field."""
        sample = self.fields[choice[0]].sample if len(choice) == 1 else ()
        return [text for text in dict.fromkeys(map(as_text, dict.fromkeys(sample))) if text]

    def sample(self, choice: Choice) -> Array:
        """The first rows of columns of numbers. Text and lists give no rows."""
        fields = [self.fields[at] for at in choice]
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
