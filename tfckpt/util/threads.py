"""An ordered map on threads, bounded by the bytes in flight."""

import collections
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")

IN_FLIGHT = 32 << 20
MAX_THREADS = 8  # memory and disks saturate before this


def thread_count(asked: int | None, high_latency: bool = False) -> int:
    """By default one thread per processor, or the maximum where threads wait for a server."""
    if asked is not None:
        return asked
    if high_latency:
        return MAX_THREADS
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, MAX_THREADS)


def imap(
    function: Callable[[A], B],
    items: Iterable[A],
    threads: int,
    weigh: Callable[[A], int] | None = None,
) -> Iterator[B]:
    """Yield `function(item)` in order. `weigh` gives the bytes that a pending result holds."""
    rest = iter(items)
    head = list(itertools.islice(rest, 2))
    exiting = not threading.main_thread().is_alive()  # as in `atexit`, where pools take no work
    if threads == 1 or len(head) < 2 or exiting:
        yield from map(function, itertools.chain(head, rest))
        return

    from concurrent.futures import Future, ThreadPoolExecutor

    pool = ThreadPoolExecutor(threads, thread_name_prefix="tfckpt")

    def submit(item: A) -> Future[B]:
        try:
            return pool.submit(function, item)
        except RuntimeError:  # the main thread has ended while this one was saving
            done: Future[B] = Future()
            done.set_result(function(item))
            return done

    pending: collections.deque[tuple[Future[B], int]] = collections.deque()
    held = 0
    try:
        for item in itertools.chain(head, rest):
            weight = weigh(item) if weigh else 0
            while pending and (held + weight > IN_FLIGHT or len(pending) >= 8 * threads):
                held -= pending[0][1]
                yield pending.popleft()[0].result()
            pending.append((submit(item), weight))
            held += weight
        while len(pending) > 1:
            yield pending.popleft()[0].result()
        last = pending.pop()[0].result()
    except GeneratorExit:  # the garbage collector may raise this on any thread, so don't wait
        pool.shutdown(wait=False, cancel_futures=True)
        raise
    except BaseException:
        pool.shutdown(cancel_futures=True)
        raise
    # Stop the threads now. A caller that has its last result need not resume this generator.
    pool.shutdown()
    yield last
