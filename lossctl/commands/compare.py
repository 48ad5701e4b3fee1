"""`compare`: the same logits under each activation and loss."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from lossctl.commands.score import evaluate, run
from lossctl.core.diagnostics import LossError
from lossctl.core.result import Result
from lossctl.engine.stream import Detail, RunOptions
from lossctl.losses.pairings import COMPARE, COMPARE_ONE_LOGIT, DIFFERENCE, PAIRINGS, Pairing
from lossctl.read.source import Sources
from lossctl.request import Request


class Outcome(NamedTuple):
    pairing: Pairing
    value: float | None
    gradient: float | None  # the mean length of a row's gradient for the logits
    ruled_out: str | None


class Comparison(NamedTuple):
    result: Result
    outcomes: list[Outcome]


def compare(operands: tuple[Any, ...], options: Mapping[str, Any], run_options: RunOptions) -> Comparison:
    run_options = run_options._replace(detail=Detail.SUMMARY)
    with Sources(keep_pipes=True) as sources:
        request = Request(COMPARE, operands, options)
        try:
            result = evaluate(request, run_options, sources)
            if any(found.fixes for found in result.diagnostics):
                result = run(request, run_options, sources)
        except LossError as error:
            if error.cause.code in ("one-class", "flat-scores") or _is_binary_text(error):
                takes = {option.name for option in COMPARE_ONE_LOGIT.all_options()}
                given = {name: value for name, value in options.items() if name in takes}
                request = Request(COMPARE_ONE_LOGIT, operands, {**given, "squeeze": True})
            result = run(request, run_options, sources)
    return Comparison(result, _outcomes(result))


def _is_binary_text(error: LossError) -> bool:
    return error.cause.code == "text-labels" and len(error.shapes["predictions"]) < 2


def _outcomes(result: Result) -> list[Outcome]:
    scores, rows, obstacle = result.scores, result.rows_counted, None
    if result.job.fit.axis is None:
        obstacle = "one logit a row"
    elif scores.get("several"):
        obstacle = f"several true labels in {round(scores['several'] * rows):,} of {rows:,} rows"
    elif scores.get("none"):
        obstacle = f"no true label in {round(scores['none'] * rows):,} of {rows:,} rows"
    outcomes = []
    for pairing in (*PAIRINGS, DIFFERENCE):
        if obstacle and pairing.activation == "softmax":
            outcomes.append(Outcome(pairing, None, None, obstacle))
        elif f"{pairing} loss" in scores and not (obstacle and pairing is DIFFERENCE):
            outcomes.append(Outcome(pairing, scores[f"{pairing} loss"], scores[f"{pairing} slope"], None))
    return outcomes
