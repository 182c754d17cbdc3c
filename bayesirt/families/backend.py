"""The few array functions that the definitions use, so that they run on NumPy or PyTensor."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import special

type Backend = SimpleNamespace

# The log-probability of a category that an item does not have. Unlike -inf it leaves gradients finite.
IMPOSSIBLE = -1e30


def _softplus(x: Any) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


NUMPY = SimpleNamespace(
    exp=np.exp,
    where=np.where,
    broadcast_to=np.broadcast_to,
    softplus=_softplus,
    log1mexp=lambda x: np.log(-np.expm1(x)),
    log_softmax=special.log_softmax,
    stack=lambda parts: np.stack(np.broadcast_arrays(*parts), axis=-1),
    product=lambda values, matrix: (matrix @ values.reshape(-1, values.shape[-1]).T).T.reshape(
        *values.shape[:-1], matrix.shape[0]
    ),
)
