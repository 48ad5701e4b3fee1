"""Paths that only a large input takes, with their thresholds lowered."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ce, ce_rows, classifier, cli, log_softmax, problem, report, save, value, write
from sklearn.metrics import roc_auc_score

import lossctl
from lossctl.core import stored
from lossctl.losses.metrics import ranking
from lossctl.read import batches, lines, source
from lossctl.read.formats import parquet
from lossctl.report import digits, documents

X, Y = classifier(600, 4)
pytestmark = pytest.mark.usefixtures("small_blocks")


def table(x=X, y=Y, **columns):
    return pd.DataFrame({**columns, **{f"p{at}": column for at, column in enumerate(x.T)}, "label": y})


@pytest.mark.parametrize("with_orjson", [True, False])
def test_many_groups_in_no_order(with_orjson, monkeypatch):
    monkeypatch.setattr(documents, "_GROUPS_AT_ONCE", 50)
    monkeypatch.setattr(digits, "TILE_VALUES", 0 if with_orjson else 10**9)
    users = [
        f'"é{number}%s\n,x' if number % 2 else str(number)
        for number in np.random.default_rng(0).integers(400, size=600)
    ]
    table(user=users).to_csv("t.csv", index=False)
    expected = pd.Series(ce_rows(X, Y)).groupby(users).agg(["mean", "size", "sum"])
    order = sorted(expected.index, key=lambda name: (int(name) if name.isdecimal() else np.inf, name))
    groups = report("ce", "t.csv", "--by", "user")["groups"]
    assert [group["group"] for group in groups] == order
    expected["sum"] /= expected["sum"].sum()
    found = [[group["value"], group["count"], group["share"]] for group in groups]
    np.testing.assert_allclose(found, expected.loc[order], 1e-12)


def test_a_group_with_an_infinite_loss():
    table(np.array([[1, 0], [0.5, 0.5]]), [1, 1], user=["a", "b"]).to_csv("t.csv", index=False)
    groups = report("ce", "t.csv", "--from", "probs", "--by", "user")["groups"]
    assert [group["value"] for group in groups] == ["inf", pytest.approx(np.log(2))]


def test_the_worst_rows_keep_their_ids_under_a_shift():
    ids = [f"row{'_' * (at // 70)}{at}" for at in range(600)]
    table(id=ids).to_csv("t.csv", index=False)
    worst = report("ce", "t.csv", "--shift", "--worst", "20")["worst"]
    assert [row["id"] for row in worst] == [ids[at] for at in np.argsort(-ce_rows(X[:-1], Y[1:]))[:20]]


def test_shards_that_must_be_copied_into_one_array(monkeypatch):
    monkeypatch.setattr(batches, "_HELD_VALUES", 100)
    for number, piece in enumerate(np.array_split(X, 7)):
        save(f"logits_{number}.npy", piece)
    found = report("ce", "logits_*.npy", save("y.npy", Y), "--shift")["value"]
    assert found == pytest.approx(ce(X[:-1], Y[1:]))


@pytest.mark.parametrize(("open_bytes", "copied_when_opened"), [(1 << 30, 1000), (700_000, 1000), (700_000, 10)])
@pytest.mark.parametrize("dtypes", [["f4"], ["f4", "f8"]])
def test_a_wide_parquet_file(dtypes, open_bytes, copied_when_opened, monkeypatch):
    monkeypatch.setattr(parquet, "_COPIED_WHEN_OPENED", copied_when_opened)
    monkeypatch.setattr(parquet, "_MOST_OPEN_BYTES", open_bytes)
    monkeypatch.setattr(parquet, "_BATCH_VALUES", 10_000)
    x, y = classifier(5000, 30)
    frame = table(x, y, id=np.arange(5000)).astype({f"p{at}": dtypes[at % len(dtypes)] for at in range(30)})
    frame.to_parquet("t.parquet", row_group_size=1300)
    frame.to_feather("t.feather", chunksize=1300)
    expected = -log_softmax(frame.iloc[:, 1:-1])[np.arange(5000), y].mean()
    assert [value("ce", name) for name in ("t.parquet", "t.feather")] == pytest.approx([expected] * 2, rel=1e-13)


def test_a_null_in_a_parquet_file_that_is_read_in_turns(monkeypatch):
    monkeypatch.setattr(parquet, "_MOST_OPEN_BYTES", 100_000)
    monkeypatch.setattr(parquet, "_BATCH_VALUES", 300)
    x, y = classifier(600, 10)
    x = x.round()
    frame = table(x, y).astype({f"p{at}": "Int16" for at in range(10)})
    frame.loc[500, "p7"] = None
    frame.to_parquet("t.parquet")
    assert problem("ce", "t.parquet")["code"] == "missing-value"
    found = report("ce", "t.parquet", "--skip-missing")["value"]
    assert found == pytest.approx(ce(np.delete(x, 500, 0), np.delete(y, 500)))


@pytest.mark.parametrize("weighted", [False, True])
def test_scores_that_outgrow_the_heap(weighted, small_blocks, monkeypatch):
    monkeypatch.setattr(ranking, "_MAPPED_VALUES", 50)
    scores, labels = X[:, 0].round(1), Y % 2
    weights = np.abs(X[:, 1]) if weighted else None
    found = lossctl.compute("auc", scores, labels, sample_weight=weights).value
    assert found == pytest.approx(roc_auc_score(labels, scores, sample_weight=weights))


def test_a_view_that_spans_much_of_its_storage(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(stored, "_MOST_BUFFER_BYTES", 100)
    torch.save({"logits": torch.tensor(X)[::2, :3], "labels": torch.tensor(Y % 3)[::2]}, "t.pt")
    assert value("ce", "t.pt") == pytest.approx(ce(X[::2, :3], Y[::2] % 3))


def test_a_partitioned_folder():
    table(fold=np.arange(600) % 3, seed=np.arange(600) % 2).to_parquet("rows", partition_cols=["fold", "seed"])
    write("rows/_SUCCESS", "")
    assert value("ce", "rows") == pytest.approx(ce(X, Y))
    table(X[:50], Y[:50]).to_csv("rows/own.csv", index=False)  # the others are then other runs
    assert value("ce", "rows") == pytest.approx(ce(X[:50], Y[:50]))


def test_a_long_text_as_an_id_is_shown_cut_short():
    table(text=[f"{at:03} " + "word " * 99 for at in range(600)]).to_parquet("t.parquet")
    (worst,) = report("ce", "t.parquet", "--worst", "1")["worst"]
    assert worst["id"] == (f"{ce_rows(X, Y).argmax():03} " + "word " * 99)[:100] + "..."


@pytest.mark.parametrize("form", ["parquet", "feather"])
def test_a_wide_table_on_a_pipe_is_not_read_from_two_places_at_once(form, monkeypatch):
    monkeypatch.setenv("LOSSCTL_THREADS", "2")
    seek = source._Cursor.seek
    monkeypatch.setattr(source._Cursor, "seek", lambda *args: (seek(*args), time.sleep(0.002))[0])
    x, y = classifier(2000, 30)
    getattr(table(x, y), f"to_{form}")("t")
    assert value("ce", stdin=Path("t").read_bytes()) == pytest.approx(ce(x, y))


def test_a_quote_that_stays_open_swallows_no_rows(monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 4000)
    text = "pred,target,note\n" + "1.5,1,ok\n" * 900 + '1.5,1,"ok\n' + "9.5,1,ok\n" * 900 + "\n"
    assert "line 902: a quote is opened" in problem("mse", write("t.csv", text), status=2)["message"]


def test_the_digits_do_not_depend_on_which_chunk_was_sifted_last(monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 8000)
    x, y = classifier(600, 60)
    rows = table(x, y, name=["#a" if at % 9 == 4 else "b" for at in range(600)]).to_csv(index=False).splitlines()
    write("t.csv", "".join(row + "\n" * (1 + (at % 30 == 29)) for at, row in enumerate(rows)))
    printed = set()
    for threads in "1234":
        monkeypatch.setenv("LOSSCTL_THREADS", threads)
        printed.add(cli("ce", "t.csv", "--reduction", "none").out)
    (same,) = printed
    np.testing.assert_allclose(np.loadtxt(same.splitlines()), ce_rows(x, y))


@pytest.mark.parametrize("dialect", [{}, {"sep": ";", "decimal": ",", "lineterminator": "\r\n"}])
def test_a_wide_table_of_bare_numbers(dialect, any_size):
    x, y = classifier(30, 600)
    text = table(x, y).to_csv(**dialect)
    assert value("ce", write("t.csv", text)) == pytest.approx(ce_rows(x, y).mean())
    rows, separator = text.splitlines(), dialect.get("sep", ",")
    rows[-3], _, moved = rows[-3].rpartition(separator)  # the two rows still have the right number of cells in all
    rows[-2] = moved + separator + rows[-2]
    assert "line 29" in problem("ce", write("t.csv", "\n".join(rows)), status=2)["message"]
