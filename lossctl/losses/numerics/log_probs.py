"""Predictions on any scale as log-probabilities, with the way back for gradients."""

import math
from collections.abc import Callable

from lossctl.core.arrays import Array, np
from lossctl.core.roles import Scale
from lossctl.losses.numerics.activations import (
    apply_temperature,
    log_softmax,
    log_softmax_at,
    one_hot,
    pick,
    row_dots,
    row_sums,
    softmax,
)
from lossctl.losses.terms import Steps


class LogProbs:
    """The log-probabilities of a (rows, classes) block. Logs of the whole block are taken only when asked for."""

    def __init__(
        self, x: Array, scale: Scale, temperature: float = 1, clip: float = 0, normalize: bool = False
    ) -> None:
        self._x, self._scale, self._temperature, self._clip = x, scale, temperature, clip
        self._row_sums = x.sum(axis=1, keepdims=True, dtype=np.float64) if normalize else None
        # These are cached by hand: before Python 3.12, cached_property makes all threads share one lock.
        self._logs: Array | None = None
        self._clipped_logs: Array | None = None
        self.classes = x.shape[1]
        # The predictions on their own scale, after any temperature or normalisation.
        self.scores = apply_temperature(x, temperature) if self._row_sums is None else x / self._row_sums

    @property
    def _unclipped(self) -> Array:
        if self._logs is None:
            self._logs = log_softmax(self.scores) if self._scale is Scale.LOGITS else self._log_of(self.scores)
        return self._logs

    @property
    def values(self) -> Array:
        """The log-probability of every class, after any clipping."""
        if self._clipped_logs is None:
            self._clipped_logs = self._clipped(self._unclipped)
        return self._clipped_logs

    def _log_of(self, scores: Array) -> Array:
        """Turns probabilities or log-probabilities into log-probabilities, each on its own."""
        if self._scale is Scale.LOG_PROBS:
            return np.asarray(scores, np.float64)
        if self._clip:  # rounding may have left a probability just below 0
            scores = np.maximum(scores, 0)
        return np.log(scores, dtype=np.float64)

    def _clipped(self, logs: Array) -> Array:
        """Holds the probabilities behind these logs within [clip, 1 - clip]."""
        return np.clip(logs, math.log(self._clip), math.log1p(-self._clip)) if self._clip else logs

    def at_labels(self, labels: Array) -> tuple[Array, Callable[[], Array]]:
        """Gives log p at each row's label, and a function for the gradient of its negative."""
        if self._scale is Scale.LOGITS and not self._clip:  # the usual case, which takes just one log a row
            picked, grad = log_softmax_at(self.scores, labels)
            return picked, lambda: apply_temperature(grad(), self._temperature)
        if self._scale is Scale.LOGITS:
            picked = pick(self.values, labels)
        else:
            picked = self._clipped(self._log_of(pick(self.scores, labels)))
        return picked, lambda: self.grad(one_hot(labels, self.scores))

    def times(self, target: Array) -> Array:
        """Gives target · log p for each class."""
        if self._scale is Scale.LOGITS:  # as in PyTorch, 0 times a logit of -inf is NaN, which a check reports
            return target * self.values
        return target * np.where(target == 0, 0, self.values)  # 0 log 0 is 0

    def dot(self, target: Array) -> Array:
        """Gives Σ target · log p for each row."""
        return row_dots(target, self.values) if self._scale is Scale.LOGITS else row_sums(self.times(target))

    def grad(self, target: Array) -> Array:
        """Gives the gradient of -Σ target · log p, for the predictions as they were given."""
        if self._clip:  # a clipped probability passes no gradient on
            target = target * (self.values == self._unclipped)
        if self._scale is Scale.LOG_PROBS:
            return -target
        total = target.sum(axis=1, keepdims=True)
        if self._scale is Scale.LOGITS:
            # This is p · total - target, without the p - 1 that rounds to 0 on a confident row.
            gradient = target * np.expm1(self._unclipped) + np.exp(self._unclipped) * (total - target)
            return apply_temperature(gradient, self._temperature)
        gradient = np.where(target == 0, 0, -target / self.scores)
        if self._row_sums is None:
            return gradient
        return (gradient + total) / self._row_sums  # back through the division by the row's sum

    def steps(self) -> Steps:
        """Gives the steps from the predictions to log p, for the table."""
        shown: Steps = {self._scale.value: self._x}
        if self._row_sums is not None:
            shown["normalize"] = self.scores
        if self._temperature != 1:
            shown[f"÷ {self._temperature:g}"] = self.scores
        if self._scale is Scale.LOGITS:
            shown["softmax"] = softmax(self.scores)
        if self._scale is not Scale.LOG_PROBS:
            shown["log"] = self._unclipped
        if self._clip:
            shown["clip"] = self.values
        return shown
