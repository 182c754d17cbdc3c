"""`Design`: a checked model on its data, ready for any graph or calculation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesirt.data.labels import first_rows
from bayesirt.data.like_fitted import Uses
from bayesirt.data.responses import Responses
from bayesirt.design.encoding import positions
from bayesirt.design.priors import Prior
from bayesirt.design.spec import Spec
from bayesirt.design.terms import Grouping, Predictor
from bayesirt.design.variables import Coefficients, Effects, Variable

OWN = "ability_person_effect"


@dataclass(frozen=True, eq=False)
class Design:
    """Variables, and the predictors that turn them into the parameters of each response.

    With the predictors `ability`, `own` (the persons' own effects), `spread`, `discrimination` and
    `easiness`, a response's logit is ``exp(discrimination) * (ability + exp(spread) * own) + easiness``.
    `membership` gives the classes' logits, and those in `extras` are the family's own.
    """

    spec: Spec
    data: Responses
    variables: dict[str, Variable]
    predictors: dict[str, Predictor]
    extras: tuple[str, ...]
    categories: pd.Series  # how many each item has
    traits: Grouping | None
    fixed_persons: bool
    priors: dict[str, Prior]  # all that are in force, each under its most specific key

    @property
    def classes(self) -> int:
        return self.spec.classes

    @property
    def coefficients(self) -> list[Coefficients]:
        return [v for v in self.variables.values() if isinstance(v, Coefficients)]

    @property
    def effects(self) -> list[Effects]:
        return [v for v in self.variables.values() if isinstance(v, Effects)]

    @property
    def own(self) -> Effects | None:
        """The persons' own effects on ability."""
        return next((effects for effects in self.effects if effects.name == OWN), None)

    @property
    def has_one_person_effect(self) -> bool:
        """Whether a person's only unknown is one intercept in ability."""
        personal = [effects for effects in self.effects if effects.personal]
        return self.own is not None and personal == [self.own] and self.own.labels == ("Intercept",)

    @property
    def person_columns(self) -> frozenset[str]:
        return frozenset(name for name, level in self.data.levels.items() if level == "person")

    @property
    def ability_priors(self) -> str:
        """The priors of the ability formula, in words."""
        return ", ".join(f"{key} ~ {prior}" for key, prior in self.priors.items() if key.startswith("ability"))

    @property
    def uses(self) -> Uses:
        """The columns that the formulas read."""
        terms = [term for predictor in self.predictors.values() for term in predictor]
        covariates = {name for term in terms for name in term.columns.intersection(term.encoding.example)}
        factors = {name for term in terms for name in term.encoding.levels}
        everything = frozenset[str]().union(*(term.columns for term in terms))
        return Uses(labels=everything - (covariates - factors), numbers=frozenset(covariates - factors))

    @cached_property
    def item_categories(self) -> np.ndarray:
        """The number of categories of each item of `data`."""
        return self.categories.to_numpy()[positions(self.categories.index, self.data.items.to_series())]

    @cached_property
    def item_traits(self) -> np.ndarray:
        """The number of the trait that each item measures."""
        if self.traits is None:
            return np.zeros(len(self.data.items), dtype=int)
        if self.traits.label in self.data.item_table:
            return self.traits.codes(self.data.table("item"))
        return self.traits.codes(self.data.rows(self.traits.columns, first_rows(self.data.item, len(self.data.items))))

    def scorers(self) -> np.ndarray:
        """For each response, a number for its person and trait: those that share it make up one score."""
        return self.data.person if self.traits is None else self.data.cells(["person", *self.traits.columns])[1]

    def copies(self, variable: Variable) -> int:
        """The length of a variable's class axis."""
        return 1 if variable.classes == "shared" else self.classes

    def sd_copies(self, effects: Effects) -> int:
        """The length of the class axis of some effects' SD."""
        return self.classes if effects.sd_by_class else 1

    def ability_rows(self) -> pd.DataFrame:
        """One row for each person, or for each person and trait."""
        persons = self.data.table("person")
        return persons if self.traits is None else persons.merge(self.traits.keys, how="cross")

    def person_level(self, name: str) -> Predictor:
        """The part of a predictor that belongs to the person, whatever the item."""
        return self.predictors[name].within(self.person_columns.union(self.traits.columns if self.traits else ()))
