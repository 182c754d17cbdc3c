"""The few array functions that a model's definition may use, so that one definition serves every back end.

Code that takes `xp` runs on NumPy, on PyTensor, and for a family's probabilities on the tracer in `marginal.tape`,
from which the compiled likelihood and its gradient follow. Beside these it may use ``+``, ``-`` and ``*``.
"""

from collections.abc import Sequence
from functools import reduce
from types import SimpleNamespace
from typing import Any

import numpy as np

type Backend = SimpleNamespace

NUMPY = SimpleNamespace(
    exp=np.exp,
    log=np.log,
    softplus=lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    log1mexp=lambda x: np.log(-np.expm1(x)),
    # The larger of two, with no gradient. It serves to keep exponentials in range, and for bounds.
    larger=np.maximum,
    # The tracer lacks the rest, so they are not for a family's probabilities.
    where=np.where,
    clip=np.clip,
    broadcast_to=np.broadcast_to,
    concatenate=np.concatenate,
    stack=lambda parts: np.stack(np.broadcast_arrays(*parts), axis=-1),
    product=lambda values, matrix: (matrix @ values.reshape(-1, values.shape[-1]).T).T.reshape(
        *values.shape[:-1], matrix.shape[0]
    ),
)


def log_add_exp(xp: Backend, first: Any, second: Any) -> Any:
    """``log(exp(first) + exp(second))``."""
    return first + xp.softplus(second - first)


def normalised(xp: Backend, logits: Sequence[Any]) -> list[Any]:
    """The log-probabilities of categories whose probabilities are proportional to ``exp(logits)``."""
    top = reduce(xp.larger, logits)
    below = [logit - top for logit in logits]
    log_total = xp.log(sum(map(xp.exp, below)))
    return [logit - log_total for logit in below]
