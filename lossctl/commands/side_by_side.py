"""Puts several models' values of one loss on a scorecard, which gives each its line."""

from collections.abc import Sequence

from lossctl.core.scorecard import GroupScores, Scorecard, ScoredModel
from lossctl.pipeline.evaluate import Evaluation


def side_by_side(evaluations: Sequence[Evaluation]) -> Scorecard:
    """Returns several models' results for one loss as a scorecard, with a line for each in the table's order."""
    models = []
    for evaluation in evaluations:
        result, loss, model = evaluation.result, evaluation.plan.loss.name, evaluation.plan.binding.model
        groups = result.groups[:] if result.groups else []  # a slice of the groups is a list of them
        by_group = [GroupScores(group.name, group.rows, {loss: group.value}) for group in groups]
        scores = {loss: result.number}
        models.append(ScoredModel(model.name, model.labels, result.rows_counted, scores, groups=by_group))
    diagnostics = [diagnostic for evaluation in evaluations for diagnostic in evaluation.result.diagnostics]
    return Scorecard(models, diagnostics, evaluations[0].plan.options.by)
