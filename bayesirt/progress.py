"""Taking a long calculation step by step: on several cores, and with a progress bar if it turns out to be slow."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

from rich.console import Console
from rich.progress import track

_PATIENCE = 3.0  # seconds before a calculation shows its progress
_MAX_THREADS = 4  # each holds a step's arrays, and they take turns for whatever is not NumPy or a kernel


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def with_progress[T](steps: Sequence[T], description: str) -> Iterator[T]:
    """The steps, with a progress bar once they have proved slow and someone is watching."""
    start = time.monotonic()
    for done, step in enumerate(steps):
        if time.monotonic() - start > _PATIENCE and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            yield from track(steps[done:], description, console=Console(stderr=True), transient=True)
            return
        yield step


def in_threads[T, R](function: Callable[[T], R], steps: Sequence[T], description: str = "") -> list[R]:
    """A function's result for each step, under the caller's `numpy.errstate`. With a description, progress is shown."""
    pool = ThreadPoolExecutor(min(usable_cores(), _MAX_THREADS))
    try:
        futures = [pool.submit(copy_context().run, function, step) for step in steps]
        return [future.result() for future in (with_progress(futures, description) if description else futures)]
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C waits only for the steps under way
