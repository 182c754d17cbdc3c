"""Samejima's graded response model: the chance of reaching each category is logistic."""

from typing import Any

from bayesirt.families.base import DISCRIMINATION, LOG, Item, Series
from bayesirt.families.steps import Ordinal

# Dozens of gaps of 1 would span far more logits than any item does, and would drag its slope up to match.
LOG_GAPS = Series("gap", "log gap between steps", prior_sd=1.0, max_total=10.0)


class Graded(Ordinal):
    gap_link = LOG  # the curves would cross if a gap were negative

    def log_probabilities(self, item: Item, ability: Any) -> list[Any]:
        xp, logit = item.xp, item.logit(ability)
        steps = [logit + offset for offset in self.offsets(item)]
        stops_below = [-xp.softplus(step) for step in steps]
        reaches = [step + below for step, below in zip(steps, stops_below, strict=True)]
        # logistic(a) - logistic(b) = logistic(a) * logistic(-b) * (1 - exp(b - a)), in which nothing cancels.
        widths = [xp.log1mexp(-xp.exp(log_gap)) for log_gap in item.series(LOG_GAPS)]
        middle = [reaches[k] + stops_below[k + 1] + width for k, width in enumerate(widths)]
        return [stops_below[0], *middle, reaches[-1]]

    def sharpness(self, item: Item) -> Any:
        return super().sharpness(item) * min(item.categories - 1, 2)  # a category lies between two steps at most


GRADED = Graded(
    "graded", "Graded response model", "P(y >= k) = logistic({logit}_k)", (DISCRIMINATION,), (LOG_GAPS,), "ordered"
)
