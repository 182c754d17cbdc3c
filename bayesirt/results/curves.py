"""Category probabilities and information as functions of ability."""

import numpy as np
import pandas as pd

from bayesirt.families.arrays import NUMPY
from bayesirt.model.predictors import item_predictors
from bayesirt.model.values import count
from bayesirt.results.draws import Draws
from bayesirt.results.joint import Joint

DRAWS = 400
_BINS = 8
_STEP = 1e-4


class Curves:
    """A fit's items, with the terms that vary within an item at their mean."""

    def __init__(self, draws: Draws) -> None:
        self.design = design = draws.design
        self.joint = Joint.of(draws, 40)
        self.abilities = self.joint.abilities()
        values = draws.flat(DRAWS)
        shape = (count(values), design.classes, len(design.data.items))
        self._predictors = {
            name: np.broadcast_to(value, shape) for name, value in item_predictors(design, values).items()
        }
        low, high = np.quantile(self.abilities, [0.001, 0.999])
        self.grid = np.linspace(min(low, -2.0), max(high, 2.0), 61)

    def probabilities(self, item: int, shift: float = 0.0) -> np.ndarray:
        """``[sample, class, ability, category]``."""
        block = self.design.items.blocks[self.design.item_blocks[item]]
        parameters = block.item(NUMPY, lambda name: self._predictors[name][:, :, [item]])
        return np.exp(NUMPY.stack(block.family.log_probabilities(parameters, self.grid + shift)))

    def information(self, item: int) -> np.ndarray:
        """Fisher information, ``[sample, class, ability]``."""
        above, below = self.probabilities(item, _STEP), self.probabilities(item, -_STEP)
        return (((above - below) / (2 * _STEP)) ** 2 / np.maximum((above + below) / 2, 1e-300)).sum(axis=-1)

    def observed(self, item: int, latent_class: int) -> pd.DataFrame:
        """The share of each category in bins of ability, indexed by the bins' means.

        Persons are binned by draws of their ability, not by its mean, which would steepen the curve.
        """
        data = self.design.data
        rows = np.flatnonzero(data.item == item)
        inside = (self.joint.member[:, data.person[rows]] == latent_class).ravel()
        ability = self.abilities[:, self.design.item_traits[item], data.person[rows]].ravel()[inside]
        scores = np.eye(self.design.item_categories[item])[np.tile(data.score[rows], len(self.joint))[inside]]
        bins = np.argsort(np.argsort(ability)) * _BINS // max(len(ability), 1)
        return pd.DataFrame(scores).assign(ability=ability).groupby(bins).mean().set_index("ability")
