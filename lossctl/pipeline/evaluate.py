"""One run from end to end: bind, check the shapes, compute, and check the values."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy as np

from lossctl.bind.binding import Binding, Wanted
from lossctl.bind.parts import Part
from lossctl.checks.order import checks_for, judge, judge_part
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, note
from lossctl.core.errors import Findings, LossError
from lossctl.core.options import Options
from lossctl.core.result import Result
from lossctl.engine.block import Block
from lossctl.engine.gather import Detail, Gathered, RunOptions
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import Tally
from lossctl.pipeline.plans import Plans
from lossctl.pipeline.prepare import confirm
from lossctl.read.source import Sources
from lossctl.request import Request

T = TypeVar("T")


class Evaluation(NamedTuple):
    """A result with what stands behind it, which only the commands get to see."""

    result: Result
    plan: Plan  # of the first part
    tally: Tally
    complete: bool = True  # no deadline cut it short

    def with_diagnostics(self, diagnostics: list[Diagnostic]) -> "Evaluation":
        """Returns the same evaluation, with these diagnostics in its result."""
        return self._replace(result=self.result._replace(diagnostics=diagnostics))

    def unexpected_value(self, message: str, *fixes: Fix) -> LossError:
        """Returns the error for a sound result that fails --expect, --min or --max, with the run's own diagnostics."""
        error = LossError(*self.result.diagnostics, Diagnostic(Code.UNEXPECTED_VALUE, message, fixes))
        error.shapes = dict(self.result.shapes)
        return error


class Evaluator:
    """One model's run, which its caller takes block by block, as it must to keep several runs in step."""

    def __init__(self, plans: Plans, run: RunOptions, model: int = 0, findings: Findings | None = None) -> None:
        """Prepares the run of model number `model`. Among several models, each is given its own `findings`."""
        self._plans, self._run, self._model = plans, run, model
        self._findings = plans.findings if findings is None else findings
        self.gathered = Gathered(run, checks_for, self._finish_part)

    @classmethod
    def of(cls, request: Request, run: RunOptions, sources: Sources) -> "Evaluator":
        """Returns the run of an input that must hold just one model."""
        return cls(Plans(request, sources, _wanted(request, run)), run)

    def blocks(self) -> Iterator[tuple[Block, object]]:
        """Runs the pass, and yields each block with what the run's `per_block` made of it."""
        with _adding_context_to_errors(self._plans):
            yield from self.gathered.draw(self._plans.of_model(self._model))

    def evaluation(self) -> Evaluation:
        """Judges the finished pass. It returns the result or raises a LossError, with no fix worked out yet."""
        gathered, findings = self.gathered, self._findings
        with _adding_context_to_errors(self._plans):
            judge(gathered.plan, gathered.tally, findings, gathered.complete, self._run.every_finding)
            if self._plans.request.options.strict and any(diagnostic.level == "warning" for diagnostic in findings):
                promoted = list(map(_warning_as_error, findings))
                findings.clear()  # they are all in the error now, and must not be added to it again
                raise LossError(*promoted)
            result = gathered.result(list(findings))
            is_a_bare_number = self._run.detail <= Detail.NUMBER and result.values is None and result.gradient is None
            if not is_a_bare_number:
                from lossctl.pipeline.layout import with_layouts

                result = with_layouts(result, gathered, self._run.detail)
            return Evaluation(result, gathered.plan, gathered.tally, gathered.complete)

    def _finish_part(self, plan: Plan, tally: Tally) -> Plan:
        """Confirms a part's shapes, judges its keys and closes its files. It returns the plan with the true shapes."""
        plan = confirm(plan, self._findings)
        judge_part(plan, tally, self._findings)
        if plan.part_name and plan.part_number > 0:  # the first part's files stay open, since they may be read again
            first_files = {container.name for container in self.gathered.plan.binding.containers}
            self._plans.release({container.name for container in plan.binding.containers} - first_files)
        return plan


def _warning_as_error(diagnostic: Diagnostic) -> Diagnostic:
    return diagnostic._replace(level="error") if diagnostic.level == "warning" else diagnostic


@contextmanager
def _adding_context_to_errors(plans: Plans) -> Iterator[None]:
    """Adds to any LossError the notes on how the input was read, and the operands' shapes."""
    try:
        yield
    except LossError as error:
        # Warnings are left out, since beside an error they are nearly always its symptoms.
        notes = [diagnostic for diagnostic in plans.findings if diagnostic.level == "note" and not diagnostic.fixes]
        error.diagnostics = [note for note in notes if note not in error.diagnostics] + error.diagnostics
        error.shapes = plans.binding.shapes() if plans.binding else {}
        raise


def _wanted(request: Request, run: RunOptions, several: bool = False) -> Wanted:
    """Returns what binding must read for this run, beside the operands."""
    return Wanted(ids=run.detail > Detail.NUMBER, pairing=request.paired, several=several)


def first_bindings(request: Request, sources: Sources, several: bool = False) -> list[Binding]:
    """Returns the columns that a run would read for each model from the first part of its input, without running it."""
    return Plans(request, sources, _wanted(request, RunOptions(), several)).first_bindings()


def evaluate(request: Request, run: RunOptions, sources: Sources, opened: Iterable[Part] | None = None) -> Evaluation:
    """Returns the result of an input with one model, or raises a LossError whose fixes are not yet worked out.

    If `opened` is given, such as a running script's batches, those parts are scored in place of the request's files.
    """
    if opened is not None:
        return _run_all_models(Plans(request, sources, _wanted(request, run), opened), run)[0]
    return evaluate_models(request, run, sources, several=False)[0]


def evaluate_models(request: Request, run: RunOptions, sources: Sources, several: bool = True) -> list[Evaluation]:
    """Returns the result of each model. Diagnostics about the input itself are in the first result."""
    return joining_by_id(request, sources, _wanted(request, run, several), lambda plans: _run_all_models(plans, run))


def joining_by_id(request: Request, sources: Sources, wanted: Wanted, work: Callable[[Plans], T]) -> T:
    """Calls `work` on the request's plans. If two tables have their ids in different orders, it retries with --on."""
    try:
        return work(Plans(request, sources, wanted))
    except LossError as positional_error:
        id_columns = _columns_to_join_on(positional_error.cause)
        if id_columns is None or not sources.rereadable():
            raise
        plans = Plans(request.with_settings([Options.on.to(id_columns)]), sources, wanted)
        message = f"the tables' rows are in different orders, so they were paired by {id_columns}"
        plans.findings.add(note(Code.COLUMNS, message))
        try:
            return work(plans)
        except LossError as join_error:  # if the ids do not match either, the first error says that better
            raise (positional_error if join_error.cause.code is Code.ID_MISMATCH else join_error) from None


def _columns_to_join_on(cause: Diagnostic) -> str | None:
    """Returns the value for --on, if the error is that ids disagree and --on is its only fix."""
    changes = [dict(fix.change.settings) for fix in cause.fixes if fix.change]
    if cause.code is not Code.ID_MISMATCH or len(changes) != 1 or Options.on.name not in changes[0]:
        return None
    return str(changes[0][Options.on.name])


def _run_all_models(plans: Plans, run: RunOptions) -> list[Evaluation]:
    """Takes every model through the whole input, and returns their evaluations."""
    with np.errstate(all="ignore"):  # the checks report NaN and overflow, with their places
        models = InStep(plans, run_for=lambda number, plan: run)
        for _ in models.blocks():  # drawing the blocks is what runs the pass
            pass
        return models.evaluations()


def first_plans_of(plans: Plans) -> list[Plan]:
    """Returns each model's plan for the first part of the input."""
    with _adding_context_to_errors(plans):
        return plans.first()


class InStep:
    """Runs every model of an input side by side. `run_for` says what is wanted of each, by its number and plan."""

    def __init__(self, plans: Plans, run_for: Callable[[int, Plan], RunOptions]) -> None:
        self._plans, self._first_plans = plans, first_plans_of(plans)
        self._is_alone = len(self._first_plans) == 1
        self._evaluators = []
        for number, plan in enumerate(self._first_plans):
            own_findings = None if self._is_alone else Findings(plan.options.force)  # so that they can name their model
            self._evaluators.append(Evaluator(plans, run_for(number, plan), number, own_findings))

    def blocks(self) -> Iterator[tuple[int, Block, object]]:
        """Yields each block with its model's number, and with what that run's `per_block` made of it.

        The model that is furthest behind goes next, so that no rows pile up for it.
        """
        streams = dict(enumerate(evaluator.blocks() for evaluator in self._evaluators))
        progress = dict.fromkeys(streams, (0, 0))  # for each unfinished model, its part and its next row
        while progress:
            number = min(progress, key=progress.__getitem__)
            with self._naming_model_in_errors(number):
                block, block_result = next(streams[number], (None, None))
            if block is None:
                del progress[number]
            else:
                progress[number] = block.plan.part_number, block.first_row + block.tile_rows
                yield number, block, block_result

    def evaluations(self) -> list[Evaluation]:
        """Judges each model. A diagnostic is listed once, and those about the input stand with the first model."""
        evaluations = []
        for number, evaluator in enumerate(self._evaluators):
            with self._naming_model_in_errors(number):
                evaluations.append(evaluator.evaluation())
        if self._is_alone:
            return evaluations
        self._require_no_warning_if_strict()
        return self._with_diagnostics_listed_once(evaluations)

    def _require_no_warning_if_strict(self) -> None:
        """Under --strict, raises any warnings about the input as a whole. Each model raises only its own warnings."""
        warnings = [diagnostic for diagnostic in self._plans.findings if diagnostic.level == "warning"]
        if self._plans.request.options.strict and warnings:
            raise LossError(*map(_warning_as_error, warnings))

    def _with_diagnostics_listed_once(self, evaluations: list[Evaluation]) -> list[Evaluation]:
        """Names the model in each diagnostic, and drops repeats. Diagnostics about the input go to the first model."""
        about_the_input = list(self._plans.findings)
        listed = about_the_input.copy()
        changed = []
        for number, evaluation in enumerate(evaluations):
            named = [self._with_model_name(diagnostic, number) for diagnostic in evaluation.result.diagnostics]
            new = [diagnostic for diagnostic in named if diagnostic not in listed]
            listed += new
            changed.append(evaluation.with_diagnostics(about_the_input + new if number == 0 else new))
        return changed

    def _with_model_name(self, diagnostic: Diagnostic, number: int) -> Diagnostic:
        """Starts a warning or an error with the name of the model that it is about, if there are several models."""
        name = self._first_plans[number].binding.model.name
        names_it_already = diagnostic.place is not None and diagnostic.place.column == name
        if self._is_alone or diagnostic.level == "note" or names_it_already:
            return diagnostic
        return diagnostic._replace(message=f"{name}: {diagnostic.message}")

    @contextmanager
    def _naming_model_in_errors(self, number: int) -> Iterator[None]:
        """Puts this model's name on any error about the values or shapes."""
        try:
            yield
        except LossError as error:
            if error.exit_code == 1:  # errors with other statuses are about the file or the options
                error.diagnostics = [self._with_model_name(diagnostic, number) for diagnostic in error.diagnostics]
            raise
