"""Works out each fix by running it, so that no printed command or value can be wrong."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Change, Diagnostic, Fix, FixValue
from lossctl.core.errors import LossError
from lossctl.core.option import Purpose
from lossctl.core.options import Options, Side, one_sided
from lossctl.core.roles import Role
from lossctl.losses.shape_rules import Fit
from lossctl.pipeline.pytorch import Tensor, line_for
from lossctl.request import Request

if TYPE_CHECKING:
    from lossctl.core.result import Result
    from lossctl.pipeline.evaluate import Evaluation
    from lossctl.pipeline.reruns import Reruns

_MOST_STEPS = 6  # that one fix may combine; an input with more mistakes than this needs a person
_MOST_VALUES = 64  # of an unreduced result, beyond which a fix does not quote it
# These have one clear remedy, so a fix that runs into one of them includes its remedy.
_ONE_CLEAR_REMEDY = {
    *(Code.BROADCAST, Code.EXTRA_AXIS, Code.CLASS_AXIS, Code.ONE_HOT_LABELS, Code.INDEX_LABELS, Code.ONE_CLASS),
    *(Code.FLAT_SCORES, Code.SOFTMAX_TWICE, Code.SIGMOID_TWICE, Code.NOT_LOG_PROBS, Code.NOT_LOG_RATES, Code.NOT_PROBS),
    *(Code.NOT_NORMALIZED, Code.SWAPPED, Code.ONE_BASED, Code.VOID_LABEL, Code.MASK_255, Code.LABEL_RANGE),
    *(Code.MISSING_VALUE, Code.KL_REDUCTION, Code.ROOT_REDUCTION, Code.ID_MISMATCH, Code.COLUMN_ORDER),
    *(Code.AMBIGUOUS_TABLE, Code.AMBIGUOUS_COLUMNS, Code.UNREADABLE, Code.UNSHIFTED, Code.SHIFTED_TWICE, Code.PADDING),
}
_WARNINGS_TO_FIX = {Code.UNSHIFTED, Code.SHIFTED_TWICE, Code.PADDING}  # warnings that would leave the value wrong
# The fixes for these are guesses. One that would need another loss as well was a wrong guess.
_FIXES_ARE_GUESSES = {Code.AMBIGUOUS_TABLE, Code.AMBIGUOUS_COLUMNS, Code.UNREADABLE, Code.BAD_CELL, Code.SHAPE_MISMATCH}
_DROPPING_LINES = {one_sided(Options.drop_line, side).name for side in (None, *Side)}
_FURTHER_LINES = "such lines of the other files"


class Outcome(NamedTuple):
    """What a changed request gave. It is empty where there was no time to run it."""

    value: FixValue = None
    fit: Fit | None = None
    tensors: Mapping[Role, Tensor] = {}
    warning: Diagnostic | None = None  # one that a further flag would settle
    may_need_shift: bool = False
    is_a_metric: bool = False  # then a higher value is better
    seems_swapped: bool = False  # which is only a warning under --force

    @classmethod
    def of(cls, evaluation: Evaluation) -> Outcome:
        """Keeps of a finished run what a fix needs: its value, its shapes, and any warning that is left to mend."""
        from lossctl.checks.offsets import may_need_shift

        tensors = {role: Tensor.of(operand) for role, operand in evaluation.plan.operands.items()}
        warnings = [diagnostic for diagnostic in evaluation.result.diagnostics if diagnostic.level == "warning"]
        to_fix = next((warning for warning in warnings if warning.code in _WARNINGS_TO_FIX), None)
        value = _quotable_value(evaluation.result) if evaluation.complete else None
        plan = evaluation.plan
        seems_swapped = any(warning.code is Code.SWAPPED for warning in warnings)
        return cls(value, plan.fit, tensors, to_fix, may_need_shift(plan), plan.loss.metric is not None, seems_swapped)


def _quotable_value(result: Result) -> FixValue:
    """Returns the loss, or the unreduced losses if they are few enough to quote."""
    from lossctl.core.stored import load

    if result.values is None:
        return result.number
    return load(result.values).tolist() if math.prod(result.values.shape) <= _MOST_VALUES else None


class Command(NamedTuple):
    """A request as the user would type it."""

    args: list[str] | None  # after `lossctl`; there are none where an operand is an array in memory
    call: str  # in Python


Attempt = Callable[[Request], Outcome]
Writer = Callable[[Request], Command]


def as_loss_command(request: Request) -> Command:
    return Command(request.args(), request.call("compute"))


def attempt_with(reruns: Reruns) -> Attempt:
    """Returns the usual function for trying a changed request.

    It runs the start of the input first, which shows any further mistake. Only if there is none does it run the rest.
    """

    def attempt(request: Request) -> Outcome:
        evaluation = reruns.glance(request)
        if evaluation is None:  # there is no time left, so the fix will have no value
            return Outcome()
        if not evaluation.complete and not Outcome.of(evaluation).warning:
            evaluation = reruns.run_to_end(request) or evaluation
        return Outcome.of(evaluation)

    return attempt


def resolve(diagnostic: Diagnostic, request: Request, attempt: Attempt, write: Writer = as_loss_command) -> Diagnostic:
    """Gives each fix of the diagnostic its command and its value, and drops those that lead to no result.

    `attempt` runs a changed request, and `write` turns one into a command.
    """
    fixes: list[Fix] = []
    trials = [_Trial(offered, diagnostic.code, request, attempt, write) for offered in diagnostic.fixes]
    for trial in trials:
        for fix in trial.follow():
            if not any(_is_the_same_command(fix, other) for other in fixes):
                fixes.append(fix)
    if diagnostic.code is Code.ID_MISMATCH:
        fixes = _rank_pairings(diagnostic, fixes, higher_is_better=any(trial.outcome.is_a_metric for trial in trials))
    return diagnostic._replace(fixes=tuple(fixes))


def _rank_pairings(mismatch: Diagnostic, fixes: list[Fix], higher_is_better: bool) -> list[Fix]:
    """Orders the fixes for ids that disagree with the best score first, since the right pairing scores better.

    If --on was tried and failed, only --force is left, which would pair the wrong rows. Advice then replaces it.
    """
    offers_a_join = any(Options.on.name in dict(fix.change.settings) for fix in mismatch.fixes if fix.change)
    commands = [fix.args for fix in fixes if fix.args]
    only_force_is_left = bool(commands) and all(Options.force.flag in args for args in commands)
    if offers_a_join and only_force_is_left:
        return [Fix("save the tables in the same order")]
    if all(isinstance(fix.value, float) for fix in fixes):
        return sorted(fixes, key=lambda fix: cast(float, fix.value), reverse=higher_is_better)
    return fixes


def _is_the_same_command(fix: Fix, other: Fix) -> bool:
    return fix.call is not None and (fix.call, fix.args) == (other.call, other.args)


class _Trial:
    """Follows one fix to a result. If it runs into another mistake with one clear remedy, it adds that remedy."""

    def __init__(self, fix: Fix, mistake: Code, original: Request, attempt: Attempt, write: Writer) -> None:
        self._fix, self._mistake, self._original = fix, mistake, original
        self.outcome = Outcome()  # of the finished fix
        self._attempt, self._write = attempt, write
        self._request = original  # with all the changes so far
        self._texts = [fix.text]  # one for each step
        self._only_about_reading = fix.change is not None and _is_about_reading(fix.change, original)

    def follow(self) -> list[Fix]:
        """Returns the fix with its command and value, or nothing if it leads nowhere. Mere advice stays as it is.

        Each round applies one change to the request and runs it. An error or a warning may add a further step, whose
        change the next round applies. The fix is finished once a run gives a value and adds no step.
        """
        change = self._fix.change
        if change is None:
            return [self._fix]
        while change is not None and len(self._texts) <= _MOST_STEPS:
            try:
                self._request = self._request.changed(change)
                outcome = self._attempt(self._request)
            except LossError as error:
                if _only_the_user_can_mend(error.cause):
                    return [self._unfinished_fix(error.cause)]
                change = self._add_step_for_error(error.cause)
                continue
            if isinstance(outcome.value, float) and math.isnan(outcome.value):  # --force has hidden another error
                break
            change = self._add_swap_under_force(outcome) or self._add_step_for_warning(outcome.warning)
            if change is None:
                self.outcome = outcome
                return self._with_and_without_shift(outcome)
        return []

    def _with_and_without_shift(self, outcome: Outcome) -> list[Fix]:
        """Returns the finished fix, and before it a variant with --shift if that may be needed too.

        A fix that sets --class-axis may reveal a language model's logits, whose labels may or may not be shifted yet.
        """
        fix = self._finished_fix(outcome)
        has_just_found_the_axis = self._request.options.class_axis != self._original.options.class_axis
        if not (outcome.may_need_shift and has_just_found_the_axis):
            return [fix]
        self._request = self._request.with_settings([Options.shift.to(True)])
        try:
            outcome = self._attempt(self._request)
        except LossError:
            return [fix]
        if outcome.warning and outcome.warning.code is Code.SHIFTED_TWICE:
            return [fix]
        shifted = self._finished_fix(outcome)
        return [
            shifted._replace(text=f"{fix.text}, if each position predicts the next label, as in Hugging Face's models"),
            fix._replace(text=f"{fix.text}, if the labels are shifted already, or the model is masked"),
        ]

    def _text(self) -> str:
        return ", and ".join(self._texts)

    def _unfinished_fix(self, obstacle: Diagnostic) -> Fix:
        """Returns the steps so far as a fix with no value. They have led to an error that only the user can mend."""
        if obstacle.code is Code.TEXT_LABELS or _offers_two_pairings(obstacle):  # the command is right so far
            args, call = self._write(self._request)
            return Fix(self._text(), args=args, call=call)
        return Fix(self._text())

    def _finished_fix(self, outcome: Outcome) -> Fix:
        """Returns the steps so far as one fix, with its command, its value and any line of PyTorch."""
        line = self._fix.pytorch
        if not line and not self._only_about_reading:  # how a file is read means nothing in PyTorch
            line = line_for(self._request, self._original, outcome.fit, outcome.tensors)
        args, call = self._write(self._request)
        # A fix that adds --by prints a value for each group, so there is no one value to quote.
        adds_groups = self._request.options.by not in (None, self._original.options.by)
        return Fix(self._text(), args=args, call=call, value=None if adds_groups else outcome.value, pytorch=line)

    def _add_step_for_error(self, cause: Diagnostic) -> Change | None:
        """Adds the text of the step that mends this error, and returns its change. None means that the fix fails."""
        further = _drop_in_next_part(cause, self._request)
        if further:  # however many files need it, this counts as one step
            if _FURTHER_LINES not in self._texts:
                self._texts.append(_FURTHER_LINES)
            return further
        change = self._add_remedy(cause)
        if change is None:
            return None
        changes_loss_or_order = change.swap or change.loss not in (None, self._request.loss.own_name)
        was_a_wrong_guess = self._mistake in _FIXES_ARE_GUESSES and changes_loss_or_order
        return None if was_a_wrong_guess else change

    def _add_step_for_warning(self, warning: Diagnostic | None) -> Change | None:
        """Adds the text of the step that settles this warning, and returns its change. None means the fix is done."""
        if warning is None or self._request.options.force:
            return None
        change = self._add_remedy(warning)
        if change:
            self._only_about_reading = False  # a shift or ignored padding is needed in PyTorch too
        return change

    def _add_swap_under_force(self, outcome: Outcome) -> Change | None:
        """Adds a step that swaps the operands, if they seem swapped and the fix's --force has let that pass.

        The fix that pairs mismatched ids by position uses --force, which also makes the error for a swap a warning.
        """
        if not (self._mistake is Code.ID_MISMATCH and outcome.seems_swapped):
            return None
        self._texts.append("put the predictions first")
        return Change(settings=(Options.force.to(True),), swap=True)

    def _add_remedy(self, mistake: Diagnostic) -> Change | None:
        """Adds the mistake's first remedy to the fix and returns its change, unless the user should decide on it."""
        remedy = next((fix for fix in mistake.fixes if fix.change), None)
        if remedy is None or remedy.change is None:
            return None
        if not _goes_without_asking(remedy.change, mistake.code) or self._would_undo(remedy.change, mistake.code):
            return None
        self._texts.append(remedy.text)
        return remedy.change

    def _would_undo(self, change: Change, code: Code) -> bool:
        """Whether a change for the mistake `code` would contradict an earlier step, in the loss or in an option."""
        original_loss, current_loss = self._original.loss.own_name, self._request.loss.own_name
        goes_back_to_first_loss = change.loss == original_loss and current_loss != original_loss
        if goes_back_to_first_loss:
            return True
        changed_earlier = {setting.name for setting in change.settings if self._has_changed(setting.name)}
        if code is Code.PADDING:  # this adds a label to --ignore-index, and keeps the earlier labels
            return bool(changed_earlier - {Options.ignore_index.name})
        if Options.shift.name in changed_earlier:  # it would go on and off for ever
            return True
        # An option that an earlier step has set must stay. One that it has removed may be given again.
        return any(name in self._request.options.given for name in changed_earlier)

    def _has_changed(self, option: str) -> bool:
        before, now = self._original.options.given.get(option), self._request.options.given.get(option)
        return now is not before and now != before  # an array can be compared only with `is`


def _goes_without_asking(remedy: Change, mistake: Code) -> bool:
    """Whether this is the mistake's one clear remedy, and neither drops an unreadable line nor overrides a check."""
    names = {setting.name for setting in remedy.settings}
    loses_data = mistake is Code.UNREADABLE and not names.isdisjoint(_DROPPING_LINES)
    overrides_a_check = Options.force.name in names
    return mistake in _ONE_CLEAR_REMEDY and not loses_data and not overrides_a_check


def _only_the_user_can_mend(cause: Diagnostic) -> bool:
    """Whether the user must say which class each text label is, or how to pair rows whose ids disagree."""
    rows_cannot_be_paired = cause.code is Code.ID_MISMATCH and not any(fix.change for fix in cause.fixes)
    return cause.code is Code.TEXT_LABELS or rows_cannot_be_paired or _offers_two_pairings(cause)


def _offers_two_pairings(cause: Diagnostic) -> bool:
    """Whether the rows could be paired either by id or by position."""
    return cause.code is Code.ID_MISMATCH and sum(fix.change is not None for fix in cause.fixes) > 1


def _drop_in_next_part(cause: Diagnostic, request: Request) -> Change | None:
    """Returns the error's --drop-line for one more file, if the request already drops a line from other files.

    Files of one input often share a stray line, such as a total, and each raises its own error for it in turn.
    """
    change_offered = next((fix.change for fix in cause.fixes if fix.change), None)
    if cause.code is not Code.AMBIGUOUS_TABLE or change_offered is None:
        return None
    files_so_far = _files_losing_lines(request.options.given)
    new_files = _files_losing_lines(dict(change_offered.settings)) - files_so_far
    return change_offered if files_so_far and new_files else None


def _files_losing_lines(options: Mapping[str, Any]) -> set[str]:
    """Returns the files that --drop-line names in these options, as FILE:N."""
    lines = [line for name in _DROPPING_LINES for line in options.get(name) or ()]
    return {line.rpartition(":")[0] for line in lines if isinstance(line, str)}


def _is_about_reading(change: Change, request: Request) -> bool:
    """Whether the change keeps the loss and sets only options for reading a file, which mean nothing in PyTorch."""
    declared = request.options.declared
    options = [declared[setting.name] for setting in change.settings if setting.name in declared]
    # Help lists --skip-missing with the options for reading. On its own, though, it is a mask in PyTorch.
    only_skips_rows = [option.name for option in options] == [Options.skip_missing.name]
    if change.loss or only_skips_rows or not options:
        return False
    return all(option.purpose is Purpose.READING for option in options)
