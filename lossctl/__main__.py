"""The process around the command line. All process-wide settings are made here."""

import gc
import os
import signal
import sys
from _thread import start_new_thread

from lossctl.core import cleanup


def _interrupted(number: int, frame: object) -> None:
    """Cleans up and exits at once, with the shell's status for this signal.

    Raising KeyboardInterrupt would not do, since an import that is under way could swallow it.
    """
    cleanup.clear()
    os._exit(128 + number)


def _watch_for_signals() -> None:
    """Starts a thread that acts on signals, since a handler cannot run while the main thread waits on a quiet pipe."""
    read_end, write_end = os.pipe()
    os.set_blocking(write_end, False)
    signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)

    def watch() -> None:
        while number := os.read(read_end, 1)[0]:  # Python writes each signal's number to the pipe, as one byte
            if signal.getsignal(number) is _interrupted:
                _interrupted(number, None)  # this thread has no frame to pass

    start_new_thread(watch, ())


def _handle_signals() -> None:
    """Makes the signals that end a process clean up first."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"):
        if not hasattr(signal, name):  # Windows lacks the last two
            continue
        is_ignored_by_nohup = name == "SIGHUP" and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        if not is_ignored_by_nohup:
            signal.signal(getattr(signal, name), _interrupted)
    if sys.platform != "win32":
        _watch_for_signals()


def _tune_memory_and_threads() -> None:
    """Sets up the libraries, the garbage collector and the allocator for one short run."""
    # putenv reaches the libraries but not os.environ, so a script under `lossctl run` does not inherit these.
    os.putenv("OPENBLAS_NUM_THREADS", "1")  # no BLAS is used, and starting its threads takes time
    # pyarrow's own memory pool holds on to far more memory than the system's does.
    os.putenv("ARROW_DEFAULT_MEMORY_POOL", os.getenv("ARROW_DEFAULT_MEMORY_POOL", "system"))
    # Imports and large documents would set off many collections, and a run leaves few reference cycles to collect.
    gc.disable()
    # Freeing one large allocation raises glibc's mmap threshold. It then reuses the memory of smaller arrays, where
    # it would otherwise map fresh pages for each.
    large_allocation = bytes(16 << 20)
    del large_allocation


def main() -> None:
    """Sets the process up for one quick run, runs the command line, and exits with its status."""
    _handle_signals()
    _tune_memory_and_threads()

    if sys.stdout is None or sys.stderr is None:  # the caller closed one, so there is nowhere to report
        os._exit(2)
    if not sys.stdout.isatty():  # adds a buffer: under python -u, a partial write would lose output
        sys.stdout = open(sys.stdout.fileno(), "w", encoding="utf-8", closefd=False)  # noqa: SIM115

    from lossctl.cli.main import run

    # Everything is flushed and closed by now, and tearing NumPy and pyarrow down takes longer than most runs.
    os._exit(run(sys.argv[1:]))


if __name__ == "__main__":
    main()
