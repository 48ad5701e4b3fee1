"""Runs work on a thread a core, and hands the results back in order."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")
Out = TypeVar("Out")

MOST_THREADS = 4  # beyond this the interpreter lock is the limit, and memory still grows


def thread_count() -> int:
    """Gives the number of threads to use: one a core, unless LOSSCTL_THREADS says otherwise."""
    asked = os.environ.get("LOSSCTL_THREADS", "")
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_THREADS)


def ordered_map(
    work: Callable[[Item], Out], items: Iterable[Item], most: int | None = None, ahead: int = 1
) -> Iterator[Out]:
    """Like Executor.map, but it draws items only as fast as results are taken, so memory stays flat.

    Items are drawn on the calling thread, so no worker waits on a pipe and Ctrl-C is prompt. `most` limits the
    threads. `ahead` items are queued for each thread, which keeps it busy while the caller works on a result.
    """
    source = iter(items)
    first_two = list(islice(source, 2))
    threads = min(thread_count(), most) if most else thread_count()
    if len(first_two) < 2 or threads == 1:  # a pool would gain nothing
        yield from map(work, chain(first_two, source))
        return

    from concurrent.futures import Future, ThreadPoolExecutor  # it imports logging, which a small run can do without

    pending: deque[Future[Out]] = deque()
    # Beside each thread's items there are two more: the one that the caller takes next, and one for an idle thread.
    most_pending = threads * ahead + 2
    pool = ThreadPoolExecutor(threads)
    try:
        for item in chain(first_two, source):
            pending.append(pool.submit(work, item))
            if len(pending) == most_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)  # the caller may have stopped early
