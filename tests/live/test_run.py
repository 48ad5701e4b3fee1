"""`lossctl run` on real processes: what it reports, and what it must never do to a script."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import LOSSCTL, cli, value
from scripts import TWICE, codes, run, script, script_with_an_optimizer

import lossctl

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="these use POSIX signals"),
    pytest.mark.usefixtures("leaves_no_file"),
]


def test_the_weights_and_the_random_state_stay_the_same():
    script_with_an_optimizer("""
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


def test_what_cannot_be_watched_is_left_alone_and_named():
    script("""
        import pickle
        class Wrapped(torch.Tensor):
            def __new__(cls, inner): return torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
            def __init__(self, inner): self.inner = inner
            @classmethod
            def __torch_dispatch__(cls, function, types, args=(), keywords=None):
                args = [one.inner if isinstance(one, cls) else one for one in args]
                return function(*args, **keywords or {})
        train(2, lambda step, x, y: F.cross_entropy(model(x), Wrapped(y)))
        first, second = (lambda a, b: F.mse_loss(a, b)), (lambda a, b: F.l1_loss(a, b))
        print("cond", torch.cond(torch.tensor(True), first, second, (torch.ones(2), torch.full((2,), 4.0))).item())
        torch.compile(model, backend="eager")
        model.criterion = F.cross_entropy
        assert pickle.loads(pickle.dumps(model)).criterion is F.cross_entropy
    """)
    status, document, output = run("train.py")
    assert (status, document["script_exit"], codes(document)) == (0, 0, [])
    assert "cond 9.0" in output
    assert "class Wrapped" in document["unchecked"][0] and "compiled code" in document["unchecked"][1]


def test_a_loss_inside_compiled_code():
    script_with_an_optimizer("""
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


def test_the_first_loss_that_is_not_finite_and_a_file_that_is_left_open():
    script("""
        log = open("log", "w"); log.write("kept")
        def loss(step, x, y):
            if step == 60: x[5, 0] = float("nan")
            return F.cross_entropy(model(x), y)
        train(70, loss)
    """)
    status, document, _ = run("--batches", "all", "train.py")
    (found,) = document["calls"][0]["diagnostics"]
    assert (status, document["batches"], found["code"]) == (1, 70, "missing-value")
    assert "batch 61" in found["message"] and "row 5" in found["message"]
    assert Path("log").read_text() == "kept"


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
    watched = functional.mse_loss, torch.autograd.backward, torch.compile
    before = [function.__code__ for function in watched]
    monkeypatch.setattr("lossctl.live.probe.calls.save", None)
    with lossctl.watch() as seen:
        functional.mse_loss(x, x * 3).backward()
    assert seen.batches == 1 and x.grad[0, 0] == pytest.approx(8 / 6)
    with pytest.raises(ZeroDivisionError), lossctl.watch():
        raise ZeroDivisionError
    assert not torch.overrides.has_torch_function((x,)) and "__call__" not in vars(torch.nn.MultiheadAttention)
    assert before == [function.__code__ for function in watched]
