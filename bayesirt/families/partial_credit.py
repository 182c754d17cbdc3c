"""Masters' partial credit model: adjacent categories have logistic odds. The extras are the gaps."""

from typing import Any

import numpy as np

from bayesirt.compiling import fast
from bayesirt.families.backend import IMPOSSIBLE, Backend
from bayesirt.families.steps import offsets as step_offsets
from bayesirt.numerics import exp, log


def log_probabilities(xp: Backend, logit: Any, extras: list[Any], categories: np.ndarray) -> Any:
    total = 0.0 * logit
    parts = [total]
    for k, offset in enumerate(step_offsets(xp, extras, categories), start=1):
        total = total + logit + offset
        parts.append(xp.where(k < categories, total, IMPOSSIBLE))
    return xp.log_softmax(xp.stack(parts), axis=-1)


@fast
def curve(logit: np.ndarray, own: np.ndarray, score: int, out: np.ndarray) -> None:
    n, n_steps = len(logit), len(own)
    # The first two rows hold the largest exponent and the sum, until they take their final values.
    top, total = out[0], out[1]
    top[:n] = 0.0
    climbed = observed = 0.0
    for j in range(n_steps):
        climbed += own[j]
        observed = climbed if j + 1 == score else observed
        row = out[2 + j]
        for q in range(n):
            row[q] = (j + 1) * logit[q] + climbed
            top[q] = max(top[q], row[q])
    total[:n] = 0.0
    for j in range(n_steps - 1, -1, -1):
        row = out[2 + j]
        for q in range(n):
            total[q] += exp(row[q] - top[q])
            row[q] = total[q]
    for q in range(n):
        total[q] += exp(-top[q])
        top[q] = score * logit[q] + observed - top[q] - log(total[q])
    for j in range(n_steps):
        row, passed = out[2 + j], 1.0 if j < score else 0.0
        for q in range(n):
            row[q] = passed - row[q] / total[q]
    total[:n] = 0.0
    for j in range(n_steps):
        row = out[2 + j]
        for q in range(n):
            total[q] += row[q]
