"""--shift stays within each sequence of a table that has a row for each position."""

import numpy as np
import pandas as pd
import pytest
from helpers import ce_rows, problem, report

from lossctl.bind import sequence_ends

RNG = np.random.default_rng(0)
LENGTHS = [5, 1, 9, 2, 7, 30] * 8
X, Y = RNG.normal(size=(sum(LENGTHS), 3)), RNG.integers(3, size=sum(LENGTHS))
SEQUENCE = np.repeat(np.arange(len(LENGTHS)), LENGTHS)
POSITION = np.concatenate([np.arange(length) for length in LENGTHS])
PAIRS = POSITION[1:] > 0
LOSSES = ce_rows(X[:-1], Y[1:])
LOGITS = pd.DataFrame(X).add_prefix("logit_")


@pytest.fixture(autouse=True)
def few_rows_at_once(monkeypatch):
    monkeypatch.setattr(sequence_ends, "_ROWS_AT_ONCE", 15)


def shifted(*args):
    return report("ce", *args, "--shift")["value"]


@pytest.mark.parametrize(
    "columns",
    [
        {"sequence": SEQUENCE, "position": POSITION},
        {"sequence": SEQUENCE % 4, "pos": POSITION},  # numbered within each batch
        {"doc_id": [f"d{number}" for number in SEQUENCE]},
        {"Sentence #": SEQUENCE, "pos": "NOUN"},
        {"id": SEQUENCE, "step": 500},
        {"sequence": SEQUENCE, "text": [f"w{label}" for label in Y * POSITION], "pos": POSITION * 7 % 5},
        {"token_index": POSITION + 1},
    ],
)
@pytest.mark.long_rows
def test_columns_that_name_the_sequences(columns, any_size):
    LOGITS.assign(label=Y, **columns).to_csv("t.csv", index=False)
    assert shifted("t.csv") == pytest.approx(LOSSES[PAIRS].mean())


def test_other_formats_and_two_tables(small_blocks):
    frame = LOGITS.assign(label=Y, sequence=SEQUENCE, position=POSITION)
    frame.to_parquet("t.parquet")
    frame.to_json("t.jsonl", orient="records", lines=True, double_precision=15)
    np.savez("t.npz", logits=X, labels=Y, position_ids=POSITION)
    np.save("x.npy", X)
    frame[["sequence", "position", "label"]].to_csv("y.csv", index=False)
    frame[["sequence", "position", "label"]].sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    frame.drop(columns="label").to_csv("x.csv", index=False)
    joined = ["x.csv", "shuffled.csv", "--on", "sequence,position"]
    for operands in (["t.parquet"], ["t.jsonl"], ["t.npz"], ["x.npy", "y.csv"], ["x.csv", "y.csv"], joined):
        assert shifted(*operands) == pytest.approx(LOSSES[PAIRS].mean()), operands


def test_no_row_is_scored_across_a_gap():
    kept = POSITION != 3
    LOGITS.assign(label=Y, sequence=SEQUENCE, position=POSITION)[kept].to_csv("t.csv", index=False)
    assert shifted("t.csv") == pytest.approx(LOSSES[PAIRS & kept[1:] & kept[:-1]].mean())


def test_ids_of_rows_or_tokens_end_no_sequence():
    LOGITS.assign(label=Y, id=np.arange(len(Y)), token_id=Y + 7).to_csv("t.csv", index=False)
    assert shifted("t.csv", "--label", "label") == pytest.approx(LOSSES.mean())


@pytest.mark.parametrize("columns", [["sequence", "position"], ["sequence"], ["position"]])
@pytest.mark.parametrize("order", [np.argsort(POSITION, kind="stable"), RNG.permutation(len(Y))])
def test_rows_out_of_order_stop_the_run(columns, order):
    named = {"sequence": SEQUENCE, "position": POSITION}
    LOGITS.assign(label=Y, **{name: named[name] for name in columns}).iloc[order].to_csv("t.csv", index=False)
    assert "sort the rows" in problem("ce", "t.csv", "--shift", status=2)["message"]
