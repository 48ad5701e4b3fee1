"""--expect: whether the loss is the user's number and, if not, which convention or mistake gives that."""

import math
from contextlib import suppress
from decimal import Decimal, InvalidOperation

from lossctl.commands.conventions import Convention, conventions, derived_figures, is_perplexity
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Change, Diagnostic, Fix, fix
from lossctl.core.errors import LossError, failure
from lossctl.core.options import By, Options
from lossctl.core.roles import Role
from lossctl.core.words import quoted
from lossctl.engine.gather import Detail, RunOptions
from lossctl.engine.plan import Plan
from lossctl.pipeline.evaluate import Evaluation
from lossctl.pipeline.reruns import Reruns
from lossctl.request import Request

_FLOAT32_SLACK = 2e-5  # PyTorch's own float32 loss on a large vocabulary is off by up to about this much
_LEAST_SLACK = 1e-6  # relative to the number, however many digits were typed
_MOST_STEPS = 128  # of gradient accumulation, or devices, that a ratio is put down to
_RATIO_SLACK = 1e-3  # with fewer digits than this, some ratio would match any number
_AS_IT_IS = Convention("", with_figures=True)


class Expectation:
    """The number that the user expects, as it was typed. `slack` is how far off the loss may be."""

    def __init__(self, request: Request, text: str) -> None:
        """Parses the number. Unless --tolerance is given, the decimals that were typed say how exact it is."""
        self.request, self.text = request, text
        self._out_of_time = False  # set once there is no time to try some convention
        typed = _parse_number(text)
        self.value = float(typed)
        tolerance = request.options.tolerance
        self.slack = _rounding_of(typed) if tolerance is None else tolerance * abs(self.value)

    def matches(self, value: float | None) -> bool:
        if value is None or math.isinf(self.value):
            return value == self.value
        return abs(value - self.value) <= self.slack

    def verify(self, evaluation: Evaluation, reruns: Reruns) -> None:
        """Raises an error that names whatever gives the expected number, unless the loss is that number."""
        result, plan = evaluation.result, evaluation.plan
        self._widen_slack_for_float32(plan)
        if self.matches(result.number):
            return
        message = f"{result.loss if plan.loss.metric else 'the loss'} is {result.number:.8g}, not {self.text}"
        fixes = self._matching_conventions(evaluation, reruns) or self._matching_ratio(evaluation)
        if not fixes and self._out_of_time:
            message += "; this input is too large to try every other convention"
        elif not fixes:
            message += ", and no convention or mistake that lossctl knows gives that number"
        raise evaluation.unexpected_value(message, *fixes)

    def _widen_slack_for_float32(self, plan: Plan) -> None:
        """Allows for rounding in a number that came from float32 or less, unless the user has set a tolerance."""
        if plan.options.tolerance is None and plan.operands[Role.PRED].dtype in ("float32", "float16", "bfloat16"):
            # A perplexity is exp(loss), which magnifies a relative error: 1% of a loss of 5 is 5% of its perplexity.
            magnified = math.log(self.value) if is_perplexity(plan) and self.value > math.e else 1
            self.slack += _FLOAT32_SLACK * abs(self.value) * magnified

    def explained(self, error: LossError, reruns: Reruns) -> list[Diagnostic]:
        """Returns the error's diagnostics, with --force as a first fix if that gives the expected number."""
        cause = error.cause
        forced = fix(f"{self.text} is what PyTorch gives with this mistake", Options.force.to(True))
        forced_run = self._rerun(Convention(forced.text, forced.change), reruns) if cause.forceable else None
        if forced_run is None or not self.matches(forced_run.result.number):
            return error.diagnostics
        explained = cause._replace(fixes=(forced, *cause.fixes))
        return [explained if diagnostic is cause else diagnostic for diagnostic in error.diagnostics]

    def _matching_conventions(self, evaluation: Evaluation, reruns: Reruns) -> list[Fix]:
        """Returns a fix for each convention whose loss is the expected number.

        If no loss matches, it returns a fix for each derived figure that does, such as a perplexity.
        """
        by_loss, by_figure = [], []
        for convention in [_AS_IT_IS, *conventions(evaluation)]:
            other = self._evaluate_under(convention, evaluation, reruns)
            if other is None:
                continue
            value = convention.derive(other.result) if convention.derive else other.result.number
            if self.matches(value):
                by_loss.append(self._as_fix(convention, value))
            elif convention.with_figures:
                by_figure += self._matching_figures(convention, other)
        return by_loss or by_figure

    def _as_fix(self, convention: Convention, value: float | None) -> Fix:
        """Returns a fix with a change to run or, where no flags give this convention, with just its value."""
        if convention.is_a_command:
            return Fix(convention.text, self._change_keeping_force(convention))
        return Fix(convention.text, value=value)

    def _matching_figures(self, convention: Convention, evaluation: Evaluation) -> list[Fix]:
        """Returns a fix for each derived figure that matches. `evaluation` is the run under this convention."""
        prefix = "" if convention is _AS_IT_IS else f"{convention.text}, and "
        figures = derived_figures(evaluation)
        return [Fix(prefix + text, value=figure) for text, figure in figures if self.matches(figure)]

    def _evaluate_under(self, convention: Convention, evaluation: Evaluation, reruns: Reruns) -> Evaluation | None:
        """Returns the run under a convention, with the groups that its figures need. It reruns only where it must."""
        by = _grouping_to_average(evaluation) if convention.with_figures else None
        if convention.change is not None:
            return self._rerun(convention, reruns, by)
        # The request is unchanged, so the first run serves, unless there are groups to add and time to do so.
        with_groups = self._rerun(convention, reruns, by) if by else None
        return with_groups or evaluation

    def _matching_ratio(self, evaluation: Evaluation) -> list[Fix]:
        """Returns a fix if the expected number is the loss times, or divided by, a small whole number."""
        loss = evaluation.result.number
        if evaluation.plan.loss.metric or not loss or not self.value or not math.isfinite(loss / self.value):
            return []
        if self.slack > _RATIO_SLACK * abs(self.value):  # so rough a number might match some factor by chance
            return []
        factor, divisor = round(self.value / loss), round(loss / self.value)
        if 2 <= factor <= _MOST_STEPS and self.matches(loss * factor):
            cause = "as when losses are added over steps of gradient accumulation, or over devices"
            return [Fix(f"{factor} times the loss, {cause}", value=loss * factor)]
        if 2 <= divisor <= _MOST_STEPS and self.matches(loss / divisor):
            cause = f"as for {divisor} steps of gradient accumulation"
            return [Fix(f"the loss divided by {divisor}, {cause}", value=loss / divisor)]
        return []

    def _change_keeping_force(self, convention: Convention) -> Change:
        """Returns the convention's change, with the user's own --force, which a changed request would lose."""
        change = convention.change or Change()
        return change._replace(settings=(Options.force.to(self.request.options.force), *change.settings))

    def _rerun(self, convention: Convention, reruns: Reruns, by: By | None = None) -> Evaluation | None:
        """Runs the request under a convention. It returns None if that fails, or if there is no time for it."""
        change = self._change_keeping_force(convention)
        try:
            request = self.request.changed(change._replace(settings=(*change.settings, Options.by.to(by))))
            request = request._replace(distort=convention.distort, as_column=convention.as_column)
            rerun = reruns.run_to_end(request, RunOptions(Detail.ROWS if by else Detail.NUMBER))
        except LossError:
            return None
        if rerun is None:
            self._out_of_time = True
        return rerun


def _parse_number(text: str) -> Decimal:
    """Returns the number with the decimals that were typed, or raises a usage error."""
    with suppress(InvalidOperation):
        number = Decimal(text.strip())
        if not number.is_nan():
            return number
    raise failure(Code.USAGE, f"--expect takes a number, not {quoted(text)}")


def _rounding_of(typed: Decimal) -> float:
    """Returns how far the true value may be from one that was rounded to these decimals. An integer is exact."""
    exponent, size = typed.as_tuple().exponent, abs(float(typed))  # 0.693 has the exponent -3
    if not isinstance(exponent, int) or exponent >= 0:  # infinity has a letter for its exponent
        return _LEAST_SLACK * max(size, 1)
    half_a_digit = 10.0**exponent / 2 * (1 + 1e-9)  # a tie must match, whichever way floats round it
    return max(half_a_digit, _LEAST_SLACK * size)


def _grouping_to_average(evaluation: Evaluation) -> By | None:
    """Returns the --by for the groups whose means another tool may have averaged: classes, sequences or files."""
    plan = evaluation.plan
    if plan.loss.metric:
        return None
    if plan.loss.shape.per_class:
        return By.CLASS
    has_a_time_axis = len(plan.rows_shape) == 2  # (batch, time)
    holds_lists = plan.binding.containers[0].counters is not None  # the reader numbers the items of lists
    if has_a_time_axis or holds_lists:
        return By.SEQUENCE
    has_several_files = bool(plan.part_name)  # a lone file's part has no name
    return By.FILE if has_several_files else None
