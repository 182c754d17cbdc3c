"""The library's errors and warnings."""

import os
import warnings
from collections.abc import Iterable


class DataError(ValueError):
    """The data cannot be read, or would mean something other than was intended."""


class ModelError(ValueError):
    """The model is misspelled, is not identified, or cannot answer the question."""


class DataWarning(UserWarning):
    """The data can be used, but something in it deserves a look."""


class ConvergenceWarning(UserWarning):
    """The fit failed its diagnostics, so its numbers should not be reported."""


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Issue a warning that points at the user's line, however deep the call."""
    warnings.warn(message, category, skip_file_prefixes=(os.path.dirname(__file__) + os.sep,))


def listing(values: Iterable[object], limit: int = 5) -> str:
    """Name the first few values, and count the rest."""
    names = [str(value) for value in values]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
