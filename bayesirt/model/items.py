"""The items of a test, in blocks that share a family and a number of categories."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.families.arrays import Backend
from bayesirt.families.base import (
    DISCRIMINATION,
    EASINESS,
    EITHER_SIGN,
    IDENTITY,
    LOGIT,
    Family,
    Item,
    Parameter,
    Series,
)
from bayesirt.formula.encoding import positions


@dataclass(frozen=True, eq=False)
class ItemBlock:
    """Items whose probabilities one expression gives."""

    family: Family
    categories: int
    items: pd.Index
    parameters: dict[str, Parameter]  # easiness and the family's, with the links that they have in this model
    predictors: dict[str, str]  # for each of the family's names for a linear value, the model's

    def item(self, xp: Backend, value_of: Callable[[str], Any]) -> Item:
        """The items' parameters, from a function that gives each of the model's predictors."""
        linear = {name: value_of(predictor) for name, predictor in self.predictors.items()}
        return Item(xp, self.categories, self.parameters, linear)


@dataclass(frozen=True, eq=False)
class Items:
    """All the blocks. A parameter's one formula serves the items of every family that has it."""

    ids: pd.Index
    blocks: tuple[ItemBlock, ...]
    parameters: dict[str, Parameter]

    @classmethod
    def of(cls, ids: pd.Index, families: list[Family], categories: list[int], is_signed: bool = False) -> "Items":
        distinct = list(dict.fromkeys(families))
        parameters = parameters_of(distinct) | ({DISCRIMINATION.name: EITHER_SIGN} if is_signed else {})
        prefixes = _prefixes(distinct)
        kinds = list(zip(map(distinct.index, families), categories, strict=True))
        codes, blocks = pd.factorize(np.fromiter(kinds, dtype=object))[0], []
        for code, (number, size) in enumerate(dict.fromkeys(kinds)):
            family = distinct[number]
            names = [EASINESS.name, *(parameter.name for parameter in family.parameters)]
            members = {name: prefixes[series] + name for series in family.series for name in series.members(size)}
            used = {name: parameters[name] for name in names}
            blocks.append(
                ItemBlock(family, size, ids[codes == code], used, dict(zip(names, names, strict=True)) | members)
            )
        return cls(ids, tuple(blocks), parameters)

    @cached_property
    def families(self) -> list[Family]:
        return list(dict.fromkeys(block.family for block in self.blocks))

    @cached_property
    def series(self) -> dict[str, Series]:
        """The predictors that have no formula, each with the series that it is a member of."""
        found = {
            (number, order, k): (block.predictors[member], series)
            for block in self.blocks
            for order, series in enumerate(block.family.series)
            for number in [self.families.index(block.family)]
            for k, member in enumerate(series.members(block.categories))
        }
        return dict(found[key] for key in sorted(found))

    @property
    def has_signed_slopes(self) -> bool:
        """Whether discriminations may be negative, so that the responses do not say which way ability runs."""
        return DISCRIMINATION.name in self.parameters and self.parameters[DISCRIMINATION.name].link is IDENTITY

    @property
    def asymptotes(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters.values() if parameter.link is LOGIT]

    @property
    def predictors(self) -> list[str]:
        """The names of all that describe items."""
        return [*self.parameters, *self.series]

    @cached_property
    def _block_numbers(self) -> np.ndarray:
        numbers = np.empty(len(self.ids), dtype=int)
        for number, block in enumerate(self.blocks):
            numbers[self.ids.get_indexer(block.items)] = number
        return numbers

    def block_numbers(self, items: Iterable[Any]) -> np.ndarray:
        """Each item's block. An unseen item is taken to be like those with the most categories."""
        longest = int(np.argmax([block.categories for block in self.blocks]))
        return np.append(self._block_numbers, longest)[positions(self.ids, pd.Series(items))]

    @cached_property
    def categories(self) -> pd.Series:
        """How many each item has."""
        return pd.Series(np.array([block.categories for block in self.blocks])[self._block_numbers], self.ids)

    def having(self, predictor: str) -> pd.Index:
        """The items that a predictor describes."""
        has = np.array([predictor in block.predictors.values() for block in self.blocks])
        return self.ids[has[self._block_numbers]]


def parameters_of(families: Iterable[Family]) -> dict[str, Parameter]:
    """Easiness and the families' parameters. If one family needs a parameter to take any sign, it does for all."""
    parameters = {EASINESS.name: EASINESS}
    for parameter in (parameter for family in families for parameter in family.parameters):
        if parameter.name not in parameters or parameter.link is IDENTITY:
            parameters[parameter.name] = parameter
    # Discrimination comes second in every model, whichever family brings it.
    return dict(sorted(parameters.items(), key=lambda pair: pair[0] not in ("easiness", "discrimination")))


def _prefixes(families: list[Family]) -> Mapping[Series, str]:
    """Where two families have different series of one name, such as `gap`, the family's name goes before it."""
    owners = {
        series: family
        for family in sorted(families, key=lambda f: len(f.name), reverse=True)
        for series in family.series
    }
    names = [series.name for series in owners]
    return {series: f"{family.name}_" * (names.count(series.name) > 1) for series, family in owners.items()}
