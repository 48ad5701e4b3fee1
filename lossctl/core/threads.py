"""Runs work on a thread a core, and hands the results back in order."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from queue import SimpleQueue
from threading import Thread
from typing import NoReturn, TypeVar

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


def ordered_map(
    work: Callable[[Item], Out], items: Iterable[Item], most: int | None = None, ahead: int = 1
) -> Iterator[Out]:
    """Like Executor.map, but it draws items only as fast as results are taken, so memory stays flat.

    Items are drawn on the calling thread. No worker waits on a pipe, and Ctrl-C is prompt.
    Each thread is kept `ahead` items in front, which it needs where the caller has work of its own between results.
    """
    source = iter(items)
    first = list(islice(source, 2))
    threads = min(thread_count(), most) if most else thread_count()
    if len(first) < 2 or threads == 1:
        yield from map(work, chain(first, source))
        return
    # ThreadPoolExecutor, with its import of logging and a Future for each item, made whole runs 4 to 5% slower.
    tasks: SimpleQueue[tuple[Item, SimpleQueue[Callable[[], Out]]] | None] = SimpleQueue()
    workers = [Thread(target=_serve, args=(work, tasks), daemon=True) for _ in range(threads)]
    replies: deque[SimpleQueue[Callable[[], Out]]] = deque()
    for worker in workers:
        worker.start()
    try:
        for item in chain(first, source):
            replies.append(SimpleQueue())
            tasks.put((item, replies[-1]))
            if len(replies) > threads * ahead + 1:
                yield replies.popleft().get()()
        while replies:
            yield replies.popleft().get()()
    finally:
        for _ in workers:
            tasks.put(None)
        for worker in workers:
            worker.join()


def _serve(work: Callable[[Item], Out], tasks: SimpleQueue[tuple[Item, SimpleQueue[Callable[[], Out]]] | None]) -> None:
    """Each reply is a function that returns the result, or raises what the work raised."""
    while task := tasks.get():
        item, reply = task
        try:
            reply.put(partial(_give, work(item)))
        except BaseException as error:
            reply.put(partial(_raise, error))


def _give(result: Out) -> Out:
    return result


def _raise(error: BaseException) -> NoReturn:
    raise error
