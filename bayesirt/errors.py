"""The library's errors and warnings."""

import os
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class DataError(ValueError):
    """The data cannot be read, or would mean something other than was intended."""


class ModelError(ValueError):
    """The model is misspelled, is not identified, or cannot answer the question."""


class DataWarning(UserWarning):
    """The data can be used, but something in it deserves a look."""


class ConvergenceWarning(UserWarning):
    """The fit failed its diagnostics, so its numbers should not be reported."""


_silenced: ContextVar[tuple[type[Warning], ...]] = ContextVar("silenced", default=())
_filters_lock = threading.RLock()


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Issue a warning that points at the user's line, however deep the call."""
    if not issubclass(category, _silenced.get()):
        warnings.warn(message, category, skip_file_prefixes=(os.path.dirname(__file__) + os.sep,))


@contextmanager
def silenced(*categories: type[Warning]) -> Iterator[None]:
    """Keep `warn` quiet in this thread, without touching the filters that all threads share."""
    token = _silenced.set(categories)
    try:
        yield
    finally:
        _silenced.reset(token)


@contextmanager
def ignoring(message: str = "", category: type[Warning] = Warning) -> Iterator[None]:
    """Ignore another library's warning. Two threads that did so at once would leave each other's filters behind."""
    with _filters_lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message, category)
        yield


def listing(values: Iterable[object], limit: int = 5) -> str:
    """Name the first few values, and count the rest."""
    names = [str(value) for value in values]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
