"""Birnbaum's 3PL: a person who does not know the answer may still guess it."""

from typing import Any

import pandas as pd

from bayesirt.families.arrays import log_add_exp
from bayesirt.families.base import DISCRIMINATION, LOGIT, Family, Item, Parameter, Widths

GUESSING = Parameter(
    "guessing",
    LOGIT,
    Widths(-1.4, 0.5, 1.0, 0.5),
    span=pd.Interval(0, 1, "left"),
    allowed="at least 0 and below 1",
    aliases=r"[cg]|guess\w*|lower.?asymptote",
)


class ThreePL(Family):
    def log_probabilities(self, item: Item, ability: Any) -> list[Any]:
        xp, logit, guessing = item.xp, item.logit(ability), item.linear[GUESSING.name]
        wrong = -xp.softplus(guessing) - xp.softplus(logit)
        # The odds of a right answer are exp(guessing) + exp(logit) * (1 + exp(guessing)).
        return [wrong, wrong + log_add_exp(xp, logit + xp.softplus(guessing), guessing)]


THREE_PL = ThreePL(
    "three_pl", "3PL model", "P(y = 1) = guessing + (1 - guessing) * logistic({logit})", (DISCRIMINATION, GUESSING)
)
