"""Where in the input a finding is. Every message words its place here."""

from typing import NamedTuple

from lossctl.core.arrays import Shape
from lossctl.core.words import quoted


class Place(NamedTuple):
    """A value or a row, in the user's own terms: a table has lines and columns, and an array has indices."""

    name: str  # of the file, or of the script's tensor
    key: str | None = None  # in a file of several arrays
    line: int | None = None
    row: Shape = ()  # from 0, where there are no lines; a row of a sequence or an image has several numbers
    column: str | None = None
    indices: Shape = ()  # within the line, if there is one
    batch: int | None = None  # of a running script

    def __str__(self) -> str:
        return self._in_a_file() if self.batch is None else self._in_a_batch()

    def _in_a_file(self) -> str:
        """Words a place in a file, as in "preds.csv line 3, column 'p0'" or "logits.npy at [2, 0]"."""
        text = self.name if self.key is None else f"{self.name} {quoted(self.key)}"
        if self.line is not None:
            text += f" line {self.line}"
        elif self.row:
            text += f" row {','.join(map(str, self.row))}"
        if self.column is not None:
            is_position = self.column.isdecimal()  # a table with no header has the columns 1, 2, 3…
            column = self.column if is_position else quoted(self.column)
            text += f", column {column}"
        if self.indices:
            separator = " at" if self.line is None else ","
            text += f"{separator} {list(self.indices)}"
        return text

    def _in_a_batch(self) -> str:
        """Words a place in a script's tensor, as in "row 3 of logits in batch 7"."""
        index = self.row or self.indices
        tensor = f"{self.name} in batch {self.batch}"
        if len(index) > 1:  # the last comma is for the rest of the sentence: "…in batch 7, at [3, 1], is NaN"
            return f"row {index[0]} of {tensor}, at {list(index)},"
        return f"row {index[0]} of {tensor}" if index else tensor
