"""Ordered categories, with a step from each to the next. An item's easiness is the mean of its steps'."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

from bayesirt.families.base import EASINESS, Family, Item, Link, Quantity, location


@dataclass(frozen=True)
class Ordinal(Family):
    """Its one series holds the gaps by which easiness falls from step to step."""

    gap_link: ClassVar[Link]

    def offsets(self, item: Item) -> list[Any]:
        """How much easier each step is than the item."""
        gaps = [self.gap_link.natural(item.xp, gap) for gap in item.series(self.series[0])]
        # The steps average 0, so the first is the mean of the falls from it to each.
        offsets = [sum((gap * ((len(gaps) - k) / (len(gaps) + 1)) for k, gap in enumerate(gaps)), 0.0)]
        for gap in gaps:
            offsets.append(offsets[-1] - gap)
        return offsets

    def locations(self) -> tuple[Quantity, ...]:
        def with_steps(item: Item, steps: list[Any]) -> Item:
            gaps = (self.gap_link.linear(item.xp, lower - upper) for lower, upper in pairwise(steps))
            members = self.series[0].members(item.categories)
            return item.changed({EASINESS.name: sum(steps) / len(steps), **dict(zip(members, gaps, strict=True))})

        steps = Quantity(
            EASINESS.name, lambda item: [item.easiness + by for by in self.offsets(item)], with_steps, "step"
        )
        return steps, location("threshold", steps)
