"""The one pass over the data."""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import IO, NamedTuple

import numpy as np

from lossctl.checks.evidence import Evidence
from lossctl.checks.order import judge, stages_for
from lossctl.commands.prepare import confirm
from lossctl.core.diagnostics import Findings
from lossctl.core.result import Result
from lossctl.core.threads import ordered_map
from lossctl.engine import blocks
from lossctl.engine.breakdown import Breakdown, default_rows
from lossctl.engine.outputs import KeptColumns, Output
from lossctl.engine.plan import Block, Job
from lossctl.engine.tiles import is_open_ended
from lossctl.losses.record import Terms

_KEPT_VALUES = 1 << 16


class Detail(IntEnum):
    NUMBER = 0
    ROWS = 1  # the steps of some rows
    SUMMARY = 2  # and figures that give the loss a scale


class RunOptions(NamedTuple):
    detail: Detail = Detail.NUMBER
    notes: bool = False  # they will be shown, even with no rows
    arrays_in_memory: bool = False
    npy_file: IO[bytes] | None = None  # where the array result will end up
    progress: Callable[[int, float | None], None] | None = None  # takes the rows done, and their share if known


class Sweep:
    def __init__(self, job: Job, run_options: RunOptions) -> None:
        self.job, self.run_options = job, run_options
        request, loss = job.request, job.loss
        self.watchers = list(dict.fromkeys(check.watch for stage in stages_for(job) for check in stage if check.watch))
        unreduced = loss.is_filter or request["reduction"] == "none"
        output = partial(Output, job, in_memory=run_options.arrays_in_memory)
        self.grad = output(wide=True, npy_file=run_options.npy_file) if request["grad"] else None
        self.values = (
            output(loss.is_filter, npy_file=None if self.grad else run_options.npy_file) if unreduced else None
        )
        # A mean's denominator is usually the number of terms. If it turns out so, the gradient needs no second pass.
        usual = request["reduction"] == "mean" and not is_open_ended(job.positions)
        self.likely_divisor = max(math.prod(job.positions), 1) if usual else 1
        self.kept = KeptColumns(_KEPT_VALUES // max(job.fit.width, 1)) if "kept" in job.inputs.asides else None
        summary = run_options.detail >= Detail.SUMMARY and loss.reduction is not None
        self.breakdown = Breakdown(job, summary) if run_options.detail else None
        self.finishers: dict[str, Callable[[float], float]] = {}

    def run(self, findings: Findings) -> Result:
        evidence = Evidence()
        rows = None if is_open_ended(self.job.positions) else math.prod(self.job.row_shape)
        for found, block, terms in ordered_map(self._work, blocks.tasks(self.job)):
            evidence.merge(found)
            if self.breakdown and terms:
                self.breakdown.add(block, terms)
            if self.kept:
                self.kept.write(block.asides["kept"])
            if self.run_options.progress:
                done = block.first + block.size
                self.run_options.progress(
                    done, (done - 1 + (block.offset + 1) / self.job.fit.width) / rows if rows else None
                )
        job = confirm(self.job, findings)
        judge(job, evidence, findings)
        return self._result(job, evidence)

    def _work(self, task: blocks.Task) -> tuple[Evidence, Block, Terms | None]:
        job, evidence = self.job, Evidence()
        with np.errstate(all="ignore"):
            block = blocks.build(job, task, evidence)
            terms = job.score(block) if len(block.pred) else None
            if terms:
                self._count(block, terms, evidence)
                for watch in self.watchers:
                    watch(job, block, terms, evidence)
            if self.values:
                nothing = block.pred if job.fit.axis is None else np.empty(0)
                self.values.write(block, terms.loss if terms else nothing, np.nan)
            if self.grad:
                self.grad.write(block, terms.grad() * (1 / self.likely_divisor) if terms else block.pred, 0)
        if self.breakdown and terms:
            return evidence, block, Terms(terms.loss, terms.loss.copy, dict, terms.weight)
        return evidence, block._replace(arrays={}), None

    def _count(self, block: Block, terms: Terms, evidence: Evidence) -> None:
        loss, weight = terms.loss, terms.weight
        evidence.add("loss", float(loss.sum()))
        evidence.add("denominator", loss.size if weight is None else float(weight.sum()) * (loss.size // weight.size))
        evidence.add("weighted", weight is not None)
        evidence.add("rows", 0 if block.offset else len(block.pred))
        evidence.add("terms", loss.size)
        evidence.add("values", block.pred.size)
        if self.run_options.detail >= Detail.SUMMARY:
            for name, score in terms.scores().items():
                values = np.asarray(score.values)
                total = np.count_nonzero(values) if values.dtype == bool else values.sum()
                evidence.add(f"score {name}", total * (loss.size / values.size))
                self.finishers[name] = score.finish

    def _result(self, job: Job, evidence: Evidence) -> Result:
        request, fit = job.request, job.fit
        result = Result(job)
        result.rows_counted, result.rows_ignored = int(evidence["rows"]), int(evidence["ignored"])
        divisor = 1.0
        if request["reduction"]:
            denominator = _denominator(job, evidence)
            result.sum = evidence["loss"] + 0.0
            result.denominator = int(denominator) if float(denominator).is_integer() else denominator
            divisor = denominator if request["reduction"].endswith("mean") else 1.0
            result.number = float(np.divide(result.sum, divisor))
        for output in filter(None, (self.values, self.grad)):
            output.close(job)
        if self.grad:
            pred = job.operands["pred"]
            self.grad.reshape(fit.read_as["pred"] if pred.from_table else pred.shape, fit.aligned["pred"])
            self.grad.divide(divisor / self.likely_divisor)
        result.values, result.gradient, result.kept = self.values, self.grad, self.kept
        for name, finish in self.finishers.items():
            mean = evidence[f"score {name}"] / evidence["terms"]
            result.scores[name] = float(finish(mean)) * (job.unit if name == "uniform guess" else 1)
        if self.breakdown:
            self._add_breakdown(result, self.breakdown, divisor)
        return result

    def _add_breakdown(self, result: Result, breakdown: Breakdown, divisor: float) -> None:
        request, rows = self.job.request, breakdown.rows
        if request["rows"] is None and not request["worst"] and result.rows_counted > len(rows):
            rows = rows[: default_rows(self.job)]  # one more is shown only where it is the last
        for row in rows if request["grad"] else ():
            row.steps["gradient"] = np.divide(row.steps["gradient"], divisor).tolist()
        result.rows = rows
        result.groups = breakdown.groups(result.sum or 0) if request["by"] else None
        result.histogram = breakdown.histogram() if result.rows_counted > len(rows) else []


def _denominator(job: Job, evidence: Evidence) -> float:
    fit, denominator = job.fit, float(evidence["denominator"])
    own = fit.read_as["pred"]
    if job.request["reduction"] == "batchmean":  # the first axis of the predictions as given
        return denominator * math.prod(own[:1]) / max(math.prod(fit.shape), 1)
    if fit.stretched and "weight" in job.operands and evidence["weighted"] and "sample_weight" not in job.operands:
        return denominator * math.prod(own) / math.prod(fit.shape)  # PyTorch sums the weights before it broadcasts
    return denominator
