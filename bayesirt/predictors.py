"""The model's one definition, from parameter values to response probabilities, on NumPy or PyTensor.

Values are arrays ``[..., class, element]``. The class axis has length 1 where classes share a variable.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesirt.data.responses import Responses
from bayesirt.design.design import Design
from bayesirt.design.terms import Linear, Predictor
from bayesirt.families import FAMILIES
from bayesirt.families.backend import NUMPY, Backend

type Values = Mapping[str, Any]


def evaluate(linear: Linear, values: Values, xp: Backend = NUMPY) -> Any:
    """A predictor's value, ``[..., class, row]``."""
    total = linear.offset
    for operator in linear.operators:
        total = total + xp.product(values[operator.variable], operator.matrix)
        if operator.means.nnz:
            total = total - xp.product(xp.product(values[operator.variable], operator.means), operator.rows)
    return total


@dataclass(frozen=True)
class Gathered:
    """A predictor computed once for each distinct cell, and the cell of each row."""

    linear: Linear
    cell: np.ndarray

    @classmethod
    def over(cls, predictor: Predictor, data: Responses) -> "Gathered":
        frame, cell = data.cells(predictor.columns)
        return cls(predictor.at(frame), cell)


@dataclass(frozen=True)
class Rows:
    """Every predictor of a model at some rows."""

    design: Design
    parts: dict[str, Gathered]
    categories: np.ndarray

    @classmethod
    def of_responses(cls, design: Design) -> "Rows":
        """At each response of the design's data."""
        names = ("ability", "own", "spread", "discrimination", "easiness", *design.extras)
        parts = {name: Gathered.over(design.predictors[name], design.data) for name in names}
        return cls(design, parts, design.item_categories[design.data.item])

    def value(self, name: str, values: Values, xp: Backend = NUMPY, exponentiate: bool = False) -> Any:
        part = self.parts[name]
        cells = evaluate(part.linear, values, xp)
        return (xp.exp(cells) if exponentiate else cells)[..., part.cell]

    def logit(self, values: Values, xp: Backend = NUMPY) -> Any:
        """``discrimination * ability + easiness``, as ``[..., class, row]``."""
        used = self.design.predictors
        ability = self.value("own", values, xp)
        if used["spread"]:
            ability = ability * self.value("spread", values, xp, exponentiate=True)
        if used["ability"]:
            ability = ability + self.value("ability", values, xp)
        if used["discrimination"]:
            ability = ability * self.value("discrimination", values, xp, exponentiate=True)
        return ability + self.value("easiness", values, xp)

    def log_probabilities(self, values: Values, xp: Backend = NUMPY) -> Any:
        """``[..., class, row, category]``."""
        extras = [self.value(name, values, xp) for name in self.design.extras]
        family = FAMILIES[self.design.spec.family]
        return family.log_probabilities(xp, self.logit(values, xp), extras, self.categories)


def abilities(design: Design, values: Values, xp: Backend = NUMPY) -> Any:
    """Ability at each of `Design.ability_rows`, with its covariate and group effects."""
    frame = design.ability_rows()
    own, spread, rest = (evaluate(design.person_level(n).at(frame), values, xp) for n in ("own", "spread", "ability"))
    return rest + (own * xp.exp(spread) if design.predictors["spread"] else own)


def log_class_priors(design: Design, values: Values, xp: Backend, persons: pd.DataFrame) -> Any:
    """Each person's log-probability of each class before their responses, ``[..., class, person]``."""
    logits = evaluate(design.predictors["membership"].at(persons), values, xp)
    return xp.log_softmax(logits + np.zeros((design.classes, 1)), axis=-2)


def at_items(predictor: Predictor, data: Responses, by: np.ndarray | None = None) -> Linear:
    """A predictor for each item, or each item and group in `by`; terms that vary there are averaged."""
    items = data.table("item")
    groups = 1 if by is None else int(by.max()) + 1
    own = predictor.within(items.columns).at(items.iloc[np.repeat(np.arange(len(items)), groups)])
    varying = predictor.only(lambda needs: not needs.issubset(items.columns))
    if not varying.terms:
        return own
    part = Gathered.over(varying, data)
    row = data.item.astype(np.int64) * groups + (0 if by is None else by)
    shape = (len(own.offset), len(part.linear.offset))
    weights = sparse.csr_array((1 / np.bincount(row)[row], (row, part.cell)), shape=shape)
    return Linear(own.offset, own.operators + part.linear.left_multiplied(weights).operators)


def item_parameters(
    design: Design, values: Values, xp: Backend = NUMPY, by: np.ndarray | None = None
) -> dict[str, Any]:
    """The items' parameters on their natural scales, ``[..., class, item]``; ordinal ones add a step axis."""

    def value(name: str) -> Any:
        return evaluate(at_items(design.predictors[name], design.data, by), values, xp)

    easiness, slope = value("easiness"), xp.exp(value("discrimination"))
    if design.spec.family == "binary":
        found = {"easiness": easiness, "difficulty": -easiness / slope}
    else:
        categories = np.repeat(design.item_categories, 1 if by is None else int(by.max()) + 1)
        offsets = FAMILIES[design.spec.family].step_offsets(xp, list(map(value, design.extras)), categories)
        steps = [xp.where(k + 1 < categories, easiness + offset, np.nan) for k, offset in enumerate(offsets)]
        found = {"easiness": xp.stack(steps), "threshold": xp.stack([-step / slope for step in steps])}
    if "discrimination" in design.spec.formulas:
        found["discrimination"] = slope
    if "guessing" in design.extras:
        found["guessing"] = xp.exp(-xp.softplus(-value("guessing")))
    return found
