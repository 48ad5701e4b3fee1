"""Works out each fix by running it, so that no printed command or value can be wrong."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from lossctl.commands.pytorch import line_for
from lossctl.core.arrays import Shape
from lossctl.core.diagnostics import Change, Diagnostic, Fix, LossError
from lossctl.losses.shape_rules import Fit
from lossctl.request import Request

if TYPE_CHECKING:
    from lossctl.core.result import Result

_MOST_STEPS = 4
_MOST_VALUES = 64
# These have one clear remedy, so a fix that runs into them takes that on as well.
_FOLLOWED = {
    *("broadcast", "extra-axis", "class-axis", "one-hot-labels", "index-labels", "one-class", "flat-scores"),
    *("softmax-twice", "sigmoid-twice", "not-log-probs", "not-probs", "not-normalized", "swapped"),
    *("one-based", "void-label", "mask-255", "label-range", "missing-value", "kl-reduction"),
    *("id-mismatch", "column-order", "ambiguous-table", "unreadable"),
}
# The fixes for these are guesses. One that would need another loss as well was a wrong guess.
_GUESSED = {"ambiguous-table", "unreadable", "bad-cell", "shape-mismatch"}


class Outcome(NamedTuple):
    value: Any = None
    fit: Fit | None = None
    stated: dict[str, Shape] | None = None  # the operands' own shapes


Attempt = Callable[[Request], Outcome]


def trying(rerun: Callable[[Request], Result] | None) -> Attempt:
    """Without `rerun`, the input is too large or cannot be read again, and a fix has no value."""

    def attempt(request: Request) -> Outcome:
        if rerun is None:
            return Outcome()
        result = rerun(request)
        value = result.number
        if result.values:
            value = result.value.tolist() if math.prod(result.values.shape) <= _MOST_VALUES else None
        stated = {role: operand.shape for role, operand in result.job.operands.items() if not operand.from_table}
        return Outcome(value, result.job.fit, stated)

    return attempt


def resolve(diagnostic: Diagnostic, request: Request, attempt: Attempt, function: str = "compute") -> Diagnostic:
    """A fix that does not lead to a result is dropped."""
    fixes: list[Fix] = []
    for fix in diagnostic.fixes:
        found = _follow(fix, fix.change, request, attempt, function, diagnostic.code in _GUESSED) if fix.change else fix
        if found and not any(found.call and (found.call, found.args) == (other.call, other.args) for other in fixes):
            fixes.append(found)
    return diagnostic._replace(fixes=tuple(fixes))


def _follow(fix: Fix, change: Change, original: Request, attempt: Attempt, function: str, guess: bool) -> Fix | None:
    request, text = original, fix.text
    reading_only = _is_about_reading(change, original)
    for _ in range(_MOST_STEPS):
        try:
            request = request.changed(change)
            outcome = attempt(request)
        except LossError as error:
            step = _next_step(error.cause, original, request)
            if error.cause.code == "text-labels":  # only the user knows the answer, so there is no command
                return Fix(f"{text}; then, {error.cause.message}")
            if step is None or step.change is None:
                return None
            if guess and (step.change.swap or step.change.command not in (None, request.loss.name)):
                return None
            change, text = step.change, f"{text}, and {step.text}"
        else:
            line = None if reading_only else line_for(request, original, outcome.fit, outcome.stated or {})
            args = request.args()
            args = ["check", *args] if args and function == "check" else args
            return Fix(text, None, args, request.call(function), outcome.value, fix.pytorch or line)
    return None


def _next_step(cause: Diagnostic, original: Request, request: Request) -> Fix | None:
    step = next((fix for fix in cause.fixes if fix.change), None)
    if cause.code not in _FOLLOWED or step is None or step.change is None:
        return None
    options = step.change.options
    undoes = step.change.command == original.loss.name != request.loss.name
    undoes |= any(name in request.given and request.given[name] != original.given.get(name) for name in options)
    drastic = "force" in options or (any(name.endswith("drop_line") for name in options) and cause.code == "unreadable")
    return None if undoes or drastic else step


def _is_about_reading(change: Change, request: Request) -> bool:
    groups = {
        request.options[name].group for name in change.options if name in request.options and name != "skip_missing"
    }
    return groups == {"Reading"} and not change.command
