"""One run from end to end: bind, check the shapes, compute, and check the values."""

from typing import NamedTuple

import numpy as np

from lossctl.bind.operands import bind
from lossctl.checks.order import checks_for, judge
from lossctl.commands.prepare import confirm, prepare
from lossctl.core.errors import Findings, LossError
from lossctl.core.result import Result
from lossctl.engine.gather import Detail, Gathered, RunOptions
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import Tally
from lossctl.read.source import Sources
from lossctl.request import Request


class Evaluation(NamedTuple):
    """A result with what stands behind it, which only the commands get to see."""

    result: Result
    plan: Plan
    tally: Tally


def evaluate(request: Request, run: RunOptions, sources: Sources) -> Evaluation:
    """The result or a LossError, with the fixes not yet worked out."""
    findings, binding = Findings(request.options.force), None
    try:
        with np.errstate(all="ignore"):
            binding = bind(request, sources, findings, with_ids=run.detail > Detail.NUMBER)
            plan = prepare(request, binding, findings)
            checks = checks_for(plan)
            gathered = Gathered(plan, run, checks)
            plan = confirm(plan, findings)
            judge(plan, checks, gathered.tally, findings)
            result = gathered.result(plan, list(findings))
        if request.options.strict and any(found.level == "warning" for found in findings):
            promoted = [found._replace(level="error") if found.level == "warning" else found for found in findings]
            findings.clear()
            raise LossError(*promoted)
        return Evaluation(result, plan, gathered.tally)
    except LossError as error:
        # A warning beside an error is nearly always its echo.
        error.diagnostics[:0] = [found for found in findings if found.level == "note" and not found.fixes]
        error.shapes = binding.shapes() if binding else {}
        raise
