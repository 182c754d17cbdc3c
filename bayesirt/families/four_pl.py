"""Barton and Lord's 4PL: a person who knows the answer may still slip."""

from typing import Any

import pandas as pd

from bayesirt.families.arrays import log_add_exp
from bayesirt.families.base import DISCRIMINATION, LOGIT, Family, Item, Parameter, Widths
from bayesirt.families.three_pl import GUESSING

CEILING = Parameter(
    "ceiling",
    LOGIT,
    Widths(2.5, 0.75, 1.0, 0.5),
    absent=1.0,
    span=pd.Interval(0, 1, "right"),
    allowed="above 0 and at most 1",
    above=GUESSING.name,
    aliases=r"u|upper.?asymptote",
)


class FourPL(Family):
    def log_probabilities(self, item: Item, ability: Any) -> list[Any]:
        xp, logit = item.xp, item.logit(ability)
        guessing, ceiling = item.linear[GUESSING.name], item.linear[CEILING.name]
        does_not_know = -xp.softplus(logit)
        knows = does_not_know + logit
        # Either answer comes from one who knows or from one who does not, so nothing is subtracted.
        guesses_wrong, slips = -xp.softplus(guessing), -xp.softplus(ceiling)
        return [
            log_add_exp(xp, does_not_know + guesses_wrong, knows + slips),
            log_add_exp(xp, knows + slips + ceiling, does_not_know + guesses_wrong + guessing),
        ]


FOUR_PL = FourPL(
    "four_pl",
    "4PL model",
    "P(y = 1) = guessing + (ceiling - guessing) * logistic({logit})",
    (DISCRIMINATION, GUESSING, CEILING),
)
