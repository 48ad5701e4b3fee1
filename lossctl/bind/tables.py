"""Binds operands that have columns or keys: every model is selected, and then the tables are read once."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain

from lossctl.bind import keys, sequences
from lossctl.bind.binding import Binding, Chosen, Doubt, KeyPair, Model, RowChoice, RowMetadata, Wanted
from lossctl.bind.choose import choose
from lossctl.bind.columns import Columns
from lossctl.bind.headers import numbers_for_a_header
from lossctl.bind.operands import read_options
from lossctl.bind.selected import (
    Selected,
    as_ids,
    fields_of,
    group_column,
    input_ids,
    masks_found,
    open_together,
    other_operands,
    passthrough,
    select_files,
)
from lossctl.bind.selectors import select_one
from lossctl.bind.sequence_ends import SequenceColumns, continuing_rows, sequence_columns
from lossctl.bind.settle import settled
from lossctl.bind.task import Pair, Task
from lossctl.bind.twin_tables import same_columns
from lossctl.core.codes import Code
from lossctl.core.diagnostics import fix, note
from lossctl.core.errors import Findings, LossError, failure
from lossctl.core.options import Options
from lossctl.core.roles import Role
from lossctl.core.words import joined_names, listed, quoted
from lossctl.read.cells import OneName
from lossctl.read.container import Container, FieldSelection
from lossctl.read.operand import Operand
from lossctl.read.source import Sources
from lossctl.request import Request

_SPLITS = ("split", "set", "subset", "dataset", "partition")


class Tables:
    """Holds one part of the input, with the columns sorted that the user has given no other job."""

    def __init__(self, request: Request, containers: dict[Role, Container], sources: Sources, wanted: Wanted) -> None:
        self.sources, self.wanted = sources, wanted
        self.containers = containers = sequences.flattened(containers)
        if Role.LABELS in containers:
            by_row = keys.by_row_if_keyed_alike(containers[Role.PRED], containers[Role.LABELS])
            containers |= zip((Role.PRED, Role.LABELS), by_row)
        first = self.first = containers[Role.PRED]
        second = self.second = containers.get(Role.LABELS, first)
        keys.add_indexes(containers.values(), request.options.on is not None)
        self.shared_keys = keys.shared_with_models(request, first)
        self.others, self.files = other_operands(request, sources, containers)
        by_row_files = [self.files[role] for role in (Role.SAMPLE_WEIGHT, Role.MASK) if role in self.files]
        self.joined_on = keys.join_keys(request, first, second, by_row_files)
        self.by_name: dict[Role, Operand] = {}  # the class weights, once they have been read
        taken = [*self.others.values(), *filter(None, [group_column(request, containers)])]
        taken += _row_masks(first, wanted.row_choices[0]).values()
        self.columns = {
            one: Columns(one, self.joined_on.get(one, ()), fields_of(one, taken), wanted.resampled.get(one, {}))
            for one in dict.fromkeys((first, second))
        }
        self.task = Task(request, self.columns[first], self.columns[second], wanted.amounts)

    @cached_property
    def other_targets(self) -> list[int]:
        """The columns that two tables share and that would be scored, had --pred or --label not chosen others."""
        task = self.task
        untold = task.request.as_loss(task.loss, [Options.pred.to(None), Options.label.to(None)])
        return list(same_columns(task.for_request(untold))) if task.given_pred or task.given_labels else []

    def chosen(self, earlier: Sequence[Chosen], findings: Findings) -> list[tuple[Chosen, list[Doubt]]]:
        """Returns how each model's columns are read. `earlier` is what was chosen in the first part of the input."""
        request = self.task.request
        if self.first is not self.second and all(
            read_options(request, role).header is None for role in self.containers
        ):
            findings.add(numbers_for_a_header(self.first, self.second))
        outline = [[(field.name, field.numeric, len(field.row_shape)) for field in one.fields] for one in self.columns]
        if earlier and earlier[0].outline == outline:
            return [(one, []) for one in earlier]
        pairs = choose(self.task, findings)
        if len(pairs) * len(self.wanted.row_choices) > 1 and not self.wanted.several:
            raise self._one_is_needed(pairs)
        return [settled(self.task, pair, outline, findings) for pair in pairs]

    def models(self, pairs: Sequence[Pair | Chosen]) -> list[Model]:
        """Returns a model for each pair, once for each choice of rows."""
        has_one_target = len({pair.labels for pair in pairs}) == 1
        needs_label = not (has_one_target and self.second is self.first)
        return [
            self._model(pair, rows, needs_label, is_among_pairs=len(pairs) > 1)
            for pair in pairs
            for rows in self.wanted.row_choices
        ]

    def _model(self, pair: Pair | Chosen, rows: RowChoice, needs_label: bool, is_among_pairs: bool) -> Model:
        """Returns a model's name and its target's, with the --pred, and if needed the --label, that choose it."""
        columns, labels = self.first.selector(pair.pred), self.second.selector(pair.labels)
        conditions = [f"{column}={value}" for _, column, value in rows]
        settings = [Options.pred.to(",".join(filter(None, [columns, joined_names(conditions)])))]
        if labels and needs_label:
            settings.append(Options.label.to(labels))
        words = [value for role, _, value in rows if role is Role.MODEL_ROWS]
        if is_among_pairs or not words:  # the name in its rows does not tell it from the others, or there is none
            words.append(columns or self.first.name)
        target = next((value for role, _, value in rows if role is Role.TARGET_ROWS), labels)
        return Model(" ".join(words), target or self.second.name, tuple(settings))

    def _one_is_needed(self, pairs: list[Pair]) -> LossError:
        from lossctl.bind.stops import MOST_OFFERS

        models = self.models(pairs)
        fixes = [fix(f"{quoted(one.name)} against {quoted(one.labels)}", *one.settings) for one in models[:MOST_OFFERS]]
        found = listed(list(dict.fromkeys(model.name for model in models)))
        message = f"{self.first.name} has {len(models)} sets of predictions ({found}); choose one with --pred"
        return failure(Code.AMBIGUOUS_COLUMNS, message, *fixes)


def bind_tables(tables: Tables, findings: Findings, earlier: Sequence[Chosen]) -> list[Binding]:
    """Returns a binding for each model. They all draw on one reading of the tables."""
    found = tables.chosen(earlier, findings)
    every = [chosen for chosen, _ in found]
    selections = [
        _ModelSelection(tables, chosen, doubts, rows, every)
        for chosen, doubts in found
        for rows in tables.wanted.row_choices
    ]
    open_together([one for selection in selections for one in selection.all()])
    models = tables.models(every)
    bindings = [selection.binding(model, findings) for selection, model in zip(selections, models)]
    if len(bindings) == 1 and not tables.task.loss.is_scorecard:  # a scorecard's own lines name the columns
        _note_the_columns(bindings[0], tables, findings)
    _note_what_is_left(bindings, tables, findings)
    return [
        binding._replace(among=len(bindings), is_on_scorecard=tables.task.loss.is_scorecard) for binding in bindings
    ]


class _ModelSelection:
    """Holds all that is read for one model: its operands, and the rows' ids, groups and keys."""

    def __init__(
        self, tables: Tables, chosen: Chosen, doubts: list[Doubt], rows: RowChoice, every: list[Chosen]
    ) -> None:
        self._tables, self._chosen, self._doubts = tables, chosen, doubts
        self._request = tables.task.request.as_loss(chosen.loss, chosen.settings)
        self._operands = self._select_operands(rows)
        self._named_weights = select_files(
            self._request, tables.files, chosen.classes, self._operands, tables.by_name, tables.joined_on
        )
        further = {one.container for one in self._operands.values()} - tables.columns.keys()
        self._columns = tables.columns | {one: Columns(one) for one in tables.files.values() if one in further}
        self._scored = self._scored_fields(every)
        self._passed_on = (
            passthrough(tables.task.pred_table, chosen.pred, chosen.labels) if chosen.loss.is_filter else ()
        )
        self._beside = self._select_beside()
        self._shared = [as_ids(tables.first, column) for column in tables.shared_keys]
        self._joins = self._select_join_keys()
        self._counterparts = self._keys_to_compare()
        self._compared = [
            (as_ids(tables.first, ours), as_ids(other, theirs))
            for other, found in self._counterparts.items()
            for ours, theirs in found
        ]
        self._ends = self._sequence_ends()
        self._end_columns = (
            [Selected(self._ends.container, one) for one in self._ends.selections()] if self._ends else []
        )

    def _scored_fields(self, every: list[Chosen]) -> dict[Container, set[int]]:
        """Returns each table's fields that are no keys, since this model, another one or another target has them."""
        tables = self._tables
        scored = {container: fields_of(container, self._operands.values()) for container in self._columns}
        for other in every:
            scored[tables.first].update(other.pred)
            scored[tables.second].update(other.labels if other.loss.labels else ())
        scored[tables.first].update(tables.other_targets)
        return scored

    def _select_join_keys(self) -> list[tuple[Selected, Selected]]:
        """Selects both keys of each join by --on. One table has none: `diff` pairs its rows with another model's."""
        first, joined_on = self._tables.first, self._tables.joined_on
        return [
            (as_ids(first, *joined_on[first]), as_ids(other, *key))
            for other, key in joined_on.items()
            if other is not first
        ]

    def _keys_to_compare(self) -> dict[Container, list[tuple[int, int]]]:
        """For each table that is paired by position, returns the columns that must agree with the predictions'."""
        tables = self._tables
        return {
            other: keys.counterparts(tables.task.pred_table, columns, (self._scored[tables.first], self._scored[other]))
            for other, columns in self._columns.items()
            if other is not tables.first and other not in tables.joined_on
        }

    def _select_operands(self, rows: RowChoice) -> dict[Role, Selected]:
        tables, chosen = self._tables, self._chosen
        found = {role: Selected(one.container, one.selection) for role, one in tables.others.items()}
        vocabulary = chosen.classes.vocabulary if chosen.loss.predicts_classes else None
        found[Role.PRED] = Selected(tables.first, FieldSelection(chosen.pred, vocabulary=vocabulary))
        if chosen.loss.labels:
            labels = FieldSelection(chosen.labels, vocabulary=chosen.classes.vocabulary)
            found[Role.LABELS] = Selected(tables.second, labels)
        found |= masks_found(tables.task, chosen.labels, found.keys() | tables.files.keys())
        return found | _row_masks(tables.first, rows)

    def _select_beside(self) -> dict[str, Selected]:
        """Selects what is read for each row and not scored, by its name in `RowMetadata`."""
        tables, first, wanted, scored = self._tables, self._tables.first, self._tables.wanted, self._scored
        ids = [
            (one, column)
            for one, columns in self._columns.items()
            for column in columns.ids
            if column not in scored[one]
        ]
        own_ids = [column for one, column in ids if one is first and column not in (first.counters or ())]
        key = tables.joined_on.get(first) or own_ids[:1]
        shuffled = keys.shuffled_ids(
            tables.task.pred_table, tables.task.label_table, (scored[first], scored[tables.second])
        )
        found = {
            "id": as_ids(*ids[0]) if wanted.ids and ids else None,
            "group": group_column(self._request, tables.containers),
            "passthrough": Selected(first, FieldSelection(self._passed_on, "strings")) if self._passed_on else None,
            "key": as_ids(first, *key) if wanted.pairing and key else None,
            "unit": Selected(first, FieldSelection(first.counters[:1])) if wanted.pairing and first.counters else None,
            "input_ids": input_ids(tables.task, self._chosen.labels),
            "shuffled_ids": as_ids(*shuffled) if shuffled else None,
        }
        return {name: one for name, one in found.items() if one}

    def _sequence_ends(self) -> SequenceColumns | None:
        first, second = self._tables.first, self._tables.second
        if not self._request.options.shift or second.counters or second.fields[self._chosen.labels[0]].row_shape:
            return None
        return sequence_columns((one, self._scored[one]) for one in (first, second))

    def all(self) -> list[Selected]:
        return [*self._moved(), *chain(*self._joins)]

    def _moved(self) -> list[Selected]:
        """Returns what a join reorders, which is everything but its own keys."""
        beside = [*self._beside.values(), *chain(*self._compared), *self._end_columns, *self._shared]
        return [*self._operands.values(), *beside]

    def _reorder_joined_tables(self, findings: Findings) -> None:
        """Replaces each operand of a joined table with one whose rows stand in the predictions' order."""
        for ours, theirs in self._joins:
            from lossctl.bind.join import in_order_of

            moved = [one for one in self._moved() if one.container is theirs.container]
            notes = findings if self._request.options.skip_missing else None
            pred_shape = self._operands[Role.PRED].operand.shape
            joined = in_order_of(ours.operand, theirs.operand, [one.operand for one in moved], pred_shape, notes)
            for one, operand in zip(moved, joined):
                one.operand = operand

    def binding(self, model: Model, findings: Findings) -> Binding:
        """Returns the operands, once they have been opened."""
        self._reorder_joined_tables(findings)
        operands = {role: one.operand for role, one in self._operands.items()} | self._named_weights
        if self._ends:
            operands[Role.POSITION] = continuing_rows(self._ends, [one.operand for one in self._end_columns])
        metadata = RowMetadata(
            keys=[KeyPair(ours.operand, theirs.operand) for ours, theirs in self._compared],
            shared_keys=[one.operand for one in self._shared],
            **{name: one.operand for name, one in self._beside.items()},
        )
        return Binding(
            self._request,
            model,
            {role: operands[role] for role in Role if role in operands},
            metadata,
            self._chosen.classes,
            list(self._columns),
            self._doubts,
            on=self._join_option(),
            before=sum(column < min(self._chosen.pred) for column in self._passed_on),
            chosen=self._chosen,
        )

    def _join_option(self) -> str | None:
        """Returns what --on would say, if the same words join every table that shares a key with the predictions."""
        first = self._tables.task.pred_table
        shared = [(self._columns[other], found) for other, found in self._counterparts.items() if found]
        options = {keys.join_option(first, columns, found) for columns, found in shared}
        return options.pop() if len(options) == 1 and len(self._request.operands) <= 2 else None


def _row_masks(container: Container, rows: RowChoice) -> dict[Role, Selected]:
    """Selects the masks that leave only the rows of one model, or of one target."""
    return {
        role: Selected(container, FieldSelection((select_one(container, column, "--pred"),), vocabulary=OneName(value)))
        for role, column, value in rows
    }


def _note_the_columns(binding: Binding, tables: Tables, findings: Findings) -> None:
    """Says which columns one model was read from, unless its tables have no others."""
    chosen = []
    for role, container in ((Role.PRED, tables.first), (Role.LABELS, tables.second)):
        columns = binding.operands[role].columns if role in binding.operands else ()
        if 0 < len(columns) < len(container.fields) - len(container.counters or ()):
            chosen.append(
                f"{role.key} from {listed([quoted(name) if container.named else name for name in columns], 6)}"
            )
    if chosen:
        findings.add(note(Code.COLUMNS, "read " + ", and ".join(chosen)))


def _note_what_is_left(bindings: list[Binding], tables: Tables, findings: Findings) -> None:
    """Names the weights and the split that were not asked for, and the classes that the columns were matched with."""
    _note_unused_weights(bindings, tables.second, findings)
    request, classes = bindings[0].request, bindings[0].classes
    if request.options.by is None and request.has_one_number:
        _note_training_rows(tables.first, findings)
    if classes.matched:
        findings.add(note(Code.COLUMNS, f"the classes, in the columns' order, are {listed(classes.names)}"))


def _note_unused_weights(bindings: list[Binding], second: Container, findings: Findings) -> None:
    """Names each column of weights in the labels' table that no model reads, unless the rows are weighted already."""
    first = bindings[0]
    used = {name for binding in bindings for operand in binding.operands.values() for name in operand.columns}
    is_unweighted = Role.SAMPLE_WEIGHT not in first.operands and Role.LABELS in first.operands
    for column in second.positions.get("sample_weight", []) + second.positions.get("weight", []):
        if is_unweighted and second.names[column] not in used:
            message = f"the rows are not weighted; --sample-weight {second.names[column]} would do that"
            findings.add(note(Code.COLUMNS, message))


def _note_training_rows(table: Container, findings: Findings) -> None:
    """Names each column such as `split` which shows that training rows are among those scored."""
    for field in table.fields:
        if field.name.lower() in _SPLITS and field.kind == "text" and "train" in map(str.lower, field.sample):
            findings.add(note(Code.COLUMNS, f"training rows count too; --by {field.name} would tell them apart"))
