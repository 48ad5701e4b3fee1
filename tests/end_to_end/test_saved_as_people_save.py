"""Ordinary files whose first reading is wrong. Each gives the true value, or stops with a fix that does."""

import glob
import os

import numpy as np
import pandas as pd
import pytest
from helpers import ce, cli, fix_values, joined, problem, report, save, value

RNG = np.random.default_rng(0)
Y = RNG.normal(10, 3, 40).round(3)
A, B = (Y + RNG.normal(0, 1, 40)).round(3), (Y + RNG.normal(0, 0.5, 40)).round(3)
TABLE = pd.DataFrame({"id": range(100, 140), "y_true": Y, "y_pred": A})


def mse(pred, weights=None):
    return pytest.approx(np.average((pred - Y) ** 2, weights=weights))


def shuffled(frame, seed=1):
    return frame.sample(frac=1, random_state=seed)


def losses(*args):
    return [model["value"] for model in report(*args)["models"]]


@pytest.mark.parametrize("scale", [1, 0.01])
@pytest.mark.parametrize("summary", ["mean", "sum"])
@pytest.mark.parametrize("decimals", [4, 15])
def test_a_last_row_that_sums_up_the_others(summary, decimals, scale, any_size):
    rows = TABLE[["y_true", "y_pred"]] * scale
    rows.loc[40] = rows.agg(summary).round(decimals + 2 * (scale < 1))
    rows.to_csv("t.csv", index=False)
    assert fix_values(problem("mse", "t.csv"))[0] / scale**2 == mse(A)


def test_a_caption_below_the_row_numbers():
    rows = TABLE[["y_true", "y_pred"]].copy()
    rows.loc["Average"] = [10, 10]
    rows.to_csv("t.csv")
    assert fix_values(problem("mse", "t.csv"))[0] == mse(A)


def test_a_last_row_that_is_the_mean_by_chance():
    pd.DataFrame({"y_true": [1, 5, 2, 4, 3, 3], "y_pred": [1.5, 4.5, 2, 4, 3, 3]}).to_csv("t.csv", index=False)
    assert value("mse", "t.csv") == pytest.approx(0.5 / 6)


def test_single_columns_with_decimal_commas():
    pred = np.append(A[:-1], 10.0)  # pandas writes this as 10,0
    for name, column in (("p.csv", pred), ("y.csv", Y)):
        pd.Series(column).to_csv(name, sep=";", decimal=",", header=False, index=False)
    assert fix_values(problem("mse", "p.csv", "y.csv")) == [mse(pred)]
    assert value("mse", "p.csv", "y.csv", "--decimal", "comma") == mse(pred)


@pytest.mark.parametrize("separator", [";", "\t"])
@pytest.mark.parametrize("digits", [None, "%.3f"])
def test_columns_with_different_decimal_marks(separator, digits):
    mixed = TABLE.assign(y_true=[f"{y:.3f}".replace(".", ",") for y in Y])
    mixed.to_csv("t.csv", sep=separator, index=False, float_format=digits)
    found = problem("mse", "t.csv")
    assert (found["code"], fix_values(found)) == ("ambiguous-table", [])


def test_diff_pairs_by_a_shuffled_index():
    pytest.importorskip("pyarrow")
    for name, series in (("a", pd.Series(A)), ("b", shuffled(pd.Series(B))), ("y", pd.Series(Y))):
        series.to_frame("v").to_parquet(f"{name}.parquet")
    (fix,) = problem("diff", "mse", "a.parquet", "b.parquet", "--labels", "y.parquet")["fixes"]
    assert losses(*fix["args"]) == [mse(A), mse(B)]


@pytest.mark.parametrize("labels", ["y.npy", "y.csv"])
def test_diff_beside_labels_with_no_ids(labels):
    dates = pd.date_range("2024-01-01", periods=40)
    pd.DataFrame({"date": dates, "pred": A}).to_csv("a.csv", index=False)
    pd.DataFrame({"date": dates, "pred": B})[::-1].to_csv("b.csv", index=False)
    save("y.npy", Y)
    TABLE.y_true.to_csv("y.csv", index=False)
    (fix,) = problem("diff", "mse", "a.csv", "b.csv", "--labels", labels)["fixes"]
    assert losses(*fix["args"]) == [mse(A), mse(B)]
    for flags in ((), ("--on", "date")):
        (fix,) = problem("diff", "mse", "b.csv", "a.csv", "--labels", labels, *flags)["fixes"]
        assert "in the order of a.csv" in fix["text"]


def test_weights_are_joined_by_id(any_size):
    weights = RNG.integers(1, 6, 40)
    shuffled(TABLE[["id"]].assign(w=weights)).to_csv("w.csv", index=False)
    TABLE.to_csv("both.csv", index=False)
    TABLE[["id", "y_pred"]].to_csv("a.csv", index=False)
    shuffled(TABLE[["id"]].assign(y_pred=B), 2).to_csv("b.csv", index=False)
    shuffled(TABLE[["id", "y_true"]], 3).to_csv("y.csv", index=False)
    for operands in (["both.csv"], ["a.csv", "y.csv"], ["a.csv", save("y.npy", Y)]):
        assert joined("mse", *operands, "--sample-weight", "w.csv") == mse(A, weights)
    flags = "--labels", "y.csv", "--on", "id", "--sample-weight", "w.csv"
    assert losses("diff", "mse", "a.csv", "b.csv", *flags) == [mse(A, weights), mse(B, weights)]


def test_sequences_are_joined_by_id():
    ends = [3, 5, 11, 18, 20, 29]
    lists = {name: [part.tolist() for part in np.split(flat, ends)] for name, flat in (("pred", A), ("labels", Y))}
    rows = pd.DataFrame({"id": list("abcdefg"), **lists})
    rows[["id", "pred"]].to_json("p.jsonl", orient="records", lines=True)
    shuffled(rows[["id", "labels"]]).to_json("y.jsonl", orient="records", lines=True)
    assert joined("mse", "p.jsonl", "y.jsonl") == value("mse", "p.jsonl", "y.jsonl", "--on", "id") == mse(A)


def test_an_expanded_glob_beside_one_file_of_labels():
    for number, batch in enumerate(np.split(A, 20)):
        save(f"batch_{number}.npy", batch)
    assert value("mse", *sorted(glob.glob("batch_*.npy")), save("yy.npy", Y)) == mse(A)


def test_by_a_partition():
    pytest.importorskip("pyarrow")
    for fold in range(4):
        os.makedirs(f"hive/fold={fold}")
        TABLE[fold::4].to_parquet(f"hive/fold={fold}/part.parquet", index=False)
    found = {group["group"]: group["value"] for group in report("mse", "hive", "--by", "fold")["groups"]}
    assert found == pytest.approx({str(fold): np.mean((A - Y)[fold::4] ** 2) for fold in range(4)})


def test_diff_heads_its_differences_as_such():
    for name, pred in (("a.csv", A), ("b.csv", B)):
        TABLE.assign(y_pred=pred, region=list("ns") * 20).to_csv(name, index=False)
    assert "b.csv - a.csv" in cli("diff", "mse", "a.csv", "b.csv", "--by", "region").out


def test_numbers_beside_labels_that_are_names():
    pd.DataFrame({"y_true": ["yes", "no", "yes", "no"], "y_pred": [1, 0, 0, 0]}).to_csv("t.csv", index=False)
    found = problem("accuracy", "t.csv")
    assert "--positive" in found["message"] and fix_values(found)[0] == 0.75


TOKENS, LOGITS = RNG.integers(30, size=(4, 12)), RNG.normal(size=(4, 12, 30))
SHIFTED = pytest.approx(np.exp(ce(LOGITS[:, :-1], TOKENS[:, 1:], axis=2)))


def test_both_readings_where_the_values_cannot_tell_the_shift():
    np.savez("untrained.npz", logits=LOGITS, labels=TOKENS)
    as_given = pytest.approx(np.exp(ce(LOGITS, TOKENS, axis=2)))
    assert fix_values(problem("perplexity", "untrained.npz")) == [SHIFTED, as_given]
    trained = LOGITS + 5 * np.eye(30)[TOKENS]
    np.savez("trained.npz", logits=trained, labels=TOKENS)
    assert fix_values(problem("ce", "trained.npz")) == [pytest.approx(ce(trained, TOKENS, axis=2))]


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet"])
def test_labels_copied_from_the_input_in_a_table(name, small_blocks):
    rows = pd.DataFrame({"logits": LOGITS.tolist(), "input_ids": TOKENS.tolist(), "labels": TOKENS.tolist()})
    if name.endswith("parquet"):
        pytest.importorskip("pyarrow")
        rows.to_parquet(name)
    else:
        rows.to_json(name, orient="records", lines=True)
    assert fix_values(problem("perplexity", name, "--class-axis", -1)) == [SHIFTED]


MAPS = RNG.integers(3, size=(2, 8, 8))
PREDICTED_MAPS = np.where(RNG.random(MAPS.shape) > 0.7, 1, MAPS)


def dice(pred, labels, places):
    p, y = np.eye(3)[pred], np.eye(3)[labels]
    return pytest.approx(np.mean(1 - (2 * (p * y).sum(places) + 1e-5) / ((p + y).sum(places) + 1e-5)))


def test_dice_with_the_classes_last(any_size):
    found = problem("dice", save("p.npy", np.eye(3)[PREDICTED_MAPS]), save("y.npy", np.eye(3)[MAPS]))
    assert fix_values(found) == [dice(PREDICTED_MAPS, MAPS, (1, 2))]
    assert fix_values(problem("dice", "p.npy", save("y.npy", MAPS)))[0] == dice(PREDICTED_MAPS, MAPS, (1, 2))
    found = problem("dice", save("p.npy", np.eye(3)[PREDICTED_MAPS[0]]), save("y.npy", np.eye(3)[MAPS[0]]))
    assert fix_values(found)[0] == dice(PREDICTED_MAPS[0], MAPS[0], (0, 1))


def test_dice_on_two_maps_of_classes(any_size):
    found = problem("dice", save("p.npy", PREDICTED_MAPS), save("y.npy", MAPS))
    assert fix_values(found) == [dice(PREDICTED_MAPS, MAPS, (1, 2)), dice(PREDICTED_MAPS, MAPS, (0, 1, 2))]
    found = problem("dice", save("p.npy", PREDICTED_MAPS[0]), save("y.npy", MAPS[0]))
    assert fix_values(found) == [dice(PREDICTED_MAPS[0], MAPS[0], (0, 1))]
    found = problem("dice", save("p.npy", PREDICTED_MAPS[:, None]), save("y.npy", MAPS[:, None]))
    assert fix_values(found) == [dice(PREDICTED_MAPS, MAPS, (1, 2))]
