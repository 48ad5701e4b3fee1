"""Puts several models' values of one loss on a scorecard, which gives each its line."""

from collections.abc import Sequence

from lossctl.core.scorecard import GroupScores, Scorecard, ScoredModel
from lossctl.pipeline.evaluate import Evaluation


def side_by_side(evaluations: Sequence[Evaluation]) -> Scorecard:
    """Returns several models' results for one loss as a scorecard, with a line for each in the table's order."""
    models = list(map(_scored_model, evaluations))
    diagnostics = [diagnostic for evaluation in evaluations for diagnostic in evaluation.result.diagnostics]
    return Scorecard(models, diagnostics, evaluations[0].plan.options.by)


def _scored_model(evaluation: Evaluation) -> ScoredModel:
    """Returns one model's line, with its loss as its only score."""
    result, plan = evaluation.result, evaluation.plan
    groups = result.groups[:] if result.groups else []  # `Groups` builds a slice quicker than one group at a time
    by_group = [GroupScores(group.name, group.rows, {plan.loss.name: group.value}) for group in groups]
    model = plan.binding.model
    return ScoredModel(model.name, model.labels, result.rows_counted, {plan.loss.name: result.number}, groups=by_group)
