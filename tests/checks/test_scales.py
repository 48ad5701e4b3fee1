"""Logits or probabilities, log-rates or rates: judged by which reading explains the labels."""

import numpy as np
import pytest
from helpers import bce, ce, cli, fix_values, problem, report, save, value

import lossctl


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def stops(loss, *operands):
    try:
        lossctl.compute(loss, *operands)
    except lossctl.LossError:
        return True
    return False


@pytest.mark.parametrize(
    ("bias", "spread", "skill"), [(0.5, 0.2, 0), (0.6, 0.15, 0.05), (0.4, 0.15, 0), (0.2, 0.05, 0)]
)
def test_logits_early_in_training_raise_no_alarm(bias, spread, skill):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=(1000, 16))
    logits = bias + rng.normal(size=labels.shape) * spread + skill * (2 * labels - 1)
    assert ((logits > 0) & (logits < 1)).all(axis=1).sum() > 500
    assert sum(stops("bce-logits", x, y) for x, y in zip(logits, labels)) <= 1


@pytest.mark.parametrize(("low", "high"), [(0, 0.02), (0, 0.3), (0, 1), (0.6, 0.7), (0.9, 1), (0.45, 0.55)])
@pytest.mark.parametrize("rows", [200, 5000])
def test_calibrated_probabilities_always_stop(low, high, rows):
    rng = np.random.default_rng(0)
    for p in rng.uniform(low, high, (30, rows)):
        assert stops("bce-logits", p, rng.uniform(size=rows) < p)


@pytest.mark.parametrize("mean", [0.1, 2, 40])
def test_rates_are_no_log_rates(mean):
    rng = np.random.default_rng(0)
    rates = rng.gamma(4, mean / 4, 300)
    counts = save("y.npy", rng.poisson(rates))
    found = problem("poisson", save("x.npy", rates), counts)
    assert fix_values(found)[0] == pytest.approx(np.mean(rates - np.load(counts) * np.log(rates + 1e-8)))
    assert value("poisson", save("x.npy", np.log(rates)), counts) == pytest.approx(fix_values(found)[0], abs=1e-5)


def test_softmax_twice_is_an_error_at_any_size():
    assert fix_values(problem("ce", "0.7,0.2,0.1", "0"))[0] == pytest.approx(-np.log(0.7))
    assert value("ce", "0.9,0.2", "1,0") == pytest.approx(ce([[0.9, 0.2]], [0]))
    assert cli("ce", "1,0,0", "0").status == 0


def test_a_low_temperature_lets_small_logits_be_confident():
    cosines, labels = np.random.default_rng(0).uniform(size=(60, 9)), np.arange(60) % 9
    files = save("x.npy", cosines), save("y.npy", labels)
    assert "sigmoid-before-softmax" in cli("ce", *files).err
    assert value("ce", *files, "--temperature", 0.07) == pytest.approx(ce(cosines / 0.07, labels))


def test_weights_on_a_binary_loss_divide_by_the_count():
    (found,) = report("bce", "0.9,0.2", "1,0", "--weight", "3,1")["diagnostics"]
    total = 3 * bce([0.9], [1]) + bce([0.2], [0])
    assert (
        found["level"] == "note" and f"{total / 2:.6g}" in found["message"] and f"{total / 4:.6g}" in found["message"]
    )


def test_a_filter_on_three_axes_must_be_told_the_classes():
    found = problem("softmax", "[[[1,2],[3,5]]]")
    assert found["code"] == "class-axis" and [fix["args"][-1] for fix in found["fixes"]] == ["-1", "1"]


def test_sample_weights_move_with_the_labels(any_size):
    rng = np.random.default_rng(0)
    x, y, w = rng.normal(size=(3, 40, 5)), rng.integers(5, size=(3, 40)), rng.integers(2, size=(3, 40))
    counted = w[:, 1:] == 1
    found = lossctl.compute("ce", x, y, class_axis=-1, shift=True, sample_weight=w).value
    assert found == pytest.approx(ce(x[:, :-1][counted], y[:, 1:][counted]))
