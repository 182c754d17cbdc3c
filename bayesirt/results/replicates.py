"""Replicates of the data that the fitted model makes, and how extreme the data is among them."""

from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesirt.errors import ModelError
from bayesirt.model.predictors import Rows
from bayesirt.model.simulation import in_class, pick
from bayesirt.model.values import slices, taken
from bayesirt.progress import in_threads
from bayesirt.results.draws import Draws
from bayesirt.results.fixed_persons import for_checking
from bayesirt.results.joint import Joint

DRAWS = 500
_TAIL = 0.1  # the share of replicates from which a tail is extended


class Answers(NamedTuple):
    """The responses, or a replicate of them, beside what one draw expects of each."""

    log_p: np.ndarray  # of its score
    points: np.ndarray  # what it adds to a raw score
    residual: np.ndarray  # of the points
    variance: np.ndarray
    are_observed: bool


type Statistic = Callable[[Answers], np.ndarray]


class Compared(NamedTuple):
    """A statistic ``[draw, ...]`` of the data, and of a replicate."""

    observed: np.ndarray
    replicated: np.ndarray

    def parts(self) -> list["Compared"]:
        """One for each statistic along the second axis."""
        return [Compared(*pair) for pair in zip(*(np.moveaxis(side, 1, 0) for side in self), strict=True)]

    def p_values(self, two_sided: bool = True, least_scale: float = 0.0) -> np.ndarray:
        """How often replicates are as extreme as the data. Ties and the data itself count.

        That alone could never fall below 1 in `DRAWS`, and so never below a small alpha. Where the data lies beyond
        all replicates, their tail is therefore extended as an exponential one, whose scale is at least `least_scale`.
        This overstates the p-value of any statistic with a lighter tail. Give infinity for one with a heavier tail.
        """
        excess = self.replicated - self.observed
        usable = (~np.isnan(excess)).sum(axis=0)
        above, below = (_upper_tail(sign * excess, usable, least_scale) for sign in (1, -1))
        return np.where(usable > 0, np.minimum(2 * np.minimum(above, below), 1) if two_sided else above, np.nan)


def _upper_tail(excess: np.ndarray, usable: np.ndarray, least_scale: float) -> np.ndarray:
    n_as_extreme = (excess >= 0).sum(axis=0)
    p = (n_as_extreme + 1) / (usable + 1)
    if (is_beyond := (n_as_extreme == 0) & (usable * _TAIL >= 10)).any():
        start = np.nanquantile(excess[:, is_beyond], 1 - _TAIL, axis=0)
        scale = np.maximum(np.nanmean(np.maximum(excess[:, is_beyond] - start, 0), axis=0) / _TAIL, least_scale)
        extended = _TAIL * np.exp(start / np.where(scale > 0, scale, np.inf))
        p[is_beyond] = np.clip(extended, np.finfo(float).tiny, p[is_beyond])
    return p


class Check(NamedTuple):
    """A statistic, and how its comparison becomes a table."""

    statistic: Statistic
    table: Callable[[Compared], pd.DataFrame]


class Replicates:
    """For each of some draws, what the model expects of the same persons, and scores drawn from that."""

    def __init__(self, draws: Draws, seed: int | None, at_most: int = DRAWS) -> None:
        draws = for_checking(draws)
        self.design, self.joint = draws.design, Joint.of(draws, at_most, seed)
        self.rows, self.rngs = Rows.of_responses(self.design), draws.rng("checks", seed).spawn(len(self.joint))
        self.points = self.design.data.points_table[self.design.data.item].astype(float)  # [response, category]
        self.row_starts = np.arange(0, self.points.size, self.points.shape[1])

    def __len__(self) -> int:
        return len(self.joint)

    def at(self, sample: int) -> tuple[Answers, Answers]:
        """The data, and a replicate."""
        values, member = taken(self.joint.values, sample), self.joint.member[sample]
        log_p = in_class(self.design, self.rows.log_probabilities(values), member)
        chances = np.exp(log_p)
        weighted = chances * self.points
        mean, square = np.einsum("rc->r", weighted), np.einsum("rc,rc->r", weighted, self.points)
        variance = np.maximum(square - mean**2, 1e-12)

        def answers(scores: np.ndarray, are_observed: bool) -> Answers:
            points = self.points.take(chosen := self.row_starts + scores)
            return Answers(log_p.take(chosen), points, points - mean, variance, are_observed)

        return answers(self.design.data.score, True), answers(pick(chances, self.rngs[sample]), False)


def checked(draws: Draws, seed: int | None, *checks: Check) -> list[pd.DataFrame]:
    """Each check's table. They share their replicates, so each is what it would be alone."""
    replicates = Replicates(draws, seed)

    @np.errstate(invalid="ignore", divide="ignore")
    def statistics(samples: slice) -> list[list[list[np.ndarray]]]:
        pairs = map(replicates.at, range(samples.start, samples.stop))
        return [[list(map(check.statistic, pair)) for check in checks] for pair in pairs]

    parts = in_threads(statistics, slices(len(replicates), replicates.points.size), "Replicating")
    by_check = zip(*chain.from_iterable(parts), strict=True)
    compared = (Compared(*map(np.array, zip(*pairs, strict=True))) for pairs in by_check)
    return [check.table(its) for check, its in zip(checks, compared, strict=True)]


def averager(group: np.ndarray, n_groups: int) -> sparse.csr_array:
    """The matrix that takes the responses to their groups' means. A product with it is quicker than `np.bincount`."""
    weights = 1 / np.bincount(group, minlength=n_groups)[group]
    return sparse.csr_array((weights, (group, np.arange(len(group)))), (n_groups, len(group)))


def mean_squares(to_means: sparse.csr_array, answers: Answers) -> list[np.ndarray]:
    """Infit and outfit, of the groups of an `averager`. They are NaN for a group without responses."""
    squares, variance = answers.residual**2, to_means @ answers.variance
    outfit = np.where(variance > 0, to_means @ (squares / answers.variance), np.nan)
    return [to_means @ squares / variance, outfit]


def checked_rate(alpha: float) -> float:
    if not 0 < alpha < 1:
        raise ModelError(f"alpha must lie between 0 and 1, not {alpha!r}.")
    return alpha
