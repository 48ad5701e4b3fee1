"""Selects every field that is read for one model of a table, and makes its binding once they have been opened."""

from copy import copy
from itertools import chain

from lossctl.bind import keys
from lossctl.bind.binding import Binding, Chosen, Doubt, KeyPair, Model, RowChoice, RowMetadata
from lossctl.bind.columns import Columns
from lossctl.bind.selected import (
    PendingOperand,
    as_ids,
    as_numbers,
    fields_of,
    group_column,
    implied_masks,
    input_ids,
    passthrough_columns,
    select_numbers,
    select_row_masks,
)
from lossctl.bind.sequence_ends import SequenceColumns, continuing_rows, sequence_columns
from lossctl.bind.tables import Tables
from lossctl.core.errors import Findings
from lossctl.core.roles import Role
from lossctl.read.container import Container, FieldSelection


class ModelFields:
    """Holds all that is to be read for one model: its operands, and the rows' ids, groups and keys.

    The caller opens `to_open()`, together with the other models' fields, and then asks for `binding()`.
    """

    def __init__(
        self, tables: Tables, chosen: Chosen, doubts: list[Doubt], rows: RowChoice, all_chosen: list[Chosen]
    ) -> None:
        """Selects the model's fields. `rows` are its rows in a stacked table, and `all_chosen` has every model's."""
        self._tables, self._chosen, self._doubts = tables, chosen, doubts
        self._request = tables.task.request.as_loss(chosen.loss, chosen.settings)
        pred_table, pred_container = tables.task.pred_table, tables.pred_container

        # What the loss takes. A file of weights or of a further input is one more table.
        self._operands = self._select_operands(rows)
        self._named_weights = tables.named_weights(self._request, chosen.classes)
        self._columns = dict(tables.columns)
        for role, file in tables.other_files.items():
            if role not in self._named_weights:
                self._operands[role] = select_numbers(file, role, chosen.classes, tables.join_keys.get(file, ()))
                self._columns.setdefault(file, Columns(file))
        self._scored = self._scored_fields(all_chosen)

        # What describes the rows.
        self._passthrough = passthrough_columns(pred_table, chosen.pred, chosen.labels) if chosen.loss.is_filter else ()
        self._metadata = self._select_metadata()
        self._sequence_columns = self._find_sequence_columns()
        self._sequence_fields = self._sequence_columns.select() if self._sequence_columns else []

        # What pairs the rows with those of another model, or of another table.
        self._shared_keys = [as_ids(pred_container, column) for column in tables.shared_keys]
        self._joins = self._select_join_keys()
        self._counterparts = self._find_counterparts()
        self._compared_keys = [
            (as_ids(pred_container, pred_key), as_ids(other, other_key))
            for other, pairs in self._counterparts.items()
            for pred_key, other_key in pairs
        ]

    def _select_operands(self, rows: RowChoice) -> dict[Role, PendingOperand]:
        """Selects the operands that are columns: the predictions, the labels, further inputs, weights and masks."""
        tables, chosen = self._tables, self._chosen
        # Each model needs an operand of its own, so these are copied.
        operands = {role: copy(pending) for role, pending in tables.other_columns.items()}
        vocabulary = chosen.classes.vocabulary
        pred = FieldSelection(chosen.pred, vocabulary=vocabulary if chosen.loss.predicts_classes else None)
        operands[Role.PRED] = PendingOperand(tables.pred_container, pred)
        if chosen.loss.labels:
            labels = FieldSelection(chosen.labels, vocabulary=vocabulary)
            operands[Role.LABELS] = PendingOperand(tables.label_container, labels)
        operands |= implied_masks(tables.task, chosen.labels, given={*operands, *tables.other_files})
        return operands | select_row_masks(tables.pred_container, rows)

    def _scored_fields(self, all_chosen: list[Chosen]) -> dict[Container, set[int]]:
        """Returns each table's fields that are no keys, since this model, another one or another target has them."""
        tables = self._tables
        scored = {container: fields_of(container, self._operands.values()) for container in self._columns}
        for chosen in all_chosen:
            scored[tables.pred_container].update(chosen.pred)
            if chosen.loss.labels:
                scored[tables.label_container].update(chosen.labels)
        scored[tables.pred_container].update(tables.other_targets)
        return scored

    def _select_metadata(self) -> dict[str, PendingOperand]:
        """Selects what is read for each row and not scored, by its name in `RowMetadata`."""
        tables, container = self._tables, self._tables.pred_container
        metadata = {
            "id": self._select_id() if tables.wanted.ids else None,
            "group": group_column(self._request, tables.containers),
        }
        if self._passthrough:
            metadata["passthrough"] = PendingOperand(container, FieldSelection(self._passthrough, "strings"))
        if tables.wanted.pairing:
            metadata["key"] = self._select_pairing_key()
            if container.counters:
                sequence, _ = container.counters
                metadata["unit"] = as_numbers(container, sequence)
        metadata["input_ids"] = input_ids(tables.task, self._chosen.labels)
        if shuffled := keys.shuffled_ids(tables.task.pred_table, tables.task.label_table, self._scored):
            metadata["shuffled_ids"] = as_ids(*shuffled)
        return {name: pending for name, pending in metadata.items() if pending}

    def _unscored_ids(self, container: Container) -> list[int]:
        return [column for column in self._columns[container].ids if column not in self._scored[container]]

    def _select_id(self) -> PendingOperand | None:
        """Selects the id to show beside a row: the likeliest one of the first table that has any."""
        for container in self._columns:
            if ids := self._unscored_ids(container):
                return as_ids(container, ids[0])
        return None

    def _select_pairing_key(self) -> PendingOperand | None:
        """Selects what pairs a row with another model's: the columns of --on, or else the file's likeliest id."""
        container = self._tables.pred_container
        if key := self._tables.join_keys.get(container):
            return as_ids(container, *key)
        ids = [column for column in self._unscored_ids(container) if column not in (container.counters or ())]
        return as_ids(container, ids[0]) if ids else None

    def _find_sequence_columns(self) -> SequenceColumns | None:
        """Finds the columns that show where the sequences end, which --shift needs if each row is one position."""
        pred, labels = self._tables.pred_container, self._tables.label_container
        if not self._request.options.shift:
            return None
        if labels.counters or labels.fields[self._chosen.labels[0]].row_shape:  # lists show their own ends
            return None
        return sequence_columns((container, self._scored[container]) for container in (pred, labels))

    def _select_join_keys(self) -> list[tuple[PendingOperand, PendingOperand]]:
        """Selects the predictions' key and the other table's, for each table that --on joins to the predictions."""
        pred, join_keys = self._tables.pred_container, self._tables.join_keys
        return [
            (as_ids(pred, *join_keys[pred]), as_ids(other, *key))
            for other, key in join_keys.items()
            if other is not pred
        ]

    def _find_counterparts(self) -> dict[Container, list[keys.Counterparts]]:
        """For each table that is paired by position, returns the columns that must agree with the predictions'."""
        tables, pred = self._tables, self._tables.pred_container
        return {
            other: keys.counterparts(tables.task.pred_table, columns, self._scored[pred], self._scored[other])
            for other, columns in self._columns.items()
            if other is not pred and other not in tables.join_keys
        }

    def to_open(self) -> list[PendingOperand]:
        """Returns all the fields, which must be opened before `binding` is called."""
        return [*self._all_but_join_keys(), *chain(*self._joins)]

    def _all_but_join_keys(self) -> list[PendingOperand]:
        """Returns the fields that a join puts in another order, if they are in the joined table."""
        return [
            *self._operands.values(),
            *self._metadata.values(),
            *chain(*self._compared_keys),
            *self._sequence_fields,
            *self._shared_keys,
        ]

    def binding(self, model: Model, findings: Findings) -> Binding:
        """Returns the model's binding. Its fields must have been opened."""
        self._reorder_joined_tables(findings)
        operands = {role: pending.operand for role, pending in self._operands.items()} | self._named_weights
        if self._sequence_columns:
            sequence_operands = [pending.operand for pending in self._sequence_fields]
            operands[Role.POSITION] = continuing_rows(self._sequence_columns, sequence_operands)
        metadata = RowMetadata(
            keys=[KeyPair(pred_key.operand, other_key.operand) for pred_key, other_key in self._compared_keys],
            shared_keys=[pending.operand for pending in self._shared_keys],
            **{name: pending.operand for name, pending in self._metadata.items()},
        )
        return Binding(
            self._request,
            model,
            {role: operands[role] for role in Role if role in operands},  # in the order of the roles
            metadata,
            self._chosen.classes,
            list(self._columns),
            self._doubts,
            on=self._join_option(),
            passthrough_before=sum(column < min(self._chosen.pred) for column in self._passthrough),
            chosen=self._chosen,
        )

    def _reorder_joined_tables(self, findings: Findings) -> None:
        """Replaces each operand of a joined table with one whose rows stand in the predictions' order."""
        notes = findings if self._request.options.skip_missing else None
        for pred_key, other_key in self._joins:
            from lossctl.bind.join import in_order_of

            to_reorder = [pending for pending in self._all_but_join_keys() if pending.container is other_key.container]
            operands = [pending.operand for pending in to_reorder]
            pred_shape = self._operands[Role.PRED].operand.shape
            reordered = in_order_of(pred_key.operand, other_key.operand, operands, pred_shape, notes)
            for pending, operand in zip(to_reorder, reordered):
                pending.operand = operand

    def _join_option(self) -> str | None:
        """Returns what --on would say, if the same words join every table that shares a key with the predictions."""
        options = {
            keys.join_option(self._tables.task.pred_table, self._columns[other], pairs)
            for other, pairs in self._counterparts.items()
            if pairs
        }
        return options.pop() if len(options) == 1 and len(self._request.operands) <= 2 else None
