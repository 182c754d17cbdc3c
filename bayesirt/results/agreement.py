"""Two calibrations of the same items, put on one scale by the items that agree.

Each calibration has an origin and a unit of its own. To make the differences between them average zero would let a few
items that changed move the scale, and so blame the others. Instead each difference is taken to be either negligible or
wide open, with the first more common, and an item counts as far as it is probably of that kind.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesirt.marginal.integral import even_levels

# In logits, or in the log of a slope: the SDs that differences may have among items that agree, and among the others.
_TOLERANCES = (0.05, 0.1, 0.15)
_WIDE = 1.0
_SHARES_APART = (0.01, 0.03, 0.07, 0.13, 0.2, 0.3, 0.4, 0.5)  # all equally likely beforehand
_LEVELS = np.linspace(-3, 3, 401)  # that are tried, in logits about the items' median
_REACH = 2.0  # how far beyond the two origins an item's difference may be taken


class Lines(NamedTuple):
    """Each item's logit as ``slope * ability + easiness``; both are ``[sample, item]``."""

    slope: np.ndarray
    easiness: np.ndarray


class Comparison(NamedTuple):
    """A focal calibration on the reference's scale, where its abilities are ``unit * ability + origin``."""

    unit: np.ndarray  # [sample]
    origin: np.ndarray  # [sample]
    reference_slope: np.ndarray  # [sample, item]
    focal_slope: np.ndarray  # [sample, item]
    difference: np.ndarray  # [sample, item], focal logit less reference logit at `ability`
    ability: np.ndarray  # [item], where that is known best; it matters only if the slopes differ
    p_agrees: np.ndarray  # [item], the smaller of those for the slope and for the difference

    @property
    def is_unclear(self) -> bool:
        """Whether the items disagree so widely that no majority of them can be trusted."""
        return bool(np.mean(self.p_agrees < 0.5) >= 0.5 or np.mean(np.abs(self.p_agrees - 0.5) < 0.2) >= 0.5)

    @property
    def has_drifted(self) -> np.ndarray:
        """The items that are probably at odds with a clear majority."""
        return (self.p_agrees < 0.5) & (not self.is_unclear)


def compare(reference: Lines, focal: Lines, shares_unit: bool, trusted: np.ndarray | None = None) -> Comparison:
    """A reference slope of NaN is taken to be the focal one. With `trusted`, the marked items set the scale."""
    has_slope, unit = ~np.isnan(reference.slope[0]), np.ones(len(focal.slope))
    p_agrees = np.ones(len(has_slope))
    if has_slope.any():
        log_ratio = np.log(np.abs(focal.slope[:, has_slope] / reference.slope[:, has_slope]))
        marked = None if trusted is None else trusted[has_slope]
        log_unit, p_agrees[has_slope] = _common_level(log_ratio, np.ones_like(log_ratio), marked, shares_unit)
        unit = np.exp(log_unit)
    slope = focal.slope / unit[:, None]
    reference_slope = np.where(has_slope, reference.slope, slope)
    steeper, easier = slope - reference_slope, focal.easiness - reference.easiness

    origin, _ = _common_level(easier, slope, trusted)
    at_zero, centred = easier - slope * origin[:, None], steeper - steeper.mean(axis=0)
    best = -(at_zero * centred).mean(axis=0) / (centred.var(axis=0) + 1e-12)
    ability = np.clip(best, min(origin.mean(), 0) - _REACH, max(origin.mean(), 0) + _REACH)
    origin, p_level = _common_level(easier + steeper * ability, slope, trusted)
    difference = easier + steeper * ability - slope * origin[:, None]
    return Comparison(unit, origin, reference_slope, slope, difference, ability, np.minimum(p_agrees, p_level))


def _common_level(
    found: np.ndarray, loading: np.ndarray, trusted: np.ndarray | None, is_zero: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The level ``[sample]`` for which `found` is ``level * loading`` in the items that agree, and their chances to."""
    typical = loading.mean(axis=0)

    def level(weights: np.ndarray) -> np.ndarray:
        ratio = (found * weights * typical).sum(axis=1) / (loading * weights * typical).sum(axis=1)
        return np.zeros(len(found)) if is_zero else ratio

    # An item's variance must not include the error that all share, which only moves the level.
    variance, counted = found.var(axis=0), 1.0 if trusted is None else trusted
    for _ in range(3):
        weights = counted / (variance + _TOLERANCES[0] ** 2)
        residual = found - level(weights)[:, None] * loading
        leverage = 0.0 if is_zero else weights * typical**2 / (weights @ typical**2)
        variance = residual.var(axis=0) / np.maximum(1 - leverage, 0.05)
    if trusted is not None:
        return level(weights), trusted * 1.0

    mean = residual.mean(axis=0)
    shifts = np.zeros(1) if is_zero else np.median(mean / typical) + _LEVELS / np.median(np.abs(typical))
    chances, tolerance = _chances_to_agree(mean - shifts[:, None] * typical, variance, len(found))
    return level(chances / (variance + tolerance[:, None] ** 2)), chances.mean(axis=0)


def _chances_to_agree(apart: np.ndarray, variance: np.ndarray, n_samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Each item's chance ``[sample, item]`` at draws of the level, share and tolerance, and that tolerance.

    `apart` is ``[level, item]``: how far each item's estimate is from each level that is tried.
    """

    def log_density(spread: float) -> np.ndarray:
        return -0.5 * (apart**2 / (variance + spread**2) + np.log(variance + spread**2))

    wide = log_density(_WIDE)
    log_odds = np.array([log_density(tolerance) - wide for tolerance in _TOLERANCES])
    log_posterior = np.empty((len(_TOLERANCES), len(_SHARES_APART), len(apart)))
    for t, (s, share) in product(range(len(_TOLERANCES)), enumerate(_SHARES_APART)):
        log_posterior[t, s] = (wide + np.log(share + (1 - share) * np.exp(log_odds[t]))).sum(axis=1)
    drawn = np.searchsorted(np.cumsum(special.softmax(log_posterior))[:-1], even_levels(n_samples))
    tolerance, shares, level = np.unravel_index(drawn, log_posterior.shape)
    chances = special.expit(log_odds[tolerance, level] - special.logit(_SHARES_APART)[shares, None])
    return np.maximum(chances, 1e-100), np.array(_TOLERANCES)[tolerance]
