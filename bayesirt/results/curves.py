"""Category probabilities and information as functions of ability."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import pandas as pd
from scipy import special

from bayesirt.families.arrays import NUMPY
from bayesirt.model.design import Design
from bayesirt.model.predictors import BlockRows, item_predictors
from bayesirt.model.values import Values, count, of_class
from bayesirt.results.draws import Draws
from bayesirt.results.joint import Joint
from bayesirt.results.nuisance import Nuisance, marginal_information

DRAWS = 400
_BINS = 8
_STEP = 1e-4
_NODES = np.linspace(-4, 4, 21)
_WEIGHTS = special.softmax(-(_NODES**2) / 2)


class Curves:
    """A fit's items, with what varies within an item at its mean, and a person's other effects averaged over."""

    def __init__(self, draws: Draws) -> None:
        self.design, self.joint, values = draws.design, Joint.of(draws, 40), draws.flat(DRAWS)
        self.abilities = self.joint.abilities()
        low, high = np.nanquantile(self.abilities, [0.001, 0.999])
        self.grid = np.linspace(min(low, -2.0), max(high, 2.0), 61)
        self._classes = [_InClass(self.design, of_class(values, k), self.grid) for k in range(self.design.classes)]

    def probabilities(self, item: int) -> np.ndarray:
        """``[sample, class, ability, category]``."""
        return np.concatenate([its.probabilities(item) for its in self._classes], axis=1)

    def information(self, items: np.ndarray) -> np.ndarray:
        """What some items together say of ability, ``[sample, class, ability]``."""
        return np.concatenate([its.information(items) for its in self._classes], axis=1)

    @property
    def seen_per_ability(self) -> np.ndarray:
        """By how much what each item sees rises with its main trait, on average, ``[item, class]``."""
        ones = np.ones(len(self.design.data.items))
        return np.column_stack(
            [ones if its.nuisance is None else its.nuisance.slope.mean(axis=0) for its in self._classes]
        )

    def observed(self, item: int, latent_class: int) -> pd.DataFrame:
        """The share of each category in bins of ability, indexed by the bins' means.

        Persons are binned by draws of their ability, not by its mean, which would steepen the curve.
        """
        data = self.design.data
        rows = np.flatnonzero(data.item == item)
        inside = (self.joint.member[:, data.person[rows]] == latent_class).ravel()
        ability = self.abilities[:, self.design.response_traits[rows], data.person[rows]].ravel()[inside]
        scores = np.eye(self.design.item_categories[item])[np.tile(data.score[rows], len(self.joint))[inside]]
        bins = np.argsort(np.argsort(ability)) * _BINS // max(len(ability), 1)
        return pd.DataFrame(scores).assign(ability=ability).groupby(bins).mean().set_index("ability")


class _InClass:
    """The curves of one class, whose axis stays."""

    def __init__(self, design: Design, values: Values, grid: np.ndarray) -> None:
        self.design, self.grid, shape = design, grid, (count(values), 1, len(design.data.items))
        self._predictors = {name: np.broadcast_to(its, shape) for name, its in item_predictors(design, values).items()}
        self.nuisance = Nuisance.of(design, values, self._predictors["discrimination"][:, 0])
        self._by_item: dict[int, np.ndarray] = {}

    def _averaged(self, item: int, function: Callable[[int, np.ndarray], np.ndarray]) -> np.ndarray:
        """A function of what the item sees of a person, at each ability, averaged over their other effects."""
        if self.nuisance is None:
            return function(item, self.grid)
        mean, sd = self.nuisance.slope[:, item, None, None] * self.grid, self.nuisance.sd[:, item, None, None]
        return np.sum([w * function(item, mean + sd * z) for z, w in zip(_NODES, _WEIGHTS, strict=True)], axis=0)

    def _conditional_probabilities(self, item: int, ability: np.ndarray) -> np.ndarray:
        block = self.design.items.blocks[self.design.item_blocks[item]]
        parameters = block.item(NUMPY, lambda name: self._predictors[name][:, :, [item]])
        return np.exp(NUMPY.stack(block.family.log_probabilities(parameters, ability)))

    def _conditional_information(self, item: int, ability: np.ndarray) -> np.ndarray:
        above, below = (self._conditional_probabilities(item, ability + step) for step in (_STEP, -_STEP))
        return (((above - below) / (2 * _STEP)) ** 2 / np.maximum((above + below) / 2, 1e-300)).sum(axis=-1)

    def probabilities(self, item: int) -> np.ndarray:
        """``[sample, class, ability, category]``."""
        return self._averaged(item, self._conditional_probabilities)

    def information(self, items: np.ndarray) -> np.ndarray:
        """What some items together say of ability, ``[sample, class, ability]``."""
        if self.nuisance is None:
            return reduce(np.add, (self._conditional_information(item, self.grid) for item in items))
        for item in set(items.tolist()) - self._by_item.keys():
            self._by_item[item] = self._averaged(item, self._conditional_information)[:, 0]
        found = self.nuisance.information(items, np.stack([self._by_item[item] for item in items], axis=-1))
        if (clusters := self.nuisance.clusters(items)) is None:
            return found[:, None]
        # That approximation can be a fifth too high. How much changes slowly with the effects' SDs, and hardly with
        # anything else, so a draw with small SDs and one with large SDs show it for all.
        sd, at = self.nuisance.sd[:, items].mean(axis=1), slice(None, None, 6)

        def correction(sample: int) -> np.ndarray:
            exact = np.sum([self._exact_information(cluster, sample, self.grid[at]) for cluster in clusters], axis=0)
            return np.interp(self.grid, self.grid[at], exact / found[sample, at])

        small, large = np.argsort(sd)[[len(sd) // 10, -1 - len(sd) // 10]]
        along = np.clip((sd - sd[small]) / max(sd[large] - sd[small], 1e-9), -1, 2)[:, None]
        return (found * correction(small) ** (1 - along) * correction(large) ** along)[:, None]

    def _exact_information(self, items: np.ndarray, sample: int, abilities: np.ndarray) -> np.ndarray:
        """That of items which share one effect, at one draw."""
        assert self.nuisance is not None
        rows = BlockRows(self.design.items, self.design.item_blocks[items])
        slope, loading = self.nuisance.slope[sample, items], self.nuisance.factors[0][sample, items].sum(axis=-1)

        def log_probabilities(ability: float, effect: np.ndarray) -> np.ndarray:
            seen = slope * ability + loading * effect[:, None]
            return rows.log_probabilities(NUMPY, seen, lambda name: self._predictors[name][sample, 0, items])

        return marginal_information(log_probabilities, len(items), abilities)
