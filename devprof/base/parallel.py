"""Does independent work on all cores, in forked processes."""

import os
import signal
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

# Only a forked process has these. It inherits them, so they need not be pickled.
_works: Sequence[Callable[[], Any]] = ()


def _begin(works: Sequence[Callable[[], Any]]) -> None:
    global _works
    _works = works
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the parent reports Ctrl-C


def _do(index: int) -> Any:
    return _works[index]()


def in_parallel(works: Sequence[Callable[[], T]]) -> list[T]:
    """Returns what each work returns, in order. With other threads it is not safe to fork, so they go in turn."""
    workers = min(len(works), len(os.sched_getaffinity(0)))
    if workers > 1 and threading.active_count() == 1:
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        if not multiprocessing.current_process().daemon:
            with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _begin, (works,)) as pool:
                return list(pool.map(_do, range(len(works))))
    return [work() for work in works]
