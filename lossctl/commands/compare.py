"""`compare`: the same logits under each activation and loss."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from lossctl.commands.score import score
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.errors import LossError
from lossctl.core.options import Options
from lossctl.core.result import Result
from lossctl.core.roles import Role
from lossctl.engine.gather import Detail, RunOptions
from lossctl.engine.statistic import ScoredBlock, Statistic
from lossctl.losses.numerics.activations import one_hot
from lossctl.losses.pairings import (
    COMPARE,
    COMPARE_ONE_LOGIT,
    DIFFERENCE,
    PAIRINGS,
    SOFTMAX_CE,
    SOFTMAX_MSE,
    Pairing,
    losses_and_gradients,
)
from lossctl.pipeline.evaluate import Evaluation, evaluate
from lossctl.read.source import Sources
from lossctl.request import Request

_SUM_SLACK = 0.01  # soft labels that were rounded still count as one true label


class PairingResult(NamedTuple):
    """What one activation and loss give, or why they do not suit these labels."""

    pairing: Pairing
    value: float | None
    gradient: float | None  # the mean length of a row's gradient for the logits
    ruled_out: str | None = None


class Comparison(NamedTuple):
    result: Result
    outcomes: list[PairingResult]


class _PairingTotals(Statistic):
    """Sums each row's loss and the length of its gradient, and counts the rows that rule out a softmax."""

    losses: Array | float = 0.0  # for each of the pairings that the width allows
    gradients: Array | float = 0.0
    rows_with_several: int = 0
    rows_with_none: int = 0

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Scores a block of logits under every pairing, and counts its rows that have no or several true labels."""
        x, y = scored.block.pred, scored.block.labels
        target = one_hot(y, x) if scored.plan.fit.labels_are_indices else y
        by_pairing = losses_and_gradients(x, target).values()
        true_labels = target.sum(axis=1)  # how many each row has
        return cls(
            losses=np.array([loss.reshape(len(x), -1).mean(axis=1).sum() for loss, _ in by_pairing]),
            gradients=np.array([np.linalg.norm(gradient, axis=1).sum() for _, gradient in by_pairing]),
            rows_with_several=int(np.count_nonzero(true_labels > 1 + _SUM_SLACK)),
            rows_with_none=int(np.count_nonzero(true_labels < 1 - _SUM_SLACK)),
        )


def compare(operands: tuple[object, ...], given: Mapping[str, object], run: RunOptions) -> Comparison:
    """Scores the logits under every pairing of an activation with a loss, such as softmax with cross-entropy."""
    run = run._replace(detail=Detail.ROWS, statistics=[_PairingTotals])
    with Sources(keep_pipes=True) as sources:
        evaluation = _score_logits(operands, given, run, sources)
    return Comparison(evaluation.result, _pairing_results(evaluation))


def _score_logits(
    operands: tuple[object, ...], given: Mapping[str, object], run: RunOptions, sources: Sources
) -> Evaluation:
    """Scores the operands as one logit for each class or, if their shape rules that out, as one logit for each row.

    `score` is `evaluate` followed by a rerun for each fix. The first try uses `evaluate`, so that no time goes into
    fixing an error that only calls for the second reading.
    """
    request = Request.of(COMPARE, operands, given)
    try:
        evaluation = evaluate(request, run, sources)
    except LossError as error:
        if _has_one_logit_a_row(error):
            return score(_one_logit_request(operands, given), run, sources)
        return score(request, run, sources)  # it raises the same error, with its fixes
    has_fixes = any(diagnostic.fixes for diagnostic in evaluation.result.diagnostics)
    return score(request, run, sources) if has_fixes else evaluation


def _one_logit_request(operands: tuple[object, ...], given: Mapping[str, object]) -> Request:
    """Returns the request for one logit a row, as (N,) or (N, 1). It drops the options that need a class axis."""
    takes = {option.name for option in COMPARE_ONE_LOGIT.all_options()}
    kept = {name: value for name, value in given.items() if name in takes}
    return Request.of(COMPARE_ONE_LOGIT, operands, {**kept, Options.squeeze.name: True})


def _has_one_logit_a_row(error: LossError) -> bool:
    """Tells whether this error means that the predictions have one logit for each row, and not for each class."""
    if error.cause.code is Code.TEXT_LABELS:  # labels such as yes and no fail before the shapes are checked
        return len(error.shapes.get(Role.PRED.key, ())) < 2
    return error.cause.code in (Code.ONE_CLASS, Code.FLAT_SCORES)


def _pairing_results(evaluation: Evaluation) -> list[PairingResult]:
    """Returns each pairing's mean loss and gradient, or the reason why it is ruled out."""
    totals, rows = evaluation.tally[_PairingTotals], evaluation.result.rows_counted
    if not rows:
        return []
    obstacle = _why_not_softmax(evaluation)
    # The totals are in the order of PAIRINGS. They lack the last, DIFFERENCE, unless there are two logits.
    pairing_totals = zip(PAIRINGS, np.atleast_1d(totals.losses), np.atleast_1d(totals.gradients))
    outcomes = []
    for pairing, loss, gradient in pairing_totals:
        if obstacle and pairing is DIFFERENCE:  # it only restates the softmax of two logits, so it goes unmentioned
            continue
        if obstacle and pairing in (SOFTMAX_CE, SOFTMAX_MSE):
            outcomes.append(PairingResult(pairing, value=None, gradient=None, ruled_out=obstacle))
        else:
            outcomes.append(PairingResult(pairing, float(loss / rows), float(gradient / rows)))
    return outcomes


def _why_not_softmax(evaluation: Evaluation) -> str | None:
    """Says why a softmax does not suit these operands, if it does not."""
    totals, rows = evaluation.tally[_PairingTotals], evaluation.result.rows_counted
    has_one_logit_a_row = evaluation.plan.fit.is_elementwise  # so there is no class axis
    if has_one_logit_a_row:
        return "there is only one logit per row"
    if totals.rows_with_several:
        return f"there are several true labels in {totals.rows_with_several:,} of {rows:,} rows"
    if totals.rows_with_none:
        return f"there is no true label in {totals.rows_with_none:,} of {rows:,} rows"
    return None
