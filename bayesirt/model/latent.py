"""What is unknown of each person, and the population that it comes from."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesirt.formula.terms import Grouping
from bayesirt.model.loadings import Loadings
from bayesirt.model.occasions import OfOccasions
from bayesirt.model.variables import Effects

# The variable of the persons' residuals: the part of their ability that no covariate or group explains.
RESIDUAL = "ability_person_effect"


@dataclass(frozen=True, eq=False)
class Latent:
    """With the predictors of these names, ability is ``ability + exp(spread) * residual``.

    `membership` gives the logits of the latent classes. Nothing here depends on the items' families.
    """

    effects: tuple[Effects, ...]  # all whose levels each belong to one person
    traits: Grouping | None  # the columns that say which of a person's abilities a response shows; occasions count
    scales: np.ndarray  # for each trait, the first that shares items with it
    of_occasions: OfOccasions
    loadings: Loadings | None  # if some item is on several traits
    classes: int
    has_fixed_persons: bool  # their residuals then have a prior, which stands for no population

    @property
    def residual(self) -> Effects | None:
        return next((effects for effects in self.effects if effects.name == RESIDUAL), None)

    def effects_named(self, name: str) -> Effects:
        return next(effects for effects in self.effects if effects.name == name)

    @property
    def variables(self) -> frozenset[str]:
        """The names of the persons' effects."""
        return frozenset(effects.name for effects in self.effects)

    @property
    def is_one_number(self) -> bool:
        """Whether a person's only unknown is one intercept in ability."""
        return self.variables == {RESIDUAL} and self.effects[0].labels == ("Intercept",)

    @property
    def has_population(self) -> bool:
        return self.residual is not None and not self.has_fixed_persons

    @property
    def n_traits(self) -> int:
        return 1 if self.traits is None else len(self.traits.levels)

    @property
    def has_occasions(self) -> bool:
        """Whether some traits share their items, and so their scale."""
        return len(set(self.scales)) < len(self.scales)

    @property
    def n_layers(self) -> int:
        """The most traits that any item is on."""
        return 1 if self.loadings is None else self.loadings.traits.shape[1]

    @property
    def trait_columns(self) -> tuple[str, ...]:
        return () if self.traits is None else self.traits.columns

    def by_trait(self, persons: pd.DataFrame) -> pd.DataFrame:
        """One row for each person and trait."""
        return persons if self.traits is None else persons.merge(self.traits.keys, how="cross")
