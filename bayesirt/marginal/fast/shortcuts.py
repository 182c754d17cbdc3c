"""Shortcuts for logistic items, whose right answers say no more of ability than their weighted sum does.

With ``log P(right) = log P(wrong) + logit``, a person's log-likelihood is that of all wrong answers, plus their
score times ability, plus a term without ability. These functions restate that family, and are tested against it.
"""

from typing import Annotated, NamedTuple

import numpy as np

from bayesirt.compiling import fast
from bayesirt.marginal.fast.boundary import Floats
from bayesirt.marginal.fast.lanes import WIDTH, add_to, aligned_zeros, counting, exp, load, log, repeated, store, sum_of
from bayesirt.marginal.fast.machine import softplus_and_slope
from bayesirt.marginal.fast.sums import Sums, add_up, hand_down
from bayesirt.marginal.fast.tables import DISCRIMINATION, EASINESS, SHIFT

NO_SCORE, RAW_SCORE, WEIGHTED_SCORE = range(3)
# `sum_runs` takes logits up to this, so that it can multiply so many factors in each lane before it needs a log.
MAX_LOGIT, _FACTORS = 20.0, 16

# Consecutive person cells that all answered one item cell.
RUN = np.dtype([("item_cell", "i4"), ("start", "i4"), ("stop", "i4")])


class Scores(NamedTuple):
    """The right answers. Their owners are units on the grid, and person cells where persons are sampled."""

    kind: int
    raw: Floats  # of each owner
    right_cells: Sums  # for a weighted score, each owner's item cells
    n_right: Floats  # on each item cell
    runs: Annotated[np.ndarray, RUN]


@fast
def slopes_of(items: np.ndarray) -> np.ndarray:
    slopes = np.empty(items.shape[1])
    for cell in range(len(slopes)):
        slopes[cell] = exp(items[DISCRIMINATION, cell])
    return slopes


@fast
def sharpness(slopes: np.ndarray) -> np.ndarray:
    found = np.empty(len(slopes))
    for cell in range(len(slopes)):
        found[cell] = slopes[cell] ** 2 / 4
    return found


@fast
def scores_of(scores: Scores, slopes: np.ndarray) -> np.ndarray:
    return add_up(scores.right_cells, slopes) if scores.kind == WEIGHTED_SCORE else scores.raw


@fast
def tabulate_wrong(items: np.ndarray, slopes: np.ndarray, abilities: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Fill each item cell's one row, that of a wrong answer. Returns the chances of a right one."""
    n, chances = len(abilities), np.empty((len(slopes), len(abilities)))
    for cell, slope in enumerate(slopes):
        intercept = slope * items[SHIFT, cell] + items[EASINESS, cell]
        for q in range(0, n, WIDTH):
            softplus, chance = softplus_and_slope(slope * load(abilities, q) + intercept)
            store(table, cell * n + q, 0.0 - softplus)
            store(chances, cell * n + q, chance)
    return chances


@fast
def finish_logistic(
    scores: Scores,
    items: np.ndarray,
    slopes: np.ndarray,
    abilities: np.ndarray,
    chances: np.ndarray,
    d_table: np.ndarray,
    d_scores: np.ndarray,
    d_items: np.ndarray,
) -> float:
    """The term without ability. Also fills the gradient by the items, from those by the table and the scores."""
    n, value = len(abilities), 0.0
    if scores.kind == WEIGHTED_SCORE:
        for cell, d_slope in enumerate(hand_down(scores.right_cells, d_scores, len(slopes))):
            d_items[DISCRIMINATION, cell] = d_slope * slopes[cell]
    for cell, slope in enumerate(slopes):
        expected = moment = repeated(0.0)
        for q in range(0, n, WIDTH):
            right = load(d_table, cell * n + q) * load(chances, cell * n + q)
            expected, moment = expected + right, moment + right * load(abilities, q)
        surplus = scores.n_right[cell] - sum_of(expected)  # of right answers
        value += scores.n_right[cell] * (slope * items[SHIFT, cell] + items[EASINESS, cell])
        d_items[DISCRIMINATION, cell] += slope * (surplus * items[SHIFT, cell] - sum_of(moment))
        d_items[SHIFT, cell], d_items[EASINESS, cell] = slope * surplus, surplus
    return value


@fast
def sum_runs(
    scores: Scores, easiness: np.ndarray, ability: np.ndarray, d_easiness: np.ndarray, d_ability: np.ndarray
) -> float:
    """The Rasch log-likelihood of sampled persons.

    ``exp(ability + easiness)`` is a product of two numbers that are computed once, so the inner loop neither gathers
    nor exponentiates.
    """
    both, value = aligned_zeros(2, len(ability) + WIDTH, np.float64), 0.0
    odds, expected = both[0], both[1]
    for cell, n_right in enumerate(scores.raw):
        odds[cell] = exp(ability[cell])
        value += n_right * ability[cell]
    for cell, n_right in enumerate(scores.n_right):
        d_easiness[cell] = n_right
        value += n_right * easiness[cell]
    logs = repeated(0.0)
    for run in scores.runs:
        item_odds, total, stop = exp(easiness[run.item_cell]), repeated(0.0), int(run.stop)
        for start in range(run.start, stop, _FACTORS * WIDTH):
            product = repeated(1.0)
            for q in range(start, min(start + _FACTORS * WIDTH, stop), WIDTH):
                its_odds = item_odds * load(odds, q)
                if q + WIDTH > stop:
                    its_odds = its_odds * min(max(float(stop - q) - counting(odds), 0.0), 1.0)
                chance, product = its_odds / (1.0 + its_odds), product * (1.0 + its_odds)
                add_to(expected, q, chance)
                total = total + chance
            logs = logs + log(product)
        d_easiness[run.item_cell] -= sum_of(total)
    for cell, n_right in enumerate(scores.raw):
        d_ability[cell] = n_right - expected[cell]
    return value - sum_of(logs)
