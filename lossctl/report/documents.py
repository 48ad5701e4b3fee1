"""--json: one valid object, on failure too."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, cast

from lossctl.core.catalogue import CATALOGUE
from lossctl.core.diagnostics import Diagnostic
from lossctl.core.errors import LossError
from lossctl.core.shapes import NamedAxis

if TYPE_CHECKING:
    from lossctl.commands.check import Checkup, LossCheck
    from lossctl.commands.compare import Comparison
    from lossctl.commands.diff.models import Difference
    from lossctl.core.arrays import Array
    from lossctl.core.metric_steps import MetricSteps
    from lossctl.core.result import Group, Groups, Result, Row
    from lossctl.core.scorecard import Scorecard
    from lossctl.core.stored import Stored
    from lossctl.live import judge
    from lossctl.live.objectives import NamedTerm, Objective

Document = dict[str, object]
_GROUPS_AT_ONCE = 1 << 14
_NULL_NUMBERS = {"value": None, "sum": None, "denominator": None}  # where there is no single result
_MODEL_KEYS = ("name", "value", "difference", "interval", "verdict", "became_right", "became_wrong", "kl")


def encode(document: Mapping[str, object]) -> Iterator[bytes]:
    """Yields a document as one line of JSON, piece by piece, so that a large array is never held as text."""
    for position, (key, value) in enumerate(document.items()):
        before = ", " if position else "{"
        yield f'{before}"{key}": '.encode()
        if hasattr(value, "shape"):  # an array, in memory or on disk
            from lossctl.report.bare import json_array

            yield from json_array(cast("Array | Stored", value))
        elif isinstance(value, Iterator):  # JSON already, in pieces
            yield from value
        else:
            yield json.dumps(_json_safe(value), allow_nan=False).encode()
    yield b"}\n"


def _json_safe(value: object) -> object:
    """Returns a copy that JSON can hold, in which inf, nan and the names of axes are strings."""
    if isinstance(value, Mapping):
        return {key: _json_safe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_safe(item) for item in value]
    is_not_finite = isinstance(value, float) and not math.isfinite(value)
    return str(value) if is_not_finite or isinstance(value, NamedAxis) else value


def _diagnostics(diagnostics: Sequence[Diagnostic]) -> list[Document]:
    """Returns the diagnostics as JSON lists them, each with its reason and its fixes."""
    return [
        {
            "code": diagnostic.code,
            "level": diagnostic.level,
            "message": diagnostic.message,
            "why": CATALOGUE[diagnostic.code].why or None,
            "fixes": [
                {"text": fix.text, "args": fix.args, "value": fix.value, "pytorch": fix.pytorch}
                for fix in diagnostic.fixes
            ],
        }
        for diagnostic in diagnostics
    ]


def of_error(error: LossError) -> Document:
    """Returns the document of a failed run. It has a result's keys, with null for the numbers."""
    return {
        "loss": error.loss,
        "reduction": error.reduction,
        **_NULL_NUMBERS,
        "shapes": error.shapes,
        "diagnostics": _diagnostics(error.diagnostics),
    }


def of_result(result: Result, steps: bool) -> Document:
    """Returns the document of a loss or a filter. With `steps`, it has the rows of the step table too."""
    document = _answer(result)
    document["diagnostics"] = _diagnostics(result.diagnostics)
    if result.gradient is not None:
        document["grad"] = result.gradient
    if steps and result.metric:
        document["steps"] = _metric_steps(result.metric)
    elif steps:
        document["steps"] = [_row(row) for row in result.rows]
        document["summary"] = result.figures
    return document | _breakdown(result)


def _answer(result: Result) -> Document:
    """Returns the value, with how it was reduced. A filter, such as softmax, has only its values."""
    is_of_a_filter = result.values is not None and not result.reduction
    if is_of_a_filter:
        return {"value": result.values}
    return {
        "loss": result.loss,
        "reduction": result.reduction,
        "value": result.number if result.values is None else result.values,
        "sum": result.sum,
        "denominator": result.denominator,
        "shapes": result.shapes,
    }


def _breakdown(result: Result) -> Document:
    """Returns what --worst and --by add. With --by file, that includes the spread of the files' results."""
    document: Document = {}
    if result.layout and result.layout.shows_worst:
        document["worst"] = [_row(row) for row in result.rows]
    if result.groups is not None:
        document["groups"] = _groups(result.groups)
        values = result.groups.values
        if result.layout and result.layout.by_file and len(values) > 1:
            document["files"] = {"mean": float(values.mean()), "std": float(values.std(ddof=1))}
    return document


def of_models(card: Scorecard, results: Sequence[Result], steps: bool) -> Document:
    """Returns the document of one loss for several models. A model's entry is its own result, less the shared keys."""
    shared = {"loss": results[0].loss, "reduction": results[0].reduction, "diagnostics": _diagnostics(card.diagnostics)}

    def models_as_json() -> Iterator[bytes]:
        for index, (model, result) in enumerate(zip(card.models, results)):
            fields = {key: value for key, value in of_result(result, steps).items() if key not in shared}
            yield b", " if index else b"["
            yield b"".join(encode({"name": model.name, "labels": model.labels, **fields})).rstrip()
        yield b"]"

    return {**shared, **_NULL_NUMBERS, "shapes": results[0].shapes, "models": models_as_json()}


def _metric_steps(steps: MetricSteps) -> Document:
    """Returns a metric's formula, with its confusion matrix as a list of cells, its table and its curve."""
    document: Document = {"formula": steps.formula}
    if table := steps.confusion:
        document["confusion"] = [
            {"label": table.classes[label], "predicted": table.classes[predicted], "count": weight}
            for (label, predicted), weight in sorted(table.cells.items())
        ]
    if steps.workings:
        document["table"] = [dict(zip(steps.workings.header, line)) for line in steps.workings.lines]
    if steps.curve:
        document["curve"] = steps.curve.points
    return document


def of_scorecard(card: Scorecard) -> Document:
    """Returns the document of `score`, with the best model first."""
    models = []
    for model in card.models:
        fields = {
            name: getattr(model, name) for name in ("name", "labels", "scores", "difference", "interval", "verdict")
        }
        if card.by:
            fields["groups"] = [
                {"group": group.name, "count": group.rows, "scores": group.scores} for group in model.groups
            ]
        models.append({**fields, "rows": model.rows})
    diagnostics = _diagnostics(card.diagnostics)
    return {"task": card.task, "models": models, "constant": card.constant, "diagnostics": diagnostics}


def _groups(groups: Groups) -> Iterator[bytes]:
    """Yields the groups as a JSON list of objects. There may be a million, so their text is made column by column."""
    from lossctl.report.bare import json_numbers

    keys = ["group", "value", "count", "share"]
    if groups.calibration is not None:
        keys += ["predicted", "observed"]
    template = "{" + ", ".join(f'"{key}": %s' for key in keys) + "}"
    yield b"["
    for start in range(0, len(groups), _GROUPS_AT_ONCE):
        span = slice(start, start + _GROUPS_AT_ONCE)
        # One call quotes all the names. A line break within a name is escaped, so line breaks can separate them.
        names = json.dumps(groups.names[span], separators=("\n", ":"))[1:-1].split("\n")
        counts = groups.rows[span].tolist()
        columns = [names, json_numbers(groups.values, span), counts, json_numbers(groups.shares, span)]
        if groups.calibration is not None:
            columns += [json_numbers(column, span) for column in groups.calibration.T]
        objects = ", ".join([template % values for values in zip(*columns)])
        yield (f", {objects}" if start else objects).encode()
    yield b"]"


def _row(row: Row) -> Document:
    """Returns one row of the step table, with its columns in the input's order."""
    # `row.columns` and each step's values list the most important column first.
    order = sorted(range(len(row.columns)), key=lambda place: row.columns[place])
    steps = {}
    for name, step in row.steps.items():
        steps[name] = [step[place] for place in order] if isinstance(step, list) else step
    document: Document = {
        "row": row.row,
        "index": row.position,
        "id": row.id,
        "label": row.label,
        "loss": row.loss,
        "columns": sorted(row.columns),
        "steps": steps,
    }
    if row.file:
        document["file"] = row.file
    if row.context is not None:
        document["context"] = row.context
    return document


def of_comparison(comparison: Comparison) -> Document:
    """Returns the document of `compare`."""
    result = comparison.result
    pairings = [
        {
            **outcome.pairing._asdict(),
            "value": outcome.value,
            "gradient": outcome.gradient,
            "ruled_out": outcome.ruled_out,
        }
        for outcome in comparison.outcomes
    ]
    steps = [_row(row) for row in result.rows]
    return {
        "pairings": pairings,
        "shapes": result.shapes,
        "steps": steps,
        "diagnostics": _diagnostics(result.diagnostics),
    }


def of_difference(difference: Difference) -> Document:
    """Returns the document of `diff`."""
    first_groups = difference.results[0].groups
    first_losses = dict(zip(first_groups.names, first_groups.values.tolist())) if first_groups else {}
    models = []
    for model, result in zip(difference.models, difference.results):
        document: Document = {key: getattr(model, key) for key in _MODEL_KEYS}
        moved_rows = {"gained": model.gained, "lost": model.lost}  # only --worst asks for these
        for key, rows in moved_rows.items():
            if rows:
                document[key] = [
                    {"row": index, "id": row.id, "before": row.before, "after": row.after} for index, row in rows
                ]
        if result.groups is not None:
            document["groups"] = [_compared_group(group, first_losses.get(group.name)) for group in result.groups[:]]
        models.append(document)
    return {"loss": difference.loss, "models": models, "diagnostics": _diagnostics(difference.diagnostics)}


def _compared_group(group: Group, first_loss: float | None) -> Document:
    """Returns a model's loss on one group, and how far it is from `first_loss`, the first model's loss there."""
    difference = None if first_loss is None else group.value - first_loss
    return {"group": group.name, "value": group.value, "count": group.rows, "difference": difference}


def of_verdict(verdict: judge.Verdict, steps: bool) -> Document:
    """Returns the document of `run`. With `steps`, each call has its step table, and each term its operations."""
    return {
        "objectives": [_objective(objective, steps) for objective in verdict.objectives],
        "calls": [_call(call, steps) for call in verdict.calls],
        "diagnostics": _with_causes(verdict.diagnostics),
        "unchecked": [gap.sentence for gap in verdict.gaps],
        "batches": verdict.batches,
        "script_exit": verdict.script_exit,
    }


def _with_causes(diagnostics: Sequence[Diagnostic]) -> list[Document]:
    """Returns a script's diagnostics, each with the line of its cause and its details."""
    return [
        {
            **document,
            "file": diagnostic.cause and diagnostic.cause.name,
            "line": diagnostic.cause and diagnostic.cause.line,
            "details": [f"{label} {text}".strip() for label, text in diagnostic.details],
        }
        for diagnostic, document in zip(diagnostics, _diagnostics(diagnostics))
    ]


def _objective(objective: Objective, steps: bool) -> Document:
    """Returns a script's total loss, with its first and last value and its terms."""
    return {
        "file": objective.line.name,
        "line": objective.line.number,
        "first": objective.first,
        "last": objective.last,
        "first_batch": objective.first_batch,
        "last_batch": objective.last_batch,
        "terms": [_term(term, steps) for term in objective.terms],
    }


def _term(term: NamedTerm, steps: bool) -> Document:
    """Returns one term of a script's total loss. With `steps`, it lists the operations that compute the term."""
    document: Document = {
        "name": term.name,
        "file": term.line.name,
        "line": term.line.number,
        "weight": term.weight,
        "first": term.first,
        "last": term.last,
        "gradient_share": term.gradient_share,
        "trains": term.trains,
        "each": term.summed and term.summed._asdict(),
    }
    if steps:
        document["steps"] = [
            {"operation": name, "file": line.name, "line": line.number, "shape": shape, "range": span}
            for name, line, shape, span in term.operations
        ]
    return document


def _call(call: judge.Call, steps: bool) -> Document:
    """Returns one place where a script calls a loss. With `steps`, it has the rows of the step table too."""
    places: list[Document] = [{"file": line.name, "line": line.number, "source": line.source} for line in call.lines]
    call_site, *callers = places
    inputs = (*call.loss.inputs, *call.loss.optional) if call.loss else ()
    document: Document = {
        **call_site,
        "called_from": callers[0] if callers else None,
        "loss": call.loss.name if call.loss else None,
        "count": call.times,
        "shapes": {spec.role.key: shape for spec, shape in zip(inputs, call.shapes)},
        "operations": call.operations,
        "batch": call.batch,
        "sampled": call.is_sample,
        "value": call.result.number if call.result else None,
        "pytorch_value": call.pytorch_value,
        "diagnostics": _with_causes(call.diagnostics),
    }
    if steps and call.result:
        document["steps"] = [_row(row) for row in call.result.rows]
    return document


def of_checkup(checkup: Checkup) -> Document:
    """Returns the document of `check`."""
    from lossctl.losses.listing import LOSSES
    from lossctl.losses.shape_words import label_shapes

    document: Document = {"loss": checkup.loss.own_name if checkup.loss else None, "fits": checkup.fits}
    if checkup.pred is not None:  # only the predictions were given, so it says what the labels may be
        losses = [checkup.loss] if checkup.loss else LOSSES
        wanted = {loss.own_name: label_shapes(loss, checkup.pred, checkup.class_axis) for loss in losses}
        document |= {"shapes": {"predictions": checkup.pred}, "label_shapes": wanted}
    elif checkup.loss:
        document |= _loss_check(checkup.loss_checks[0])
    else:
        document["losses"] = [_loss_check(loss_check) for loss_check in checkup.loss_checks]
    if checkup.contents:
        document["contents"] = [
            {"name": contents.name, "parts": [part._asdict() for part in contents.parts]}
            for contents in checkup.contents
        ]
        document["command"] = checkup.command
    return document | {"diagnostics": _diagnostics(checkup.diagnostics)}


def _loss_check(loss_check: LossCheck) -> Document:
    """Returns how one loss takes the operands, for the document of `check`."""
    rule = None
    if loss_check.fit:
        rule = "class-index" if loss_check.fit.labels_are_indices else "same-shape"
    return {
        "loss": loss_check.request.loss.own_name,
        "fits": loss_check.error is None,
        "rule": rule,
        "shapes": {role.key: shape for role, shape in loss_check.shapes.items()},
        "unreduced_shape": loss_check.result_shape,
        "value": loss_check.value,
        "diagnostics": _diagnostics(loss_check.diagnostics),
    }
