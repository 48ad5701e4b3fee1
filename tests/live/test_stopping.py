"""Stopping a script damages no file, leaves nothing behind, and touches no process but the script's own."""

import os
import shlex
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest
from helpers import LOSSCTL, write
from scripts import TWICE, codes, run, script, script_with_an_optimizer

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="these look into /proc"),
    pytest.mark.usefixtures("leaves_no_file"),
]
GOOD = "a good checkpoint"


def test_a_script_unwinds_and_none_of_its_handlers_replaces_a_file():
    checkpoints = [write(name, GOOD) for name in ("torch.pt", "plain", "renamed", "removed", "model.safetensors")]
    script_with_an_optimizer("""
        import atexit, signal, tempfile, safetensors.torch
        from multiprocessing.shared_memory import SharedMemory
        def save(*_):
            torch.save(model.state_dict(), "torch.pt")
            safetensors.torch.save_file(model.state_dict(), "model.safetensors")
            open("plain", "w").write("untrained")
            with open("new", "w") as file: file.write("untrained")
            os.replace("new", "renamed"); os.remove("removed")
            print("saved")
        atexit.register(save); signal.signal(signal.SIGTERM, save); signal.signal(signal.SIGINT, save)
        scratch, log, memory = tempfile.TemporaryDirectory(), open("log", "w"), SharedMemory(create=True, size=8)
        print(sys.argv[1:], input(), os.getenv("OPENBLAS_NUM_THREADS"))
        print(memory.name, os.getpid(), file=log)
        try:
            for worker in torch.utils.data.DataLoader(range(999), num_workers=2, collate_fn=lambda _: os.getpid()):
                print(worker, file=log); train(1)
        except BaseException: save(); raise
        finally: save(); memory.unlink()
    """)
    status, document, output = run("train.py", "--lr", "-1", "--json", input="typed\n")
    (call,) = document["calls"]
    assert (status, document["batches"], document["script_exit"]) == (0, 20, None)
    (remark,) = document["diagnostics"]
    assert "from replacing model.safetensors, plain, removed, renamed, torch.pt" in remark["message"]
    assert (call["file"], call["line"], call["loss"], call["count"]) == ("train.py", 5, "ce", 20)
    assert call["shapes"] == {"predictions": [16, 4], "labels": [16]}
    assert call["value"] == pytest.approx(call["pytorch_value"])
    assert f"['--lr', '-1', '--json'] typed {os.getenv('OPENBLAS_NUM_THREADS')}" in output
    assert "saved" not in output and "Traceback" not in output
    assert [Path(name).read_text() for name in checkpoints] == [GOOD] * 5
    memory, *pids = Path("log").read_text().split()
    assert len(set(pids)) == 3 and not any(os.path.exists(f"/proc/{pid}") for pid in pids)
    assert not os.path.exists(f"/dev/shm/{memory}")


def test_what_is_being_written_comes_out_whole():
    with zipfile.ZipFile("log.zip", "w") as archive:
        archive.writestr("earlier", "kept")
    script("""
        import threading, time, zipfile
        class Slow:
            def __reduce__(self): started.set(); time.sleep(0.5); return int, (7,)
        started = threading.Event()
        torch.keeps_the_globals_alive = train
        archive = zipfile.ZipFile("log.zip", "a")
        archive.writestr("later", "added")
        train(19)
        threading.Thread(target=torch.save, args=([Slow(), torch.ones(9)], "model.pt"), daemon=True).start()
        started.wait()
        train(1000)
        archive.close()
    """)
    assert run("train.py")[0] == 0
    assert torch.load("model.pt", weights_only=False)[1].sum() == 9
    with zipfile.ZipFile("log.zip") as archive:
        assert (archive.read("earlier"), archive.read("later")) == (b"kept", b"added")


def test_an_earlier_runs_files_are_backed_up_where_the_script_replaces_them_before_the_stop():
    os.makedirs("out/checkpoint-500")
    write("opened", GOOD)
    names = [write(name, GOOD) for name in ("best.pt", "last.pt", "out/checkpoint-500/model", "log", "updated")]
    script("""
        import shutil
        log = open("log", "w"); open("updated", "r+").write("bad"); open("opened", "r+")
        for epoch in range(9):
            train(6)
            torch.save(model.state_dict(), "best.pt")
            torch.save(model.state_dict(), "new.pt"); os.replace("new.pt", "last.pt")
            shutil.rmtree("out/checkpoint-500", ignore_errors=True)
    """)
    _, document, _ = run("train.py")
    (backups,) = Path().glob("lossctl-backup-*")
    assert backups.name in document["diagnostics"][0]["message"]
    assert [(backups / name).read_text() for name in names] == [GOOD] * 5 and not (backups / "opened").exists()
    assert "1.weight" in torch.load("best.pt")


def test_two_ranks_keep_their_logs_and_the_users_own_sitecustomize(monkeypatch):
    os.makedirs("site"), os.makedirs("logs")
    write("site/sitecustomize.py", "import builtins; builtins.customized = True")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([os.path.abspath("site"), *sys.path]))
    kept = [write("saved", GOOD), write("logs/earlier", GOOD)]
    script(f"""
        import signal
        assert customized
        signal.signal(signal.SIGTERM, lambda *_: open("saved", "w"))
        {TWICE}
    """)
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    status, document, _ = run(*launcher, "--log-dir", "logs", "--max-restarts", "2", "train.py")
    assert (status, codes(document), document["batches"]) == (1, ["softmax-twice"], 20)
    assert [Path(name).read_text() for name in kept] == [GOOD] * 2


def test_the_shells_other_processes_live_and_a_wrapper_goes_no_further():
    write("wrapper.sh", f"{shlex.quote(sys.executable)} {script('train(1000)')}; echo untrained > saved")
    write("saved", GOOD)
    line = f"sleep 60 >&- 2>&- & echo $! > job; exec {shlex.join(LOSSCTL)} run bash wrapper.sh > >(tee report)"
    subprocess.run(["bash", "-c", line], capture_output=True, check=True)
    job = int(Path("job").read_text())
    state = Path(f"/proc/{job}/stat").read_text().split()[2]
    os.kill(job, 9)
    assert state == "S" and "stopped after 20 batches" in Path("report").read_text()
    assert Path("saved").read_text() == GOOD


def test_a_script_that_trains_through_autograd_grad_and_will_not_end_is_killed():
    script("""
        import time
        try:
            while True:
                torch.autograd.grad(F.mse_loss(model(torch.randn(8, 6)), torch.randn(8, 4)), model.parameters())
        finally:
            while True:
                try: time.sleep(9)
                except BaseException: pass
    """)
    impatient = """
        from lossctl import __main__
        from lossctl.live import stop
        stop._GRACE, stop._LONGEST_GRACE, stop._LAST_CHANCE = 1, 1, 0.5
        __main__.main()
    """
    status, document, _ = run("train.py", lossctl=[sys.executable, "-c", textwrap.dedent(impatient)])
    assert (status, document["batches"]) == (0, 20)
    assert "killed python" in document["diagnostics"][0]["message"]
