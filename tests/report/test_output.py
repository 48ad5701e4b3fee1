"""The table, the breakdown, JSON and -o."""

import csv
import json
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ce, ce_rows, classifier, cli, problem, report, save, softmax, write

X, Y = classifier(400, 5)
LOSSES = ce_rows(X, Y)
GRADIENT = (softmax(X) - np.eye(5)[Y]) / 400


def table(*args, **settings):
    done = cli(*args, "--steps", **settings)
    assert done.status == 0, done.err
    return done.out


def words(text):
    return " ".join(text.split())


def test_the_steps_of_cross_entropy():
    shown = words(table("ce", "[[1,2,3],[3,4,5],[6,6,6]]", "0,0,1"))
    for line in ("softmax 0.0900 0.2447 0.6652", "log -2.4076 -1.4076 -0.4076", "pick ▸-2.4076 negate 2.4076"):
        assert line in shown
    assert "sum / count = 5.9138 / 3" in shown and "a uniform guess gives ln 3 = 1.0986" in shown
    assert shown.endswith("ce = 1.9713")
    assert "8.533e-17" in table("ce", "[[37,0]]", "[0]")


@pytest.mark.parametrize("width", [60, 80, 120])
@pytest.mark.parametrize("classes", [2, 7, 50_000])
@pytest.mark.parametrize("flags", [(), ("--grad", "--digits", 9), ("--worst", 2, "--label-smoothing", 0.1)])
def test_the_table_fits_and_says_what_it_left_out(width, classes, flags, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    x, y = classifier(12, classes, skill=0)
    shown = table("ce", save("x.npy", x * 100), save("y.npy", y), *flags)
    assert max(map(len, shown.splitlines())) <= width
    assert not re.search(r"\d…", shown) and "of 12 rows" in words(shown)
    assert classes < 100 or "of 50,000 classes" in words(shown)


def test_rows_of_many_axes_are_named_by_their_index():
    x = np.zeros((2, 3, 4, 5))
    x[1, 0, 2, 3] = -9
    args = ("ce", save("x.npy", x), save("y.npy", np.zeros((2, 4, 5), np.int64)), "--worst", 1)
    assert " 1,2,3 " in table(*args)
    assert [(row["row"], row["index"]) for row in report(*args)["worst"]] == [(33, [1, 2, 3])]


def named_table():
    names = np.array(["a", "b", "c", "d", "e"])
    columns = {"id": [f"row{n}" for n in range(400)], "site": np.arange(400) % 3, "label": names[Y]}
    pd.DataFrame(columns | {f"logit_{name}": values for name, values in zip(names, X.T)}).to_csv("t.csv", index=False)
    return Path("t.csv").read_bytes()


def test_the_worst_rows(any_size):
    worst = report("ce", "--worst", 7, stdin=named_table())["worst"]
    rows = np.argsort(-LOSSES)[:7]
    assert [(found["row"], found["id"], found["label"]) for found in worst] == [
        (n, f"row{n}", "abcde"[Y[n]]) for n in rows
    ]
    assert [found["loss"] for found in worst] == pytest.approx(LOSSES[rows])


def test_the_worst_rows_when_a_row_spans_blocks(any_size):
    x = X.reshape(10, 200)
    worst = report("mse", save("x.npy", x), save("y.npy", x * 0), "--worst", 3)["worst"]
    assert [found["loss"] for found in worst] == pytest.approx(np.sort((x**2).mean(1))[:-4:-1])


@pytest.mark.parametrize(("by", "keys", "names"), [("class", Y, "abcde"), ("site", np.arange(400) % 3, "012")])
@pytest.mark.long_rows
def test_groups(by, keys, names, any_size):
    weights = np.array([1, 2, 3, 4, 5.0])[Y]
    groups = report("ce", "--by", by, "--weight", "1,2,3,4,5", stdin=named_table())["groups"]
    assert [(group["group"], group["count"]) for group in groups] == list(zip(names, np.bincount(keys)))
    sums = np.bincount(keys, LOSSES * weights)
    assert [group["value"] for group in groups] == pytest.approx(sums / np.bincount(keys, weights))
    assert [group["share"] for group in groups] == pytest.approx(sums / sums.sum())


def test_groups_of_binary_losses(any_size):
    losses = np.logaddexp(0, np.where(np.eye(5)[Y], -X, X))
    by_column = report("bce-logits", save("x.npy", X), save("y.npy", np.eye(5)[Y]), "--by", "class")["groups"]
    assert [group["value"] for group in by_column] == pytest.approx(losses.mean(0))
    by_label = report("bce-logits", save("x.npy", X[:, 0]), save("y.npy", Y == 0), "--by", "class")["groups"]
    assert [group["value"] for group in by_label] == pytest.approx([losses[Y != 0, 0].mean(), losses[Y == 0, 0].mean()])


def test_the_summary(any_size):
    files = save("x.npy", X), save("y.npy", Y)
    expected = {
        "accuracy": (X.argmax(1) == Y).mean(),
        "uniform guess": np.log(5),
        "perplexity": np.exp(ce(X, Y)),
    }
    found = report("ce", *files, "--steps")["summary"]
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert report("mse", "x.npy", save("z.npy", X + 3), "--steps")["summary"]["RMSE"] == pytest.approx(3)
    bins = re.findall(r"(?:below|to) ([\d.e-]+) +(\d+) ", table("ce", *files, "--worst", 1))
    assert np.cumsum([int(count) for _, count in bins]).tolist() == [
        (2.0 ** round(np.log2(float(edge))) > LOSSES).sum() for edge, _ in bins
    ]
    assert sum(int(count) for _, count in bins) == 400


def test_json():
    assert report("ce", "[[1,2,3],[3,4,5],[6,6,6]]", "0,0,1") == {
        "loss": "ce",
        "reduction": "mean",
        "value": pytest.approx(1.9712747391856238),
        "sum": pytest.approx(5.913824217556871),
        "denominator": 3,
        "shapes": {"predictions": [3, 3], "labels": [3]},
        "diagnostics": [],
    }
    assert report("mse", "[[inf,nan]]", "[[0,0]]", "--force", "--reduction", "none")["value"] == [["inf", "nan"]]
    assert problem("ce", "1,2", "0", "--no-such-flag", status=2)["code"] == "usage"
    assert "did you mean 'softmax'" in problem("softmx", status=2)["message"]


READERS = {
    "npy": np.load,
    "csv": lambda path: np.loadtxt(path, delimiter=","),
    "json": lambda path: json.loads(Path(path).read_text()),
}


@pytest.mark.parametrize("form", READERS)
@pytest.mark.parametrize(
    ("flags", "expected"), [((), LOSSES.mean()), (("--reduction", "none"), LOSSES), (("--grad",), GRADIENT)]
)
@pytest.mark.long_rows
def test_writing_to_a_file(form, flags, expected, any_size):
    data = named_table()
    for operands in ((save("x.npy", X), save("y.npy", Y)), ("-",)):
        assert cli("ce", *operands, *flags, "-o", f"out.{form}", stdin=data) == (0, "", "")
        np.testing.assert_allclose(READERS[form](f"out.{form}"), expected, 1e-12)


@pytest.mark.parametrize("form", READERS)
def test_a_late_failure_releases_nothing(form, any_size):
    operands = save("x.npy", X), save("y.npy", np.append(Y[:-1], 9))
    write(f"out.{form}", "old")
    assert cli("ce", *operands, "--grad", "-o", f"out.{form}").status == 1
    assert Path(f"out.{form}").read_text() == "old" and len(os.listdir()) == 3
    assert cli("ce", *operands, "--grad")[:2] == (1, "")


@pytest.mark.parametrize("target", ["x.npy", "./x.npy", "w.npy", "out.txt", "nowhere/out.npy"])
def test_bad_targets(target):
    args = ("ce", save("x.npy", X), save("y.npy", Y), "--weight", save("w.npy", np.ones(5)))
    assert cli(*args, "-o", target).status == 2
    assert np.array_equal(np.load("x.npy"), X)


def test_csv_cannot_hold_three_axes():
    assert "write .npy or .json" in problem("sigmoid", "[[[1,2]]]", "-o", "out.csv", status=2)["message"]
    assert os.listdir() == []


AWKWARD = ["[bold]a[/]", "b\x1b[31m", "=1+1", 'it\'s "c", d']


@pytest.mark.long_rows
def test_users_text_stays_text(any_size):
    columns = {
        "id": [f"{name}{n}" for n, name in enumerate(AWKWARD * 100)],
        "label": np.array(AWKWARD)[Y % 4],
    }
    pd.DataFrame(columns | dict(zip(AWKWARD, X.T))).to_csv("run[a].csv", index=False)
    shown = table("ce", "run[a].csv", "--by", "class", "--rows", 4)
    assert "\x1b" not in shown and all(text in shown for text in ("run[a].csv", "[bold]a[/]0", r"b\x1b[31m"))
    piped = cli("softmax", "run[a].csv").out
    rows = list(csv.reader(piped.splitlines()))
    assert "\x1b" not in piped and not any(cell.startswith("=") for row in rows for cell in row)
    assert rows[4][0] == 'it\'s "c", d3'
    assert report("ce", "--from", "probs", stdin=piped)["value"] == pytest.approx(ce(X[:, :4], Y % 4))


def histogram_of(losses):
    shown = table("l1", save("x.npy", losses), save("y.npy", np.zeros_like(losses)), "--force", "--worst", 1)
    rows = re.findall(r"(?m)^ +(?:below (\S+)|\S+ to (\S+)|not finite) +(\d+)", shown)
    return [float(first or later or "inf") for first, later, _ in rows], [int(count) for *_, count in rows]


@pytest.mark.parametrize(("low", "high"), [(7, 19), (0.5, 8), (0.01, 3), (1e-9, 100)])
def test_the_histogram_spreads_a_narrow_or_a_wide_range(low, high, any_size):
    losses = np.geomspace(low, high, 900)
    edges, counts = histogram_of(losses)
    assert 4 <= len(counts) <= 8 and sum(counts) == 900
    np.testing.assert_allclose(np.cumsum(counts), np.searchsorted(losses, edges), atol=1)  # edges show 3 digits


def test_the_histogram_counts_what_is_not_finite_apart():
    edges, counts = histogram_of(np.array([0.0, 1, 2, np.inf, np.nan] * 10))
    assert (edges[-1], counts[-1], sum(counts)) == (np.inf, 20, 50)


def test_the_histogram_speaks_in_the_labels_unit_and_in_millions():
    files = save("x.npy", np.geomspace(2**20, 2**31, 100)), save("y.npy", np.zeros(100))
    for loss, title in (("l1", "loss of a row"), ("mse", "size of the error")):
        shown = table(loss, *files, "--worst", 1)
        assert title in shown and re.search(r"\d million to [\d.]+ billion", shown), shown


@pytest.mark.parametrize("flags", [(), ("--worst", 2), ("--by", "city")])
def test_the_answer_is_last_under_the_name_that_was_typed(flags):
    write("t.csv", "city,pred,actual\n" + "".join(f"c{row % 3},{row + row % 2 * 10},{row}\n" for row in range(100)))
    shown = table("mae", "t.csv", *flags)
    assert shown.splitlines()[-1] == "mae = 5.0000"
    assert "80% lower than always predicting the median, which gives 25.0000" in shown
    assert ("loss of a row" in shown) == bool(flags)
    assert report("mae", "t.csv")["loss"] == "l1"


def test_several_models_stand_under_the_name_that_was_typed():
    write("t.csv", "pred_a,pred_b,actual\n1.5,2.5,1\n3.5,4.5,3\n5.5,6.5,6\n")
    assert "model mae" in words(table("mae", "t.csv"))
    assert cli("diff", "mae", "t.csv").out.startswith("mae of 2 models")


def test_a_large_input_shows_a_few_rows_and_a_typed_one_all():
    assert "the first 2 of 400 rows" in table("ce", save("x.npy", X), save("y.npy", Y))
    assert "the first 5 of 400 rows" in table("mse", save("z.npy", Y + 0.5), "y.npy")
    assert "the first" not in table("mse", "1,2,3,4,5,6,7,8", "2,2,3,4,5,6,7,9")


def test_a_message_and_its_fix_use_the_name_that_was_typed():
    probabilities = "[[0.7,0.3],[0.2,0.8]]"
    found = problem("cross_entropy", probabilities, "0,1")
    assert "cross_entropy takes logits" in found["message"]
    assert found["fixes"][0]["args"] == ["cross_entropy", probabilities, "0,1", "--from", "probs"]


def test_help_fits_one_screen():
    lines = cli("--help").out.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("bce", "bce-logits"),
        ("ce --red", "--reduction"),
        ("ce --from l", "log-probs"),
        ("explain soft", "softmax-twice"),
    ],
)
def test_completion(typed, offered, monkeypatch):
    monkeypatch.setenv("_LOSSCTL_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"lossctl {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    assert f"plain,{offered}" in cli().out.splitlines()


@pytest.mark.parametrize("score", ["mse", "accuracy"])
def test_numbered_groups_stand_by_their_size_whatever_zeros_lead_them(score):
    rows = "".join(f"1,1,{site}\n" for site in ["10", "007", "b", "7", "0100", "00", "8", "0a", "0", "99"])
    for name in ("a.csv", "b.csv"):
        write(name, "y_pred,y_true,site\n" + rows)
    groups = report(score, "?.csv", "--by", "site", "--force")["groups"]
    assert [group["group"] for group in groups] == ["0", "00", "007", "7", "8", "10", "99", "0100", "0a", "b"]
    assert {group["count"] for group in groups} == {2}


def test_many_groups_with_few_rows_each(any_size):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"user": rng.integers(900, size=2000), "y_true": rng.random(2000), "y_pred": rng.random(2000)})
    frame.to_csv("t.csv", index=False)
    expected = ((frame.y_true - frame.y_pred) ** 2).groupby(frame.user).mean()
    groups = report("mse", "t.csv", "--by", "user")["groups"]
    assert {int(group["group"]): group["value"] for group in groups} == pytest.approx(expected.to_dict())
