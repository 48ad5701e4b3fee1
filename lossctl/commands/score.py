"""A loss command: the one function behind the command line and `lossctl.compute`."""

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from lossctl.core.diagnostics import Diagnostic
from lossctl.core.errors import LossError
from lossctl.core.options import Options
from lossctl.core.words import format_number
from lossctl.engine.gather import Detail, RunOptions
from lossctl.pipeline.evaluate import Evaluation, evaluate_models
from lossctl.read.source import Sources
from lossctl.request import Request

if TYPE_CHECKING:
    from lossctl.commands.expect import Expectation
    from lossctl.pipeline.reruns import Reruns


def score(request: Request, run: RunOptions, sources: Sources | None = None) -> Evaluation:
    """Evaluates a request that must have just one model, and works out the fixes of its diagnostics."""
    if sources is None:
        return score_models(request, run, several=False)[0]
    return _score_sources(request, run, sources, several=False)[0]


def score_models(request: Request, run: RunOptions, several: bool = True) -> list[Evaluation]:
    """Evaluates the request for each model. Without `several`, the input must hold just one."""
    with Sources(keep_pipes=request.options.expect is not None) as sources:  # --expect may read the input again
        return _score_sources(request, run, sources, several and _allows_several_models(request))


def _score_sources(request: Request, run: RunOptions, sources: Sources, several: bool) -> list[Evaluation]:
    """Evaluates each model, and works out the fixes of any error or warning by running them.

    It also tests the result against --expect, --min and --max. With those options there is only one model.
    """
    run = _with_progress_from(sources, run)
    expectation = _expectation_of(request)
    start = time.monotonic()
    try:
        evaluations = evaluate_models(request, run, sources, several)
    except LossError as error:
        first_run_seconds = time.monotonic() - start
        if expectation:
            error.diagnostics = expectation.explained(error, _reruns(sources, run, several, first_run_seconds))
        _add_loss_and_fixes(error, request, _reruns(sources, run, several, first_run_seconds))
        raise

    new_reruns = partial(_reruns, sources, run, several, first_run_seconds=time.monotonic() - start)
    try:
        if expectation:
            expectation.verify(evaluations[0], new_reruns())
        _require_within_bounds(evaluations[0], request.options)
    except LossError as error:
        _add_loss_and_fixes(error, request, new_reruns())
        raise
    shows_notes = run.detail > Detail.NUMBER or run.notes
    return _evaluations_with_fixes(evaluations, request, new_reruns, shows_notes)


def _reruns(sources: Sources, run: RunOptions, several: bool, first_run_seconds: float) -> "Reruns":
    """Returns a fresh allowance of time for running changed requests. Its clock starts now."""
    from lossctl.pipeline.reruns import Reruns

    return Reruns(sources, run.progress, first_run_seconds, several)


def _with_progress_from(sources: Sources, run: RunOptions) -> RunOptions:
    """Has the run report the share of the bytes read as its progress, if the pass cannot tell what share is done."""
    progress = run.progress
    if not progress:
        return run
    return run._replace(progress=lambda rows, share: progress(rows, share or sources.progress()))


def _expectation_of(request: Request) -> "Expectation | None":
    """Returns the number that --expect gives, or None without that option."""
    if request.options.expect is None:
        return None
    from lossctl.commands.expect import Expectation

    return Expectation(request, request.options.expect)


def _allows_several_models(request: Request) -> bool:
    """Whether each model gives one number, and no option is about one model alone, as a bound or a gradient is."""
    options = request.options
    checks_the_value = options.min is not None or options.max is not None or options.expect is not None
    return request.has_one_number and not (checks_the_value or options.grad)


def _add_loss_and_fixes(error: LossError, request: Request, reruns: "Reruns") -> None:
    """Completes an error in place, with the loss and the reduction that it is about, and each fix's command."""
    from lossctl.commands.second_model import with_advice_to_use_diff

    error.loss = request.loss.own_name
    error.reduction = None if request.loss.metric else request.options.reduction
    error.diagnostics = with_fixes(error.diagnostics, request, reruns, notes=False)
    error.diagnostics = with_advice_to_use_diff(error, request)


def _evaluations_with_fixes(
    evaluations: list[Evaluation], request: Request, new_reruns: Callable[[], "Reruns"], shows_notes: bool
) -> list[Evaluation]:
    """Returns the evaluations with their fixes worked out. It calls `new_reruns` only if there is a fix to show."""
    diagnostics = [diagnostic for evaluation in evaluations for diagnostic in evaluation.result.diagnostics]
    if not any(_has_fixes_to_show(diagnostic, shows_notes) for diagnostic in diagnostics):
        return evaluations
    shared_reruns = new_reruns()  # so that all the models' fixes share one time limit
    return [
        evaluation.with_diagnostics(with_fixes(evaluation.result.diagnostics, request, shared_reruns, shows_notes))
        for evaluation in evaluations
    ]


def _require_within_bounds(evaluation: Evaluation, options: Options) -> None:
    """Raises if the result is below --min or above --max. NaN is within no bounds."""
    result = evaluation.result
    if result.number is None:
        return
    is_a_metric = result.sum is None  # every loss is a sum of terms, and a metric such as auc is not
    seen = f"{result.loss if is_a_metric else 'the loss'} is {result.number:.8g}"
    if options.max is not None and not result.number <= options.max:
        raise evaluation.unexpected_value(f"{seen}, above --max {format_number(options.max)}")
    if options.min is not None and not result.number >= options.min:
        raise evaluation.unexpected_value(f"{seen}, below --min {format_number(options.min)}")


def _has_fixes_to_show(diagnostic: Diagnostic, notes: bool) -> bool:
    return bool(diagnostic.fixes) and (notes or diagnostic.level != "note")


def with_fixes(diagnostics: list[Diagnostic], request: Request, reruns: "Reruns", notes: bool) -> list[Diagnostic]:
    """Returns the diagnostics with each fix's command and, if time allows, its value.

    The fixes of a note are worked out only if `notes` is true, since otherwise they are not shown.
    """
    from lossctl.pipeline.fixes import attempt_with, resolve

    return [
        resolve(diagnostic, request, attempt_with(reruns)) if _has_fixes_to_show(diagnostic, notes) else diagnostic
        for diagnostic in diagnostics
    ]
