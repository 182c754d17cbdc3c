"""Bock's nominal model: each option has a slope and an intercept, against the last one, which is the key.

The item's logit is that of the key against the average distractor, so discrimination and easiness mean what they do
in the 2PL, which is this model with two options. How the distractors differ from their average is held in orthonormal
contrasts, so that independent priors on those treat all distractors alike.
"""

from functools import partial, reduce
from typing import Any

from scipy.linalg import helmert

from bayesirt.families.arrays import log_add_exp, normalised
from bayesirt.families.base import (
    DISCRIMINATION,
    EASINESS,
    SIGNED_DISCRIMINATION,
    Family,
    Item,
    Quantity,
    Series,
    plain_quantity,
)

SLOPES = Series("slope_contrast", "contrast of the distractors' slopes", prior_sd=1.0, follows=DISCRIMINATION.name)
INTERCEPTS = Series("intercept_contrast", "contrast of the distractors' intercepts", prior_sd=3.0)


def _of_distractors(name: str, parameter: str, series: Series) -> Quantity:
    """Each distractor's slope or intercept: minus the item's, and its own deviation."""

    def get(item: Item) -> list[Any]:
        contrasts, basis = item.series(series), helmert(item.categories - 1).T.tolist()
        return [_combination(row, contrasts) - item.natural(parameter) for row in basis]

    def set_to(item: Item, values: list[Any]) -> Item:
        contrasts = (_combination(row, values) for row in helmert(len(values)).tolist())
        members = dict(zip(series.members(item.categories), contrasts, strict=True))
        return item.changed({parameter: -sum(values) / len(values), **members})

    return Quantity(name, get, set_to, axis="option")


def _combination(weights: list[float], values: list[Any]) -> Any:
    return sum((weight * value for weight, value in zip(weights, values, strict=True) if weight), 0.0)


SLOPE = _of_distractors("slope", DISCRIMINATION.name, SLOPES)
INTERCEPT = _of_distractors("intercept", EASINESS.name, INTERCEPTS)


def _difficulty(item: Item) -> Any:
    """The ability at which the key would be as likely as all distractors together, if those had one slope."""
    return reduce(partial(log_add_exp, item.xp), INTERCEPT.get(item)) / item.discrimination


def _with_difficulty(item: Item, where: Any) -> Item:
    at_zero = _difficulty(item.changed({EASINESS.name: 0.0}))
    return item.changed({EASINESS.name: (at_zero - where) * item.discrimination})


DIFFICULTY = Quantity("difficulty", _difficulty, _with_difficulty, ratio_of=EASINESS.name)


class Nominal(Family):
    reads_ability = True

    def log_probabilities(self, item: Item, ability: Any) -> list[Any]:
        lines = zip(SLOPE.get(item), INTERCEPT.get(item), strict=True)
        return normalised(item.xp, [*(slope * ability + intercept for slope, intercept in lines), 0.0])

    def sharpness(self, item: Item) -> Any:
        # The variance of the chosen option's slope is largest if all choose the two extreme ones.
        slopes = [*SLOPE.get(item), 0.0]
        span = reduce(item.xp.larger, slopes) + reduce(item.xp.larger, [-slope for slope in slopes])
        return 0.25 * span * span

    def rescaled(self, item: Item, slope: Any, intercept: Any) -> Item:
        slopes = [its / slope for its in SLOPE.get(item)]
        intercepts = [at_zero - its * intercept for at_zero, its in zip(INTERCEPT.get(item), slopes, strict=True)]
        return INTERCEPT.set(SLOPE.set(item, slopes), intercepts)

    def locations(self) -> tuple[Quantity, ...]:
        return plain_quantity(EASINESS), DIFFICULTY, SLOPE, INTERCEPT


NOMINAL = Nominal(
    "nominal",
    "Nominal response model",
    "log P(option k) / P(key) = slope_k * ability + intercept_k, which averages -({logit})",
    (SIGNED_DISCRIMINATION,),
    (SLOPES, INTERCEPTS),
    "options",
)
