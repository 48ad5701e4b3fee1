"""The command itself: one pass over all the models, and then their scores, with the best first."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from lossctl.bind.binding import Wanted
from lossctl.bind.values import are_amounts
from lossctl.commands.diff.interval import interval_around, verdict_of
from lossctl.commands.diff.rows import Rows
from lossctl.commands.scorecard.notes import notes_on, what_the_labels_are
from lossctl.commands.scorecard.pairing import PairedIntervals, losses_of
from lossctl.commands.scorecard.scores import constant_scores, f1_scope, scores_of
from lossctl.commands.scorecard.totals import CardTotals, CardTotalsByGroup, task_of
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic
from lossctl.core.errors import LossError, failure
from lossctl.core.options import By
from lossctl.core.scorecard import GroupScores, Scorecard, ScoredModel, Scores, TaskKind
from lossctl.core.threads import ordered_map
from lossctl.engine.gather import Detail, RunOptions
from lossctl.engine.metrics.totals import ConfusionTotals, confusion_table
from lossctl.engine.metrics.values import Scope
from lossctl.engine.plan import Plan
from lossctl.engine.sample import Sample
from lossctl.engine.statistic import Statistic
from lossctl.losses.scorecard import SCORECARD
from lossctl.pipeline.evaluate import Evaluation, InStep, first_plans_of, joining_by_id
from lossctl.pipeline.plans import Plans
from lossctl.read.source import Sources
from lossctl.request import Request

Progress = Callable[[int, float | None], None]


class _FinishedModel(NamedTuple):
    """One model, once the pass has ended."""

    evaluation: Evaluation
    totals: CardTotals
    scope: Scope | None  # the classes that F1 is taken over; None for regression
    scores: Scores

    @property
    def plan(self) -> Plan:
        return self.evaluation.plan

    @property
    def loss(self) -> float:
        """The score by which it is ranked, with the sign that makes lower better."""
        value = self.evaluation.result.number or 0.0
        return -value if self.is_ranked_by_accuracy else value

    @property
    def is_ranked_by_accuracy(self) -> bool:
        return task_of(self.plan) is TaskKind.CLASSES


class _Ranking(NamedTuple):
    """The models that have the same labels and the same first score, by their numbers."""

    models: list[int]
    intervals: PairedIntervals | None  # a lone model has none


def scorecard(operands: Sequence[object], given: Mapping[str, object], progress: Progress | None = None) -> Scorecard:
    """Scores every model of the input. It raises a LossError, with its fixes worked out, if any has no sound score."""
    request = Request.of(SCORECARD, tuple(operands), given)
    if request.options.by in (By.CLASS, By.CONFIDENCE):
        command = "f1" if request.options.by == By.CLASS else "logloss"
        raise failure(Code.USAGE, f"--by {request.options.by} is for one score at a time, as in lossctl {command}")
    start = time.monotonic()
    with Sources(keep_pipes=True) as sources, np.errstate(all="ignore"):

        def report(rows: int, share: float | None) -> None:
            """Reports progress. If the pass cannot tell what share is done, the share of the bytes read stands in."""
            if progress:
                progress(rows, share or sources.progress())

        try:
            card = joining_by_id(request, sources, Wanted(several=True), lambda plans: _score_all_models(plans, report))
        except LossError as error:
            error.loss = SCORECARD.name
            error.diagnostics = _with_fixes(error.diagnostics, request, sources, time.monotonic() - start)
            raise
        return card._replace(diagnostics=_with_fixes(card.diagnostics, request, sources, time.monotonic() - start))


def _with_fixes(diagnostics: list[Diagnostic], request: Request, sources: Sources, seconds: float) -> list[Diagnostic]:
    """Works out the fixes of the errors and warnings, and drops those of notes. `seconds` is what the pass took."""
    diagnostics = [item._replace(fixes=()) if item.level == "note" else item for item in diagnostics]
    if not any(diagnostic.fixes for diagnostic in diagnostics):
        return diagnostics
    from lossctl.pipeline.fixes import Command, as_loss_command, attempt_with, resolve
    from lossctl.pipeline.reruns import Reruns

    def as_command(changed: Request) -> Command:
        if not changed.loss.is_scorecard:
            return as_loss_command(changed)
        call = changed.call("score").replace(f"{SCORECARD.name!r}, ", "", 1)  # lossctl.score takes no loss's name
        return Command(changed.args(), call)

    attempt = attempt_with(Reruns(sources, first_run_seconds=seconds, several=True))
    return [resolve(diagnostic, request, attempt, as_command) for diagnostic in diagnostics]


def _score_all_models(plans: Plans, progress: Progress) -> Scorecard:
    """Runs all the models in one pass, and returns their scorecard.

    If the pass shows that labels taken for classes are amounts, it starts again and scores them as such.
    """
    rankings = _rankings_to_make(plans)
    finished = _run_pass(plans, rankings, progress)
    new_amounts = _labels_that_are_amounts(finished) - plans.wanted.amounts
    if new_amounts:
        wanted = plans.wanted._replace(amounts=plans.wanted.amounts | new_amounts)
        return _score_all_models(Plans(plans.request, plans.sources, wanted), progress)
    return _card_of(plans.request, rankings, finished)


def _run_pass(plans: Plans, rankings: list[_Ranking], progress: Progress) -> list[_FinishedModel]:
    """Scores all the models in step. On the way, it gives each ranking the rows that its intervals need."""
    ranking_of = {number: ranking for ranking in rankings for number in ranking.models}
    runs = InStep(plans, lambda number, plan: _run_options_for(plan, ranking_of[number], number, progress))
    for number, block, rows in runs.blocks():
        ranking = ranking_of[number]
        if ranking.intervals and isinstance(rows, Rows):
            ranking.intervals.add(ranking.models.index(number), block.plan, rows)
    # Finishing an AUC is a sort, which several threads can do at once.
    return list(ordered_map(partial(_finish_model, positive=plans.request.options.positive), runs.evaluations()))


def _card_of(request: Request, rankings: list[_Ranking], finished: list[_FinishedModel]) -> Scorecard:
    """Returns the scorecard, with the models ranked.

    If they all have the same labels, it adds the best constant prediction. A lone classifier gets its confusion matrix.
    """
    ranked = [model for ranking in rankings for model in _ranked(ranking, finished)]
    first = finished[0]
    has_one_target = len({model.labels for model in ranked}) == 1
    is_one_classifier = len(finished) == 1 and task_of(first.plan) is not TaskKind.REGRESSION
    card = Scorecard(ranked, _diagnostics_and_notes(request, finished), request.options.by, task_of(first.plan))
    if has_one_target:
        constant = constant_scores(first.plan, first.totals, first.evaluation.tally[Sample], first.scope)
        card = card._replace(labels_are=what_the_labels_are(first.plan, first.totals), constant=constant)
    if is_one_classifier:
        card = card._replace(confusion=confusion_table(first.plan, first.totals.confusion.confusion))
    return card


def _diagnostics_and_notes(request: Request, finished: list[_FinishedModel]) -> list[Diagnostic]:
    """Returns every model's diagnostics, and then the scorecard's own notes, each of those once."""
    diagnostics = [diagnostic for model in finished for diagnostic in model.evaluation.result.diagnostics]
    for model in finished:
        notes = notes_on(request, model.plan, model.totals, model.scope)
        diagnostics += [note for note in notes if note not in diagnostics]
    return diagnostics


def _labels_that_are_amounts(finished: list[_FinishedModel]) -> set[tuple[int, ...]]:
    """Returns the positions of the label columns that were taken for classes, but turned out to hold amounts.

    The choice was made from the first rows. A column of counts may start with 0, 1, 0, 2, which looks like classes.
    """
    label_columns = set()
    for model in finished:
        chosen = model.plan.binding.chosen  # the columns that were read; None for arrays
        if chosen is None or task_of(model.plan) is not TaskKind.CLASSES:
            continue
        if chosen.classes.vocabulary:  # names are never amounts
            continue
        cells = model.totals.confusion.confusion.cells
        rows_by_pair = {(float(label), float(predicted)): rows for (label, predicted), rows in cells.items()}
        if are_amounts(rows_by_pair):
            label_columns.add(chosen.labels)
    return label_columns


def _rankings_to_make(plans: Plans) -> list[_Ranking]:
    """Groups the models that can be ranked against each other: those with the same labels and the same task."""
    first_plans = first_plans_of(plans)
    groups: dict[tuple[str, TaskKind], list[int]] = {}
    for number, plan in enumerate(first_plans):
        groups.setdefault((plan.binding.model.labels, task_of(plan)), []).append(number)
    rankings, of_predicted_classes = [], []  # models that predict only a class are listed last
    for (_, task), models in groups.items():
        intervals = PairedIntervals([first_plans[number] for number in models]) if len(models) > 1 else None
        if task is TaskKind.CLASSES:
            of_predicted_classes.append(_Ranking(models, intervals))
        else:
            rankings.append(_Ranking(models, intervals))
    return rankings + of_predicted_classes


def _run_options_for(plan: Plan, ranking: _Ranking, model: int, progress: Progress) -> RunOptions:
    """Returns what the pass must gather for one model. Only the first reports progress, and samples the labels."""
    statistics: list[type[Statistic]] = [CardTotals]
    if plan.options.by:
        statistics.append(CardTotalsByGroup)
    if model == 0 and task_of(plan) is TaskKind.REGRESSION:
        statistics.append(Sample)  # for the labels' median, which is the best constant for MAE
    return RunOptions(
        Detail.ROWS if plan.options.by else Detail.NUMBER,
        progress=progress if model == 0 else None,
        statistics=statistics,
        per_block=losses_of if ranking.intervals else None,
    )


@np.errstate(all="ignore")
def _finish_model(evaluation: Evaluation, positive: str | None) -> _FinishedModel:
    """Turns one model's totals into its scores. `positive` is the class that --positive names for F1."""
    plan = evaluation.plan
    if task_of(plan) is TaskKind.CLASSES:  # these need only the confusion matrix, which the run gathered for accuracy
        totals = CardTotals(confusion=evaluation.tally[ConfusionTotals])
    else:
        totals = evaluation.tally[CardTotals]
    has_f1 = task_of(plan) is not TaskKind.REGRESSION
    scope = f1_scope(plan, totals.confusion, positive) if has_f1 else None
    return _FinishedModel(evaluation, totals, scope, scores_of(plan, evaluation.result.number, totals, scope))


def _ranked(ranking: _Ranking, finished: list[_FinishedModel]) -> list[ScoredModel]:
    """Returns the lines of one ranking, with the best model first. The other lines say how far behind they are."""
    rivals = [finished[number] for number in ranking.models]
    best, *others = sorted(range(len(rivals)), key=lambda index: rivals[index].loss)
    ranked = [_scored_model(rivals[best])]
    for index in others:
        assert ranking.intervals is not None
        ranked.append(_runner_up(rivals[index], rivals[best], ranking.intervals.half_width(index, best)))
    return ranked


def _runner_up(model: _FinishedModel, best: _FinishedModel, half_width: float | None) -> ScoredModel:
    """Returns a model's line, with its score minus the best model's score, and whether that makes it worse."""
    extra_loss = model.loss - best.loss
    difference = -extra_loss if model.is_ranked_by_accuracy else extra_loss
    return _scored_model(model)._replace(
        difference=difference + 0.0,  # turns -0.0 into 0.0
        interval=interval_around(difference, half_width),
        verdict=verdict_of(interval_around(extra_loss, half_width)),
    )


def _scored_model(model: _FinishedModel) -> ScoredModel:
    """Returns a model's line of the scorecard."""
    names, rows = model.plan.binding.model, model.evaluation.result.rows_counted
    return ScoredModel(names.name, names.labels, rows, model.scores, groups=_group_scores(model))


def _group_scores(model: _FinishedModel) -> list[GroupScores]:
    """Returns all the scores of each group under --by. `group.value` is the main score, and totals give the rest."""
    groups = model.evaluation.result.groups
    if not groups:
        return []
    totals_by_name = model.evaluation.tally[CardTotalsByGroup].groups
    scores = []
    for group in groups[:]:  # `Groups` builds a slice in one go, which is quicker than one group at a time
        totals = totals_by_name.get(group.name, CardTotals())  # a group has none if no row of it counts
        assert isinstance(totals, CardTotals)
        scores.append(GroupScores(group.name, group.rows, scores_of(model.plan, group.value, totals, model.scope)))
    return scores
