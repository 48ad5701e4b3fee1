"""Every format, written by its real writer, gives the same loss from a file and from a pipe."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import safetensors.numpy
from helpers import ce, classifier, cli, problem, report, save, value, write
from hypothesis import given
from hypothesis import strategies as st

from lossctl.engine import tiles
from lossctl.read import arrow, lines
from lossctl.report import digits

X, Y = classifier(300, 12)
X = X.astype(np.float32).astype(np.float64)


def frame(x, y):
    return pd.DataFrame({**{f"p{column}": values for column, values in enumerate(x.T)}, "label": y})


def records(x, y):
    return [
        {"id": row, "logits": logits, "label": label} for row, (logits, label) in enumerate(zip(x.tolist(), y.tolist()))
    ]


def lists(x, y, cell=lambda row: row.tolist()):
    return pd.DataFrame({"logits": [cell(row) for row in x], "label": y})


def printed(row):
    return np.array2string(row, precision=17)


WRITERS = {
    "pandas.csv": lambda path, x, y: frame(x, y).to_csv(path),
    "pandas.tsv": lambda path, x, y: frame(x, y).to_csv(path, sep="\t", index=False),
    "pandas.csv.gz": lambda path, x, y: frame(x, y).to_csv(path, index=False),
    **{f"pandas.csv.{packing}": lambda path, x, y: frame(x, y).to_csv(path) for packing in ("bz2", "xz", "zip")},
    "pandas.feather": lambda path, x, y: frame(x, y).to_feather(path, chunksize=70),
    "polars.feather": lambda path, x, y: pl.DataFrame({"logits": x, "label": y, "note": "a"}).write_ipc(path),
    "pandas.xlsx": lambda path, x, y: frame(x, y).to_excel(path, startrow=2, startcol=1),
    "german.csv": lambda path, x, y: frame(x, y).to_csv(path, sep=";", decimal=","),
    "aligned.txt": lambda path, x, y: write(path, frame(x, y).to_string(float_format="%.17g")),
    "numbered.csv": lambda path, x, y: pd.DataFrame(x).assign(label=y).to_csv(path),
    "polars.csv": lambda path, x, y: pl.from_pandas(frame(x, y)).write_csv(path, quote_style="always"),
    "savetxt.txt": lambda path, x, y: np.savetxt(path, np.c_[x, y], header=" ".join(frame(x, y))),
    "lists.csv": lambda path, x, y: lists(x, y).to_csv(path),
    "printed.csv": lambda path, x, y: lists(x, y, printed).to_csv(path),
    "scalars.csv": lambda path, x, y: lists(x, y, list).to_csv(path),
    "object.json": lambda path, x, y: write(
        path, json.dumps({"model": "a", "logits": x.tolist(), "labels": y.tolist()})
    ),
    "indented.json": lambda path, x, y: write(path, json.dumps({"logits": x.tolist(), "labels": y.tolist()}, indent=1)),
    "records.json": lambda path, x, y: write(path, json.dumps(records(x, y))),
    "records.json.gz": lambda path, x, y: write(path, gzip.compress(json.dumps(records(x, y), indent=2).encode())),
    "columns.json": lambda path, x, y: frame(x, y).to_json(path, double_precision=15),
    "split.json": lambda path, x, y: frame(x, y).to_json(path, orient="split", double_precision=15),
    "records.jsonl": lambda path, x, y: write(path, "\r\n\r\n".join(map(json.dumps, records(x, y)))),
    "pandas.jsonl.gz": lambda path, x, y: frame(x, y).to_json(path, orient="records", lines=True, double_precision=15),
    "polars.ndjson": lambda path, x, y: pl.DataFrame(records(x, y)).write_ndjson(path),
    "pandas.parquet": lambda path, x, y: (
        frame(x, y).set_index(np.arange(len(y)) ** 2).to_parquet(path, row_group_size=70)
    ),
    "lists.parquet": lambda path, x, y: lists(x, y).to_parquet(path),
    "polars.parquet": lambda path, x, y: pl.DataFrame({"logits": x, "label": y}).write_parquet(path),
    "plain.npz": lambda path, x, y: np.savez(path, predictions=x, label_ids=y, note=np.array(None)),
    "columns.npz": lambda path, x, y: np.savez(path, **frame(x, y)),
    "columns.safetensors": lambda path, x, y: safetensors.numpy.save_file(
        {name: column.to_numpy().copy() for name, column in frame(x, y).items()}, path
    ),
    "packed.npz": lambda path, x, y: np.savez_compressed(path, logits=np.asfortranarray(x), y=y.astype(">i2")),
    "both.safetensors": lambda path, x, y: safetensors.numpy.save_file({"logits": x, "labels": y}, path, {"by": "me"}),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.long_rows
def test_one_file_with_both(name, any_size):
    WRITERS[name](name, X, Y)
    if name.endswith(("parquet", ".feather")) and not arrow.available():
        assert "pyarrow" in problem("ce", name, status=2)["message"]
        return
    assert value("ce", name) == pytest.approx(ce(X, Y), rel=1e-13)
    assert value("ce", stdin=Path(name).read_bytes()) == pytest.approx(ce(X, Y), rel=1e-13)


@pytest.mark.parametrize("name", [name for name in WRITERS if not name.endswith((".parquet", ".feather"))])
@pytest.mark.long_rows
def test_pyarrow_changes_no_digit(name, small_blocks, monkeypatch):
    WRITERS[name](name, X, Y)
    fast = cli("ce", name, "--reduction", "none")
    monkeypatch.setattr(arrow, "available", lambda: False)
    assert cli("ce", name, "--reduction", "none") == fast and fast.status == 0


@pytest.mark.parametrize("with_orjson", [True, False])
@pytest.mark.parametrize("shape", [(-1,), (-1, 1), (-1, 7), (2, -1)])
def test_text_output_reads_back_bit_for_bit(with_orjson, shape, monkeypatch):
    monkeypatch.setattr(digits, "TILE_VALUES", 100)
    monkeypatch.setattr(digits, "find_spec", lambda name: with_orjson)
    sizes = np.abs(np.random.default_rng(0).integers(2**63, size=1393).view(float))
    x = np.append([0, 1, 2, 1e22, 5e-324, np.inf, np.nan], sizes).reshape(shape)
    distances = "l1", save("x.npy", x), save("y.npy", np.zeros_like(x)), "--reduction=none", "--force"
    as_csv = np.loadtxt(cli(*distances).out.splitlines(), delimiter=",", ndmin=x.ndim)
    np.testing.assert_array_equal(as_csv, x, strict=True)
    np.testing.assert_array_equal(np.array(report(*distances)["value"], float), x, strict=True)


@given(
    name=st.sampled_from(list(WRITERS)),
    rows=st.integers(1, 120),
    classes=st.sampled_from([2, 3, 11, 40, 320]),
    block=st.sampled_from([16, 400, 1 << 20]),
    chunk=st.sampled_from([64, 1000, 1 << 20]),
    seed=st.integers(0, 1000),
)
def test_the_same_loss_in_every_format_block_size_and_thread_count(name, rows, classes, block, chunk, seed):
    x, y = classifier(rows, classes, seed=seed)
    WRITERS[name](name, x * 3, y)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "BLOCK_VALUES", block)
        patch.setattr(lines, "CHUNK_BYTES", chunk)
        patch.setattr(arrow, "WORTH_LOADING", 0)
        values = set()
        for threads in "125":
            patch.setenv("LOSSCTL_THREADS", threads)
            values.add(report("ce", name)["value"])
    (same,) = values
    assert same == pytest.approx(ce(x * 3, y), rel=1e-12)


@pytest.mark.parametrize("dtype", ["<f2", ">f4", "<f8", "i1", "u1", ">i8", "?", np.longdouble])
@pytest.mark.parametrize("order", ["C", "F"])
def test_npy_of_any_dtype_and_order(dtype, order, whole_or_streamed):
    a, b = (np.asarray(np.abs(side.reshape(10, 6, 60) * 20).astype(dtype), order=order) for side in (X, X[::-1]))
    expected = np.mean((a.astype(float) - b.astype(float)) ** 2)
    assert value("mse", save("a.npy", a), save("b.npy", b)) == pytest.approx(expected, rel=1e-13)
    assert value("mse", "-", "b.npy", stdin=Path("a.npy").read_bytes()) == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("shape", [(2, 3, 50), (1, 3, 9, 11), (40, 3, 2), (3, 100)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_the_class_axis_anywhere_from_a_file_and_a_pipe(shape, order, any_size):
    rng = np.random.default_rng(0)
    x = np.asarray(rng.normal(size=shape), order=order)
    for axis in (axis for axis in range(len(shape)) if shape[axis] > 1):
        y = np.asarray(rng.integers(shape[axis], size=np.delete(shape, axis)), order=order)
        x_bytes, y_bytes = Path(save("x.npy", x)).read_bytes(), Path(save("y.npy", y)).read_bytes()
        for operands, stdin in (
            (("x.npy", "y.npy"), b""),
            (("-", "y.npy"), gzip.compress(x_bytes)),
            (("x.npy", "-"), y_bytes),
        ):
            assert value("ce", *operands, "--class-axis", axis, stdin=stdin) == pytest.approx(ce(x, y, axis))


def test_bfloat16():
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file

    x = torch.tensor(X).bfloat16()
    save_file({"logits": x, "labels": torch.tensor(Y)}, "b.safetensors")
    assert value("ce", "b.safetensors") == pytest.approx(ce(x.double().numpy(), Y), rel=1e-13)


@pytest.mark.parametrize(
    "text",
    [
        "tensor([[ 1.5, -2.],\n        [ 3e-1,  4.]], grad_fn=<AddmmBackward0>)",
        "tensor([[1.5, -2.], [0.3, 4.]], device='cuda:0', dtype=torch.float16, requires_grad=True)",
        "array([[ 1.5, -2. ],\n       [ 0.3,  4. ]], dtype=float32)",
        "[[ 1.5 -2. ]\n [ 0.3  4. ]]",
        "[[np.float32(1.5), np.float32(-2.0)], [tensor(0.3), 4]]",
        "((1.5, -2), (.3, +4,))",
        "[1.5, -2]\n[0.3, 4]\n",
    ],
)
def test_pasted_text(text):
    expected = ce([[1.5, -2], [0.3, 4]], [1, 0])
    assert value("ce", text, "tensor([1, 0])") == pytest.approx(expected)
    assert text.startswith("(") or value("ce", "-", "[1 0]", stdin=text) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tensor([1., 2., ..., 9.])", "shortened"),
        ("[[1,2],[3]]", "PRED at [1]: a list of 1 value was found among lists of 2"),
        ("[[1,2],3]", "where a list was expected"),
        ('[1, "1.5"]', "'1.5' is not a number"),
        ("[1, true]", "True is not a number"),
        ("[1,2", "never closed"),
        ("1,,2", "missing before the comma"),
        ("[1, 2x]", "'2x' is not a number"),
        ("[__import__('os')]", "'__import__' is not a number"),
        ("[1e999999, 1" + "0" * 400 + "]", "too large"),
    ],
)
def test_malformed_literals(text, cause):
    assert cause in problem("mse", text, "[1,2]", status=2)["message"]


def test_stated_shapes_are_held_to_and_tables_are_not():
    write("column.csv", "1\n2\n3\n")
    write("row.csv", "1,2,4\n")
    for other in ("[1,2,4]", "[[1],[2],[4]]", "row.csv", "1,2,4"):
        assert value("mse", "column.csv", other) == pytest.approx(1 / 3)
    assert problem("mse", "[[1],[2],[3]]", "row.csv")["code"] == "broadcast"
    assert value("mse", "2", "[3]") == value("mse", "2", save("one.npy", 3.0)) == 1


def test_a_stray_file_does_not_shadow_a_number():
    write("1", "7\n")
    assert (value("mse", "3", "1"), value("mse", "3", "./1")) == (4, 16)


@pytest.mark.parametrize("bad", ["[1.0]", "[1.0, 2.0, 3.0]", '"text"', '[1.0, "x"]', "7"])
def test_a_bad_record_is_found_on_its_line(bad, any_size):
    rows = ['{"logits": [0.5, 1.5], "label": 1}'] * 300
    rows[250] = f'{{"logits": {bad}, "label": 0}}'
    assert "r.jsonl line 251, 'logits'" in problem("ce", write("r.jsonl", "\n".join(rows)), status=2)["message"]


@pytest.mark.parametrize("bad", ['"logits": [NaN, 1.0], ', '"logits": null, ', '"logits": [null, 1.0], ', ""])
def test_a_missing_value_in_a_record(bad, any_size):
    rows = ['{"logits": [0.5, 1.5], "label": 1}'] * 300
    rows[250] = f'{{{bad}"label": 0}}'
    found = problem("ce", write("r.jsonl", "\n".join(rows)))
    assert found["code"] == "missing-value" and "line 251" in found["message"]


@pytest.mark.parametrize(
    "damage",
    [("[0.5, 1.5]]", "[0.5], [1.5]]"), ("1.5]]", "1.5 2.5]]"), ("1.5]]", "1.5,]]"), ("1.5]]", "true]]")],
)
def test_the_fast_way_through_a_document_misses_no_damage(damage, any_size):
    text = json.dumps({"logits": [[0.5, 1.5]] * 300, "labels": [1] * 300}).replace(*damage)
    assert cli("ce", write("d.json", text)).status == 2


def test_a_very_wide_parquet_file():
    x, y = classifier(40, 1200)
    frame(x, y).assign(id=range(40)).to_parquet("t.parquet", row_group_size=25)
    assert value("ce", "t.parquet") == pytest.approx(ce(x, y))


def test_places_below_line_breaks_and_blank_lines(any_size):
    rows = [f'"a, ""b""\n\nc",{row},{row + 2}\n' + "\n" * (row % 3 == 0) for row in range(200)]
    assert value("mse", write("t.csv", "text,y_true,y_pred\n" + "".join(rows))) == 4
    line = 2 + "".join(rows).count("\n")
    assert (
        f"line {line}," in problem("mse", write("t.csv", "text,y_true,y_pred\n" + "".join(rows) + "d,1,\n"))["message"]
    )


def test_ids_of_a_shifted_table(any_size):
    frame(X, np.roll(Y, 1)).assign(id=[f"token{row**2}" for row in range(300)]).to_csv("t.csv", index=False)
    (worst,) = report("ce", "t.csv", "--shift", "--worst", 1)["worst"]
    assert worst["id"] == f"token{worst['row'] ** 2}"
