"""Shortcuts for logistic items, whose right answers say no more of ability than their weighted sum does.

With ``log P(right) = log P(wrong) + logit``, a person's log-likelihood is that of all wrong answers, plus their
score times ability, plus a term without ability. These functions restate that family, and are tested against it.
"""

from typing import Annotated, NamedTuple

import numpy as np

from bayesirt.compiling import fast
from bayesirt.marginal.fast.boundary import Floats
from bayesirt.marginal.fast.lanes import WIDTH, exp, load, log, repeated, store, sum_of
from bayesirt.marginal.fast.machine import softplus_and_slope
from bayesirt.marginal.fast.sums import Sums, add_up, hand_down
from bayesirt.marginal.fast.tables import DISCRIMINATION, EASINESS, SHIFT

u64 = np.uint64
NO_SCORE, RAW_SCORE, WEIGHTED_SCORE = range(3)
MAX_LOGIT = 250.0  # for `sum_runs`; beyond it a product of odds could overflow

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
    odds, value = np.empty(len(ability)), 0.0
    for cell, n_right in enumerate(scores.raw):
        odds[cell], d_ability[cell] = exp(ability[cell]), n_right
        value += n_right * ability[cell]
    for cell, n_right in enumerate(scores.n_right):
        d_easiness[cell] = n_right
        value += n_right * easiness[cell]
    for run in scores.runs:
        item_odds, expected = exp(easiness[run.item_cell]), 0.0
        for cell in range(u64(run.start), u64(run.stop)):
            total = 1 + item_odds * odds[cell]
            chance = 1 - 1 / total
            value -= log(total)
            expected += chance
            d_ability[cell] -= chance
        d_easiness[run.item_cell] -= expected
    return value
