"""Runs work on a thread a core, and hands the results back in order."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")
Out = TypeVar("Out")

MOST_THREADS = 4  # beyond this the interpreter lock is the limit, and memory still grows


def thread_count() -> int:
    """A thread a core, unless LOSSCTL_THREADS says otherwise."""
    asked = os.environ.get("LOSSCTL_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_THREADS)


def ordered_map(work: Callable[[Item], Out], items: Iterable[Item], most: int | None = None) -> Iterator[Out]:
    """Like Executor.map, but it draws items only as fast as results are taken, so memory stays flat.

    Items are drawn on the calling thread. No worker waits on a pipe, and Ctrl-C is prompt.
    """
    source = iter(items)
    first = list(islice(source, 2))
    threads = min(thread_count(), most) if most else thread_count()
    if len(first) < 2 or threads == 1:
        yield from map(work, chain(first, source))
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    pending: deque[Future[Out]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in chain(first, source):
            pending.append(pool.submit(work, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
