"""Keeping several cores busy with a stream of items."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from threading import Barrier

import torch


def read_ahead[T](items: Iterable[T], count: int) -> Iterator[T]:
    """The items in order, while another thread makes the next `count`. Errors come in turn too."""
    if count == 0:
        yield from items
        return
    boxed, thread = ([item] for item in items), ThreadPoolExecutor(1)
    if torch.cuda.is_initialized():  # or its tensors could be used before they are written
        thread.submit(torch.cuda.set_stream, torch.cuda.current_stream())
    coming = deque(thread.submit(next, boxed, None) for _ in range(count))
    try:
        while box := coming.popleft().result():
            coming.append(thread.submit(next, boxed, None))
            yield box.pop()
    finally:
        thread.shutdown(cancel_futures=True)


def share_out[T, R](
    function: Callable[[T], R], items: Iterable[T], workers: int
) -> Iterator[Callable[[], R]]:
    """For each item in order, a call that returns what `function` gave for it, or raises.

    Each worker gets its share of PyTorch's threads. That beats all threads on one item, since
    reading, drawing and small convolutions cannot use more than one.
    """
    if workers < 2:
        yield from (partial(function, item) for item in items)
        return
    pool, faults = _start_workers(workers), list[Exception]()
    coming: deque[Future[R]] = deque()
    try:
        for item in until_fault(items, faults):
            coming.append(pool.submit(function, item))
            if len(coming) > workers:
                yield coming.popleft().result
        for future in coming:
            future.exception()  # waits, since the pool is about to close
            yield future.result
    finally:
        pool.shutdown(cancel_futures=True)
    if faults:
        raise faults[0]


def until_fault[T](items: Iterable[T], faults: list[Exception]) -> Iterator[T]:
    """Ends at an error and notes it, so that the items before it can still be finished."""
    try:
        yield from items
    except Exception as error:
        faults.append(error)


def _start_workers(workers: int) -> ThreadPoolExecutor:
    pool, threads, all_started = (
        ThreadPoolExecutor(workers),
        torch.get_num_threads(),
        Barrier(workers),
    )

    def take_share(_: int) -> None:
        torch.get_num_threads()  # or this thread's first operation would undo the next line
        torch.set_num_threads(max(1, threads // workers))
        all_started.wait()

    list(pool.map(take_share, range(workers)))
    torch.set_num_threads(threads)  # the setting is by thread, but the last one is the default
    return pool
