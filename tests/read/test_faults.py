"""Damage, limits and signals: a one-line cause and the right exit status, and never a partial result."""

import gzip
import io
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import zipfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from helpers import LOSSCTL, ce, classifier, cli, save, value, write
from test_formats import WRITERS

X, Y = classifier(300, 4)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits and devices")
on_unix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and FIFOs")


def refusal(*args, stdin=b""):
    done = cli(*args, stdin=stdin)
    assert (done.status, done.out) == (2, "")
    (line,) = (line for line in done.err.splitlines() if not line.startswith("note"))
    return line


SEALED = [
    name
    for name in WRITERS
    if name.endswith((".json", ".gz", ".parquet", ".npz", ".safetensors", ".bz2", ".xz", ".zip", ".feather", ".xlsx"))
]


@pytest.mark.parametrize("name", SEALED)
@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_truncated_files(name, share, any_size):
    WRITERS[name](name, X, Y)
    data = Path(name).read_bytes()
    assert name in refusal("ce", write(name, data[: int(len(data) * share)]))


@pytest.mark.parametrize("name", ["pandas.csv.gz", "records.json.gz", "plain.npz", "packed.npz"])
def test_a_flipped_byte_fails_the_checksum(name, any_size):
    WRITERS[name](name, X, Y)
    data = bytearray(Path(name).read_bytes())
    data[len(data) // 2] ^= 4
    assert cli("ce", write(name, bytes(data)))[:2] == (2, "")


@pytest.mark.parametrize("name", ["pandas.csv", "records.jsonl"])
def test_a_table_that_ends_inside_a_row(name, any_size):
    WRITERS[name](name, X, Y)
    done = cli("ce", write(name, Path(name).read_bytes()[:-30]))
    assert (done.status, done.out) == (2, "") and " line " in done.err


@pytest.mark.parametrize("order", ["C", "F"])
def test_npy_that_is_cut_short_or_goes_on(order, any_size):
    data = Path(save("x.npy", np.asarray(X, order=order))).read_bytes()
    for damaged, cause in ((data[:-8], "cut short"), (data[:40], "damaged"), (data * 2, "several arrays")):
        assert cause in refusal("ce", write("x.npy", damaged), save("y.npy", Y))
        assert cause in refusal("ce", "-", "y.npy", stdin=damaged)


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_what_is_not_an_array_of_numbers():
    os.mkdir("folder")
    np.savez("objects.npz", logits=X, labels=np.array([Trap()] * 300))
    for operand, cause in (
        ("folder", "is a folder"),
        ("nothing.csv", "there is no file"),
        (write("blank.csv", "\n \n"), "empty"),
        (write("header.csv", "p0,p1,label\n"), "no rows"),
        (save("complex.npy", X * 1j), "complex128"),
        (save("objects.npy", np.array([Trap()])), ".astype(str)"),
        (save("records.npy", np.zeros(3, [("a", "f8")])), "real numbers"),
        (write("model.pt", b"PK\x03\x04"), "not a zip"),
        (write("x.mat", b"MATLAB 5.0 MAT-file\0"), "scipy.io.loadmat('x.mat')"),
        (write("x.h5", b"\x89HDF\r\n"), "h5py.File('x.h5')"),
        (write("mask.png", b"\x89PNG\r\n"), "is an image"),
        (write("data", pickle.dumps(Trap())), "is a pickle"),
        (write("book.xls", b"PK\x03\x04"), "to_csv"),
        (write("noise.npy", b"noise"), "damaged"),
    ):
        assert cause in refusal("ce", operand, "0,1")
    assert ".astype(str)" in refusal("ce", "objects.npz")
    assert not os.path.exists("sprung")


def npy_header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return file.getvalue()


def capped(command, file_bytes=None):
    """Runs a shell command within 1.5 GB and 20 seconds."""
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (1500 << 20,) * 2)
        if file_bytes:
            resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes,) * 2)

    command = command.replace("lossctl", " ".join(LOSSCTL))
    done = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=120, preexec_fn=limit)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    (line,) = done.stderr.splitlines()
    return line


@on_linux
@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("lossctl softmax claims.npy", "cut short"),
        ("gzip < claims.npy | lossctl sigmoid", "cut short"),
        ("lossctl ce claims.safetensors", "cut short"),
        ("lossctl softmax deep.json", "nested"),
        ("lossctl softmax deep.txt", "nested"),
        ("lossctl ce deep.jsonl", "not valid JSON"),
        ("yes 1, | tr -d '\\n' | lossctl softmax", "longer than"),
        ("while cat line.gz; do :; done | lossctl softmax", "longer than"),
        ("lossctl softmax /dev/zero", "longer than"),
        ("lossctl softmax huge.json", "JSON is read whole"),
        ("(echo [; yes '1.0000000000000000000000,') | lossctl softmax", "JSON is read whole"),
        ("lossctl mse column.npy row.npy --force", "10,000,000,000 values"),
    ],
)
def test_input_past_a_limit(command, cause):
    write("claims.npy", npy_header((10**9, 10**3)) + bytes(100_000))
    write("claims.safetensors", (10**7).to_bytes(8, "little") + b"{}")
    write("line.gz", gzip.compress(b"1," * 500_000) * 1000)
    write("deep.json", "[" * 100_000 + "]" * 100_000)
    write("deep.txt", "tensor(" + "[" * 100_000)
    write("deep.jsonl", '{"a":' + "[" * 100_000 + "\n")
    os.truncate(write("huge.json", "[[1, 2], "), 2 << 30)
    save("column.npy", np.zeros((100_000, 1)))
    save("row.npy", np.zeros(100_000))
    assert cause in capped(command)


@on_linux
@pytest.mark.parametrize("target", ["-o out.npy", "-o out.csv", "> /dev/null"])
def test_a_full_disk(target):
    save("x.npy", np.random.default_rng(0).normal(size=(300_000, 10)))
    write("out.npy", "old"), write("out.csv", "old")
    assert "cannot write" in capped(f"lossctl softmax x.npy {target}", file_bytes=1 << 20)
    assert sorted(os.listdir()) == ["out.csv", "out.npy", "x.npy"] and Path("out.npy").read_text() == "old"
    assert "No space left" in capped("lossctl softmax 1,2 > /dev/full")


def _heed_hangups():
    """Undoes nohup, in case the tests were started under it."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@on_unix
@pytest.mark.parametrize("sent", [0, 3 << 20, 6 << 20])
def test_a_signal_while_waiting_on_a_pipe(sent):
    with ExitStack() as stack:
        processes = {}
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
            os.mkdir(folder := number.name)
            command = [*LOSSCTL, "softmax", "-o", f"{folder}/out.npy"]
            pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, **pipes, preexec_fn=_heed_hangups))
            process.stdin.write(b"1.5,2.5\n" * (sent // 8))
            process.stdin.flush()
            while not os.listdir(folder) and process.poll() is None:
                time.sleep(0.01)
            processes[number] = process
        time.sleep(0.5)  # until they wait
        for number, process in processes.items():
            process.send_signal(number)
            assert (process.wait(10), process.stderr.read(), os.listdir(number.name)) == (128 + number, b"", [])


@on_unix
@pytest.mark.parametrize("flags", [(), ("--json",), ("--steps", "--rows", "1000")])
def test_a_closed_pipe(flags):
    save("x.npy", np.random.default_rng(0).normal(size=(50_000, 10)))
    with subprocess.Popen(
        [*LOSSCTL, "softmax", "x.npy", *flags], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert (process.wait(20), process.stderr.read()) == (141, b"")


@on_unix
def test_a_closed_standard_output():
    done = subprocess.run(" ".join([*LOSSCTL, "mse 1 2 >&-"]), shell=True, capture_output=True)
    assert (done.returncode, done.stderr) == (2, b"")


@on_unix
def test_fifos(any_size):
    contents = {"x": gzip.compress(Path(save("x.npy", X)).read_bytes()), "y": "\n".join(map(str, Y))}
    for name, data in contents.items():
        os.mkfifo(name)
        threading.Thread(target=write, args=(name, data), daemon=True).start()
    assert value("ce", "x", "y") == pytest.approx(ce(X, Y))


def test_without_positional_reads_as_on_windows(small_blocks, monkeypatch):
    monkeypatch.delattr(os, "preadv", raising=False)
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    assert value("ce", save("x.npy", X), save("y.npy", Y)) == pytest.approx(ce(X, Y))


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a POSIX shell")
def test_hostile_files_of_the_newer_formats_under_a_cap():
    import openpyxl

    book = openpyxl.Workbook()
    book.active["A1"] = book.active["ZZZ900000"] = 1
    book.save("far.xlsx")
    with zipfile.ZipFile("line.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("t.csv", b"1" * (40 << 20))
    nest = [0.0]
    for _ in range(30):
        nest = [nest, nest]
    with zipfile.ZipFile("nest.pt", "w") as archive:
        archive.writestr("nest/data.pkl", pickle.dumps(nest, 2))
    for name in ("far.xlsx", "line.zip", "nest.pt"):
        assert "too-large" in capped(f"lossctl mse {name} 1"), name


def test_a_file_after_grad_is_pointed_to_the_output_flag():
    operands = save("x.npy", X), save("y.npy", Y)
    assert "--grad -o grads.npy" in refusal("ce", *operands, "--grad", "grads.npy")
    assert "--grad" not in refusal("ce", "x.npy", "yy.npy", "--grad")
