"""The likelihood with the persons' effects as parameters: value and gradient in one pass."""

import numpy as np

from bayesirt import families
from bayesirt.compiling import fast, jit
from bayesirt.kernels import slots, tables
from bayesirt.kernels.packing import part
from bayesirt.kernels.runs import MAX_LOGIT, sum_runs
from bayesirt.numerics import exp

u64 = np.uint64
_BATCH = 256  # responses at a time, so that the work arrays stay in the first-level cache


@fast
def _sum_responses(
    items: np.ndarray, ability: np.ndarray, ints: np.ndarray, by_items: np.ndarray, by_ability: np.ndarray
) -> float:
    family, categories = part(ints, ints, slots.SHAPE)[slots.FAMILY], part(ints, ints, slots.CATEGORIES)
    rows, scores = part(ints, ints, slots.ROW_STARTS), part(ints, ints, slots.ROW_SCORES)
    starts, cells = part(ints, ints, slots.RESPONSE_STARTS), part(ints, ints, slots.RESPONSE_CELL)
    n_extras = len(items) - slots.EXTRAS
    extras, by_extras = np.empty(n_extras), np.empty(n_extras)
    own, by_own = np.empty(n_extras + 1), np.empty(n_extras + 1)
    theta, logit, work = np.empty(_BATCH), np.empty(_BATCH), np.empty((3 + n_extras, _BATCH))
    value = 0.0
    for cell in range(len(categories)):
        for j in range(n_extras):
            extras[j], by_extras[j] = items[slots.EXTRAS + j, cell], 0.0
        used = families.prepare(family, extras, categories[cell], own)
        by_own[:] = 0.0
        slope, easiness = exp(items[slots.LOG_SLOPE, cell]), items[slots.EASINESS, cell]
        by_logit = moment = 0.0
        for row in range(rows[cell], rows[cell + 1]):
            for start in range(starts[row], starts[row + 1], _BATCH):
                base, n = u64(start), u64(min(_BATCH, starts[row + 1] - start))
                for q in range(n):
                    theta[q] = ability[np.uint32(cells[base + q])]
                    logit[q] = slope * theta[q] + easiness
                families.curve(family, logit[:n], own[:used], scores[row], work)
                for q in range(n):
                    value += work[0, q]
                    by_logit += work[1, q]
                    moment += work[1, q] * theta[q]
                for j in range(used):
                    total = 0.0
                    for q in range(n):
                        total += work[2 + j, q]
                    by_own[j] += total
                for q in range(n):
                    by_ability[np.uint32(cells[base + q])] += slope * work[1, q]
        by_items[slots.LOG_SLOPE, cell], by_items[slots.EASINESS, cell] = slope * moment, by_logit
        families.pull_back(family, extras, by_own[:used], by_extras)
        for j in range(n_extras):
            by_items[slots.EXTRAS + j, cell] = by_extras[j]
    return value


@jit
def log_likelihood(x: np.ndarray, ints: np.ndarray, floats: np.ndarray) -> np.ndarray:
    """The log-likelihood, followed by its gradient."""
    flat, sane = tables.fill(x, ints, floats)
    by_flat = np.zeros(len(flat))
    if not sane:
        return tables.result(-np.inf, by_flat, len(x), ints, floats)
    (items, persons), (by_items, by_persons) = tables.split(flat, ints), tables.split(by_flat, ints)
    n_cells = persons.shape[2]
    spread, ability = np.empty(n_cells), np.empty(n_cells)
    for cell in range(n_cells):
        spread[cell] = exp(persons[0, slots.LOG_SD, cell])
        ability[cell] = persons[0, slots.MEAN, cell] + spread[cell] * persons[0, slots.OWN_EFFECT, cell]
    by_ability = by_persons[0, slots.MEAN]
    largest = max(np.abs(ability).max(), np.abs(items[0, slots.EASINESS]).max())
    if part(ints, ints, slots.SHAPE)[slots.SHORTCUT] == slots.RAW_SCORE and largest < MAX_LOGIT:
        value = sum_runs(items[0], ability, ints, floats, by_items[0], by_ability)
    else:
        value = _sum_responses(items[0], ability, ints, by_items[0], by_ability)
    for cell in range(n_cells):
        by_own = by_ability[cell] * spread[cell]
        by_persons[0, slots.OWN_EFFECT, cell] = by_own
        by_persons[0, slots.LOG_SD, cell] = by_own * persons[0, slots.OWN_EFFECT, cell]
    return tables.result(value, by_flat, len(x), ints, floats)
