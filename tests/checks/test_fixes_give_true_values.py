"""Inputs on which a plausible reading, or a plausible fix, gives a wrong number."""

import os

import numpy as np
import pandas as pd
import pytest
from helpers import bce, ce, classifier, fix_values, problem, problems, report, save, softmax, typed, value

RNG = np.random.default_rng(0)
TOKENS = RNG.integers(60, size=(4, 30))
UNTRAINED = RNG.normal(size=(4, 30, 60))
ECHOING = UNTRAINED + 1.5 * np.eye(60)[TOKENS]  # as tied embeddings make an untrained model do


def perplexity(logits):
    return np.exp(ce(logits[:, :-1], TOKENS[:, 1:], axis=2))


@pytest.mark.parametrize("logits", [UNTRAINED, ECHOING], ids=["untrained", "echoing"])
@pytest.mark.parametrize("keys", [["input_ids"], ["batch.input_ids"], ["tokens"], ["input_ids", "labels"]])
def test_labels_that_are_the_input_need_the_shift(logits, keys, whole_or_streamed):
    np.savez("out.npz", logits=logits, **dict.fromkeys(keys, TOKENS))
    for flags in ((), ("--class-axis", -1)):
        assert fix_values(problem("perplexity", "out.npz", *flags)) == [pytest.approx(perplexity(logits))]


def test_the_input_in_a_file_of_its_own():
    found = problem("perplexity", save("logits.npy", UNTRAINED), save("input_ids.npy", TOKENS))
    assert fix_values(found) == [pytest.approx(perplexity(UNTRAINED))]


def test_masked_and_generated_tokens_need_no_shift():
    hidden, logits = RNG.random(TOKENS.shape) < 0.3, UNTRAINED + 6 * np.eye(60)[TOKENS]
    np.savez("masked.npz", logits=logits, input_ids=np.where(hidden, 0, TOKENS), labels=np.where(hidden, TOKENS, -100))
    assert value("ce", "masked.npz", "--class-axis", -1) == pytest.approx(ce(logits[hidden], TOKENS[hidden]))
    np.savez("generated.npz", logits=logits, tokens=TOKENS)
    assert value("ce", "generated.npz", "--class-axis", -1) == pytest.approx(ce(logits, TOKENS, axis=2))


def masks(shape):
    truth = RNG.random(shape) < 0.3
    truth[0] &= RNG.random(shape[1:]) < 0.2  # so that the mean over a batch is not the loss of the whole
    return truth ^ (RNG.random(shape) < 0.1), truth


def dice(p, y):
    """The loss of one image, as MONAI defines it."""
    return 1 - (2 * np.sum(p * y) + 1e-5) / (np.sum(p) + np.sum(y) + 1e-5)


def dice_of_batch(p, y):
    return np.mean([dice(*pair) for pair in zip(p, y)])


@pytest.mark.parametrize("white", [True, np.uint8(1), np.uint8(255), np.float32(255)])
def test_dice_on_two_masks(white, whole_or_streamed):
    def files(p, y):
        return save("p.npy", p * white), save("y.npy", y * white)

    for shape in [(40,), (24, 32), (1, 1, 24, 32)]:
        p, y = masks(shape)
        assert value("dice", *files(p, y)) == pytest.approx(dice(p, y))
    p, y = masks((3, 1, 24, 32))
    assert value("dice", *files(p, y)) == pytest.approx(dice_of_batch(p, y))
    for shape in [(3, 24, 32), (3, 6, 50), (2, 10, 64)]:
        p, y = masks(shape)
        assert fix_values(problem("dice", *files(p, y))) == pytest.approx([dice_of_batch(p, y), dice(p, y)])
    for shape in [(2, 16, 12, 12), (3, 24, 32, 1)]:
        p, y = masks(shape)
        assert fix_values(problem("dice", *files(p, y))) == pytest.approx([dice_of_batch(p, y)])


def test_dice_on_masks_in_tables_and_folders(any_size):
    p, y = masks((3, 24, 32))
    for folder, images in (("p", p), ("y", y)):
        os.mkdir(folder)
        np.savetxt(f"{folder}.csv", 255 * images[1], "%d", ",")
        for number, image in enumerate(images):
            np.save(f"{folder}/{number}.npy", np.uint8(255) * image)
    assert value("dice", "p.csv", "y.csv") == pytest.approx(dice(p[1], y[1]))
    assert value("dice", "p", "y") == pytest.approx(dice_of_batch(p, y))


def test_dice_on_masks_that_are_stored_unalike(any_size):
    p, y = masks((3, 1, 24, 32))
    assert value("dice", save("p.npy", 255 * p), save("y.npy", y)) == pytest.approx(dice_of_batch(p, y))
    found = problem("dice", save("p.npy", p), save("y.npy", 255 * y))
    assert fix_values(found) == [pytest.approx(dice_of_batch(p, y))]
    void = y * np.array([1, 255, 1])[:, None, None, None]
    assert problem("dice", "p.npy", save("y.npy", void))["code"] == "void-label"
    grey = RNG.integers(256, size=p.shape)
    assert fix_values(problem("dice", save("p.npy", grey), save("y.npy", y))) == []


def test_many_classes_on_axis_1_are_no_side_of_an_image():
    p, y = (np.moveaxis(np.eye(10)[RNG.integers(10, size=(2, 16))], 2, 1) for _ in "py")
    by_class = dice_of_batch(p.reshape(20, 16), y.reshape(20, 16))
    assert value("dice", save("p.npy", p), save("y.npy", y)) == pytest.approx(by_class)


@pytest.mark.parametrize(("labels", "y"), [("0,1,1", [0, 1, 1]), ("1,1,1", [1, 1, 1]), ("-1,1,1", [0, 1, 1])])
def test_typed_values_in_scikit_learns_order(labels, y):
    p = np.array([0.1, 0.8, 0.7])
    assert fix_values(problem("log_loss", labels, "0.1,0.8,0.7")) == [pytest.approx(bce(p, y))]
    assert fix_values(problem("brier", labels, "0.1,0.8,0.7")) == [pytest.approx(np.mean((p - y) ** 2))]


def test_typed_classes_in_scikit_learns_order():
    x, y = classifier(3, 3)
    for labels in (y, np.eye(3, dtype=int)[y]):
        assert fix_values(problem("log_loss", typed(labels), typed(softmax(x)))) == [pytest.approx(ce(x, y))]


@pytest.mark.parametrize("ids", [np.arange(300), np.arange(300) * 7 + 950, [f"img_{row}" for row in range(300)]])
@pytest.mark.parametrize("loss", ["ce", "mse", "bce-logits"])
def test_shuffled_ids_beside_labels_with_none(loss, ids, any_size):
    x, y = classifier(300, 3)
    if loss != "ce":
        x, y = x[:, :1] - 1, 1.0 * (y == 0) if loss == "bce-logits" else x[:, 0] - 1 + x[:, 1] / 4
    order = RNG.permutation(300)
    pd.DataFrame(x).add_prefix("logit_").assign(id=ids).iloc[order].to_csv("p.csv", index=False)
    assert problem(loss, "p.csv", save("y.npy", y))["code"] == "id-mismatch"
    assert not problems(report(loss, "p.csv", save("y.npy", y[order])))
    pd.DataFrame({"id": ids, "target": y}).iloc[order].to_csv("y.csv", index=False)
    assert problem(loss, save("p.npy", x.squeeze()), "y.csv")["code"] == "id-mismatch"


def test_two_outliers_that_meet_in_the_order_of_the_ids_prove_nothing():
    rng = np.random.default_rng(0)
    x, y, order = rng.random(60), rng.random(60), rng.permutation(60)
    x[7] = y[7] = 100
    pd.DataFrame({"id": 5 * order, "pred": x[order]}).to_csv("p.csv", index=False)
    assert value("mse", "p.csv", save("y.npy", y)) == pytest.approx(np.mean((x[order] - y) ** 2))
