"""Items that are on several traits.

Such an item sees a weighted sum of a person's abilities. The weights have length 1, so its discrimination is the length
of its vector of slopes, as Reckase defines it, and its family need not know that there are several traits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesirt.families.arrays import Backend
from bayesirt.families.base import DISCRIMINATION, LOG, Parameter
from bayesirt.formula.terms import Grouping
from bayesirt.model.priors import Prior

# An item has one for each of its traits but the main one. It is the log of that slope over the main one, or, where
# slopes may be negative, the slope itself.
DIRECTION = "direction"
SIGNED_DIRECTION = Prior("Normal", sigma=1.7)
# Positive slopes are pooled among the items that share both traits. For an item that is alone in that, these make all
# angles between the traits about equally likely. Near an SD of 0 intervals are too narrow, so its prior avoids that.
MEAN_DIRECTION, DIRECTION_SD = Prior("Normal", sigma=1.3), Prior("Gamma", alpha=2, beta=2)
TRAIT_SLOPES = "trait_discrimination"  # the name in the draws of the slopes ``[item, trait]``


class Seen(NamedTuple):
    weights: list[Any]  # for each layer
    value_of: Callable[[str], Any]  # the items' predictors, as their families take them


@dataclass(frozen=True, eq=False)
class Loadings:
    """An item's traits are numbered in layers. The first is its main trait: that which has the most items."""

    items: pd.Index
    traits: np.ndarray  # [item, layer], and -1 in a layer that the item lacks
    slope: Parameter | None  # without discriminations, every weight is 1

    @classmethod
    def of(cls, items: pd.Index, pattern: np.ndarray, slope: Parameter | None) -> "Loadings":
        """From ``pattern[item, trait]``."""
        broadest = np.argsort(-pattern.sum(axis=0), kind="stable")
        order = broadest[np.argsort(~pattern[:, broadest], axis=1, kind="stable")]
        traits = np.where(np.take_along_axis(pattern, order, axis=1), order, -1)
        return cls(items, traits[:, : pattern.sum(axis=1).max()], slope)

    @property
    def predictors(self) -> list[str]:
        """One for each layer after the first."""
        return [] if self.slope is None else [f"{DIRECTION}_{layer}" for layer in range(1, self.traits.shape[1])]

    def groupings(self, trait_names: pd.Index, is_by_item: bool) -> list[Grouping]:
        """For each predictor, the level that each item reads: its own, or that of the items on the same two traits."""
        item, further = np.nonzero(self.traits[:, 1:] >= 0)
        main, trait = trait_names[self.traits[item, 0]], trait_names[self.traits[item, further + 1]]
        if is_by_item:
            level = np.arange(len(item))
            labels = pd.Index([f"{name}: {its}" for name, its in zip(self.items[item], trait, strict=True)])
        else:
            level, pairs = pd.factorize(pd.MultiIndex.from_arrays([trait, main]))
            labels = pd.Index([f"{its} over {other}" for its, other in pairs])
        layers = (further == layer for layer in range(len(self.predictors)))
        return [Grouping(("item",), labels, pd.DataFrame({"item": self.items[item[at]]}), level[at]) for at in layers]

    def seen(self, xp: Backend, value_of: Callable[[str], Any], n_traits: Any) -> Seen:
        """For items that are on `n_traits` traits each, from a function that gives their predictors."""
        has = [1.0 * (n_traits > layer) for layer in range(self.traits.shape[1])]
        if self.slope is None:
            return Seen(has, value_of)
        further = [value_of(name) for name in self.predictors]
        if self.slope.link is LOG:
            sides = [1.0, *(xp.exp(value) * its for value, its in zip(further, has[1:], strict=True))]
            inverse = xp.exp(-0.5 * xp.log(sum(side * side for side in sides)))
            return Seen([inverse * side for side in sides], value_of)
        # An item that is on one trait keeps the sign in its discrimination.
        sides = [value_of(DISCRIMINATION.name), *(value * its for value, its in zip(further, has[1:], strict=True))]
        log_length, is_single = 0.5 * xp.log(sum(side * side for side in sides) + 1e-20), 1.0 - has[1]
        weights = [xp.exp(-log_length) * side * has[1] for side in sides]
        discrimination = xp.exp(log_length) * has[1] + sides[0] * is_single
        return Seen(
            [weights[0] + is_single, *weights[1:]],
            lambda name: discrimination if name == DISCRIMINATION.name else value_of(name),
        )

    def linear_values(self, slopes: np.ndarray) -> dict[str, np.ndarray]:
        """The inverse of `seen`: the predictors, ``[..., item]``, that give the slopes ``[..., item, trait]``."""
        assert self.slope is not None
        by_layer = np.where(self.traits >= 0, slopes[..., np.arange(len(self.items))[:, None], self.traits], 0.0)
        main, *further = np.moveaxis(by_layer, -1, 0)
        if self.slope.link is LOG:
            further = [
                np.log(np.where(its >= 0, side / main, 1.0))
                for side, its in zip(further, self.traits.T[1:], strict=True)
            ]
            main = np.log(np.linalg.norm(by_layer, axis=-1))
        return {DISCRIMINATION.name: main, **dict(zip(self.predictors, further, strict=True))}
