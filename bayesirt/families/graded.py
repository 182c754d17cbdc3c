"""Samejima's graded response model: P(score >= k) is logistic. The extras are the log gaps."""

from typing import Any

import numpy as np

from bayesirt.compiling import fast
from bayesirt.families.backend import IMPOSSIBLE, Backend
from bayesirt.families.steps import offsets
from bayesirt.numerics import logistic


def step_offsets(xp: Backend, extras: list[Any], categories: np.ndarray) -> list[Any]:
    return offsets(xp, [xp.exp(extra) for extra in extras], categories)


def log_probabilities(xp: Backend, logit: Any, extras: list[Any], categories: np.ndarray) -> Any:
    # logistic(a) - logistic(b) = logistic(a) * logistic(-b) * (1 - exp(b - a)), which cannot cancel.
    steps = [logit + offset for offset in step_offsets(xp, extras, categories)]
    below = [-xp.softplus(step) for step in steps]
    parts = [below[0]]
    for k, step in enumerate(steps, start=1):
        part = step + below[k - 1]
        if k < len(steps):
            part = part + xp.where(k < categories - 1, below[k] + xp.log1mexp(-xp.exp(extras[k - 1])), 0.0)
        parts.append(xp.where(k < categories, part, IMPOSSIBLE))
    return xp.stack(parts)


@fast
def curve(logit: np.ndarray, own: np.ndarray, score: int, out: np.ndarray) -> None:
    n = len(logit)
    out[: 2 + len(own), :n] = 0.0
    value, slope = out[0], out[1]
    gap = max(own[score - 1] - own[score], 1e-100) if 0 < score < len(own) else 700.0
    log_width, by_width = np.log(-np.expm1(-gap)) / 2, 1 / np.expm1(min(gap, 300.0))
    for step in range(max(score - 1, 0), min(score + 1, len(own))):
        sign = 1.0 if step < score else -1.0
        by_step, offset = out[2 + step], own[step]
        for q in range(n):
            p, log_p = logistic(sign * (logit[q] + offset))
            value[q] += log_p + log_width
            slope[q] += sign * (1 - p)
            by_step[q] = sign * (1 - p + by_width)
