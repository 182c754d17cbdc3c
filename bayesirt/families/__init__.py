"""Response families. Each is one module with the same two parts.

`log_probabilities(xp, logit, extras, categories)` is the definition, and runs on NumPy or PyTensor. It
adds a last axis for the category. `extras` holds the family's own parameters and `categories` the item's
number of categories; all broadcast against `logit`.

`curve` is its compiled twin for one item and one category over many logits, with derivatives.
"""

from types import ModuleType

import numpy as np

from bayesirt.compiling import jit
from bayesirt.families import binary, graded, partial_credit
from bayesirt.families.steps import fill_steps, pull_steps

FAMILIES: dict[str, ModuleType] = {"binary": binary, "graded": graded, "partial_credit": partial_credit}
BINARY, GRADED, PARTIAL_CREDIT = range(3)


@jit
def prepare(family: int, extras: np.ndarray, categories: int, own: np.ndarray) -> int:
    """Turn an item's extras into what `curve` takes, in `own`. Returns how many numbers that is."""
    if family == BINARY:
        for j in range(len(extras)):
            own[j] = extras[j]
        return len(extras)
    fill_steps(extras, categories - 1, family == GRADED, own)
    return categories - 1


@jit
def pull_back(family: int, extras: np.ndarray, by_own: np.ndarray, by_extras: np.ndarray) -> None:
    """Add a gradient by the numbers from `prepare` to the gradient by the extras."""
    if family == BINARY:
        for j in range(len(extras)):
            by_extras[j] += by_own[j]
    else:
        pull_steps(extras, by_own, family == GRADED, by_extras)


@jit
def curve(family: int, logit: np.ndarray, own: np.ndarray, score: int, out: np.ndarray) -> None:
    """Fill the rows of `out`: the log-probability of `score`, its derivative by the logit, then by `own`."""
    if family == BINARY:
        binary.curve(logit, own, score, out)
    elif family == GRADED:
        graded.curve(logit, own, score, out)
    else:
        partial_credit.curve(logit, own, score, out)


@jit
def information_bound(family: int, categories: int) -> float:
    """The most that a log-probability can curve, for a discrimination of 1."""
    steps = categories - 1
    return 0.25 * (steps * steps if family == PARTIAL_CREDIT else min(steps, 2))
