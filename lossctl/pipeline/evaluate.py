"""One run from end to end: bind, check the shapes, compute, and check the values."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy as np

from lossctl.bind.binding import Binding, Wanted
from lossctl.bind.parts import Part
from lossctl.checks.order import checks_for, judge, judge_part
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, note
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


class Evaluator:
    """One model's run, which its caller takes block by block, as it must to keep several runs in step."""

    def __init__(self, plans: Plans, run: RunOptions, model: int = 0, findings: Findings | None = None) -> None:
        """Prepares the run of model number `model`. Among several models, each is given its own `findings`."""
        self._input, self._request, self._run = plans, plans.request, run
        self._findings = plans.findings if findings is None else findings
        self._plans = plans.of_model(model)
        self.gathered = Gathered(run, checks_for, self._finish)

    @classmethod
    def of(cls, request: Request, run: RunOptions, sources: Sources) -> "Evaluator":
        """Returns the run of an input that must hold just one model."""
        return cls(Plans(request, sources, _wanted(request, run)), run)

    def blocks(self) -> Iterator[tuple[Block, object]]:
        """Runs the pass, and yields each block with what the run's `per_block` made of it."""
        with _adding_context_to_errors(self._input):
            yield from self.gathered.draw(self._plans)

    def evaluation(self) -> Evaluation:
        """Judges the finished pass. It returns the result or raises a LossError, with no fix worked out yet."""
        gathered, findings = self.gathered, self._findings
        with _adding_context_to_errors(self._input):
            judge(gathered.plan, gathered.tally, findings, gathered.complete, self._run.every_finding)
            if self._request.options.strict and any(diagnostic.level == "warning" for diagnostic in findings):
                promoted = [
                    diagnostic._replace(level="error") if diagnostic.level == "warning" else diagnostic
                    for diagnostic in findings
                ]
                findings.clear()
                raise LossError(*promoted)
            result = gathered.result(list(findings))
            if self._run.detail > Detail.NUMBER or result.values is not None or result.gradient is not None:
                from lossctl.pipeline.layout import with_layouts  # a bare number needs none

                result = with_layouts(result, gathered, self._run.detail)
            return Evaluation(result, gathered.plan, gathered.tally, gathered.complete)

    def _finish(self, plan: Plan, tally: Tally) -> Plan:
        """Ends a part: confirms its shapes, judges its keys, and closes its files."""
        plan = confirm(plan, self._findings)
        judge_part(plan, tally, self._findings)
        if plan.part_name and plan.part_number:  # the first part's plan is kept, and may be read again
            shared = {container.name for container in self.gathered.plan.binding.containers}
            self._input.release({container.name for container in plan.binding.containers} - shared)
        return plan


@contextmanager
def _adding_context_to_errors(plans: Plans) -> Iterator[None]:
    """Adds to any LossError the notes on how the input was read, and the operands' shapes."""
    try:
        yield
    except LossError as error:
        # Warnings are left out, since beside an error they are nearly always its symptoms.
        notes = [diagnostic for diagnostic in plans.findings if diagnostic.level == "note" and not diagnostic.fixes]
        error.diagnostics[:0] = [diagnostic for diagnostic in notes if diagnostic not in error.diagnostics]
        error.shapes = plans.binding.shapes() if plans.binding else {}
        raise


def _wanted(request: Request, run: RunOptions, several: bool = False) -> Wanted:
    """Returns what binding must read for this run, beside the operands."""
    return Wanted(run.detail > Detail.NUMBER, request.paired, several)


def first_bindings(request: Request, sources: Sources, several: bool = False) -> list[Binding]:
    """Returns the columns that a run would read for each model from the first part of its input, without running it."""
    return Plans(request, sources, _wanted(request, RunOptions(), several)).first_bindings()


def evaluate(request: Request, run: RunOptions, sources: Sources, opened: Iterable[Part] | None = None) -> Evaluation:
    """Returns the result of an input with one model, or raises a LossError whose fixes are not yet worked out."""
    if opened is not None:
        return _run_all_models(Plans(request, sources, _wanted(request, run), opened), run)[0]
    return evaluate_models(request, run, sources, several=False)[0]


def evaluate_models(request: Request, run: RunOptions, sources: Sources, several: bool = True) -> list[Evaluation]:
    """Returns the result of each model. Diagnostics about the input itself are in the first result."""
    return joining_by_id(request, sources, _wanted(request, run, several), lambda plans: _run_all_models(plans, run))


def joining_by_id(request: Request, sources: Sources, wanted: Wanted, work: Callable[[Plans], T]) -> T:
    """Does the work on the request's plans. If two tables hold the same ids in another order, it starts again by id."""
    try:
        return work(Plans(request, sources, wanted))
    except LossError as positional_error:
        id_columns = _columns_to_join_on(positional_error.cause)
        if id_columns is None or not sources.rereadable():
            raise
        plans = Plans(request.as_loss(request.loss, [Options.on.to(id_columns)]), sources, wanted)
        plans.findings.add(
            note(Code.COLUMNS, f"the tables' rows are in different orders, so they were paired by {id_columns}")
        )
        try:
            return work(plans)
        except LossError as join_error:
            raise (positional_error if join_error.cause.code is Code.ID_MISMATCH else join_error) from None


def _columns_to_join_on(cause: Diagnostic) -> str | None:
    """Returns the value for --on, if the error is that ids disagree and --on is its only fix."""
    changes = [dict(fix.change.settings) for fix in cause.fixes if fix.change]
    if cause.code is not Code.ID_MISMATCH or len(changes) != 1 or Options.on.name not in changes[0]:
        return None
    return str(changes[0][Options.on.name])


def _run_all_models(plans: Plans, run: RunOptions) -> list[Evaluation]:
    with np.errstate(all="ignore"):
        models = InStep(plans, lambda *_: run)
        for _ in models.blocks():
            pass
        return models.evaluations()


def first_plans_of(plans: Plans) -> list[Plan]:
    """Returns each model's plan for the first part of the input."""
    with _adding_context_to_errors(plans):
        return plans.first()


class InStep:
    """Runs every model of an input side by side. `run_for` says what is wanted of each, by its number and plan."""

    def __init__(self, plans: Plans, run_for: Callable[[int, Plan], RunOptions]) -> None:
        self.first_plans = first_plans_of(plans)
        self._plans, self._is_alone = plans, len(self.first_plans) == 1
        self._evaluators = [
            Evaluator(plans, run_for(number, plan), number, None if self._is_alone else Findings(plan.options.force))
            for number, plan in enumerate(self.first_plans)
        ]

    def blocks(self) -> Iterator[tuple[int, Block, object]]:
        """Yields each block with its model's number. The one furthest behind goes next, so no rows pile up."""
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
        return self._with_diagnostics_listed_once(evaluations)

    def _with_diagnostics_listed_once(self, evaluations: list[Evaluation]) -> list[Evaluation]:
        """Names the model in each diagnostic and drops repeats. Under --strict, a warning about the input is raised."""
        listed = list(self._plans.findings)  # at first, the diagnostics about the input
        warnings = [diagnostic for diagnostic in listed if diagnostic.level == "warning"]
        if self._plans.request.options.strict and warnings:
            raise LossError(*(warning._replace(level="error") for warning in warnings))
        for number, evaluation in enumerate(evaluations):
            named = [self._with_model_name(diagnostic, number) for diagnostic in evaluation.result.diagnostics]
            new = [diagnostic for diagnostic in named if diagnostic not in listed]
            diagnostics = [*listed, *new] if number == 0 else new
            evaluations[number] = evaluation.with_diagnostics(diagnostics)
            listed += new
        return evaluations

    def _with_model_name(self, diagnostic: Diagnostic, number: int) -> Diagnostic:
        """Starts a warning or an error with the name of the model that it is about, if there are several models."""
        name = self.first_plans[number].binding.model.name
        is_in_its_column = diagnostic.place is not None and diagnostic.place.column == name
        if self._is_alone or diagnostic.level == "note" or is_in_its_column:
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
