"""--expect: whether the loss is the user's number and, if not, which convention or mistake gives that."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.diagnostics import Change, Diagnostic, Fix, LossError, failure
from lossctl.core.result import Result
from lossctl.core.words import plain, quoted
from lossctl.losses.numerics.activations import sigmoid, softmax
from lossctl.read.source import Sources
from lossctl.request import Request

_EPS32, _EPS64 = float(np.finfo(np.float32).eps), float(np.finfo(np.float64).eps)


class Reading(NamedTuple):
    """Another way to get a number from the same data. Without `derive`, `distort` or `as_column`, it is a command."""

    text: str
    change: Change | None = None
    derive: Callable[[Result], float] | None = None
    distort: Callable[[Array], Array] | None = None
    as_column: bool = False


def _flags(text: str, command: str | None = None, **options: Any) -> Reading:
    return Reading(text, Change(options, command))


class Expectation:
    def __init__(self, request: Request, sources: Sources, rerun: Callable[[Request], Result]) -> None:
        self.request, self.sources, self.rerun = request, sources, rerun
        try:
            typed = Decimal(request["expect"].strip())
            self.value = float(typed)
        except (InvalidOperation, ValueError):
            self.value = math.nan
        if math.isnan(self.value):
            raise failure("usage", f"--expect takes a number, not {quoted(request['expect'])}")
        exponent = typed.as_tuple().exponent
        last_digit = 10.0**exponent if isinstance(exponent, int) and exponent < 0 else 0
        self.slack = max(last_digit / 2 * (1 + 1e-9), 1e-6 * max(abs(self.value), 0 if last_digit else 1))
        if request["tolerance"] is not None:
            self.slack = request["tolerance"] * abs(self.value)

    def matches(self, value: float | None) -> bool:
        if value is None or math.isinf(self.value):
            return value == self.value
        return abs(value - self.value) <= self.slack

    def verify(self, result: Result) -> None:
        if self.matches(result.number):
            return
        message = f"the loss is {result.number:.8g}, not {self.request['expect']}"
        fixes = self._matching(result) if self.sources.rereadable() else None
        if fixes is None:
            message += "; other conventions are tried only on inputs under 256 MB"
        elif not fixes:
            message += ", and no convention or mistake that lossctl knows gives that number"
        error = LossError(*result.diagnostics, Diagnostic("unexpected-value", message, tuple(fixes or ())))
        error.shapes = result.shapes
        raise error

    def explain(self, error: LossError) -> None:
        """After a failed check, says so if the expected number is what that very mistake gives."""
        if not error.cause.forceable or not self.sources.rereadable():
            return
        if self.matches(self._value(_flags("", force=True), None)):
            text = f"{self.request['expect']} is what PyTorch gives with this mistake"
            found = Fix(text, Change({"force": True}))
            error.diagnostics[error.diagnostics.index(error.cause)] = error.cause._replace(
                fixes=(found, *error.cause.fixes)
            )

    def _matching(self, result: Result) -> list[Fix]:
        fixes = []
        for reading in readings(result):
            if self.matches(value := self._value(reading, result)):
                is_command = not (reading.derive or reading.distort or reading.as_column)
                fixes.append(Fix(reading.text, self._change(reading)) if is_command else Fix(reading.text, value=value))
        return fixes

    def _change(self, reading: Reading) -> Change:
        change = reading.change or Change({})
        return change._replace(options={"force": self.request["force"], **change.options})

    def _value(self, reading: Reading, result: Result | None) -> float | None:
        try:
            if reading.change or result is None:
                request = self.request.changed(self._change(reading))
                request.distort, request.as_column = reading.distort, reading.as_column
                result = self.rerun(request)
            return reading.derive(result) if reading.derive else result.number
        except (LossError, ArithmeticError, ValueError):
            return None


def readings(result: Result) -> Iterator[Reading]:
    yield from _reductions(result)
    yield from _activations(result)
    yield from _shapes(result)
    yield from _labels(result)
    if result.job.holds == "probs":
        yield from _clippings(result)


def _reductions(result: Result) -> Iterator[Reading]:
    job, total = result.job, result.sum or 0.0
    request = job.request
    for reduction in request.options["reduction"].choices:
        if reduction not in ("none", request["reduction"]):
            yield _flags(f"the {reduction} in place of the {request['reduction']}", reduction=reduction)
    if job.loss.in_nats:
        yield (
            _flags("natural logarithms", bits=None) if request["bits"] else _flags("logarithms in base 2", bits=True)
        )
    if job.loss.name == "mse":
        yield Reading("RMSE, the root of the mean squared error", derive=lambda found: math.sqrt(found.number or 0))
        yield Reading("half the squared error, as in optax's l2_loss", derive=lambda found: (found.number or 0) / 2)
    every = math.prod(job.positions)
    counted = result.rows_counted * (job.fit.width if job.fit.axis is None else 1)
    if every != result.denominator:
        yield Reading(
            f"the sum divided by all {every:,} places, as Keras does, not by {plain(result.denominator or 0)}",
            derive=lambda _: total / every,
        )
    if counted not in (every, result.denominator):
        yield Reading(
            f"the weighted sum divided by the {counted:,} counted places, as Keras does",
            derive=lambda _: total / counted,
        )
    if job.fit.axis is None and job.fit.width > 1 and request["reduction"] != "batchmean":
        yield Reading("the sum of each row, averaged over the rows", derive=lambda found: total / found.rows_counted)
        yield Reading(
            "the mean of each row, summed over the rows, as Keras's sum is",
            derive=lambda _: total / job.fit.width,
        )


def _activations(result: Result) -> Iterator[Reading]:
    job, forced = result.job, Change({"force": True})
    by_class = job.loss.axis == "class"
    if job.holds == "logits":
        yield Reading(
            f"{'softmax' if by_class else 'sigmoid'} applied twice",
            forced,
            distort=softmax if by_class else sigmoid,
        )
        if by_class:
            yield Reading("a sigmoid before the softmax", forced, distort=sigmoid)
            yield _flags("nll on the raw logits", "nll", force=True)
    elif job.holds == "probs" and by_class:
        yield _flags(
            "softmax applied twice: the probabilities taken for logits",
            from_="logits",
            clip=None,
            normalize=None,
        )
        yield _flags("nll on the probabilities, with no log", "nll", force=True)
    elif job.holds == "probs":
        yield _flags("sigmoid applied twice: the probabilities taken for logits", "bce-logits", force=True)


def _shapes(result: Result) -> Iterator[Reading]:
    job, fit = result.job, result.job.fit
    if job.loss.axis == "class":
        for axis in set(range(len(fit.shape))) - {fit.axis}:
            yield _flags(f"the classes read from axis {axis}", class_axis=axis, force=True)
    if job.loss.broadcasts == "freely" and job.request["squeeze"]:
        yield _flags("broadcasting the shapes as they are", squeeze=None, force=True)
    elif job.loss.broadcasts == "freely" and len(fit.shape) == 1:
        size = fit.shape[0]
        yield Reading(
            f"broadcasting ({size}, 1) against ({size},), so that every pair is scored",
            Change({"force": True}),
            as_column=True,
        )
    if len(job.loss.inputs) == 2 and not fit.indexed:
        text, pred, labels = (
            "the operands swapped, as Keras and scikit-learn order them",
            job.operands["pred"],
            job.operands["labels"],
        )
        if len(job.request.operands) == 2:
            yield Reading(text, Change({"force": True}, swap=True))
        else:
            yield _flags(text, pred=labels.selector, label=pred.selector, force=True)


def _labels(result: Result) -> Iterator[Reading]:
    job, classes = result.job, result.job.inputs.classes
    if job.fit.indexed and classes.matched:
        orders = [sorted(classes.names), [name for _, name in sorted(zip(classes.numbers, classes.names))]]
        for order in dict.fromkeys(map(tuple, orders)):
            if order and list(order) != list(classes.names):
                names = ",".join(f'"{name}"' if "," in name else name for name in order)
                yield _flags("the columns taken for the classes in sorted order, as scikit-learn does", classes=names)
    if pair := job.loss.label_pair:
        labels = job.operands["labels"]
        values = (
            labels.vocabulary.names
            if labels.vocabulary
            else map(plain, {pair[0], *np.unique(labels.sample)[:2].tolist()})
        )
        for value in values:
            if value != (job.request["positive"] or "1"):
                yield _flags(f"{quoted(value)} as the positive class", positive=value)


def _clippings(result: Result) -> Iterator[Reading]:
    by_class = result.job.loss.axis == "class"
    yield _flags("scikit-learn's clipping of float64 probabilities", clip=_EPS64)
    yield _flags("scikit-learn's clipping of float32 probabilities", clip=_EPS32)
    yield _flags("Keras's clipping", clip=1e-7)
    yield _flags("XGBoost's clipping", clip=1e-16)
    yield _flags("LightGBM's clipping", clip=1e-15)
    if by_class:
        yield _flags("Keras's rescaling of each row to sum to 1", normalize=True, clip=1e-7)
    else:  # in float32, 1 - 1e-7 rounds to 1 - 1.19e-7
        yield Reading(
            "Keras's clipping, in float32",
            Change({"clip": None}),
            distort=lambda p: np.clip(p, 1e-7, 1 - _EPS32),
        )
