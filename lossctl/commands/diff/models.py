"""The command itself: each model's loss, and its difference from the first model's."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lossctl.commands.diff.changes import Moved
from lossctl.commands.diff.fixes import DiffFixes, labels_are_missing
from lossctl.commands.diff.interval import Standing, interval_around, verdict_of
from lossctl.commands.diff.passes import PairedPass
from lossctl.commands.diff.requests import DiffRequest
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic
from lossctl.core.errors import LossError, NoLabels
from lossctl.core.result import Result
from lossctl.core.steps import Figure
from lossctl.engine.baseline import figures_of
from lossctl.engine.gather import RunOptions
from lossctl.losses.record import Loss
from lossctl.read.source import Sources


class Model(NamedTuple):
    """One model's loss. Each later model also has a difference: its loss minus the first model's loss."""

    name: str
    value: float
    difference: float | None = None
    interval: tuple[float, float] | None = None
    became_right: int | None = None
    became_wrong: int | None = None
    kl: float | None = None  # the mean, from the first model to this one
    kl_rows: int = 0  # on how many rows it was taken
    gained: Sequence[tuple[str, Moved]] = ()  # each with its place
    lost: Sequence[tuple[str, Moved]] = ()

    @property
    def verdict(self) -> Standing | None:
        return None if self.difference is None else verdict_of(self.interval)


class Difference(NamedTuple):
    """What `diff` found, with the models in the order in which they were given."""

    loss: str
    models: list[Model]
    diagnostics: list[Diagnostic]
    units: int  # the independent observations
    results: list[Result]
    typed_name: str  # of the loss, which may be another name for it
    constant: float | None = None  # the loss of the best constant prediction


def diff(
    loss: Loss, models: Sequence[object], labels: object, given: Mapping[str, object], run: RunOptions
) -> Difference:
    """Compares the models with the first. It raises LossError unless each has a loss, and all are of the same rows."""
    request = DiffRequest.of(loss, models, labels, given)
    with Sources(keep_pipes=True) as pipes, np.errstate(all="ignore"):
        paired = PairedPass(request, run, pipes)
        try:
            paired.run()
        except LossError as problem:
            if paired.models:  # the pass had begun, so the error is about one of them
                problem.diagnostics = _error_with_fixes(problem, request, paired, DiffFixes(request, pipes))
            elif request.is_one_table:
                problem.diagnostics = list(map(DiffFixes(request, pipes).resolved_for_table, problem.diagnostics))
            problem.loss = loss.own_name
            raise
        results = _results(paired, DiffFixes(request, pipes))
        first = paired.evaluations[0]
        return Difference(
            loss=results[0].loss,
            models=[_compare_with_first(paired, number) for number in range(len(results))],
            diagnostics=_diagnostics(request, paired, results),
            units=paired.sums.unit_count if paired.sums else 0,
            results=results,
            typed_name=loss.name,
            constant=figures_of(first.plan, first.tally).get(Figure.CONSTANT),
        )


def _error_with_fixes(
    problem: LossError, request: DiffRequest, paired: PairedPass, fixes: DiffFixes
) -> list[Diagnostic]:
    """Returns the diagnostics of an error about one model, with their fixes worked out as `diff` commands."""
    model = paired.models[paired.at_fault]
    if isinstance(problem, NoLabels) and request.labels is None:
        return [labels_are_missing(request, model.name)]
    return [fixes.resolved(diagnostic, paired.at_fault, model.request) for diagnostic in problem.diagnostics]


def _results(paired: PairedPass, fixes: DiffFixes) -> list[Result]:
    """Returns each model's own result, with its fixes worked out and its groups named as the first model's are."""
    results = []
    for number, (model, evaluation) in enumerate(zip(paired.models, paired.evaluations)):
        result = evaluation.result
        diagnostics = [fixes.resolved(diagnostic, number, model.request) for diagnostic in result.diagnostics]
        results.append(result._replace(diagnostics=diagnostics))
    reduction = paired.models[0].plan.reduction
    if paired.groups and reduction:
        groups = paired.groups.by_model(reduction, paired.row_names)
        results = [result._replace(groups=model_groups) for result, model_groups in zip(results, groups)]
    return results


def _diagnostics(request: DiffRequest, paired: PairedPass, results: list[Result]) -> list[Diagnostic]:
    """Lists what there is to say about all the models, each thing once. A warning names its model."""
    diagnostics = [diagnostic._replace(fixes=()) for diagnostic in paired.findings]
    for number, (model, result) in enumerate(zip(paired.models, results)):
        for diagnostic in result.diagnostics:
            if diagnostic.level != "note":
                diagnostics.append(diagnostic._replace(message=f"{model.name}: {diagnostic.message}"))
                continue
            # In one table, each model has a note on which columns it was read from. The first model's is enough.
            only_names_the_model = request.is_one_table and number > 0 and diagnostic.code is Code.COLUMNS
            if diagnostic not in diagnostics and not only_names_the_model:
                diagnostics.append(diagnostic)
    return diagnostics


def _compare_with_first(paired: PairedPass, number: int) -> Model:
    """Returns one model's loss and, unless it is the first model, how it differs from the first."""
    name = paired.models[number].name
    value = paired.evaluations[number].result.number or 0.0
    first_value = paired.evaluations[0].result.number or 0.0
    if number == 0:
        return Model(name, value)
    difference, changes = value - first_value, paired.changes[number - 1]
    half_width = paired.sums.half_width(number) if paired.sums else None
    return Model(
        name,
        value,
        difference,
        interval=interval_around(difference, half_width),
        became_right=changes.became_right,
        became_wrong=changes.became_wrong,
        kl=max(changes.kl_sum / changes.kl_rows, 0) if changes.kl_rows else None,  # rounding may take it below 0
        kl_rows=changes.kl_rows,
        gained=[(paired.row_names.of(row.number), row) for row in changes.gained],
        lost=[(paired.row_names.of(row.number), row) for row in changes.lost],
    )
