"""Binds operands that have columns or keys: it chooses the models, names them, and reads the tables once for all."""

from collections.abc import Sequence

from lossctl.bind.binding import Binding, Chosen, Doubt, Model, RowChoice
from lossctl.bind.choose import choose
from lossctl.bind.headers import numbers_for_a_header
from lossctl.bind.model_fields import ModelFields
from lossctl.bind.operands import read_options
from lossctl.bind.selected import (
    open_together,
)
from lossctl.bind.settle import settle
from lossctl.bind.tables import Tables
from lossctl.bind.task import Pair
from lossctl.core.codes import Code
from lossctl.core.diagnostics import fix, note
from lossctl.core.errors import Findings, LossError, failure
from lossctl.core.options import Options
from lossctl.core.roles import Role
from lossctl.core.words import joined_names, listed, quoted
from lossctl.read.container import Container

_SPLITS = ("split", "set", "subset", "dataset", "partition")


def bind_tables(tables: Tables, findings: Findings, earlier: Sequence[Chosen]) -> list[Binding]:
    """Returns a binding for each model. `earlier` is what was chosen in the first part of the input."""
    readings = _choose_columns(tables, earlier, findings)
    all_chosen = [chosen for chosen, _ in readings]
    fields_by_model = [
        ModelFields(tables, chosen, doubts, rows, all_chosen)
        for chosen, doubts in readings
        for rows in tables.wanted.row_choices
    ]
    open_together([pending for fields in fields_by_model for pending in fields.to_open()])
    models = _name_models(tables, all_chosen)
    bindings = [fields.binding(model, findings) for fields, model in zip(fields_by_model, models)]
    _add_notes(bindings, tables, findings)
    is_on_scorecard = tables.task.loss.is_scorecard
    return [binding._replace(model_count=len(bindings), is_on_scorecard=is_on_scorecard) for binding in bindings]


def _choose_columns(tables: Tables, earlier: Sequence[Chosen], findings: Findings) -> list[tuple[Chosen, list[Doubt]]]:
    """Returns each model's columns, with the doubts about them. A part with the first part's columns is read alike."""
    task = tables.task
    if task.has_two_tables and all(read_options(task.request, role).header is None for role in tables.containers):
        findings.add(numbers_for_a_header(tables.pred_container, tables.label_container))
    outline = [
        [(field.name, field.numeric, len(field.row_shape)) for field in container.fields]
        for container in tables.columns
    ]
    if earlier and earlier[0].outline == outline:
        return [(chosen, []) for chosen in earlier]
    pairs = choose(task, findings)
    if len(pairs) * len(tables.wanted.row_choices) > 1 and not tables.wanted.several:
        raise _too_many_models(tables, pairs)
    return [settle(task, pair, outline, findings) for pair in pairs]


def _too_many_models(tables: Tables, pairs: list[Pair]) -> LossError:
    """Returns the error for several models where the command can take only one, with a fix that chooses each."""
    from lossctl.bind.stops import MOST_OFFERS

    models = _name_models(tables, pairs)
    offered = models[:MOST_OFFERS]
    fixes = [fix(f"{quoted(model.name)} against {quoted(model.labels)}", *model.settings) for model in offered]
    names = listed(list(dict.fromkeys(model.name for model in models)))
    message = f"{tables.pred_container.name} has {len(models)} sets of predictions ({names}); choose one with --pred"
    return failure(Code.AMBIGUOUS_COLUMNS, message, *fixes)


def _name_models(tables: Tables, pairs: Sequence[Pair | Chosen]) -> list[Model]:
    """Names the model of each pair of columns, once for each choice of rows."""
    needs_label = tables.task.has_two_tables or len({pair.labels for pair in pairs}) > 1
    return [
        _name_model(tables, pair, rows, needs_label, has_others=len(pairs) > 1)
        for pair in pairs
        for rows in tables.wanted.row_choices
    ]


def _name_model(tables: Tables, pair: Pair | Chosen, rows: RowChoice, needs_label: bool, has_others: bool) -> Model:
    """Returns a model's name and its target's, with the --pred, and if needed the --label, that choose it.

    The column y_pred in the rows where model is xgb gives the name xgb, and --pred y_pred,model=xgb.
    """
    pred, labels = tables.pred_container.selector(pair.pred), tables.label_container.selector(pair.labels)
    conditions = joined_names(f"{column}={value}" for _, column, value in rows)
    settings = [Options.pred.to(",".join(filter(None, [pred, conditions])))]
    if labels and needs_label:
        settings.append(Options.label.to(labels))
    words = [value for role, _, value in rows if role is Role.MODEL_ROWS]
    if has_others or not words:  # the name in its rows does not tell it from the others, or there is none
        words.append(pred or tables.pred_container.name)
    target = next((value for role, _, value in rows if role is Role.TARGET_ROWS), labels)
    return Model(" ".join(words), target or tables.label_container.name, tuple(settings))


def _add_notes(bindings: list[Binding], tables: Tables, findings: Findings) -> None:
    """Tells the user which columns were read, which weights and splits were not, and how the classes were matched."""
    request, classes = bindings[0].request, bindings[0].classes  # the first model speaks for all
    if len(bindings) == 1 and not tables.task.loss.is_scorecard:  # a scorecard's own lines name the columns
        _note_the_columns(bindings[0], tables, findings)
    _note_unused_weights(bindings, tables.label_container, findings)
    if request.options.by is None and request.has_one_number:
        _note_training_rows(tables.pred_container, findings)
    if classes.matched:
        findings.add(note(Code.COLUMNS, f"the classes, in the columns' order, are {listed(classes.names)}"))


def _note_the_columns(binding: Binding, tables: Tables, findings: Findings) -> None:
    """Says which columns one model was read from, unless its tables have no others."""
    phrases = []
    for role, container in ((Role.PRED, tables.pred_container), (Role.LABELS, tables.label_container)):
        columns = binding.operands[role].columns if role in binding.operands else ()
        columns_in_the_file = len(container.fields) - len(container.counters or ())  # flattening adds the counters
        if 0 < len(columns) < columns_in_the_file:
            names = [quoted(name) if container.named else name for name in columns]
            kind = "" if container.named else "column " if len(names) == 1 else "columns "
            phrases.append(f"{role.key} from {kind}{listed(names, 6)}")
    if phrases:
        findings.add(note(Code.COLUMNS, "read " + ", and ".join(phrases)))


def _note_unused_weights(bindings: list[Binding], table: Container, findings: Findings) -> None:
    """Names each column of weights in the labels' table that no model reads, unless the rows are weighted already."""
    if Role.SAMPLE_WEIGHT in bindings[0].operands or Role.LABELS not in bindings[0].operands:
        return
    used = {name for binding in bindings for operand in binding.operands.values() for name in operand.columns}
    for column in table.positions.get("sample_weight", []) + table.positions.get("weight", []):
        if table.names[column] not in used:
            message = f"the rows are not weighted; --sample-weight {table.names[column]} would do that"
            findings.add(note(Code.COLUMNS, message))


def _note_training_rows(table: Container, findings: Findings) -> None:
    """Names each column such as `split` which shows that training rows are among those scored."""
    for field in table.fields:
        if field.name.lower() in _SPLITS and field.kind == "text" and "train" in map(str.lower, field.sample):
            findings.add(note(Code.COLUMNS, f"training rows count too; --by {field.name} would tell them apart"))
