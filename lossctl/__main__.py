"""The process around the command line. All process-wide settings are made here."""

import gc
import os
import signal
import sys


def main() -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # no BLAS is used, and starting its threads takes time
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # its own pool holds on to far more
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a half-written -o is removed
    gc.disable()  # imports and large documents set it off again and again, and blocks make no cycles
    try:
        from lossctl.cli.main import run

        status = run(sys.argv[1:])
    except KeyboardInterrupt:
        status = 130
    # Everything is flushed and closed, and tearing NumPy and pyarrow down would take longer than most runs.
    os._exit(status)


if __name__ == "__main__":
    main()
