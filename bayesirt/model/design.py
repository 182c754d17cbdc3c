"""`Design`: a checked model on its data, ready for any graph or calculation."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayesirt.data.labels import first_rows
from bayesirt.data.like_fitted import Uses
from bayesirt.data.responses import Responses
from bayesirt.formula.terms import Predictor, Term
from bayesirt.model.items import Items
from bayesirt.model.latent import Latent
from bayesirt.model.priors import Prior
from bayesirt.model.spec import Spec
from bayesirt.model.variables import Coefficients, EffectBlock, Effects, Variable


@dataclass(frozen=True, eq=False)
class Design:
    """Variables, and the predictors that turn them into the ability and the item parameters of each response.

    `latent` says how its predictors make up ability, and `items` which predictors each item's family reads.
    `data` may be replaced by other responses to the same items.
    """

    spec: Spec
    data: Responses
    variables: dict[str, Variable]
    effect_blocks: tuple[EffectBlock, ...]
    predictors: dict[str, Predictor]
    latent: Latent
    items: Items
    priors: dict[str, Prior]  # all that are in force, each under its most specific key

    @property
    def classes(self) -> int:
        return self.latent.classes

    @property
    def categories(self) -> pd.Series:
        """How many each of the model's items has."""
        return self.items.categories

    @property
    def coefficients(self) -> list[Coefficients]:
        return [variable for variable in self.variables.values() if isinstance(variable, Coefficients)]

    @property
    def anchor_errors(self) -> list[str]:
        """The variables that hold the anchors' errors, as standard normals."""
        return list(dict.fromkeys(name for predictor in self.predictors.values() for name in predictor.errors))

    @property
    def leading_coefficients(self) -> list[Coefficients]:
        """Those that a reader wants first: all but the ones that only serve to make up single items."""
        return [v for v in self.coefficients if v.name not in (*self.items.series, *self.anchor_errors)]

    @property
    def effects(self) -> list[Effects]:
        return [variable for variable in self.variables.values() if isinstance(variable, Effects)]

    @property
    def terms(self) -> list[Term]:
        return [term for predictor in self.predictors.values() for term in predictor]

    @property
    def sd_is_unit(self) -> bool:
        """Whether all the items' slopes are estimated, so that they do not fix the unit of ability."""
        slopes = self.predictors["discrimination"]
        return bool(slopes) and slopes.known is None

    @property
    def has_item_slopes(self) -> bool:
        """Whether discriminations are estimated that differ from item to item."""
        return any(
            self.data.levels[name] == "item" for term in self.predictors["discrimination"] for name in term.columns
        )

    def block_of(self, variable: str) -> EffectBlock | None:
        """The block that a variable of effects belongs to."""
        return next((block for block in self.effect_blocks if variable in block.terms), None)

    def copies(self, variable: Variable) -> int:
        """The length of a variable's class axis."""
        return 1 if variable.classes == "shared" else self.classes

    def sd_copies(self, effects: Effects) -> int:
        """The length of the class axis of some effects' SD."""
        return self.classes if effects.sd_by_class else 1

    def with_predictors(self, **predictors: Predictor) -> "Design":
        return replace(self, predictors=self.predictors | predictors)

    @property
    def ability_priors(self) -> str:
        """The priors of the ability formula, in words."""
        return ", ".join(f"{key} ~ {prior}" for key, prior in self.priors.items() if key.startswith("ability"))

    @property
    def covariates(self) -> frozenset[str]:
        """The columns that terms are computed from, as against those that only group."""
        return frozenset(name for term in self.terms for name in term.columns.intersection(term.encoding.example))

    @property
    def uses(self) -> Uses:
        """The columns that the formulas read."""
        numbers = self.covariates.difference(*(term.encoding.levels for term in self.terms))
        return Uses(labels=frozenset[str]().union(*(term.columns for term in self.terms)) - numbers, numbers=numbers)

    @property
    def person_columns(self) -> frozenset[str]:
        return frozenset(name for name, level in self.data.levels.items() if level == "person")

    @property
    def ability_columns(self) -> frozenset[str]:
        """The columns that a person's reported ability may depend on: theirs, and the trait."""
        return self.person_columns.union(self.latent.trait_columns)

    def person_level(self, name: str) -> Predictor:
        """The part of a predictor that belongs to the person, whatever the item."""
        return self.predictors[name].within(self.ability_columns)

    def ability_rows(self) -> pd.DataFrame:
        """One row for each person, or for each person and trait."""
        return self.latent.by_trait(self.data.table("person"))

    @cached_property
    def item_blocks(self) -> np.ndarray:
        """The number of the block of each item of `data`."""
        return self.items.block_numbers(self.data.items)

    @cached_property
    def item_categories(self) -> np.ndarray:
        """The number of categories of each item of `data`."""
        return np.array([block.categories for block in self.items.blocks])[self.item_blocks]

    @cached_property
    def item_traits(self) -> np.ndarray:
        """The number of the trait that each item of `data` measures."""
        traits, data = self.latent.traits, self.data
        if traits is None:
            return np.zeros(len(data.items), dtype=int)
        if traits.label in data.item_table:
            return traits.codes(data.table("item"))
        return traits.codes(data.rows(traits.columns, first_rows(data.item, len(data.items))))

    def scorers(self) -> np.ndarray:
        """For each response, a number for its person and trait: those that share it make up one score."""
        if self.latent.traits is None:
            return self.data.person
        return self.data.cells(["person", *self.latent.trait_columns])[1]
