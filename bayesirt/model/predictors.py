"""The model's one definition, from the variables' values to response probabilities, on NumPy or PyTensor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesirt.data.responses import Responses
from bayesirt.families.arrays import NUMPY, Backend, normalised
from bayesirt.families.base import DISCRIMINATION, Item
from bayesirt.formula.terms import Linear, Predictor
from bayesirt.model.design import Design
from bayesirt.model.items import ItemBlock, Items
from bayesirt.model.loadings import Seen
from bayesirt.model.values import Values

# The log-probability of a category that an item does not have. Unlike -inf it leaves gradients finite.
IMPOSSIBLE = -1e30


def evaluate(linear: Linear, values: Values, xp: Backend = NUMPY) -> Any:
    """A predictor's value, ``[..., class, row]``."""
    total = linear.offset
    for operator in linear.operators:
        total = total + xp.product(values[operator.variable], operator.matrix)
        if operator.means.nnz:
            total = total - xp.product(xp.product(values[operator.variable], operator.means), operator.rows)
    return total


def ability_from(design: Design, value_of: Callable[[str], Any], xp: Backend) -> Any:
    """Ability, from a function that gives the predictors `ability`, `spread` and `residual`."""
    ability = value_of("residual")
    if design.predictors["spread"]:
        ability = ability * xp.exp(value_of("spread"))
    return ability + value_of("ability") if design.predictors["ability"] else ability


def seen_by(design: Design, value_of: Callable[[str], Any], xp: Backend, items: Any = slice(None)) -> Seen:
    """What some of the data's items see of their traits, from a function that gives their predictors."""
    loadings = design.latent.loadings
    return Seen([1.0], value_of) if loadings is None else loadings.seen(xp, value_of, design.item_trait_counts[items])


def discrimination_from(design: Design, linear: Any, xp: Backend = NUMPY) -> Any:
    """Discrimination, from the value of its predictor. That is 0 in a model without any."""
    return design.items.parameters.get(DISCRIMINATION.name, DISCRIMINATION).link.natural(xp, linear)


@dataclass(frozen=True, eq=False)
class BlockRows:
    """Some rows, each of an item, sorted out by block so that each family is computed on its own rows."""

    items: Items
    block: np.ndarray  # of each row

    @cached_property
    def parts(self) -> list[tuple[ItemBlock, np.ndarray]]:
        rows = ((block, np.flatnonzero(self.block == number)) for number, block in enumerate(self.items.blocks))
        return [(block, at) for block, at in rows if len(at)]

    def pick(self, value: Any, at: np.ndarray) -> Any:
        """A value ``[..., row]`` at one block's rows."""
        return value if len(self.parts) == 1 else value[..., at]

    def split(self, xp: Backend, value_of: Callable[[str], Any]) -> list[Item]:
        """Each part's item parameters, from a function that gives each predictor at all the rows."""
        values = {name: value_of(name) for name in self.items.predictors}
        return [block.item(xp, lambda name, at=at: self.pick(values[name], at)) for block, at in self.parts]  # type: ignore[misc]

    def joined(self, xp: Backend, parts: Sequence[Any], axis: int = -1) -> Any:
        """The parts' results as one array, with the rows in their order along `axis`."""
        if len(parts) == 1:
            return parts[0]
        # The parts need not have the same leading axes, as when all of one block's items are anchored.
        trailing = (slice(None),) * (-1 - axis)
        zeros = sum(xp.where(np.array(True), 0.0, part[(..., slice(1), *trailing)]) for part in parts)
        order = np.argsort(np.concatenate([at for _, at in self.parts]))
        return xp.concatenate([part + zeros for part in parts], axis=axis)[(..., order, *trailing)]

    def log_probabilities(self, xp: Backend, ability: Any, value_of: Callable[[str], Any]) -> Any:
        """``[..., row, category]``, with as many categories as any item of the model has."""
        width, tables = int(self.items.categories.max()), []
        for (block, at), item in zip(self.parts, self.split(xp, value_of), strict=True):
            log_p = block.family.log_probabilities(item, self.pick(ability, at))
            tables.append(xp.stack([*log_p, *[IMPOSSIBLE] * (width - block.categories)]))
        return self.joined(xp, tables, axis=-2)


@dataclass(frozen=True)
class Gathered:
    """A predictor computed once for each distinct cell, and the cell of each row."""

    linear: Linear
    cell: np.ndarray

    @classmethod
    def over(cls, predictor: Predictor, data: Responses) -> "Gathered":
        frame, cell = data.cells(predictor.columns)
        return cls(predictor.at(frame), cell)

    def value(self, values: Values, xp: Backend = NUMPY) -> Any:
        return evaluate(self.linear, values, xp)[..., self.cell]


@dataclass(frozen=True)
class Rows:
    """Every predictor of a model at each response of its data."""

    design: Design
    predictors: dict[str, Gathered]  # of the items
    layers: list[dict[str, Gathered]]  # of ability, for each of an item's traits
    blocks: BlockRows

    @classmethod
    def of_responses(cls, design: Design) -> "Rows":
        def gathered(names: Sequence[str], data: Responses) -> dict[str, Gathered]:
            return {name: Gathered.over(design.predictors[name], data) for name in names}

        layers = [gathered(("ability", "residual", "spread"), layer.data) for layer in design.layers]
        blocks = BlockRows(design.items, design.item_blocks[design.data.item])
        return cls(design, gathered(design.item_predictor_names, design.data), layers, blocks)

    def _seen(self, values: Values, xp: Backend) -> Seen:
        return seen_by(self.design, partial(_value, self.predictors, values, xp), xp, self.design.data.item)

    def ability(self, values: Values, xp: Backend = NUMPY) -> Any:
        """What each response's item sees, ``[..., class, response]``."""
        by_layer = [ability_from(self.design, partial(_value, layer, values, xp), xp) for layer in self.layers]
        if len(by_layer) == 1:
            return by_layer[0]
        return sum(weight * ability for weight, ability in zip(self._seen(values, xp).weights, by_layer, strict=True))

    def log_probabilities(self, values: Values, xp: Backend = NUMPY) -> Any:
        """``[..., class, response, category]``."""
        return self.blocks.log_probabilities(xp, self.ability(values, xp), self._seen(values, xp).value_of)


def _value(predictors: dict[str, Gathered], values: Values, xp: Backend, name: str) -> Any:
    return predictors[name].value(values, xp)


def abilities(design: Design, values: Values, xp: Backend = NUMPY) -> Any:
    """Ability at each of `Design.ability_rows`, with its covariate and group effects."""
    frame = design.ability_rows
    parts = {name: design.person_level(name).at(frame) for name in ("residual", "spread")}
    parts["ability"] = design.at_abilities(design.predictors["ability"])
    return ability_from(design, lambda name: evaluate(parts[name], values, xp), xp)


def log_class_priors(design: Design, values: Values, xp: Backend, persons: pd.DataFrame) -> Any:
    """Each person's log-probability of each class before their responses, ``[..., class, person]``."""
    logits = evaluate(design.predictors["membership"].at(persons), values, xp) + np.zeros((design.classes, 1))
    by_class = normalised(xp, [logits[..., k : k + 1, :] for k in range(design.classes)])
    return xp.concatenate(by_class, axis=-2)


def at_items(predictor: Predictor, data: Responses, by: np.ndarray | None = None) -> Linear:
    """A predictor for each item, or each item and group in `by`; terms that vary there are averaged."""
    items = data.table("item")
    groups = 1 if by is None else int(by.max()) + 1
    constant = predictor.within(items.columns).at(items.iloc[np.repeat(np.arange(len(items)), groups)])
    varying = predictor.only(lambda needs: not needs.issubset(items.columns))
    if not varying.terms:
        return constant
    part = Gathered.over(varying, data)
    row = data.item.astype(np.int64) * groups + (0 if by is None else by)
    shape = (len(constant.offset), len(part.linear.offset))
    weights = sparse.csr_array((1 / np.bincount(row)[row], (row, part.cell)), shape=shape)
    return Linear(constant.offset, constant.operators + part.linear.left_multiplied(weights).operators)


def _seen_by_items(design: Design, values: Values, xp: Backend, by: np.ndarray | None = None) -> Seen:
    items = np.arange(len(design.data.items)).repeat(1 if by is None else int(by.max()) + 1)
    return seen_by(
        design, lambda name: evaluate(at_items(design.predictors[name], design.data, by), values, xp), xp, items
    )


def item_predictors(
    design: Design, values: Values, xp: Backend = NUMPY, by: np.ndarray | None = None
) -> dict[str, Any]:
    """The linear value of each of the items' predictors, ``[..., class, item]``, as `at_items` has the items."""
    value_of = _seen_by_items(design, values, xp, by).value_of
    return {name: value_of(name) for name in dict.fromkeys([DISCRIMINATION.name, *design.item_predictor_names])}


def trait_weights(design: Design, values: Values, xp: Backend = NUMPY) -> Any:
    """How much of each trait an item sees, ``[..., class, item, trait]``. Leading axes may be missing."""
    layers = zip(_seen_by_items(design, values, xp).weights, design.layer_traits.T, strict=True)
    traits = np.arange(design.latent.n_traits)
    return sum((weight + np.zeros(len(its)))[..., None] * (its[:, None] == traits) for weight, its in layers)


def trait_slopes(design: Design, values: Values) -> np.ndarray:
    """Each item's slope on each trait, ``[..., class, item, trait]``."""
    slopes = discrimination_from(design, _seen_by_items(design, values, NUMPY).value_of(DISCRIMINATION.name))
    lead = next(iter(values.values())).shape[:-2]
    return slopes[..., None] * trait_weights(design, values) + np.zeros((*lead, design.classes, 1, 1))


def mean_discrimination(design: Design, values: Values) -> np.ndarray:
    """Over the items, ``[..., class]``."""
    linear = evaluate(at_items(design.predictors[DISCRIMINATION.name], design.data), values)
    return discrimination_from(design, linear).mean(axis=-1)
