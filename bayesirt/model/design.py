"""`Design`: a checked model on its data, ready for any graph or calculation."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayesirt.data.labels import first_rows
from bayesirt.data.like_fitted import Uses
from bayesirt.data.responses import Responses
from bayesirt.formula.terms import Linear, Predictor, Term
from bayesirt.model.items import Items
from bayesirt.model.latent import RESIDUAL, Latent
from bayesirt.model.loadings import DIRECTION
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
        return [v for v in self.coefficients if v.name not in (*self.items.series, DIRECTION, *self.anchor_errors)]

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

    @property
    def item_predictor_names(self) -> list[str]:
        """Those that the families read, and those that weigh an item's traits."""
        return [*self.items.predictors, *(self.latent.loadings.predictors if self.latent.loadings else ())]

    @property
    def person_blocks(self) -> list[EffectBlock]:
        """The blocks of the persons' effects, which have one member each. The residuals' comes first."""
        personal = (block for block in self.effect_blocks if block.members[0].personal)
        return sorted(personal, key=lambda block: block.members[0].name != RESIDUAL)

    def term_of(self, variable: str) -> Term:
        return next(term for term in self.terms if term.variable == variable)

    def without_persons(self, name: str) -> Predictor:
        """A predictor with the persons' effects at zero."""
        predictor = self.predictors[name]
        return replace(predictor, terms=tuple(term for term in predictor if term.variable not in self.latent.variables))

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
        """The columns that a person's reported ability may depend on: theirs, the trait, and the occasion's."""
        return self.person_columns.union(self.latent.trait_columns, self.latent.of_occasions.examples)

    def person_level(self, name: str) -> Predictor:
        """The part of a predictor that belongs to the person, whatever the item."""
        return self.predictors[name].within(self.ability_columns)

    @cached_property
    def ability_rows(self) -> pd.DataFrame:
        """One row for each person, or for each person and trait."""
        rows, examples = self.latent.by_trait(self.data.table("person")), self.latent.of_occasions.examples
        if not (columns := self.occasion_columns):
            return rows
        # An occasion that the person missed borrows somebody's values. See `ability_blanks`.
        own = self.ability_responses
        both = pd.concat([self.data.rows(columns, own), examples[columns]], ignore_index=True)
        place = np.arange(len(own))
        return rows.join(both.iloc[np.where(own < 0, len(own) + place % len(examples), place)].set_axis(rows.index))

    @property
    def occasion_columns(self) -> list[str]:
        """Those of `Latent.of_occasions` that the reported ability reads."""
        return sorted(self.person_level("ability").columns.intersection(self.latent.of_occasions.examples))

    @cached_property
    def ability_responses(self) -> np.ndarray:
        """For each of the `ability_rows`, a response of that person that shows that trait, or -1."""
        n_traits, is_known = self.latent.n_traits, self.response_traits >= 0
        row = self.data.person.astype(np.int64) * n_traits + self.response_traits
        size = len(self.data.persons) * n_traits
        return first_rows(np.where(is_known, row, size), size + 1)[:size]

    @property
    def further_person_terms(self) -> list[Term]:
        """The persons' effects in the reported ability beside their residuals, such as ``(1|person:wave)``."""
        return [term for term in self.person_level("ability") if term.variable in self.latent.variables]

    @property
    def ability_blanks(self) -> np.ndarray | None:
        """To add to the `ability_rows`: NaN at a missed occasion, if only the responses could describe it. Else 0."""
        groups = (name for term in self.further_person_terms if term.grouping for name in term.grouping.columns)
        if self.person_columns.issuperset(groups) and self.latent.of_occasions.personal.isdisjoint(
            self.occasion_columns
        ):
            return None
        return np.where(self.ability_responses < 0, np.nan, 0.0)

    def at_abilities(self, predictor: Predictor) -> Linear:
        """A predictor's part that belongs to the person, at the `ability_rows` and with their blanks."""
        found = predictor.within(self.ability_columns).at(self.ability_rows)
        return found if (blanks := self.ability_blanks) is None else Linear(found.offset + blanks, found.operators)

    def residual_slopes(self, frame: pd.DataFrame) -> np.ndarray:
        """How the ability at some of the `ability_rows` is made up of the person's residuals, ``[row, term]``."""
        assert self.latent.residual is not None
        terms = self.person_level("residual").terms
        return terms[0].slopes(frame).toarray() if terms else np.zeros((len(frame), self.latent.residual.width))

    @cached_property
    def item_blocks(self) -> np.ndarray:
        """The number of the block of each item of `data`."""
        return self.items.block_numbers(self.data.items)

    @cached_property
    def item_categories(self) -> np.ndarray:
        """The number of categories of each item of `data`."""
        return np.array([block.categories for block in self.items.blocks])[self.item_blocks]

    @cached_property
    def response_traits(self) -> np.ndarray:
        """The number of the trait, or the main trait, that each response shows."""
        if (traits := self.latent.traits) is None:
            return np.zeros(len(self.data), dtype=np.int8)
        frame, cell = self.data.cells(traits.columns)
        return traits.codes(frame)[cell]

    @cached_property
    def item_traits(self) -> np.ndarray:
        """The same for each item of `data`. Of occasions it is the first."""
        traits, data = self.latent.traits, self.data
        if traits is None:
            return np.zeros(len(data.items), dtype=int)
        if set(traits.columns) <= set(data.item_table):
            return traits.codes(data.table("item"))
        return self.latent.scales[self.response_traits[first_rows(data.item, len(data.items))]]

    @cached_property
    def layer_traits(self) -> np.ndarray:
        """All the traits of each item of `data`, as `Loadings.traits` has them."""
        loadings = self.latent.loadings
        return (
            self.item_traits[:, None]
            if loadings is None
            else loadings.traits[loadings.items.get_indexer(self.data.items)]
        )

    @property
    def item_trait_counts(self) -> np.ndarray:
        return (self.layer_traits >= 0).sum(axis=1)

    @property
    def trait_pattern(self) -> np.ndarray:
        """``[item, trait]``."""
        return (self.layer_traits[..., None] == np.arange(self.latent.n_traits)).any(axis=1)

    @property
    def layers(self) -> list["Design"]:
        """For each layer, the design in which the items have that layer's trait, or else their main one."""
        if self.latent.loadings is None or self.latent.traits is None:
            return [self]
        (column,), table = self.latent.trait_columns, self.data.item_table
        codes = np.where(self.layer_traits < 0, self.layer_traits[:, :1], self.layer_traits).T
        columns = (pd.Categorical.from_codes(its, self.latent.traits.levels) for its in codes)
        return [replace(self, data=replace(self.data, item_table=table.assign(**{column: its}))) for its in columns]

    def scorers(self) -> np.ndarray:
        """For each response, a number for its person and trait: those that share it make up one score."""
        if self.latent.traits is None:
            return self.data.person
        return self.data.cells(["person", *self.latent.trait_columns])[1]
