"""`diff` against SciPy's paired t and against simulations in which the truth is known."""

import os

import numpy as np
import pandas as pd
import pytest
from helpers import ce, ce_rows, classifier, cli, log_softmax, problem, report, save, softmax, typed
from scipy import stats

import lossctl
from lossctl.commands.diff.interval import t_quantile

A, Y = classifier(400, 5)
B = A * 1.2 + np.random.default_rng(1).normal(size=A.shape) * 0.4


def paired(before, after):
    return tuple(stats.ttest_rel(after, before).confidence_interval())


def table(name, x, rows=slice(None)):
    pd.DataFrame(x).add_prefix("logit_").assign(id=[f"r{row}" for row in range(400)], label=Y, fold=Y % 2).iloc[
        rows
    ].to_csv(name, index=False)
    return name


@pytest.mark.parametrize("degrees", [1, 2, 3, 4, 9, 30, 300, 301, 10**6])
def test_students_quantile(degrees):
    assert t_quantile(degrees) == pytest.approx(stats.t.ppf(0.975, degrees), rel=1e-9)


@pytest.mark.long_rows
def test_models_in_any_formats(any_size):
    np.savez("b.npz", logits=B, labels=Y)
    first, second, third = report("diff", "ce", table("a.csv", A), "b.npz", "a.csv", "--worst", 2)["models"]
    before, after = ce_rows(A, Y), ce_rows(B, Y)
    assert (first["value"], first["difference"], first["interval"]) == (pytest.approx(ce(A, Y)), None, None)
    assert second["difference"] == pytest.approx(ce(B, Y) - ce(A, Y))
    assert second["interval"] == pytest.approx(paired(before, after), rel=1e-9)
    was, now = A.argmax(1) == Y, B.argmax(1) == Y
    assert (second["became_right"], second["became_wrong"]) == ((now & ~was).sum(), (was & ~now).sum())
    assert second["kl"] == pytest.approx((softmax(A) * (log_softmax(A) - log_softmax(B))).sum(1).mean())
    assert [row["id"] for row in second["lost"]] == [f"r{row}" for row in np.argsort(before - after)[:2]]
    assert (third["interval"], third["verdict"]) == ([0, 0], "the same")


def test_shared_labels_from_a_pipe_and_a_sum(any_size):
    files = save("a.npy", A), save("b.npy", B)
    document = report(
        "diff", "ce", *files, "--labels", "-", "--reduction", "sum", stdin="".join(f"{label}.000\n" for label in Y)
    )
    assert document["models"][1]["interval"] == pytest.approx(400 * np.array(paired(ce_rows(A, Y), ce_rows(B, Y))))


def test_the_unit_is_an_index_of_axis_0(any_size):
    a, b, y = A.reshape(20, 20, 5), B.reshape(20, 20, 5), Y.reshape(20, 20)
    found = lossctl.diff("ce", a, b, labels=y, class_axis=-1).models[1]
    assert found.interval == pytest.approx(paired(ce_rows(a, y, 2).mean(1), ce_rows(b, y, 2).mean(1)))
    a, b = A.reshape(4, 500), B.reshape(4, 500)
    assert lossctl.diff("mse", a, b, labels=0 * a).models[1].interval == pytest.approx(
        paired((a * a).mean(1), (b * b).mean(1))
    )
    assert lossctl.diff("mse", a[:1], b[:1], labels=0 * a[:1]).models[1].interval is None


@pytest.mark.long_rows
def test_the_columns_of_one_table_by_group(any_size):
    frame = pd.DataFrame({"y": A[:, 0], "lr": B[:, 0], "lgb": B[:, 0] + A[:, 1], "fold": Y % 2})
    frame.to_csv("t.csv", index=False)
    errors = (frame[["lr", "lgb"]].sub(frame.y, axis=0)) ** 2
    for columns in ("lr,lgb", "l*"):
        model = report("diff", "mse", "t.csv", "--pred", columns, "--by", "fold")["models"][1]
        assert (model["name"], model["verdict"]) == ("lgb", "worse")
        assert model["interval"] == pytest.approx(paired(errors.lr, errors.lgb))
        by_fold = (errors.lgb - errors.lr).groupby(frame.fold).mean()
        assert [group["difference"] for group in model["groups"]] == pytest.approx(by_fold.tolist())
    shown = cli("diff", "mse", "t.csv", "--pred", "lr,lgb", "--by", "fold", "--worst", 2).out
    assert "●" in shown and max(map(len, shown.splitlines())) <= 80


SHUFFLED = np.random.default_rng(2).permutation(400)
TRUTH, BEFORE, AFTER = A[:, 0], B[:, 0], B[:, 0] + A[:, 1] / 4
SQUARES = (BEFORE - TRUTH) ** 2, (AFTER - TRUTH) ** 2
KEYS = {
    "id": {"id": [f"r{row}" for row in range(400)]},
    "a number": {"patient": np.arange(400) * 7 + 1000},
    "a decimal": {"depth": np.arange(400) / 8 + 0.01},
    "two columns": {"store": np.arange(400) % 4, "date": np.repeat(pd.date_range("2020-01-01", periods=100), 4)},
}


def prices(name, pred, rows=slice(None), **columns):
    pd.DataFrame({**columns, "pred": pred, "price": TRUTH}).iloc[rows].to_csv(name, index=False)
    return name


def second_model(*args):
    done = cli("diff", *args, "--json")
    assert done.status == 0, done.out
    return done.json["models"][1]


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.long_rows
def test_rows_in_another_order_are_paired_by_their_key(key, any_size):
    files = prices("a.csv", BEFORE, **KEYS[key]), prices("b.csv", AFTER, SHUFFLED, **KEYS[key])
    for flags in ((), ("--on", ",".join(KEYS[key]))):
        model = second_model("mse", *files, "--label", "price", *flags)
        assert model["value"] == pytest.approx(SQUARES[1].mean())
        assert model["interval"] == pytest.approx(paired(*SQUARES))


def test_three_orders_and_a_table_of_labels():
    pd.DataFrame({**KEYS["id"], "target": TRUTH}).iloc[::-1].to_csv("y.csv", index=False)
    for name, pred, rows in (("a.csv", BEFORE, slice(None)), ("b.csv", AFTER, SHUFFLED)):
        pd.DataFrame({**KEYS["id"], "pred": pred}).iloc[rows].to_csv(name, index=False)
    model = second_model("mse", "a.csv", "b.csv", "--labels", "y.csv", "--on", "id")
    assert model["interval"] == pytest.approx(paired(*SQUARES))
    # An array has no ids, so nothing says whose order it is in.
    found = problem("diff", "mse", "a.csv", "b.csv", "--labels", save("y.npy", TRUTH))
    assert (found["code"], [fix["args"] for fix in found["fixes"] if fix["args"]]) == ("id-mismatch", [])


def test_a_key_outweighs_ids_that_were_numbered_afresh():
    prices("a.csv", BEFORE, id=range(400), **KEYS["a number"])
    pd.read_csv(prices("b.csv", AFTER, SHUFFLED, **KEYS["a number"])).assign(id=range(400)).to_csv("b.csv", index=False)
    assert second_model("mse", "a.csv", "b.csv", "--label", "price")["interval"] == pytest.approx(paired(*SQUARES))


def test_columns_about_the_model_are_no_keys():
    prices("a.csv", BEFORE, **KEYS["id"], fold=Y, seconds=A[:, 2])
    prices("b.csv", AFTER, **KEYS["id"], fold=Y[SHUFFLED], seconds=A[:, 3])
    prices("c.csv", AFTER, seconds=A[:, 3])
    for other in ("b.csv", "c.csv"):
        assert second_model("mse", "a.csv", other, "--label", "price")["interval"] == pytest.approx(paired(*SQUARES))


@pytest.mark.parametrize(("rows", "words"), [(SHUFFLED[1:], "missing from b.csv"), ([0, *SHUFFLED], "repeated in b")])
def test_a_join_needs_each_id_once_in_each_model(rows, words):
    files = prices("a.csv", BEFORE, **KEYS["id"]), prices("b.csv", AFTER, rows, **KEYS["id"])
    assert words in problem("diff", "mse", *files, "--label", "price", "--on", "id")["message"]
    assert problem("diff", "mse", *files, "--label", "price")["code"] == "id-mismatch"


def test_the_indexes_of_pandas_are_keys():
    before, after, truth = (pd.Series(values, KEYS["id"]["id"]) for values in (BEFORE, AFTER, TRUTH))
    with pytest.raises(lossctl.LossError, match="id-mismatch"):
        lossctl.diff("mse", before, after.iloc[SHUFFLED], labels=TRUTH)
    frames = (pd.DataFrame({"pred": pred, "target": truth}) for pred in (before, after))
    found = lossctl.diff("mse", next(frames), next(frames).iloc[SHUFFLED])
    assert found.models[1].interval == pytest.approx(paired(*SQUARES))


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_a_row_of_weight_0_is_no_observation(reduction, any_size):
    kept = np.arange(400) % 50 == 7
    model = lossctl.diff("ce", A, B, labels=Y, sample_weight=1.0 * kept, reduction=reduction).models[1]
    scale = kept.sum() if reduction == "sum" else 1
    assert model.interval == pytest.approx(scale * np.array(paired(ce_rows(A, Y)[kept], ce_rows(B, Y)[kept])))
    assert model.became_wrong == ((A.argmax(1) == Y) & (B.argmax(1) != Y))[kept].sum()


def test_other_weights_stop():
    files = prices("a.csv", BEFORE, weight=1 + Y), prices("b.csv", AFTER, weight=5 - Y)
    assert "same weights" in problem("diff", "mse", *files, "--label", "price", "--sample-weight", "weight")["message"]


@pytest.mark.parametrize(("by", "rows_each"), [("file", 100), ("sequence", 20)])
def test_the_first_models_files_and_sequences_group_them_all(by, rows_each, any_size):
    for folder, x, parts in (("a", A, 4), ("b", B, 5)):
        os.mkdir(folder)
        for number, (logits, labels) in enumerate(zip(x.reshape(parts, -1, 20, 5), Y.reshape(parts, -1, 20))):
            np.savez(f"{folder}/{number}.npz", logits=logits, labels=labels)
    groups = second_model("ce", "a", "b", "--class-axis", -1, "--by", by)["groups"]
    differences = (ce_rows(B, Y) - ce_rows(A, Y)).reshape(-1, rows_each).mean(axis=1)
    assert [group["difference"] for group in groups] == pytest.approx(differences)
    assert (groups[-1]["group"].partition(":")[0], groups[-1]["count"]) == ("a/3.npz", rows_each)


def test_a_fix_that_would_fail_or_misread_another_model_has_no_command():
    pd.DataFrame({"a": [0.9, 0.2, 0.7], "b": [0.8, None, 0.6], "target": [1, 0, 1]}).to_csv("t.csv", index=False)
    mixed = save("p.npy", softmax(A)), save("x.npy", B), "--labels", save("y.npy", Y)
    for args in (("t.csv", "--pred", "a,b"), ("t.csv", "--pred", "a,b", "--skip-missing"), mixed):
        fixes = problem("diff", "logloss", *args)["fixes"]
        assert fixes and not any(fix["args"] for fix in fixes)


def test_other_rows_labels_or_classes_stop():
    np.savez("a.npz", logits=A, labels=Y)
    for x, y in ((B[1:], Y[1:]), (B[:-1], Y[:-1]), (B, np.append(Y[:-1], (Y[-1] + 1) % 5)), (np.c_[B, B[:, 0] - 9], Y)):
        np.savez("b.npz", logits=x, labels=y)
        assert problem("diff", "ce", "a.npz", "b.npz")["code"] in ("id-mismatch", "shape-mismatch")


def test_a_fix_is_a_diff_too():
    found = problem("diff", "ce", save("a.npy", softmax(A)), save("b.npy", softmax(B)), "--labels", typed(Y))
    assert report(*found["fixes"][0]["args"])["models"][1]["value"] == pytest.approx(ce(B, Y))


def test_two_models_given_to_a_loss_are_pointed_to_diff():
    files = save("a.npy", A), save("b.npy", B)
    for args in (
        ("ce", *files),
        ("compare", *files),
        ("ce", *files, save("y.npy", Y)),
        ("ce", table("a.csv", A), table("b.csv", B)),
    ):
        done = cli(*args)
        assert done.status and "lossctl diff ce" in done.err, args


def weighted(rng):
    y, weight = rng.normal(size=80), rng.uniform(0.2, 2, 80)
    return "mse", (y + rng.normal(size=80), y + rng.normal(size=80) * 1.2), {"labels": y, "sample_weight": weight}, 0.44


def roots(rng):
    y = rng.normal(size=(80, 2))
    models = y + rng.normal(size=y.shape) * [1, 3], y + rng.normal(size=y.shape) * [1.5, 3]
    return "rmse", models, {"labels": y, "reduction": "columns"}, 0.25


def sequences(rng):
    """A sequence's tokens share its level, and its length varies."""
    mask, labels = np.arange(12) < rng.integers(2, 13, (60, 1)), np.zeros((60, 12), int)
    losses = (mean + rng.uniform(-0.5, 0.5, (60, 1)) + rng.uniform(-0.2, 0.2, mask.shape) for mean in (1, 1.2))
    models = [np.stack([np.exp(-loss), -np.expm1(-loss)], 1) for loss in losses]
    return "perplexity", models, {"labels": labels, "mask": mask, "from_": "probs", "force": True}, np.exp(1.2) - np.e


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("experiment", [weighted, roots, sequences])
def test_the_interval_covers_the_truth(experiment):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        loss, models, options, truth = experiment(rng)
        low, high = lossctl.diff(loss, *models, **options).models[1].interval
        covered += low <= truth <= high
    assert 930 <= covered <= 970


def test_what_people_guess():
    files = save("a.npy", A), save("b.npy", B)
    for guess in ((*files, save("y.npy", Y)), (*files, "--target", "y.npy")):
        fix = problem("diff", "ce", *guess, status=2)["fixes"][0]
        assert report(*fix["args"])["models"][1]["value"] == pytest.approx(ce(B, Y))
    pd.DataFrame({"y": A[:, 0], "lr": B[:, 0], "lgb": -B[:, 0]}).to_csv("t.csv", index=False)
    assert "which is better than lgb" in cli("diff", "mse", "t.csv", "lr", "lgb").out
    mixed = problem("diff", "ce", "a.npy", save("p.npy", softmax(B)), "--labels", "y.npy")
    assert [fix["args"] for fix in mixed["fixes"]] == [None]


@pytest.mark.parametrize("args", ["compare bce a.csv b.csv", "bce a.csv --vs b.csv"])
def test_other_words_for_it_lead_here(args):
    assert "lossctl diff" in cli(*args.split()).err
