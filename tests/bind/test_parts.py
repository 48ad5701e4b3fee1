"""Several files as one operand, and rows of different lengths."""

import json
import os

import numpy as np
import pandas as pd
import pytest
from helpers import ce, ce_rows, classifier, cli, problem, report, save, value, write

import lossctl

X, Y = classifier(330, 4)
CUTS = [slice(start, stop) for start, stop in zip([0, 7, 100, *range(110, 330, 22)], [7, 100, *range(110, 331, 22)])]


def as_npz(number, cut):
    np.savez(f"eval/batch{number}.npz", logits=X[cut], labels=Y[cut])


def as_pairs(number, cut):
    save(f"eval/logits_{number}.npy", X[cut])
    save(f"eval/labels_{number}.npy", Y[cut])


def as_csv(number, cut):
    pd.DataFrame(X[cut]).add_prefix("logit_").assign(label=Y[cut]).to_csv(f"eval/part-{number}.csv", index=False)


def shards(writer):
    os.mkdir("eval")
    for number, cut in enumerate(CUTS):
        writer(number, cut)
    return sorted(f"eval/{name}" for name in os.listdir("eval"))


@pytest.mark.parametrize("writer", [as_npz, as_pairs, as_csv])
def test_a_folder_a_glob_and_a_list_give_the_loss_of_all_rows(writer, any_size):
    files = shards(writer)
    for operands in (["eval"], ["eval/*"], files):
        assert value("ce", *operands) == pytest.approx(ce(X, Y), rel=1e-12)
    np.testing.assert_allclose(lossctl.compute("ce", "eval", reduction="none").value, ce_rows(X, Y))


def test_two_shards_are_not_predictions_and_labels():
    shards(as_npz)
    assert value("ce", "eval/batch3.npz", "eval/batch4.npz") == pytest.approx(ce(X[110:154], Y[110:154]))


def test_shards_beside_one_file_of_labels(any_size):
    shards(as_pairs)
    assert value("ce", "eval/logits_*.npy", save("y.npy", Y)) == pytest.approx(ce(X, Y))


def test_a_shard_without_its_partner():
    shards(as_pairs)
    os.remove("eval/labels_5.npy")
    assert "logits_5.npy" in problem("ce", "eval/logits_*", "eval/labels_*")["message"]


def test_places_and_groups_name_their_file():
    shards(as_npz)
    document = report("ce", "eval", "--by", "file", "--worst", 1)
    assert [group["value"] for group in document["groups"]] == pytest.approx([ce(X[cut], Y[cut]) for cut in CUTS])
    worst = next(number for number, cut in enumerate(CUTS) if cut.stop > ce_rows(X, Y).argmax())
    assert f"batch{worst}.npz" in json.dumps(document["worst"])
    np.savez("eval/batch6.npz", logits=X[:5], labels=[0, 1, 2, 9, 0])
    assert "batch6.npz" in problem("ce", "eval")["message"]


def test_shards_of_another_width_are_refused():
    shards(as_npz)
    np.savez("eval/batch6.npz", logits=np.c_[X, X], labels=Y)
    assert "batch6.npz" in problem("ce", "eval")["message"]


@pytest.mark.parametrize("form", ["jsonl", "json", "parquet"])
def test_rows_of_different_lengths(form, any_size):
    frame = pd.DataFrame({"logits": [X[cut].tolist() for cut in CUTS], "labels": [Y[cut].tolist() for cut in CUTS]})
    if form == "parquet":
        frame.to_parquet("t.parquet")
    else:
        frame.to_json(f"t.{form}", orient="records", lines=form == "jsonl", double_precision=15)
    if form == "parquet" and not lossctl.read.arrow.available():
        return
    document = report("ce", f"t.{form}", "--by", "sequence")
    assert document["value"] == pytest.approx(ce(X, Y))
    assert [group["value"] for group in document["groups"]] == pytest.approx([ce(X[cut], Y[cut]) for cut in CUTS])


def test_lists_that_disagree_in_length():
    rows = [{"logits": X[cut].tolist(), "labels": Y[cut].tolist()} for cut in CUTS * 5]
    rows[40]["labels"].pop()
    assert "line 41" in cli("ce", write("t.jsonl", "\n".join(map(json.dumps, rows)))).err
