"""The Rasch likelihood with explicit persons, where runs of consecutive persons answered each item.

The right answers enter through their totals, and ``exp(ability + easiness)`` is a product of two numbers
that are computed once, so the inner loop neither gathers nor exponentiates.
"""

import numpy as np

from bayesirt.compiling import fast
from bayesirt.kernels import slots
from bayesirt.kernels.packing import part
from bayesirt.numerics import exp, log

u64 = np.uint64
MAX_LOGIT = 250.0  # beyond which the general kernel takes over, as a product could overflow


@fast
def sum_runs(
    items: np.ndarray,
    ability: np.ndarray,
    ints: np.ndarray,
    floats: np.ndarray,
    by_items: np.ndarray,
    by_ability: np.ndarray,
) -> float:
    runs = part(ints, ints, slots.RUNS)
    easiness, by_easiness = items[slots.EASINESS], by_items[slots.EASINESS]
    odds, value = np.empty(len(ability)), 0.0
    for cell, correct in enumerate(part(floats, ints, slots.UNIT_TOTAL)):
        odds[cell], by_ability[cell] = exp(ability[cell]), correct
        value += correct * ability[cell]
    for cell, correct in enumerate(part(floats, ints, slots.CELL_CORRECT)):
        by_easiness[cell] = correct
        value += correct * easiness[cell]
    for at in range(0, len(runs), 3):
        factor, expected = exp(easiness[runs[at]]), 0.0
        for cell in range(u64(runs[at + 1]), u64(runs[at + 2])):
            total = 1 + factor * odds[cell]
            p = 1 - 1 / total
            value -= log(total)
            expected += p
            by_ability[cell] -= p
        by_easiness[runs[at]] -= expected
    return value
