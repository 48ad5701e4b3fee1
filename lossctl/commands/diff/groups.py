"""--by file and --by sequence. Each model has files of its own, so the first model's divide the rows of them all."""

import numpy as np

from lossctl.commands.diff.rows import PART_STRIDE, RowNames, Rows, run_starts
from lossctl.core.arrays import Array
from lossctl.core.options import By
from lossctl.core.result import Groups
from lossctl.engine.plan import Plan
from lossctl.losses.reductions import Reduction


def groups_by_place(plan: Plan) -> bool:
    """Whether --by groups the rows by their file or their sequence, and not by an ordinary column."""
    metadata = plan.binding.metadata
    # An ordinary column may be called "sequence" too. In a table of tokens, though, `unit` numbers real sequences.
    by_ordinary_column = metadata.group is not None and metadata.unit is None
    by_sequence = plan.options.by == By.SEQUENCE and not by_ordinary_column
    return plan.grouped_by_file or by_sequence


class PlaceGroups:
    """Adds up every model's losses in each of the first model's files or sequences."""

    def __init__(self, by_file: bool) -> None:
        self._by_file = by_file
        self._group_numbers: list[Array] = []
        self._row_counts: list[Array] = []
        self._sums: list[Array] = []  # each of shape (groups, 1 + models, columns): the weights, and then the losses

    def add(self, rows_by_model: list[Rows]) -> None:
        """Sums the weights and each model's losses over each file or sequence that these rows belong to."""
        first = rows_by_model[0]
        group_of_row = first.number // PART_STRIDE if self._by_file else first.unit
        starts = run_starts(group_of_row)
        weights_and_losses = np.stack([first.weight, *(rows.loss for rows in rows_by_model)], axis=1)
        self._group_numbers.append(group_of_row[starts])
        self._row_counts.append(np.diff(starts, append=len(group_of_row)))
        self._sums.append(np.add.reduceat(weights_and_losses, starts))

    def by_model(self, reduction: Reduction, row_names: RowNames) -> list[Groups]:
        """Returns for each model the loss of each group, with its rows and its share of the total."""
        # A group that went on from one call of `add` to the next has an entry from each, and those are added up.
        numbers, starts = np.unique(np.concatenate(self._group_numbers), return_index=True)
        counts = np.add.reduceat(np.concatenate(self._row_counts), starts)
        sums = np.add.reduceat(np.concatenate(self._sums), starts)
        names = list(map(row_names.of_part if self._by_file else row_names.of_unit, numbers.tolist()))
        weights, *losses = sums.swapaxes(0, 1)  # each is (groups, columns)
        return [Groups(names, reduction.value(loss, weights), counts, loss.sum(axis=1) / loss.sum()) for loss in losses]
