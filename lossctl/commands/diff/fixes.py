"""The fixes for one model, as commands for them all. Each is tried as a whole `diff` before it is printed."""

import os
import time

from lossctl.commands.diff.passes import PairedPass
from lossctl.commands.diff.requests import DiffRequest
from lossctl.core import limits
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, error
from lossctl.core.errors import failure
from lossctl.core.options import Options
from lossctl.engine.gather import RunOptions
from lossctl.pipeline.fixes import Command, Outcome, resolve
from lossctl.pipeline.reruns import GLANCE_SECONDS
from lossctl.read.source import Sources
from lossctl.request import Request


class DiffFixes:
    """Works out the fixes of a diff's diagnostics, within a few seconds in all."""

    def __init__(self, request: DiffRequest, pipes: Sources) -> None:
        self._request, self._pipes = request, pipes
        self._end = time.monotonic() + limits.RERUN_SECONDS

    def resolved(self, diagnostic: Diagnostic, model_number: int, original: Request) -> Diagnostic:
        """Tries each fix of one model's diagnostic on all the models, and keeps those that work, as `diff` commands.

        `original` is that model's own request. A note keeps no fixes, since they are not worth a rerun.
        """

        def attempt(changed: Request) -> Outcome:
            """Runs the start of a diff with this change made to every model. It raises if that fails."""
            request = self._for_all_models(changed, original)
            if time.monotonic() > self._end:  # the fix is then offered untried
                return Outcome()
            deadline = time.monotonic() + GLANCE_SECONDS * len(request.models)
            trial = PairedPass(request, RunOptions(deadline=deadline), self._pipes)
            trial.run()
            return Outcome.of(trial.evaluations[model_number])

        def as_command(changed: Request) -> Command:
            return _as_diff_command(self._for_all_models(changed, original))

        if diagnostic.level == "note":
            return diagnostic._replace(fixes=())
        fixes = resolve(diagnostic, original, attempt, as_command).fixes
        # For ids that disagree, `resolve` ranks the ways to pair the rows by the loss that each gives. A diff does not
        # show those losses, so the user could not choose among them, and only the best is kept.
        are_ranked_pairings = diagnostic.code is Code.ID_MISMATCH and all(isinstance(fix.value, float) for fix in fixes)
        if are_ranked_pairings:
            fixes = fixes[:1]
        return diagnostic._replace(fixes=tuple(fix._replace(value=None) for fix in fixes))  # a diff has no one value

    def resolved_for_table(self, diagnostic: Diagnostic) -> Diagnostic:
        """Like `resolved`, for an error that came before the models were found among one table's columns."""

        def attempt(changed: Request) -> Outcome:
            run = RunOptions(deadline=time.monotonic() + GLANCE_SECONDS)
            PairedPass(self._request.with_settings_of(changed), run, self._pipes).run()  # it raises if the fix fails
            return Outcome()

        def as_command(changed: Request) -> Command:
            return _as_diff_command(self._request.with_settings_of(changed))

        return resolve(diagnostic, self._request.first_request(), attempt, as_command)

    def _for_all_models(self, changed: Request, original: Request) -> DiffRequest:
        """Returns the diff with the change that a fix made to one model's request, from `original` to `changed`.

        It raises if the fix swaps that model's operands or picks its columns, which means nothing for the other models.
        """
        is_one_table = self._request.is_one_table
        same_operands = all(after is before for after, before in zip(changed.operands, original.operands))
        picks_other_columns = is_one_table and changed.options.pred != original.options.pred
        if not same_operands or picks_other_columns:
            raise failure(Code.USAGE, "this fix applies to only one of the models")
        request = self._request.with_settings_of(changed)
        if not is_one_table:
            return request
        # --pred and --label were set to pick this model out of the table. Unless the fix changed them, restore them.
        for option in (Options.pred, Options.label):
            is_part_of_the_fix = changed.options.given.get(option.name) != original.options.given.get(option.name)
            if not is_part_of_the_fix:
                request = request.with_option(option, self._request.given.get(option.name))
        return request


def _as_diff_command(request: DiffRequest) -> Command:
    """Writes the request as a command line and as a Python call. Arrays in memory have no command line."""
    first_model = request.first_request()
    call = first_model.call("diff", "*models" if request.labels is None else "*models, labels=labels")
    operands = request.models if request.labels is None else [*request.models, request.labels]
    are_paths = all(isinstance(operand, str | os.PathLike) for operand in operands)
    loss_and_flags = first_model._replace(operands=()).args()  # None if an option, such as a weight, is an array
    if not are_paths or loss_and_flags is None:
        return Command(None, call)
    flags = loss_and_flags[1:]
    labels = [] if request.labels is None else ["--labels", str(request.labels)]
    return Command(["diff", request.loss.name, *map(str, request.models), *labels, *flags], call)


def labels_are_missing(request: DiffRequest, model: str) -> Diagnostic:
    """Returns the error for a model with no labels, with a fix if they seem to be in --label or the last operand."""
    given = dict(request.given)
    label_option = given.pop(Options.label.name, None)
    meant = None
    if isinstance(label_option, str) and os.path.exists(label_option):  # --label FILE, for --labels FILE
        meant = request._replace(labels=label_option, given=given)
    elif len(request.models) > 2:  # diff A B LABELS
        meant = request._replace(models=request.models[:-1], labels=request.models[-1], given=given)
    args = _as_diff_command(meant).args if meant else None
    fixes = [Fix(f"the labels are {meant.labels}", args=args)] if meant and args else []
    return error(Code.USAGE, f"{model} has no labels of its own; give them with --labels", *fixes)
