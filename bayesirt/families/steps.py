"""An ordinal item's steps: offsets from its easiness that fall by the gaps and average zero."""

from typing import Any

import numpy as np

from bayesirt.compiling import jit
from bayesirt.families.backend import Backend


def offsets(xp: Backend, gaps: list[Any], categories: np.ndarray) -> list[Any]:
    """One offset for each step. Those beyond an item's last step mean nothing."""
    first = sum((gap * np.maximum(categories - 2 - j, 0) / (categories - 1) for j, gap in enumerate(gaps)), 0.0)
    steps = [first]
    for gap in gaps:
        steps.append(steps[-1] - gap)
    return steps


@jit
def fill_steps(gaps: np.ndarray, n_steps: int, logged: bool, steps: np.ndarray) -> None:
    steps[0] = 0.0
    for j in range(n_steps - 1):
        steps[j + 1] = steps[j] - (np.exp(gaps[j]) if logged else gaps[j])
    mean = 0.0
    for j in range(n_steps):
        mean += steps[j] / n_steps
    for j in range(n_steps):
        steps[j] -= mean


@jit
def pull_steps(gaps: np.ndarray, by_steps: np.ndarray, logged: bool, by_gaps: np.ndarray) -> None:
    mean = above = 0.0
    for j in range(len(by_steps)):
        mean += by_steps[j] / len(by_steps)
    for j in range(len(by_steps) - 1):
        above += by_steps[j] - mean
        by_gaps[j] += above * (np.exp(gaps[j]) if logged else 1.0)
