"""Category probabilities and information as functions of ability."""

import numpy as np
import pandas as pd

from bayesirt.families import FAMILIES
from bayesirt.families.backend import NUMPY
from bayesirt.posterior.draws import flattened
from bayesirt.posterior.joint import Joint
from bayesirt.posterior.posterior import Posterior
from bayesirt.predictors import at_items, evaluate

DRAWS = 400
_BINS = 8
_STEP = 1e-4


class Curves:
    """A fit's items, with the terms that vary within an item at their mean."""

    def __init__(self, posterior: Posterior) -> None:
        self.design = design = posterior.design
        self.joint = Joint.of(posterior, 40)
        self.abilities = self.joint.abilities()
        values = flattened(posterior.values, DRAWS)
        shape = (len(next(iter(values.values()))), design.classes, len(design.data.items))
        self._parameters = [
            np.broadcast_to(evaluate(at_items(design.predictors[name], design.data), values), shape)
            for name in ("discrimination", "easiness", *design.extras)
        ]
        low, high = np.quantile(self.abilities, [0.001, 0.999])
        self.grid = np.linspace(min(low, -2.0), max(high, 2.0), 61)

    def probabilities(self, item: int, shift: float = 0.0) -> np.ndarray:
        """``[sample, class, ability, category]``."""
        log_slope, easiness, *extras = (value[:, :, [item]] for value in self._parameters)
        categories = self.design.item_categories[[item]]
        logit = np.exp(log_slope) * (self.grid + shift) + easiness
        return np.exp(FAMILIES[self.design.spec.family].log_probabilities(NUMPY, logit, extras, categories))[
            ..., : categories[0]
        ]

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
