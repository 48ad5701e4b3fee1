"""Softmax and sigmoid, accurate to the last digits where the model is confident."""

from collections.abc import Callable

from lossctl.core.arrays import Array, np
from lossctl.losses.numerics.tabulated import exp, softplus_tail


def row_sums(x: Array) -> Array:
    sums: Array = x.sum(axis=1) if x.flags.f_contiguous else np.einsum("ij->i", x)  # each is the faster there
    return sums


def row_dots(a: Array, b: Array) -> Array:
    dots: Array = np.einsum("ij,ij->i", a, b)
    return dots


def at_least(x: Array, floor: float) -> Array:
    """np.maximum, three times faster against one number."""
    return x.clip(floor, np.inf)


def subtract_as_float64(x: Array, y: Array) -> Array:
    """Widens float32 on the way, which spares a pass."""
    difference: Array = np.subtract(x, y, dtype=np.float64)
    return difference


def shifted_exps(x: Array, temperature: float) -> tuple[Array, Array, Array]:
    """Each row less its maximum and over the temperature, the exp of that, and its sum."""
    shifted = subtract_as_float64(x, x.max(axis=1, keepdims=True))
    if temperature != 1:
        shifted *= 1 / temperature
    exps = exp(shifted)
    return shifted, exps, row_sums(exps)


def softmax(x: Array) -> Array:
    """Of each row, in float64."""
    _, exps, sums = shifted_exps(x, 1)
    exps *= 1 / sums[:, None]
    return exps


def log_softmax(x: Array) -> Array:
    """Of each row, with all its digits even where one class has nearly all of the probability."""
    shifted = subtract_as_float64(x, x.max(axis=1, keepdims=True))
    exps = exp(shifted)
    rest = row_sums(exps) - 1
    if (rest < 1e-4).any():
        # Adding the maximum's exp(0) rounded the others away: sum them apart from it.
        ones = np.floor(exps)
        exps -= ones
        rest = row_sums(exps) + (row_sums(ones) - 1)
    shifted -= np.log1p(rest)[:, None]
    return shifted


def log_softmax_at(x: Array, labels: Array) -> tuple[Array, Callable[[], Array]]:
    """One entry a row of log_softmax, as -log1p(others / own), in a third of the passes.

    With it comes the gradient of its negative, which reuses the same exponentials.
    """
    exps = exp(x)
    flat, positions = _flat_positions(exps, labels)
    own = flat.take(positions)
    flat[positions] = 0
    odds = row_sums(exps)
    odds /= own
    picked: Array = -np.log1p(odds)
    # Without the usual shift by the maximum, exp can leave float64's range. Those rows go the long way.
    far = None
    if not (own.min(initial=1) > 1e-100 and own.max(initial=0) < 1e100 and np.isfinite(picked.sum())):
        far = ~((own > 1e-100) & (own < 1e100) & np.isfinite(picked))
        picked[far] = pick(log_softmax(x[far]), labels[far])

    def grad() -> Array:
        slope: Array = exps * (1 / (own + own * odds))[:, None]
        if far is not None:
            slope[far] = softmax(x[far])
        slope[np.arange(len(labels)), labels] = np.expm1(picked)  # p - 1 would round to 0 on a confident row
        return slope

    return picked, grad


def pick(x: Array, labels: Array) -> Array:
    """Each row's value in its label's column."""
    flat, positions = _flat_positions(x, labels)
    return flat.take(positions).astype(np.float64, copy=False)


def _flat_positions(x: Array, labels: Array) -> tuple[Array, Array]:
    """A flat take is several times faster than x[rows, labels]."""
    rows, width = x.shape
    if x.flags.f_contiguous:
        return x.ravel("F"), labels * rows + np.arange(rows)
    return x.ravel(), labels + np.arange(0, rows * width, width)


def zero_or_one(values: Array) -> Array:
    return (values == 0) | (values == 1)


def one_hot(labels: Array, like: Array) -> Array:
    """Class indices as rows, in the shape and memory order of `like`."""
    rows = np.zeros_like(like, np.float64)
    rows[np.arange(len(labels)), labels] = 1
    return rows


def sigmoid(x: Array) -> Array:
    odds_against = exp(-x)
    odds_against += 1
    return np.reciprocal(odds_against, out=odds_against)


def softplus(x: Array) -> Array:
    """log(1 + exp(x)) without overflow, and faster than logaddexp."""
    return at_least(x, 0) + softplus_tail(x)


def scaled(values: Array, weight: Array | None) -> Array:
    """The values times the weights, if there are any."""
    return values if weight is None else values * weight


def apply_temperature(logits: Array, temperature: float) -> Array:
    return logits if temperature == 1 else logits / np.float64(temperature)


def is_top(x: Array, labels: Array) -> Array:
    """Whether each row's label has the highest score. The first of a tie wins."""
    if x.flags.f_contiguous:  # argmax would copy the block, so it is kept for ties
        top = x.max(axis=1)
        if np.count_nonzero(x == top[:, None]) == len(x):
            return pick(x, labels) == top
    return x.argmax(axis=1) == labels
