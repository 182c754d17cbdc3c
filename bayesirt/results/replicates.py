"""Replicates of the data that the fitted model makes, and how extreme the data is among them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesirt.errors import ModelError
from bayesirt.model.predictors import Rows
from bayesirt.model.simulation import in_class, pick
from bayesirt.model.values import taken
from bayesirt.progress import with_progress
from bayesirt.results.draws import Draws
from bayesirt.results.fixed_persons import for_checking
from bayesirt.results.joint import Joint

DRAWS = 500
_TAIL = 0.1  # the share of replicates from which a tail is extended


@dataclass(frozen=True)
class Draw:
    """One draw's view of each response."""

    log_p: np.ndarray  # [response, category]
    points: np.ndarray  # [response, category], what each adds to a raw score
    mean: np.ndarray  # of the points
    variance: np.ndarray

    def points_of(self, scores: np.ndarray) -> np.ndarray:
        return np.take_along_axis(self.points, scores[:, None], axis=1)[:, 0]


def replicates(draws: Draws, seed: int | None, at_most: int = DRAWS) -> Iterator[tuple[Draw, np.ndarray]]:
    """For each draw, what the model expects of the same persons, and scores drawn from that."""
    draws = for_checking(draws)
    design, joint, rng = draws.design, Joint.of(draws, at_most, seed), draws.rng("checks", seed)
    rows, points = Rows.of_responses(design), design.data.points_table[design.data.item].astype(float)
    for sample in with_progress(range(len(joint)), "Replicating"):
        log_p = in_class(design, rows.log_probabilities(taken(joint.values, sample)), joint.member[sample])
        weighted = np.exp(log_p) * points
        mean, square = np.einsum("rc->r", weighted), np.einsum("rc,rc->r", weighted, points)
        yield Draw(log_p, points, mean, np.maximum(square - mean**2, 1e-12)), pick(log_p, rng)


class Compared(NamedTuple):
    """A statistic ``[draw, ...]`` of the data, and of a replicate."""

    observed: np.ndarray
    replicated: np.ndarray

    @classmethod
    def of(cls, draws: Draws, seed: int | None, statistic: Callable[[Draw, np.ndarray], np.ndarray]) -> "Compared":
        scores = draws.design.data.score
        with np.errstate(invalid="ignore", divide="ignore"):
            pairs = [(statistic(draw, scores), statistic(draw, again)) for draw, again in replicates(draws, seed)]
        return cls(*map(np.array, zip(*pairs, strict=True)))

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


def mean_squares(group: np.ndarray, size: int, draw: Draw, scores: np.ndarray) -> list[np.ndarray]:
    """Infit and outfit."""
    squares = (draw.points_of(scores) - draw.mean) ** 2
    infit = np.bincount(group, squares, size) / np.bincount(group, draw.variance, size)
    return [infit, np.bincount(group, squares / draw.variance, size) / np.bincount(group, minlength=size)]


def checked_rate(alpha: float) -> float:
    if not 0 < alpha < 1:
        raise ModelError(f"alpha must lie between 0 and 1, not {alpha!r}.")
    return alpha
