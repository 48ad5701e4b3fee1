"""No false alarms: a warning on healthy data is as bad as a miss."""

import numpy as np
import pytest
from helpers import log_softmax, problems, report, softmax

import lossctl

# The spread of the logits, and how far the true class leads.
MODELS = {
    "zeros": (0, 0),
    "untrained": (0.05, 0),
    "random": (1, 0),
    "wild": (4, 0),
    "good": (1, 3),
    "excellent": (1, 9),
}
SIZES = [(rows, classes) for rows in (1, 2, 5, 32, 200, 3000) for classes in (2, 3, 10, 1000) if rows * classes < 1e6]


def outputs(model, rows, classes, seed):
    rng = np.random.default_rng([seed, rows, classes])
    spread, lead = MODELS[model]
    # Some batches are sorted by class, and some never see class 0.
    labels = rng.integers(seed == 2, classes, size=rows)
    labels = np.sort(labels) if seed == 1 else labels
    logits = rng.normal(size=(rows, classes)) * spread
    logits[np.arange(rows), labels] += lead
    return logits, labels


def cases(logits, labels):
    one_hot = 1.0 * (labels[:, None] == np.arange(logits.shape[1]))
    log_probs = log_softmax(logits)
    probs = np.exp(log_probs)
    yield "ce", logits, labels, {}
    yield "ce", logits, one_hot, {}
    yield "ce", log_probs, labels, {}
    yield "ce", probs, labels, {"from_": "probs"}
    yield "nll", log_probs, labels, {}
    yield "kl", log_probs, softmax(one_hot), {"reduction": "batchmean"}
    yield "mse", probs, one_hot, {}
    yield "multi-margin", logits, labels, {}
    margin, positive = logits[:, 1] - logits[:, 0], (labels == 1) * 1.0
    yield "bce-logits", margin, positive, {}
    yield "focal", margin, positive, {}
    yield "bce", 1 / (1 + np.exp(-margin)), positive, {}


def is_true_of(code, pred):
    """Rounding can really make a probability 0, and a few logits can really look like probabilities."""
    if code == "zero-probability":
        return ((pred == 0) | (pred == 1)).any()
    in_unit = pred.min() >= 0 and pred.max() <= 1
    if code == "softmax-twice":
        return len(pred) < 3 and in_unit and np.allclose(pred.sum(1), 1, atol=0.011)
    return code == "not-normalized" and np.abs(pred.astype(float).sum(1) - 1).max() > 0.01


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("turn", "dtype"), list(enumerate([np.float16, np.float32, np.float64])))
def test_arrays(model, turn, dtype):
    for number, (rows, classes) in enumerate(SIZES):
        seed = (number + turn) % 3  # each size meets every seed, and so does each dtype
        for loss, pred, labels, options in cases(*outputs(model, rows, classes, seed)):
            try:
                lossctl.compute(loss, pred.astype(dtype), labels, strict=True, **options)
            except lossctl.LossError as error:
                assert is_true_of(error.cause.code, pred.astype(dtype)), (
                    loss,
                    rows,
                    classes,
                    seed,
                    str(error),
                )


@pytest.mark.parametrize("model", MODELS)
def test_tables_rounded_to_four_decimals(model):
    for rows, classes in (size for size in SIZES if size[0] * size[1] < 4e4):
        for loss, pred, labels, options in cases(*outputs(model, rows, classes, 0)):
            np.savetxt("x.csv", pred, "%.4f", ",")
            np.savetxt("y.csv", labels, "%.4f" if labels.dtype.kind == "f" else "%d", ",")
            flags = [f"--{name.rstrip('_')}={value}" for name, value in options.items()]
            for found in problems(report(loss, "x.csv", "y.csv", *flags)):
                one_row = found["code"] == "ambiguous-shape" and rows == 1
                assert one_row or is_true_of(found["code"], pred.round(4)), (
                    loss,
                    rows,
                    classes,
                    found["message"],
                )
