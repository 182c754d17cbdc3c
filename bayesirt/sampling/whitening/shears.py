"""Two ridges that the whitening cannot follow. Along each, some parameters are moved by an amount that others decide.

That is a shear, whose Jacobian is 1.
"""

from typing import NamedTuple

import numpy as np

from bayesirt.families.base import DISCRIMINATION, LOG
from bayesirt.model.variables import Coefficients
from bayesirt.sampling.whitening.factorise import followed
from bayesirt.sampling.whitening.mode import Surface

_RIDGE_STEPS = 200
ITEM_EASINESS, _ITEM_SLOPES = "easiness_item_effect", "discrimination_item_effect"


def along_the_unit(surface: Surface) -> np.ndarray | None:
    """Uncertain anchors fix the unit only loosely, so their slopes and the persons' SD trade off on a narrow ridge.

    The whitening holds that SD still, so the coefficients are made to follow its log afterwards, at these rates.
    """
    vector, design = surface.rule.vector, surface.rule.design
    if vector.n_scales != 1 or not design.latent.is_one_number or not design.predictors["discrimination"].errors:
        return None
    coefficients = np.concatenate([vector.places[variable.name].ravel() for variable in design.coefficients])
    return followed(surface, vector.n_parameters, coefficients, _RIDGE_STEPS)[: vector.n_parameters]


class AlongTheOrigin(NamedTuple):
    """Few persons fix the origin only loosely. As it moves, each item's easiness moves by its slope.

    The whitening takes the slopes at the mode. So each item's effect on easiness is moved afterwards by its `rate`,
    times the intercept's distance from the mode, times the share by which its slope exceeds that at the mode.
    """

    # Positions in the vector.
    intercept: int
    easiness: slice
    slopes: slice

    rate: np.ndarray
    intercept_at_mode: float
    slopes_at_mode: np.ndarray

    @classmethod
    def of(cls, surface: Surface) -> "AlongTheOrigin | None":
        """None where the items are too few for the ridge to bend, or are not of the usual kind."""
        vector, design = surface.rule.vector, surface.rule.design
        coefficients = design.variables.get("easiness_coef")
        blocks = map(design.block_of, (ITEM_EASINESS, _ITEM_SLOPES))
        if len(design.data.items) <= len(design.data.persons) or design.classes > 1 or design.spec.anchors is not None:
            return None
        if not isinstance(coefficients, Coefficients) or coefficients.constant.sum() != 1:
            return None
        if not all(its and its.width == 1 and len(its.members[0].levels) == len(design.data.items) for its in blocks):
            return None
        if design.items.parameters[DISCRIMINATION.name].link is not LOG:
            return None
        intercept = vector.places[coefficients.name][0, coefficients.constant].item()
        (easiness,), (slopes,) = vector.places[ITEM_EASINESS], vector.places[_ITEM_SLOPES]
        # An effect follows the origin as far as the data decide it, and by as much gives way to the intercept.
        decided = 1 - (surface.scale[easiness] / surface.prior_sd[easiness]) ** 2
        rate = followed(surface, intercept, easiness, _RIDGE_STEPS)[easiness] + decided
        return cls(intercept, _as_slice(easiness), _as_slice(slopes), rate, surface.x[intercept], surface.x[slopes])


def _as_slice(positions: np.ndarray) -> slice:
    return slice(int(positions[0]), int(positions[-1]) + 1)
