"""Masters' partial credit model and its relatives: adjacent categories have logistic odds."""

from dataclasses import replace
from itertools import accumulate
from typing import Any

from bayesirt.families.arrays import normalised
from bayesirt.families.base import DISCRIMINATION, IDENTITY, Item, Series
from bayesirt.families.steps import Ordinal

GAPS = Series("gap", "gap between steps", prior_sd=3.0)


class PartialCredit(Ordinal):
    gap_link = IDENTITY

    def log_probabilities(self, item: Item, ability: Any) -> list[Any]:
        logit = item.logit(ability)
        climbed = accumulate(logit + offset for offset in self.offsets(item))
        return normalised(item.xp, [0.0, *climbed])

    def sharpness(self, item: Item) -> Any:
        return super().sharpness(item) * (item.categories - 1) ** 2  # the score's variance, if all are at its ends


PARTIAL_CREDIT = PartialCredit(
    "partial_credit", "Partial credit model", "P(y = k | y = k or k - 1) = logistic({logit}_k)", (), (GAPS,), "ordered"
)
GENERALISED_PARTIAL_CREDIT = replace(PARTIAL_CREDIT, name="generalised_partial_credit", parameters=(DISCRIMINATION,))
RATING_SCALE = PartialCredit(
    "rating_scale",
    "Rating scale model",
    "P(y = k | y = k or k - 1) = logistic({logit} + step_k)",
    series=(replace(GAPS, is_common=True),),
    categories="ratings",
)
