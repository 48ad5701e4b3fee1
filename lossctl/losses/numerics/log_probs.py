"""Predictions on any scale as log-probabilities, with the way back for gradients."""

import math
from collections.abc import Callable

from lossctl.core.arrays import Array, np
from lossctl.core.roles import Scale
from lossctl.losses.numerics.activations import (
    apply_temperature,
    at_least,
    log_softmax,
    log_softmax_at,
    one_hot,
    pick,
    row_dots,
    row_sums,
    softmax,
)
from lossctl.losses.numerics.tabulated import exp
from lossctl.losses.terms import Steps


class LogProbs:
    """log p for a block of rows. The whole block's logs are taken only when something asks for them."""

    def __init__(
        self, x: Array, scale: Scale, temperature: float = 1, clip: float = 0, normalize: bool = False
    ) -> None:
        self._x, self._scale, self._temperature, self._clip = x, scale, temperature, clip
        self._sums = x.sum(axis=1, keepdims=True, dtype=np.float64) if normalize else None
        self._logs: Array | None = None
        self._clipped: Array | None = None
        self.scores = apply_temperature(x, temperature) if self._sums is None else x / self._sums
        self.classes = x.shape[1]

    @property
    def _unclipped(self) -> Array:
        if self._logs is None:
            if self._scale is Scale.LOGITS:
                self._logs = log_softmax(self.scores)
            elif self._scale is Scale.PROBS:
                self._logs = np.log(at_least(self.scores, 0) if self._clip else self.scores, dtype=np.float64)
            else:
                self._logs = np.asarray(self.scores, np.float64)
        return self._logs

    @property
    def values(self) -> Array:
        if self._clip and self._clipped is None:
            self._clipped = np.clip(self._unclipped, math.log(self._clip), math.log1p(-self._clip))
        return self._unclipped if self._clipped is None else self._clipped

    def at(self, labels: Array) -> tuple[Array, Callable[[], Array]]:
        """log p of each row's label, and the gradient of its negative."""
        if self._scale is Scale.LOGITS and not self._clip:
            picked, grad = log_softmax_at(self.scores, labels)
            return picked, lambda: apply_temperature(grad(), self._temperature)
        if self._clip and self._scale is Scale.PROBS:
            picked = np.log(at_least(pick(self.scores, labels), 0)).clip(math.log(self._clip), math.log1p(-self._clip))
        elif self._clip:
            picked = pick(self.values, labels)
        elif self._scale is Scale.PROBS:
            picked = np.log(pick(self.scores, labels))
        else:
            picked = pick(self.scores, labels)
        return picked, lambda: self.grad(one_hot(labels, self.scores))

    def times(self, target: Array) -> Array:
        """target · log p. 0 log 0 is 0, but for logits: PyTorch gives NaN there, so a -inf mask gets reported."""
        return target * (self.values if self._scale is Scale.LOGITS else np.where(target == 0, 0, self.values))

    def dot(self, target: Array) -> Array:
        """Σ target · log p for each row."""
        return row_dots(target, self.values) if self._scale is Scale.LOGITS else row_sums(self.times(target))

    def grad(self, target: Array) -> Array:
        """The gradient of -Σ target · log p, for the predictions as they were given."""
        pull = target * (self.values == self._unclipped) if self._clip else target
        if self._scale is Scale.LOG_PROBS:
            return -pull
        total = pull.sum(axis=1, keepdims=True)
        if self._scale is Scale.LOGITS:  # p · total - pull, without the p - 1 that rounds to 0 on a confident row
            slope = pull * np.expm1(self._unclipped) + exp(self._unclipped) * (total - pull)
            return apply_temperature(slope, self._temperature)
        slope = np.where(pull == 0, 0, -pull / self.scores)
        return slope if self._sums is None else (slope + total) / self._sums

    def steps(self) -> Steps:
        """The way from the predictions to log p."""
        shown: Steps = {self._scale.value: self._x}
        if self._sums is not None:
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
