"""Right or wrong, with a logistic curve: the Rasch model and the 2PL."""

from typing import Any

from bayesirt.families.base import DISCRIMINATION, Family, Item


class Logistic(Family):
    has_sufficient_score = True

    def log_probabilities(self, item: Item, ability: Any) -> list[Any]:
        logit = item.logit(ability)
        wrong = -item.xp.softplus(logit)
        return [wrong, wrong + logit]


RASCH = Logistic("rasch", "Rasch model", "P(y = 1) = logistic({logit})")
TWO_PL = Logistic("two_pl", "2PL model", RASCH.equation, (DISCRIMINATION,))
