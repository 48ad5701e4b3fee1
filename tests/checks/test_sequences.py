"""Masks, padding, shifts and the order of classes: each mistake with its healthy look-alike."""

import json

import numpy as np
import pytest
from helpers import ce, ce_rows, classifier, cli, fix_values, problem, problems, report, save, value, write

VOCABULARY, PAD = 60, 59


def language_model(skill=6.0, sequences=8, length=40):
    """Logits that predict the next token, the padded tokens, and their mask."""
    rng = np.random.default_rng(0)
    mask = np.arange(length) < rng.integers(10, length + 1, sequences)[:, None]
    tokens = np.where(mask, rng.integers(PAD, size=mask.shape), PAD)
    logits = rng.normal(size=(*mask.shape, VOCABULARY))
    logits[:, :-1] += skill * (np.arange(VOCABULARY) == tokens[:, 1:, None]) * mask[:, 1:, None]
    return logits, tokens, mask.astype(int)


LOGITS, TOKENS, MASK = language_model()
ROWS = ce_rows(LOGITS[:, :-1], TOKENS[:, 1:], 2)
COUNTED = MASK[:, 1:] == 1
RIGHT = ROWS[COUNTED].mean()


def batch(**arrays):
    np.savez("batch.npz", **({"logits": LOGITS, "input_ids": TOKENS, "attention_mask": MASK} | arrays))
    return "batch.npz"


def test_the_first_fix_carries_every_flag(whole_or_streamed):
    for name, right in (("ce", RIGHT), ("perplexity", np.exp(RIGHT))):
        for operands in ([batch()], [save("x.npy", LOGITS), save("y.npy", TOKENS)]):
            first = problems(report(name, *operands))[0]["fixes"][0]
            assert first["value"] == pytest.approx(right)
            assert value(*first["args"]) == pytest.approx(right)


def test_a_mask_leaves_out_what_it_covers_even_if_that_is_missing(any_size):
    logits = LOGITS.copy()
    logits[:, :-1][~COUNTED] = np.nan
    found = value("perplexity", batch(logits=logits), "--class-axis", -1, "--shift", "--mask", "attention_mask")
    assert found == pytest.approx(np.exp(RIGHT))


@pytest.mark.parametrize("mask_shape", [(30,), (30, 4)])
def test_a_mask_for_an_element_wise_loss(mask_shape, any_size):
    rng = np.random.default_rng(0)
    (x, y), mask = rng.normal(size=(2, 30, 4)), rng.random(mask_shape) < 0.6
    found = value("mse", save("x.npy", x), save("y.npy", y), "--mask", save("m.npy", mask))
    assert found == pytest.approx(((x - y)[mask] ** 2).mean())


def test_by_sequence_and_by_position(any_size):
    flags = ("ce", batch(), "--class-axis", -1, "--shift", "--mask", "attention_mask", "--by")
    for by, axis in (("sequence", 1), ("position", 0)):
        counts = COUNTED.sum(axis)
        expected = (ROWS * COUNTED).sum(axis)[counts > 0] / counts[counts > 0]
        assert [group["value"] for group in report(*flags, by)["groups"]] == pytest.approx(expected)


def test_a_worst_token_stands_in_its_context():
    write("vocab.json", json.dumps({f"Ġw{number}": number for number in range(VOCABULARY)}))
    sequence, position = np.unravel_index((ROWS * COUNTED).argmax(), ROWS.shape)
    flags = (
        "--class-axis",
        -1,
        "--shift",
        "--mask",
        "attention_mask",
        "--classes",
        "vocab.json",
        "--worst",
        1,
        "--steps",
    )
    shown = cli("perplexity", batch(), *flags).out
    assert f"w{TOKENS[sequence, position]}" in shown and f"w{TOKENS[sequence, position + 1]}" in shown
    assert f"w{LOGITS[sequence, position].argmax()}" in shown and "Ġ" not in shown


def test_labels_that_are_shifted_already():
    files = save("x.npy", LOGITS[:, :-1]), save("y.npy", np.where(COUNTED, TOKENS[:, 1:], -100)), "--class-axis", -1
    assert value("perplexity", *files) == pytest.approx(np.exp(RIGHT))
    (found,) = problems(report("perplexity", *files, "--shift"))
    assert (found["code"], fix_values(found)) == ("shifted-twice", [pytest.approx(np.exp(RIGHT))])


def healthy_labels():
    rng = np.random.default_rng(1)
    words = rng.integers(1, 9, size=(16, 40))
    yield "trailing O tags", np.where((rng.random(words.shape) < 0.8) | (np.arange(40) > 30), 0, words)
    yield "one closing EOS", np.where(np.arange(40) == 39, 0, words)
    yield "background around an object", np.where(abs(np.arange(40) - 20) > 8, 0, words)
    yield "repetitive text", np.tile([1, 2, 3, 4], (16, 10))


@pytest.mark.parametrize(("name", "labels"), list(healthy_labels()))
@pytest.mark.parametrize("skill", [0, 0.5, 5])
def test_healthy_sequences(name, labels, skill):
    logits = np.random.default_rng(2).normal(size=(*labels.shape, 9)) + skill * np.eye(9)[labels]
    found = value("ce", save("x.npy", logits), save("y.npy", labels), "--class-axis", -1)
    assert found == pytest.approx(ce(logits, labels, 2))


@pytest.mark.parametrize(
    ("activation", "squash"),
    [("ReLU", lambda x: x.clip(0)), ("tanh", np.tanh), ("clamp", lambda x: x.clip(-3, 3))],
)
def test_squashed_logits(activation, squash):
    x, y = classifier(200, 6)
    (found,) = problems(report("ce", save("x.npy", squash(2 * x)), save("y.npy", y)))
    assert found["code"] == "squashed-logits" and activation in found["message"]
    assert value("ce", save("x.npy", x - x.min(1, keepdims=True)), "y.npy") == pytest.approx(ce(x, y))


def test_classes_that_were_sorted_as_text():
    x, y = classifier(600, 12, skill=4)
    order = sorted(range(12), key=str)
    (found,) = problems(report("ce", save("x.npy", x[:, order]), save("y.npy", y)))
    assert (found["code"], fix_values(found)) == ("class-order", [pytest.approx(ce(x, y))])


@pytest.mark.parametrize("seed", range(10))
def test_a_weak_or_biased_model_has_its_classes_in_order(seed):
    x, y = classifier(60 + 40 * seed, 3 + seed, skill=0.2, seed=seed)
    x[:, 1] += seed % 3
    assert value("ce", save("x.npy", x), save("y.npy", y)) == pytest.approx(ce(x, y))


@pytest.mark.parametrize(
    ("number", "words"),
    [
        (np.exp(RIGHT), "perplexity"),
        (((ROWS * COUNTED).sum(1) / COUNTED.sum(1)).mean(), "mean"),
        (ROWS.mean(), "padding"),
        (ce_rows(LOGITS, TOKENS, 2)[MASK == 1].mean(), "shift"),
        (RIGHT * 4, "4 times"),
        (RIGHT / 8, "divided by 8"),
    ],
)
def test_expect_names_what_gives_the_number(number, words):
    flags = ("--class-axis", -1, "--shift", "--mask", "attention_mask", "--expect", f"{number:.6f}")
    assert words in problem("ce", batch(), *flags)["fixes"][0]["text"]


def test_expect_accepts_float32_rounding_and_no_more():
    flags = ("ce", batch(logits=LOGITS.astype(np.float32)), "--class-axis", -1, "--shift", "--mask", "attention_mask")
    assert cli(*flags, "--expect", RIGHT * (1 + 5e-6)).status == 0
    assert cli(*flags, "--expect", RIGHT * (1 + 2e-4)).status == 1


def test_an_untrained_model_sorts_the_classes_into_columns_too():
    x, y = classifier(600, 5, skill=3)
    assert value("ce", save("x.npy", x[:, ::-1] / 10), save("y.npy", y)) == pytest.approx(ce(x[:, ::-1] / 10, y))
