"""Softmax and sigmoid, accurate to the last digits where the model is confident."""

from __future__ import annotations

from lossctl.arrays import Array, np


def softmax(x: Array) -> Array:
    exps: Array = x - x.max(axis=1, keepdims=True)
    np.exp(exps, out=exps)
    exps /= exps.sum(axis=1, keepdims=True)
    return exps


def log_softmax(x: Array) -> Array:
    shifted: Array = x - x.max(axis=1, keepdims=True)
    exps = np.exp(shifted)
    rest = exps.sum(axis=1) - 1
    if (rest < 1e-4).any():
        # Adding the maximum's exp(0) rounded the others away: sum them apart from it.
        ones = np.floor(exps)
        exps -= ones
        rest = exps.sum(axis=1) + (ones.sum(axis=1) - 1)
    shifted -= np.log1p(rest)[:, None]
    return shifted


def log_softmax_at(x: Array, labels: Array) -> Array:
    """One entry a row of log_softmax, as -log1p(others / own), in a third of the passes."""
    exps = np.exp(x)
    flat, positions = _flat_positions(exps, labels)
    own = flat.take(positions)
    flat[positions] = 0
    odds = exps.sum(axis=1)
    odds /= own
    picked: Array = -np.log1p(odds)
    # Without the usual shift by the maximum, exp can leave float64's range. Those rows go the long way.
    if not (own.min(initial=1) > 1e-100 and np.isfinite(own.max(initial=0) + picked.sum())):
        far = ~((own > 1e-100) & np.isfinite(own + picked))
        picked[far] = pick(log_softmax(x[far]), labels[far])
    return picked


def pick(x: Array, labels: Array) -> Array:
    flat, positions = _flat_positions(x, labels)
    return flat.take(positions)


def _flat_positions(x: Array, labels: Array) -> tuple[Array, Array]:
    """A flat take is several times faster than x[rows, labels]."""
    rows, width = x.shape
    if x.flags.f_contiguous:
        return x.ravel("F"), labels * rows + np.arange(rows)
    return x.ravel(), labels + np.arange(0, rows * width, width)


def one_hot(labels: Array, like: Array) -> Array:
    rows = np.zeros_like(like)
    rows[np.arange(len(labels)), labels] = 1
    return rows


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))  # type: ignore[no-any-return]


def softplus(x: Array) -> Array:
    """log(1 + exp(x)) without overflow, and faster than logaddexp."""
    return np.maximum(x, 0) + softplus_tail(x)  # type: ignore[no-any-return]


def softplus_tail(x: Array) -> Array:
    tail: Array = np.copysign(x, -1.0)
    np.exp(tail, out=tail)
    np.log1p(tail, out=tail)
    return tail


def scaled(values: Array, weight: Array | None) -> Array:
    return values if weight is None else values * weight


def cooled(logits: Array, temperature: float) -> Array:
    return logits if temperature == 1 else logits / temperature
