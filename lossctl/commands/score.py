"""The one function behind the command line and the Python API: read, check, compute, and work out the fixes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from lossctl.bind.operands import gather
from lossctl.commands.prepare import prepare
from lossctl.core.diagnostics import Diagnostic, Findings, LossError
from lossctl.core.result import Result
from lossctl.engine.stream import Detail, RunOptions, Sweep
from lossctl.read.source import Sources
from lossctl.request import Request


def evaluate(request: Request, run_options: RunOptions, sources: Sources) -> Result:
    """One run, with its fixes not yet worked out."""
    findings = Findings(bool(request["force"]))
    inputs = None
    np.empty(16 << 20, np.uint8)  # once a large block has been freed, glibc keeps smaller ones for reuse
    try:
        with np.errstate(all="ignore"):
            inputs = gather(request, sources, findings, with_ids=run_options.detail > Detail.NUMBER)
            result = Sweep(prepare(request, inputs, findings), run_options).run(findings)
        result.diagnostics = list(findings)
        if request["strict"] and any(found.level == "warning" for found in findings):
            promoted = [found._replace(level="error") if found.level == "warning" else found for found in findings]
            findings.clear()
            raise LossError(*promoted)
        return result
    except LossError as error:
        # A warning beside an error is nearly always its echo.
        error.diagnostics[:0] = [found for found in findings if found.level == "note" and not found.fixes]
        error.shapes = inputs.shapes() if inputs else {}
        raise


def run(request: Request, run_options: RunOptions, sources: Sources | None = None) -> Result:
    if sources is None:
        with Sources(keep_pipes=request["expect"] is not None) as sources:
            return run(request, run_options, sources)
    if progress := run_options.progress:
        run_options = run_options._replace(progress=lambda rows, share: progress(rows, share or sources.progress()))
    rerun = partial(evaluate, sources=sources, run_options=RunOptions())
    expectation = None
    if request["expect"] is not None:
        from lossctl.commands.expect import Expectation

        expectation = Expectation(request, sources, rerun)
    try:
        result = evaluate(request, run_options, sources)
        if expectation:
            expectation.verify(result)
    except LossError as error:
        if expectation:
            expectation.explain(error)
        error.loss, error.reduction = request.loss.name, request["reduction"]
        error.diagnostics = _resolved(error.diagnostics, request, rerun if sources.rereadable() else None, notes=False)
        raise
    notes = run_options.detail > Detail.NUMBER or run_options.notes
    result.diagnostics = _resolved(result.diagnostics, request, rerun if sources.rereadable() else None, notes)
    return result


def _resolved(
    found: list[Diagnostic], request: Request, rerun: Callable[[Request], Result] | None, notes: bool
) -> list[Diagnostic]:
    def is_due(diagnostic: Diagnostic) -> bool:
        return bool(diagnostic.fixes) and (notes or diagnostic.level != "note")

    if not any(map(is_due, found)):
        return found
    from lossctl.commands.fixes import resolve, trying

    return [resolve(diagnostic, request, trying(rerun)) if is_due(diagnostic) else diagnostic for diagnostic in found]
