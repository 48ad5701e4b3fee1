"""`diff` against SciPy's paired t and against simulations in which the truth is known."""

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


def test_rows_in_another_order_are_paired_by_id(any_size):
    found = problem("diff", "ce", table("a.csv", A), table("b.csv", B, slice(None, None, -1)))
    model = report(*found["fixes"][0]["args"])["models"][1]
    assert model["interval"] == pytest.approx(paired(ce_rows(A, Y), ce_rows(B, Y)))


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
