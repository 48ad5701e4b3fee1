"""The keys that two models' files share. They are found and compared as those of predictions and labels are."""

from typing import NamedTuple

from lossctl.bind.binding import Binding, KeyPair
from lossctl.bind.columns import Columns
from lossctl.bind.keys import add_indexes, counterparts, join_option
from lossctl.checks.keys import Agreement, Disagreement, compare_keys, has_row_counter
from lossctl.commands.diff.rows import ModelRows
from lossctl.read.container import Field


class KeyConflict(NamedTuple):
    """A key that shows two models' rows to be other ones, or in another order."""

    column: str
    disagreement: Disagreement
    on: str | None  # what --on would say, if some key tells the rows apart
    has_row_counter: bool  # one side only counts its rows, so they may belong together after all
    is_reordered: bool  # both sides have the same values


class _Key:
    """One column that both files have, and how well their rows have agreed in it so far."""

    operands: KeyPair  # the two columns as they are being read

    def __init__(self, field: Field, positions: tuple[int, int]) -> None:
        self.field, self.positions = field, positions  # in the first model's table, and in each of the two
        self.agreement = Agreement()

    def is_an_agreeing_id(self) -> bool:
        return self.field.distinct and not has_row_counter(self.operands) and not self.agreement.conflict

    def shows_other_rows(self, an_id_agrees: bool) -> bool:
        """Given that this column differs between the two files, tells whether that means their rows differ.

        It need not: each model may have its own fold or latency. `an_id_agrees` says that another column, with a
        different value on each row, is the same in both files.
        """
        is_reordered = self.agreement.same_values
        if an_id_agrees:  # then only a second id in another order casts doubt; a fold may differ by model
            return is_reordered and self.field.distinct
        if is_reordered:  # the same values in another order are no accident
            return True
        is_a_measurement = self.field.kind == "decimal"  # such as each model's latency
        only_counts_rows = has_row_counter(self.operands)  # 0, 1, 2, … on one side says nothing about the other's ids
        return not is_a_measurement and not only_counts_rows


class SharedKeys:
    """Compares the columns that the first model's file shares with another's, and that neither scores."""

    def __init__(self, first: Binding, other: Binding) -> None:
        """Finds the columns that the two models' files of predictions share, which `add` then compares row by row."""
        tables = [first.containers[0], other.containers[0]]
        add_indexes(tables, joining=False)  # an index that is stored apart, as pandas stores one, can be a key too
        self._first, self._other = map(Columns, tables)
        position_pairs = counterparts(self._first, self._other, _not_keys(first), _not_keys(other))
        self.first_names = self._first.names(in_first for in_first, _ in position_pairs)
        self.other_names = self._other.names(in_other for _, in_other in position_pairs)
        self._keys = [_Key(self._first.fields[in_first], (in_first, in_other)) for in_first, in_other in position_pairs]
        self._has_rows = False

    def add(self, first: ModelRows, other: ModelRows) -> None:
        """Compares the keys of equally many rows of each model, and adds that to each key's agreement."""
        first_operands, other_operands = (model.plan.binding.metadata.shared_keys for model in (first, other))
        first_cells, other_cells = first.rows.keys, other.rows.keys  # (rows, keys)
        if first_cells is None or other_cells is None or not (first_operands and other_operands):
            return
        self._has_rows = True
        for in_other, (name, key) in enumerate(zip(self.first_names, self._keys)):
            # The first model also reads the keys that it shares with other models, so its keys are numbered otherwise.
            in_first = first.plan.request.shared_keys.index(name)
            key.operands = KeyPair(first_operands[in_first], other_operands[in_other])
            cells = first_cells[:, in_first], other_cells[:, in_other]
            key.agreement += compare_keys(key.operands, *cells, first.rows.number)

    def conflict(self) -> KeyConflict | None:
        """Returns the first key that speaks against pairing the rows by position."""
        if not self._has_rows:
            return None
        agreeing_ids = [key for key in self._keys if key.is_an_agreeing_id()]
        for name, key in zip(self.first_names, self._keys):
            if key.agreement.conflict and key.shows_other_rows(an_id_agrees=bool(agreeing_ids)):
                # A join on an id that agrees already would leave the rows as they are.
                joinable = [candidate.positions for candidate in self._keys if candidate not in agreeing_ids]
                on = join_option(self._first, self._other, joinable)
                is_reordered = key.agreement.same_values
                return KeyConflict(name, key.agreement.conflict, on, has_row_counter(key.operands), is_reordered)
        return None


def _not_keys(binding: Binding) -> set[int]:
    """Returns the fields that cannot be keys: those that are scored, have no name, or number the items of lists."""
    table = binding.containers[0]
    scored = {name for operand in binding.operands.values() if operand.name == table.name for name in operand.columns}
    unnamed_or_scored = {position for position, name in enumerate(table.names) if not name or name in scored}
    return unnamed_or_scored.union(table.counters or ())
