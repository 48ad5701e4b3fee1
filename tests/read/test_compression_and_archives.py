"""Compressed files and archives give all their rows or an error, and other binary files are named."""

import bz2
import gzip
import io
import lzma
import sqlite3
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import cli, problem, value, write

from lossctl.read import arrow

PRED, TARGET = np.random.default_rng(0).normal(size=(2, 600))
FRAME = pd.DataFrame({"pred": PRED, "target": TARGET})
MSE = pytest.approx(np.mean((PRED - TARGET) ** 2), rel=1e-12)
FIRST = FRAME[:400].to_csv(index=False).encode()
SECOND = FRAME[400:].to_csv(index=False, header=False).encode()
COMPRESS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}
MAC_RECORD = b"\0\5\x16\7" + bytes(100)


def refusal(*args, **options):
    return problem("mse", *args, status=2, **options)["message"]


@pytest.mark.parametrize("suffix", COMPRESS)
@pytest.mark.long_rows
def test_every_stream_is_read(suffix, any_size):
    data = b"".join(map(COMPRESS[suffix], (b"", FIRST, b"", SECOND)))
    name = write(f"t.csv.{suffix}", data)
    if suffix in ("zst", "lz4") and not arrow.available():
        assert " -d, or pip install pyarrow" in refusal(name)
    else:
        assert value("mse", name) == MSE
        assert value("mse", stdin=data) == MSE


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz"])
@pytest.mark.parametrize("zeros", [4, 20_000])
@pytest.mark.long_rows
def test_zeros_between_streams_are_padding(suffix, zeros, any_size):
    data = b"".join(COMPRESS[suffix](part) + bytes(zeros) for part in (FIRST, SECOND))
    assert value("mse", write("t", data)) == MSE


@pytest.mark.parametrize("suffix", COMPRESS)
def test_a_damaged_later_stream_is_an_error(suffix, any_size):
    first, second = map(COMPRESS[suffix], (FIRST, SECOND))
    damaged = [second[:1], second[:12], second[:-5], b"x" + second[1:], SECOND]
    if suffix not in ("zst", "lz4"):  # pyarrow writes these without a checksum
        damaged.append(second[:500] + bytes([second[500] ^ 255]) + second[501:])
    for rest in damaged:
        assert "t.csv" in refusal(write(f"t.csv.{suffix}", first + rest))


@pytest.mark.parametrize("name", ["t.csv.tar", "t.csv.tar.gz", "t.csv.tar.bz2", "t.csv.tar.xz"])
@pytest.mark.long_rows
def test_the_tar_archives_of_pandas(name, any_size):
    FRAME.to_csv(name, index=False)
    data = Path(name).read_bytes()
    assert value("mse", name) == MSE
    assert value("mse", stdin=data) == MSE
    assert name in refusal(write(name, data[: len(data) // 2]))


def archived(name, files):
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            for entry, data in files.items():
                archive.writestr(entry, data)
        return name
    with tarfile.open(name, "w:gz") as archive:
        for entry, data in files.items():
            header = tarfile.TarInfo(entry)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return name


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
def test_archives_made_on_a_mac(name, any_size):
    records = {"__MACOSX/run/._pred.npy": MAC_RECORD, "run/._t.csv": MAC_RECORD, "run/.DS_Store": MAC_RECORD}
    assert value("mse", archived(name, {**records, "run/t.csv": FIRST + SECOND})) == MSE
    assert value("mse", archived(name, {**records, "run/pred.npy": npy(PRED)}), write("y.npy", npy(TARGET))) == MSE


def test_a_zipped_folder_of_arrays():
    files = {"run/pred.npy": npy(PRED), "run/target.npy": npy(TARGET), "__MACOSX/run/._pred.npy": MAC_RECORD}
    assert value("mse", archived("a.zip", files)) == MSE


def test_an_archive_of_several_tables_comes_with_its_command():
    files = {"1.csv": FIRST, "2.csv": FIRST}
    assert "tar -xf 'my folds.tgz'" in refusal(archived("my folds.tgz", files))
    assert "unzip folds.zip" in refusal(archived("folds.zip", files))
    assert "compressed too" in refusal(archived("a.zip", {"1.csv.gz": gzip.compress(FIRST)}))


def arrow_stream(**options):
    table, file = pa.Table.from_pandas(FRAME.assign(note=pd.Categorical(["a", "b"] * 300))), io.BytesIO()
    with pa.ipc.new_stream(file, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=70)
    return file.getvalue()


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_arrow_streams(compression, small_blocks):
    data = arrow_stream(compression=compression)
    assert value("mse", write("t.arrow", data)) == MSE
    assert value("mse", stdin=gzip.compress(data)) == MSE
    for damaged in (data[:-8], data[:-100], data[:20], data * 2):
        assert "t.arrow" in refusal(write("t.arrow", damaged))


def test_other_binary_files_are_named():
    FRAME.to_stata("stata", version=118)
    database = sqlite3.connect("t.db")
    FRAME.to_sql("t", database)
    database.close()
    PRED.tofile("raw.bin")
    for name, advice in (
        ("stata", "pandas.read_stata('stata')"),
        ("t.db", "sqlite3 -csv -header t.db"),
        (write("t.rds", gzip.compress(b"X\n\0\0\0\3\0\4")), "readRDS('t.rds')"),
        (write("t.7z", b"7z\xbc\xaf\x27\x1c"), "7z x t.7z"),
        (write("t.csv.lzma", lzma.compress(FIRST, lzma.FORMAT_ALONE)), "xz -d t.csv.lzma"),
        (write("v7.tar", b"t.csv".ljust(100, b"\0") + b"0000644\0" * 3 + bytes(388) + FIRST), "tar -xf v7.tar"),
        ("raw.bin", "is a binary file"),
    ):
        message = refusal(name)
        assert advice in message and "--encoding" not in message


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_text_in_another_encoding_is_not_called_binary(encoding):
    FRAME.assign(city="Zürich").to_csv("t.csv", index=False, encoding=encoding)
    assert "binary" not in cli("mse", "t.csv").err
    assert value("mse", "t.csv", "--encoding", encoding) == MSE
