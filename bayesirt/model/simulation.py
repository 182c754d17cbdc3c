"""Simulating responses from given values, or from the prior."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse.linalg import lsqr

from bayesirt.data import names
from bayesirt.data.responses import Responses
from bayesirt.errors import ModelError, listing
from bayesirt.families.arrays import NUMPY
from bayesirt.formula.terms import Linear
from bayesirt.model import naming
from bayesirt.model.design import Design
from bayesirt.model.loadings import TRAIT_SLOPES
from bayesirt.model.predictors import Rows, at_items, evaluate, log_class_priors, trait_slopes
from bayesirt.model.priors import Prior
from bayesirt.model.quantities import ItemValues, reported
from bayesirt.model.values import Values
from bayesirt.model.variables import Coefficients, EffectBlock, Effects, contrasted


class Simulation(NamedTuple):
    """Simulated `data`, and the `parameters` behind them under the names that `Fit.idata` uses."""

    data: Responses
    parameters: xr.Dataset


def pick(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A draw from the distribution along the last axis."""
    left, chosen = rng.random(chances.shape[:-1]) * (1 - 1e-12), np.zeros(chances.shape[:-1], dtype=int)
    for category in range(chances.shape[-1] - 1):  # NumPy is slow along so short an axis
        left -= chances[..., category]
        chosen += left > 0
    return chosen


def in_class(design: Design, log_probabilities: np.ndarray, member: np.ndarray) -> np.ndarray:
    """``[..., class, response, category]`` at each person's class, from `member` ``[..., person]``."""
    if design.classes == 1:
        return log_probabilities[..., 0, :, :]
    of_response = member[..., None, design.data.person, None]
    return np.take_along_axis(log_probabilities, of_response, axis=-3)[..., 0, :, :]


def draw_scores(rows: Rows, values: Values, member: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A score for each response, given the persons' effects and classes."""
    return pick(np.exp(in_class(rows.design, rows.log_probabilities(values), member)), rng)


def simulate(design: Design, parameters: Mapping[Any, Any], seed: Any) -> Simulation:
    """New responses in the layout of the design's data."""
    rng, stated, data = np.random.default_rng(seed), _Stated(design, parameters), design.data
    values = _draw_values(design, stated, rng)
    _reach_trait_slopes(design, stated, values)
    _reach_item_quantities(design, stated, values)
    _reach_population(design, stated, values)
    found = naming.named(design, values, (), with_ability=True)
    member = np.zeros(len(data.persons), dtype=int)
    if design.classes > 1:
        drawn = pick(np.exp(log_class_priors(design, values, NUMPY, data.table("person"))).T, rng) + 1
        found["person_class"] = naming.Named(("person",), stated.or_else("person_class", drawn)[0].astype(int))
        member = found["person_class"].value - 1
        if not np.isin(member, range(design.classes)).all():
            raise ModelError(f"person_class must hold numbers from 1 to {design.classes}.")
    scores = draw_scores(Rows.of_responses(design), values, member, rng)
    coords = {dim: stated.coords[dim].to_numpy() for dim in sorted({dim for dims, _ in found.values() for dim in dims})}
    return Simulation(
        data.with_scores(scores), xr.Dataset({name: tuple(entry) for name, entry in found.items()}, coords)
    )


class _Stated:
    """The user's values, matched to labels. Whatever they leave out is NaN."""

    def __init__(self, design: Design, parameters: Mapping[Any, Any]) -> None:
        self.parameters, self.coords = parameters, naming.coordinates(design)
        self.dims = naming.variable_dims(design) | {"ability": naming.ability_dims(design)}
        self.dims |= {what.name: naming.item_dims(design, what) for what in reported(design.items)}
        self.dims |= naming.trait_slope_dims(design)
        if design.classes > 1:
            self.dims |= {"person_class": ("person",), "class_share": (naming.CLASS,)}
        if unknown := [name for name in parameters if name not in self.dims]:
            raise ModelError(
                f"The model has no parameter {listing(map(repr, unknown))}. It has {listing(self.dims, 40)}."
            )

    def __call__(self, name: str) -> np.ndarray:
        """``[class, element]``."""
        dims = self.dims[name]
        labels, value = [self.coords[dim] for dim in dims], self.parameters.get(name, np.nan)
        if isinstance(value, xr.DataArray):
            value = value.reindex({dim: self.coords[dim].to_numpy() for dim in value.dims if dim in dims})
            value = value.expand_dims([dim for dim in dims if dim not in value.dims]).transpose(*dims)
        elif isinstance(value, Mapping | pd.Series | pd.DataFrame) and dims:
            value = self._by_label(name, value, labels)
        shape = tuple(map(len, labels))
        try:
            array = np.broadcast_to(np.asarray(value, dtype=float), shape)
        except (TypeError, ValueError) as error:
            raise ModelError(f"{name} must be numbers of shape {shape}, along {dims}.") from error
        return array.reshape(shape[0] if naming.CLASS in dims else 1, -1)

    @staticmethod
    def _by_label(name: str, value: Any, labels: list[pd.Index]) -> Any:
        """A mapping's keys, or a table's index, are the labels of the last dimension but for a table's columns."""
        table = value if isinstance(value, pd.DataFrame) else pd.Series(value)
        known = labels[-table.ndim]
        if table.ndim == 2 and set(table.columns) == set(labels[-1]):
            table = table[labels[-1]]
        positions = names.find(known.tolist(), table.index.tolist())
        if len(unknown := table.index[positions < 0]):
            raise ModelError(
                f"{name} has no element {listing(map(repr, unknown))}. It has {listing(map(repr, known), 20)}."
            )
        return table.set_axis(known[positions]).reindex(known)

    def or_else(self, name: str, drawn: np.ndarray, shift: Any = 0.0) -> np.ndarray:
        """The user's values less `shift` where there are any, else those drawn."""
        return np.where(np.isnan(self(name)), drawn, self(name) - shift)


def draw_scaled(variable: Coefficients, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Scaled coefficients from their prior, ``[*shape, element]``."""
    scaled = np.empty((*shape, variable.size))
    for group in variable.prior_groups:
        scaled[..., group.at] = group.location + group.scale * group.form.quantile(rng.random((*shape, len(group.at))))
    return scaled


def _draw_values(design: Design, stated: _Stated, rng: np.random.Generator) -> dict[str, np.ndarray]:
    values: dict[str, np.ndarray] = {}
    # The easiness intercept is stated at covariates of 0, so it needs the other coefficients first.
    for variable in sorted(design.coefficients, key=lambda variable: variable.name == naming.SHIFTED):
        drawn = NUMPY.product(draw_scaled(variable, (design.copies(variable),), rng), variable.from_scaled)
        shift = naming.intercept_shift(design, values) if variable.name == naming.SHIFTED else 0.0
        values[variable.name] = stated.or_else(variable.name, contrasted(variable, drawn), shift)
    for block in design.effect_blocks:
        values |= _draw_scales(design, block, stated, rng)
        first = block.members[0]
        try:
            effects = block.from_standard(
                values, rng.normal(size=(design.copies(first), len(first.levels), block.width))
            )
        except np.linalg.LinAlgError as error:
            raise ModelError(f"{block.cor_name} is not a possible set of correlations.") from error
        values |= {name: stated.or_else(name, contrasted(first, drawn)) for name, drawn in effects.items()}
    return values


def _draw_scales(
    design: Design, block: EffectBlock, stated: _Stated, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    values = {}
    for effects in (effects for effects in block.members if effects.estimated.any()):
        copies = design.sd_copies(effects)
        drawn = np.column_stack(
            [sd.quantile(rng.random(copies)) if isinstance(sd, Prior) else np.full(copies, sd) for sd in effects.sds]
        )
        sds = values[effects.sd_name] = stated.or_else(effects.sd_name, drawn)
        if (sds < 0).any() or (sds != drawn)[:, ~effects.estimated].any():
            raise ModelError(f"{effects.sd_name} cannot be negative, and an SD that sets the scale stays 1.")
    if block.correlation is not None:
        factor = block.factor_of_partials(NUMPY, 2 * rng.beta(block.partial_shapes, block.partial_shapes) - 1)
        values[block.cor_name] = stated.or_else(block.cor_name, block.correlations_of_factor(factor))
    return values


def _reach(design: Design, values: dict[str, np.ndarray], linear: Linear, target: np.ndarray, name: str) -> None:
    """Change the variable with the most levels so that a predictor equals `target` wherever that is given."""
    rows = np.flatnonzero(~np.isnan(target).all(axis=0))
    for operator in sorted(linear.operators, key=lambda operator: -operator.matrix.shape[1])[: min(len(rows), 1)]:
        variable = design.variables[operator.variable]
        stride = variable.width if isinstance(variable, Effects) and variable.labels[0] == "Intercept" else 1
        columns = np.arange(0, variable.size, stride)
        gaps = np.nan_to_num(target - evaluate(linear, values))[:, rows]
        for copy, gap in zip(values[variable.name], gaps, strict=False):
            copy[columns] += lsqr(operator.matrix[rows][:, columns], gap, atol=1e-13, btol=1e-13)[0]
    if (np.abs(target - evaluate(linear, values)) > 1e-6).any():
        raise ModelError(f"The model cannot take these values of {name}: its formula or its anchors do not allow them.")


def _reach_trait_slopes(design: Design, stated: _Stated, values: dict[str, np.ndarray]) -> None:
    """Take up the slopes of items that are on several traits."""
    loadings = design.latent.loadings
    if loadings is None or loadings.slope is None:
        return
    if TRAIT_SLOPES not in stated.parameters:
        if "discrimination" in stated.parameters:
            raise ModelError(f"These items are on several traits, so state {TRAIT_SLOPES}, by item and trait.")
        return
    given = stated(TRAIT_SLOPES).reshape(design.classes, *design.trait_pattern.shape)
    slopes = np.where(np.isnan(given), trait_slopes(design, values), given)
    if slopes[:, ~design.trait_pattern].any() or not loadings.slope.allows(slopes[:, design.trait_pattern]).all():
        raise ModelError(f"{TRAIT_SLOPES} must be {loadings.slope.allowed} on an item's traits, and 0 on the others.")
    for name, target in loadings.linear_values(slopes).items():
        _reach(design, values, at_items(design.predictors[name], design.data), target, TRAIT_SLOPES)


def _reach_item_quantities(design: Design, stated: _Stated, values: dict[str, np.ndarray]) -> None:
    """Take up the items' quantities that were stated, such as their difficulties. Easiness overrules those."""
    items, shape = design.items, (design.classes, len(design.data.items))
    wanted = [what for what in reported(items) if what.name in stated.parameters]
    wanted = [what for what in wanted if what.name != "discrimination" or TRAIT_SLOPES not in stated.parameters]
    for what in sorted(wanted, key=lambda what: (what.name == "easiness", what.is_ratio)):
        before = ItemValues.of(design, values)
        given = stated(what.name).reshape(*shape, *([what.width] if what.axis else []))
        parameter = items.parameters.get(what.name)
        if parameter and not parameter.allows(given[~np.isnan(given)]).all():
            raise ModelError(f"Some values of {what.name} are out of range: it must be {parameter.allowed}.")
        with np.errstate(all="ignore"):
            after = before.set(what, np.where(np.isnan(given), before.get(what), given))
        is_stated = ~np.isnan(given).reshape(*shape, -1).all(axis=-1)
        for name in items.predictors:
            old, new = (np.broadcast_to(side.linear(name), shape) for side in (before, after))
            if not np.isfinite(new[np.isfinite(old)]).all():
                raise ModelError("A graded item's easiness must fall from each step to the next.")
            if not np.allclose(old, new, rtol=0, atol=1e-10, equal_nan=True):
                target = np.where(is_stated, new, np.nan)
                _reach(design, values, at_items(design.predictors[name], design.data), target, what.name)


def _reach_population(design: Design, stated: _Stated, values: dict[str, np.ndarray]) -> None:
    """Take up abilities and class shares that were stated."""
    if "ability" in stated.parameters and design.latent.residual is not None:
        frame = design.ability_rows
        mean, log_spread = (evaluate(design.person_level(name).at(frame), values) for name in ("ability", "spread"))
        residuals = (stated("ability") - mean) / np.exp(log_spread)
        _reach(design, values, design.person_level("residual").at(frame), residuals, "ability")
    membership = design.variables.get("membership_coef")
    if "class_share" in stated.parameters and "membership_coef" not in stated.parameters:
        if not isinstance(membership, Coefficients):
            raise ModelError("class_share needs an intercept in the membership formula.")
        logits = np.log(stated("class_share"))
        values[membership.name] = (logits - logits.mean()) * membership.constant
