"""A progress bar for calculations that turn out to be slow."""

import sys
import time
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.progress import track

_PATIENCE = 3.0  # seconds before a calculation shows its progress


def with_progress[T](steps: Sequence[T], description: str) -> Iterator[T]:
    """The steps, with a progress bar once they have proved slow and someone is watching."""
    start = time.monotonic()
    for done, step in enumerate(steps):
        if time.monotonic() - start > _PATIENCE and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            yield from track(steps[done:], description, console=Console(stderr=True), transient=True)
            return
        yield step
