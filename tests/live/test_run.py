"""`lossctl run` on real processes: what it reports, and what it must never do to a script."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from helpers import LOSSCTL, cli, value, write

import lossctl

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="these use POSIX signals")

START = """import os, sys, torch, torch.nn.functional as F
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.Linear(6, 4))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
def train(steps, loss=lambda step, x, y: F.cross_entropy(model(x), y)):
    for step in range(steps):
        x = torch.randn(16, 6)
        optimizer.zero_grad()
        loss(step, x, x[:, :4].argmax(1)).backward()
        optimizer.step()
"""
TWICE = "train(50, lambda step, x, y: F.cross_entropy(model(x).softmax(1), y))"


@pytest.fixture(autouse=True)
def leaves_no_file(monkeypatch):
    os.mkdir("tmp")
    monkeypatch.setenv("TMPDIR", os.path.abspath("tmp"))
    yield
    assert [name for name in os.listdir("tmp") if not name.startswith("torchinductor")] == []


def script(text):
    return write("train.py", START + textwrap.dedent(text))


def run(*args, **options):
    done = subprocess.run([*LOSSCTL, "run", "--json", *args], capture_output=True, text=True, timeout=120, **options)
    return done.returncode, json.loads(done.stdout), done.stderr


def codes(document):
    return [found["code"] for call in document["calls"] for found in call["diagnostics"] if found["level"] != "note"]


def test_a_healthy_script_is_stopped_with_its_output_and_none_of_its_handlers():
    script("""
        import atexit, signal, tempfile
        def save(*_): open("saved", "w")
        atexit.register(save); signal.signal(signal.SIGTERM, save); signal.signal(signal.SIGINT, save)
        scratch, log = tempfile.TemporaryDirectory(), open("log", "w")
        workers = iter(torch.utils.data.DataLoader(range(999), num_workers=2)); next(workers)
        print(sys.argv[1:], input(), os.getenv("OPENBLAS_NUM_THREADS"))
        print(os.getpid(), *(worker.pid for worker in workers._workers), file=log)
        try: train(1000)
        finally: save()
    """)
    status, document, output = run("train.py", "--lr", "-1", "--json", input="typed\n")
    (call,) = document["calls"]
    assert (status, document["batches"], document["script_exit"]) == (0, 20, None)
    assert (call["file"], call["line"], call["loss"], call["count"]) == ("train.py", 5, "ce", 20)
    assert call["shapes"] == {"predictions": [16, 4], "labels": [16]}
    assert call["value"] == pytest.approx(call["pytorch_value"])
    assert f"['--lr', '-1', '--json'] typed {os.getenv('OPENBLAS_NUM_THREADS')}" in output
    assert not os.path.exists("saved")
    pids = Path("log").read_text().split()
    assert len(pids) == 3
    for pid in pids if sys.platform == "linux" else ():
        assert not os.path.exists(f"/proc/{pid}")


def test_the_weights_and_the_random_state_stay_the_same():
    script("""
        from torch.utils.checkpoint import checkpoint
        def scripted(x, y): return F.cross_entropy(x, y)
        compiled = torch.compile(lambda x, y: F.cross_entropy(model(x), y), backend="aot_eager", fullgraph=True)
        train(5)
        train(5, lambda step, x, y: F.cross_entropy(checkpoint(model, x, use_reentrant=False), y))
        train(2, lambda step, x, y: torch.jit.script(scripted)(model(x), y))
        train(2, lambda step, x, y: compiled(x, y))
        torch.func.vmap(torch.func.grad(F.mse_loss))(torch.ones(3, 2), torch.zeros(3, 2))
        print("state", model[1].weight.tolist(), torch.rand(3).tolist())
    """)
    alone = subprocess.run([sys.executable, "train.py"], capture_output=True, text=True, check=True).stdout
    for batches in ("all", "20"):
        status, document, output = run("--batches", batches, "train.py")
        assert (status, document["batches"], document["script_exit"], document["diagnostics"]) == (0, 14, 0, [])
        assert alone in output


def test_a_loss_inside_compiled_code():
    script("""
        compiled = torch.compile(lambda x, y: F.cross_entropy(model(x).softmax(1), y), backend="aot_eager")
        train(50, lambda step, x, y: compiled(x, y))
    """)
    status, document, _ = run("train.py")
    assert (status, codes(document), document["calls"][0]["line"]) == (1, ["softmax-twice"], 12)


def test_kept_batches_make_the_fixes_commands():
    _, document, _ = run("--keep", "kept", "--batches", "3", script(TWICE))
    fix = document["calls"][0]["diagnostics"][0]["fixes"][-1]
    assert fix["pytorch"] == "F.nll_loss(model(x).softmax(1).log(), y)"
    assert value(*fix["args"]) == fix["value"]
    assert len(os.listdir("kept/train-11")) == 6


def test_the_first_loss_that_is_not_finite():
    script("""
        def loss(step, x, y):
            if step == 60: x[5, 0] = float("nan")
            return F.cross_entropy(model(x), y)
        train(70, loss)
    """)
    status, document, _ = run("--batches", "all", "train.py")
    (found,) = document["calls"][0]["diagnostics"]
    assert (status, document["batches"], found["code"]) == (1, 70, "missing-value")
    assert "batch 61" in found["message"] and "row 5" in found["message"]


def test_a_large_batch_is_sampled_where_it_goes_wrong():
    script("""
        logits, labels = torch.zeros(400, 1).expand(400, 100_000), torch.arange(400)
        labels[390] = 100_007
        F.cross_entropy(logits, labels)
    """)
    status, document, output = run("--keep", "kept", "train.py")
    assert (status, document["script_exit"], codes(document)) == (1, 1, ["label-range"])
    assert "IndexError" in output and "row 390" in document["calls"][0]["diagnostics"][0]["message"]
    assert sum(path.stat().st_size for path in Path("kept").rglob("*.npy")) < 40 << 20


@pytest.mark.parametrize("text", ["train(2); 1 / 0", "pass"])
def test_a_script_that_fails_or_has_no_loss(text):
    status, document, _ = run(script(text))
    assert (status, len(document["diagnostics"])) == (2, 1)


def test_several_processes_and_the_users_own_sitecustomize(monkeypatch):
    os.mkdir("site")
    write("site/sitecustomize.py", "import builtins; builtins.customized = True")
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("site"))
    script(f"""
        import signal
        assert customized
        signal.signal(signal.SIGTERM, lambda *_: open("saved", "w"))
        {TWICE}
    """)
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    status, document, _ = run(*launcher, "train.py")
    assert (status, codes(document), document["batches"]) == (1, ["softmax-twice"], 20)
    assert not os.path.exists("saved")


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_ctrl_c_reaches_the_script_once(send):
    script("""
        import time
        try:
            train(2); print("ready", flush=True); time.sleep(60)
        except KeyboardInterrupt:
            time.sleep(0.3); print("handled")
    """)
    with subprocess.Popen(
        [*LOSSCTL, "run", "train.py"], stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as job:
        assert job.stdout.readline() == "ready\n"
        time.sleep(0.1)
        send(job.pid, signal.SIGINT)
        assert "handled" in job.stdout.read()
    assert job.returncode == 130


@pytest.mark.parametrize("args", [[], ["nothing.py"], ["no-such-command"], ["--batches", "0", "x"], ["--lr", "1"]])
def test_wrong_usage(args):
    assert cli("run", *args).status == 2


def test_watch_puts_everything_back_and_survives_its_own_faults(monkeypatch):
    functional, x = torch.nn.functional, torch.ones(2, 3, requires_grad=True)
    before = functional.mse_loss, torch.autograd.backward, torch.compile
    monkeypatch.setattr("lossctl.live.probe.calls.save", None)
    with lossctl.watch() as seen:
        functional.mse_loss(x, x * 3).backward()
    assert seen.batches == 1 and x.grad[0, 0] == pytest.approx(8 / 6)
    with pytest.raises(ZeroDivisionError), lossctl.watch():
        raise ZeroDivisionError
    assert before == (functional.mse_loss, torch.autograd.backward, torch.compile)
