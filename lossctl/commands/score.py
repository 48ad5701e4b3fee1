"""A loss command: the one function behind the command line and `lossctl.compute`."""

from lossctl.commands.evaluate import Evaluation, evaluate
from lossctl.core.diagnostics import Diagnostic
from lossctl.core.errors import LossError
from lossctl.engine.gather import Detail, RunOptions
from lossctl.read.source import Sources
from lossctl.request import Request


def score(request: Request, run: RunOptions, sources: Sources | None = None) -> Evaluation:
    """Evaluates the request, holds it to --expect, and works out the fixes by running them."""
    if sources is None:
        with Sources(keep_pipes=request.options.expect is not None) as sources:
            return score(request, run, sources)
    if progress := run.progress:
        run = run._replace(progress=lambda rows, share: progress(rows, share or sources.progress()))
    expectation = None
    if request.options.expect is not None:
        from lossctl.commands.expect import Expectation

        expectation = Expectation(request, request.options.expect, sources)
    try:
        found = evaluate(request, run, sources)
        if expectation:
            expectation.verify(found)
    except LossError as error:
        if expectation:
            expectation.explain(error)
        error.loss, error.reduction = request.loss.name, request.options.reduction
        error.diagnostics = _with_fixes(error.diagnostics, request, sources, notes=False)
        raise
    diagnostics = _with_fixes(found.result.diagnostics, request, sources, run.detail > Detail.NUMBER or run.notes)
    return found._replace(result=found.result._replace(diagnostics=diagnostics))


def _with_fixes(found: list[Diagnostic], request: Request, sources: Sources, notes: bool) -> list[Diagnostic]:
    def is_due(diagnostic: Diagnostic) -> bool:
        return bool(diagnostic.fixes) and (notes or diagnostic.level != "note")

    if not any(map(is_due, found)):
        return found
    from lossctl.commands.fixes import Outcome, resolve

    def attempt(changed: Request) -> Outcome:
        """Where the input is too large or cannot be read again, a fix has no value."""
        return Outcome.of(evaluate(changed, RunOptions(), sources)) if rereadable else Outcome()

    rereadable = sources.rereadable()
    return [resolve(diagnostic, request, attempt) if is_due(diagnostic) else diagnostic for diagnostic in found]
