"""--expect: whether the loss is the user's number and, if not, which convention or mistake gives that."""

import math
from decimal import Decimal, InvalidOperation

from lossctl.commands.conventions import Convention, conventions
from lossctl.commands.evaluate import Evaluation, evaluate
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Change, Diagnostic, Fix, fix
from lossctl.core.errors import LossError, failure
from lossctl.core.options import Options
from lossctl.core.result import Result
from lossctl.core.words import quoted
from lossctl.engine.gather import RunOptions
from lossctl.read.source import Sources
from lossctl.request import Request


class Expectation:
    def __init__(self, request: Request, text: str, sources: Sources) -> None:
        self.request, self.text, self.sources = request, text, sources
        try:
            typed = Decimal(text.strip())
            self.value = float(typed)
        except (InvalidOperation, ValueError):
            self.value = math.nan
        if math.isnan(self.value):
            raise failure(Code.USAGE, f"--expect takes a number, not {quoted(text)}")
        exponent = typed.as_tuple().exponent
        last_digit = 10.0**exponent if isinstance(exponent, int) and exponent < 0 else 0
        self.slack = max(last_digit / 2 * (1 + 1e-9), 1e-6 * max(abs(self.value), 0 if last_digit else 1))
        if request.options.tolerance is not None:
            self.slack = request.options.tolerance * abs(self.value)

    def matches(self, value: float | None) -> bool:
        if value is None or math.isinf(self.value):
            return value == self.value
        return abs(value - self.value) <= self.slack

    def verify(self, found: Evaluation) -> None:
        """Raises an error that names whatever gives the expected number, unless the loss is that number."""
        result = found.result
        if self.matches(result.number):
            return
        message, fixes = f"the loss is {result.number:.8g}, not {self.text}", []
        if not self.sources.rereadable():
            message += "; other conventions are tried only on inputs under 256 MB"
        elif not (fixes := self._matching(found)):
            message += ", and no convention or mistake that lossctl knows gives that number"
        error = LossError(*result.diagnostics, Diagnostic(Code.UNEXPECTED_VALUE, message, tuple(fixes)))
        error.shapes = dict(result.shapes)
        raise error

    def explain(self, error: LossError) -> None:
        """After a failed check, says so if the expected number is what that very mistake gives."""
        cause = error.cause
        forced = fix(f"{self.text} is what PyTorch gives with this mistake", Options.force.to(True))
        if (
            cause.forceable
            and self.sources.rereadable()
            and self.matches(self._value(Convention("", forced.change), None))
        ):
            error.diagnostics[error.diagnostics.index(cause)] = cause._replace(fixes=(forced, *cause.fixes))

    def _matching(self, found: Evaluation) -> list[Fix]:
        fixes = []
        for convention in conventions(found):
            if self.matches(value := self._value(convention, found.result)):
                is_command = not (convention.derive or convention.distort or convention.as_column)
                fixes.append(
                    Fix(convention.text, self._change(convention)) if is_command else Fix(convention.text, value=value)
                )
        return fixes

    def _change(self, convention: Convention) -> Change:
        change = convention.change or Change()
        return change._replace(settings=(Options.force.to(self.request.options.force), *change.settings))

    def _value(self, convention: Convention, result: Result | None) -> float | None:
        try:
            if convention.change is not None or result is None:
                request = self.request.changed(self._change(convention))
                request = request._replace(distort=convention.distort, as_column=convention.as_column)
                result = evaluate(request, RunOptions(), self.sources).result
            return convention.derive(result) if convention.derive else result.number
        except (LossError, ArithmeticError, ValueError):
            return None
