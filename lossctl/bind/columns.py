"""A container's fields, sorted by what their names and their first values show."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

import numpy as np

from lossctl.bind.clues import Clues, clues_of, words_of
from lossctl.core.arrays import Array
from lossctl.read import names
from lossctl.read.cells import as_text
from lossctl.read.container import Container, Field
from lossctl.read.names import Meaning

Choice = tuple[int, ...]  # some of a table's columns, by their positions
LEADING_ROWS = 50  # a sample always starts with this many consecutive rows, which show whether a column counts
_FEWEST_STEPS = 3  # fewer can be equal by chance


class Columns:
    """Sorts a container's fields.

    `key` is what --on names, and `taken` are the columns that have another job, such as the weights. `resampled` has
    better samples for some fields, where the first rows are not typical of the table.
    """

    def __init__(
        self, container: Container, key: Choice = (), taken: Collection[int] = (), resampled: Mapping[int, Field] = {}
    ) -> None:
        self.container, self.named = container, container.named
        self.fields = [resampled.get(column, field) for column, field in enumerate(container.fields)]
        self.numbered = self._numbered_families() if self.named else {}
        # A numbered family is judged once, by its stem, which spares wide tables.
        family_clues: dict[int, Clues] = {}
        for stem, family in self.numbered.items():
            family_clues |= dict.fromkeys(family, clues_of(stem))
        self.clues = [family_clues.get(column) or self._clues(field) for column, field in enumerate(self.fields)]
        self.meanings = [clues.meaning for clues in self.clues]
        self.unnumbered = [column for column in range(len(self.fields)) if column not in family_clues]
        self.ids = self._find_ids(key)
        self.usable = self._find_usable(taken)

    def _numbered_families(self) -> dict[str, Choice]:
        """Returns the columns whose names differ only in a number, in those numbers' order, by a stem like p_#."""
        members = defaultdict(list)
        for column, field in enumerate(self.fields):
            if not field.row_shape and (name := names.numbered(field.name)):
                members[name.stem].append((name.number, column))
        return {
            stem: tuple(column for _, column in sorted(family))
            for stem, family in members.items()
            if len(family) > 1 and any(self.fields[column].numeric for _, column in family)
        }

    def _clues(self, field: Field) -> Clues:
        """Returns what the field's name means, corrected by its values: decimals and lists are no ids or classes."""
        if not self.named:
            return Clues(None)
        clues = clues_of(field.name)
        if clues.meaning is Meaning.INDEX and field is not self.fields[0] and not field.distinct:
            return Clues(None)  # a later column that merely lacks a name
        if field.kind != "decimal" and not field.row_shape:
            numbers_the_forecasts = (
                words_of(field.name) in (("forecast", "id"), ("prediction", "id")) and field.distinct
            )
            return Clues(Meaning.ID) if numbers_the_forecasts else clues
        if clues.meaning is Meaning.ID:
            return clues._replace(meaning=None)
        if clues.meaning is Meaning.PREDICTED_CLASS:
            return clues._replace(meaning=Meaning.PREDICTION)
        return clues

    def _find_ids(self, key: Choice) -> list[int]:
        """Returns the columns that may say which row this is, the likeliest first. A lone column is no id."""
        if len(self.fields) == 1:
            return []
        ranks = {column: self._rank_as_id(column, key) for column in {*self.unnumbered, *key}}
        return sorted(filter(ranks.get, ranks), key=lambda column: (ranks[column], column))

    def _rank_as_id(self, column: int, key: Choice) -> int | None:
        """Ranks a column as an id, or returns None if it is none.

        From 1 to 5: named by --on, named like an id, text that does not repeat, an index, a counter of flattened lists.
        """
        field, meaning = self.fields[column], self.meanings[column]
        if column in key:
            return 1
        if column in (self.container.counters or ()):
            return 5
        if meaning is Meaning.INDEX or (self.container.index_added and column == len(self.fields) - 1):
            return 4
        if meaning is Meaning.ID and field.kind != "other":
            return 2
        is_plain_text = field.kind == "text" and field.name and meaning is None and not field.row_shape
        return 3 if is_plain_text and field.distinct else None

    def _find_usable(self, taken: Collection[int]) -> list[int]:
        """Returns the columns that may be scored. The labels stay usable even if taken, since --by may name them."""
        if len(self.fields) == 1:
            return [0]
        unusable = {*self.ids, *self.repeated_labels}
        unusable.update(column for column in self.unnumbered if self.fields[column].is_empty)
        unusable.update(column for column in taken if self.meanings[column] is not Meaning.LABEL)
        return [column for column in range(len(self.fields)) if column not in unusable]

    @cached_property
    def repeated_labels(self) -> list[int]:
        """The later copies of a column of labels, which some tables have beside each model."""
        seen, copies = set(), []
        for column in self.with_meaning(Meaning.LABEL, among=self.unnumbered):
            content = (self.fields[column].name, *map(as_text, self.fields[column].sample))
            if content in seen and len(self.distinct_values((column,))) > 1:
                copies.append(column)
            seen.add(content)
        return copies

    @cached_property
    def numbers(self) -> list[int]:
        """The usable columns that hold one number a row."""
        return [column for column in self.usable if self.fields[column].numeric and not self.fields[column].row_shape]

    @cached_property
    def predictions(self) -> list[int]:
        """The usable columns that are named as predictions of any kind."""
        return self.with_meaning(Meaning.PREDICTION, Meaning.PREDICTED_CLASS, among=self.usable)

    @cached_property
    def predicted_classes(self) -> list[int]:
        """The columns that hold integers or text under a name such as y_pred, and not under one such as y_prob."""
        surely_named = [column for column in self.predictions if self.clues[column].is_sure]
        return [
            column
            for column in self.of_kind("integer", "text", among=surely_named)
            if not self.clues[column].scale and not self.fields[column].row_shape
        ]

    def with_meaning(self, *meanings: Meaning | None, among: Iterable[int]) -> list[int]:
        """Keeps the columns whose names have one of these meanings. None stands for a name that says nothing."""
        return [column for column in among if self.meanings[column] in meanings]

    def of_kind(self, *kinds: str, among: Iterable[int]) -> list[int]:
        """Keeps the columns whose values are of one of these kinds, such as "decimal"."""
        return [column for column in among if self.fields[column].kind in kinds]

    def all_of_kind(self, kind: str, columns: Iterable[int]) -> bool:
        return all(self.fields[column].kind == kind for column in columns)

    def names(self, columns: Iterable[int]) -> list[str]:
        return [self.fields[column].name for column in columns]

    def width(self, choice: Choice) -> int:
        """Returns how many values these columns hold in each row. A column of lists holds several."""
        return len(choice) * int(np.prod(self.fields[choice[0]].row_shape))

    def distinct_values(self, choice: Choice) -> list[str]:
        """Returns the different values in the sample of a single column, as text. Several columns give none."""
        sample = self.fields[choice[0]].sample if len(choice) == 1 else ()
        return [text for text in dict.fromkeys(map(as_text, dict.fromkeys(sample))) if text]

    def sample(self, choice: Choice) -> Array:
        """Returns the sample of columns of numbers, as (rows, columns). Text and lists give no rows."""
        fields = [self.fields[column] for column in choice]
        rows = min(len(field.sample) if field.numeric else 0 for field in fields)
        return np.array([field.sample[:rows] for field in fields], np.float64).T


def is_evenly_spaced(field: Field) -> bool:
    """Says whether a column's first values rise or fall in equal steps, as a row number or a clock does."""
    if not field.numeric or len(field.sample) <= _FEWEST_STEPS:
        return False
    steps = np.diff(field.sample[:LEADING_ROWS])
    return bool(steps[0] != 0 and (np.abs(steps - steps[0]) <= 1e-6 * abs(steps[0])).all())


def counts_rows(field: Field) -> bool:
    """Says whether a column numbers the rows from 0 or from 1."""
    return is_evenly_spaced(field) and tuple(field.sample[:2]) in ((0, 1), (1, 2))
