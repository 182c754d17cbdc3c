"""Simulating responses from given values, or from the prior."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special
from scipy.sparse.linalg import lsqr

from bayesirt import naming
from bayesirt.data import names
from bayesirt.data.responses import Responses
from bayesirt.design.design import Design
from bayesirt.design.priors import Prior
from bayesirt.design.terms import Linear
from bayesirt.design.variables import Coefficients, Effects
from bayesirt.errors import ModelError, listing
from bayesirt.families.backend import NUMPY
from bayesirt.posterior.draws import from_standard
from bayesirt.predictors import Rows, Values, at_items, evaluate, log_class_priors


class Simulation(NamedTuple):
    """Simulated `data`, and the `parameters` behind them under the names that `Fit.idata` uses."""

    data: Responses
    parameters: xr.Dataset


def pick(log_probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A draw from the distribution along the last axis."""
    running = np.cumsum(np.exp(log_probabilities[..., :-1]), axis=-1)
    return (running < rng.random((*running.shape[:-1], 1)) * (1 - 1e-12)).sum(axis=-1)


def _draw(prior: Prior | float, size: int, rng: np.random.Generator) -> np.ndarray:
    return prior.quantile(rng.random(size)) if isinstance(prior, Prior) else np.full(size, prior)


def _lkj(n: int, eta: float, rng: np.random.Generator) -> np.ndarray:
    """The correlations below the diagonal, through their independent partial correlations."""
    rows, columns = np.tril_indices(n, -1)
    partial, shape = np.zeros((n, n)), eta + (n - 2 - columns) / 2
    partial[rows, columns] = 2 * rng.beta(shape, shape) - 1
    left = np.cumprod(np.sqrt(1 - np.roll(partial, 1, axis=1) ** 2), axis=1)
    factor = (partial + np.eye(n)) * left
    return (factor @ factor.T)[rows, columns]


class _Given:
    """The user's values, matched to labels. Whatever they leave out is NaN."""

    def __init__(self, design: Design, parameters: Mapping[Any, Any]) -> None:
        self.parameters, self.coords = parameters, naming.coordinates(design)
        classes = (naming.CLASS,) * (design.classes > 1)
        steps = ("step",) * (design.spec.family != "binary")
        location = "threshold" if steps else "difficulty"
        self.dims = naming.variable_dims(design) | dict.fromkeys(("easiness", location), (*classes, "item", *steps))
        self.dims |= {
            name: (*classes, "item")
            for name in ("discrimination", "guessing")
            if name in design.spec.formulas or name in design.extras
        }
        self.dims["ability"] = (*classes, "person", *("trait",) * (design.traits is not None))
        self.dims |= {"person_class": ("person",), "class_share": classes} if classes else {}
        if unknown := [name for name in parameters if name not in self.dims]:
            raise ModelError(
                f"The model has no parameter {listing(map(repr, unknown))}. It has {listing(self.dims, 40)}."
            )

    def __call__(self, name: str) -> np.ndarray:
        dims = self.dims[name]
        labels, value = [self.coords[dim] for dim in dims], self.parameters.get(name, np.nan)
        if isinstance(value, xr.DataArray):
            value = value.reindex({dim: self.coords[dim].to_numpy() for dim in value.dims if dim in dims})
            value = value.expand_dims([dim for dim in dims if dim not in value.dims]).transpose(*dims)
        elif isinstance(value, Mapping | pd.Series | pd.DataFrame) and dims:
            table = pd.Series(value) if not isinstance(value, pd.DataFrame) else value
            own = labels[-table.ndim]
            positions = names.find(own.tolist(), table.index.tolist())
            if len(unknown := table.index[positions < 0]):
                raise ModelError(
                    f"{name} has no element {listing(map(repr, unknown))}. It has {listing(map(repr, own), 20)}."
                )
            value = table.set_axis(own[positions]).reindex(own)
        shape = tuple(map(len, labels))
        try:
            array = np.broadcast_to(np.asarray(value, dtype=float), shape)
        except (TypeError, ValueError) as error:
            raise ModelError(f"{name} must be numbers of shape {shape}, along {dims}.") from error
        return array.reshape(shape[0] if naming.CLASS in dims else 1, -1)

    def over(self, name: str, drawn: np.ndarray, shift: Any = 0.0) -> np.ndarray:
        """The user's values less `shift` where there are any, else those drawn."""
        return np.where(np.isnan(self(name)), drawn, self(name) - shift)


def _contrasted(variable: Coefficients | Effects, value: np.ndarray) -> np.ndarray:
    return value - value.mean(axis=0) if variable.classes == "contrast" else value


def _draw_values(design: Design, given: _Given, rng: np.random.Generator) -> dict[str, np.ndarray]:
    values: dict[str, np.ndarray] = {}
    # The easiness intercept is given at covariates of 0, so it needs the other coefficients first.
    for variable in sorted(design.coefficients, key=lambda v: v.name == "easiness_coef"):
        centred = np.empty((design.copies(variable), variable.size))
        for prior in dict.fromkeys(variable.priors):
            at = [own == prior for own in variable.priors]
            centred[:, at] = _draw(prior, centred[:, at].size, rng).reshape(len(centred), -1)
        shift = naming.intercept_shift(design, values) if variable.name == "easiness_coef" else 0.0
        values[variable.name] = given.over(
            variable.name, _contrasted(variable, NUMPY.product(centred, variable.basis)), shift
        )
    for effects in design.effects:
        if effects.estimated.any():
            sds = np.column_stack([_draw(prior, design.sd_copies(effects), rng) for prior in effects.sds])
            values[effects.sd_name] = given.over(effects.sd_name, sds)
            if (values[effects.sd_name] < 0).any() or (values[effects.sd_name] != sds)[:, ~effects.estimated].any():
                raise ModelError(f"{effects.sd_name} cannot be negative, and an SD that sets the scale stays 1.")
        if effects.correlation is not None:
            values[effects.cor_name] = given.over(
                effects.cor_name, _lkj(effects.width, effects.correlation.parameters["eta"], rng)
            )
        standard = rng.normal(size=(design.copies(effects), len(effects.levels), effects.width))
        try:
            drawn = from_standard(effects, values or {"": standard[0]}, standard)
        except np.linalg.LinAlgError as error:
            raise ModelError(f"{effects.cor_name} is not a possible set of correlations.") from error
        values[effects.name] = given.over(effects.name, _contrasted(effects, drawn))
    return values


def _reach(design: Design, values: dict[str, np.ndarray], linear: Linear, target: np.ndarray, name: str) -> None:
    """Change the variable with the most levels so that a predictor equals `target` wherever that is given."""
    rows = np.flatnonzero(~np.isnan(target).all(axis=0))
    for operator in sorted(linear.operators, key=lambda operator: -operator.matrix.shape[1])[:1]:
        variable = design.variables[operator.variable]
        has_intercept = isinstance(variable, Effects) and variable.labels[0] == "Intercept"
        columns = np.arange(variable.size)[:: variable.width if has_intercept else 1]  # type: ignore[union-attr]
        gaps = np.nan_to_num(target - evaluate(linear, values))[:, rows]
        for copy, gap in zip(values[variable.name], gaps, strict=False):
            copy[columns] += lsqr(operator.matrix[rows][:, columns], gap, atol=1e-13, btol=1e-13)[0] if len(rows) else 0
    if (np.abs(target - evaluate(linear, values)) > 1e-6).any():
        raise ModelError(f"The model cannot take these values of {name}: its formula or its anchors do not allow them.")


def _reach_derived(design: Design, given: _Given, values: dict[str, np.ndarray]) -> None:
    """Take up item parameters and abilities that were given directly."""

    def reach_items(name: str, target: np.ndarray) -> None:
        _reach(design, values, at_items(design.predictors[name], design.data), target, name)

    for name, link in (("discrimination", np.log), ("guessing", special.logit)):
        if name in given.parameters:
            with np.errstate(all="ignore"):
                target = link(given(name)).clip(-750)
            if (np.isnan(target) != np.isnan(given(name))).any():
                raise ModelError(f"Some values of {name} are out of range.")
            reach_items(name, target)
    slope = np.exp(evaluate(at_items(design.predictors["discrimination"], design.data), values))
    shape = (design.classes, len(design.data.items), -1)
    location = given("difficulty" if design.spec.family == "binary" else "threshold").reshape(shape)
    steps = given.over("easiness", (-location * slope[..., None]).reshape(design.classes, -1)).reshape(shape)
    steps = np.where(np.arange(steps.shape[-1]) < design.item_categories[:, None] - 1, steps, np.nan)
    reach_items("easiness", np.ma.masked_invalid(steps).mean(axis=-1).filled(np.nan))
    for k in range(1, steps.shape[-1]):
        gap = steps[..., k - 1] - steps[..., k]
        if design.spec.family == "graded" and (gap <= 0).any():
            raise ModelError("A graded item's easiness must fall from each step to the next.")
        reach_items(f"gap_{k}", np.log(gap) if design.spec.family == "graded" else gap)
    if "ability" in given.parameters and design.own is not None:
        frame = design.ability_rows()
        rest, spread = (evaluate(design.person_level(name).at(frame), values) for name in ("ability", "spread"))
        _reach(
            design,
            values,
            design.person_level("own").at(frame),
            (given("ability") - rest) / np.exp(spread),
            "ability",
        )
    if "class_share" in given.parameters and "membership_coef" not in given.parameters:
        logits = np.log(given("class_share"))
        values["membership_coef"] = (logits - logits.mean()) * design.variables["membership_coef"].constant  # type: ignore[union-attr]


def simulate(design: Design, parameters: Mapping[Any, Any], seed: Any) -> Simulation:
    """New responses in the layout of the design's data."""
    rng, given, data = np.random.default_rng(seed), _Given(design, parameters), design.data
    values = _draw_values(design, given, rng)
    _reach_derived(design, given, values)
    found = naming.named(design, values, ())
    member = np.zeros(len(data.persons), dtype=int)
    if design.classes > 1:
        drawn = pick(log_class_priors(design, values, NUMPY, data.table("person")).T, rng) + 1
        found["person_class"] = ("person",), given.over("person_class", drawn)[0].astype(int)
        member = found["person_class"][1] - 1
        if not np.isin(member, range(design.classes)).all():
            raise ModelError(f"person_class must hold numbers from 1 to {design.classes}.")
    scores = draw_scores(Rows.of_responses(design), values, member, rng)

    used = {dim for dims, _ in found.values() for dim in dims}
    return Simulation(
        data.with_scores(scores), xr.Dataset(found, {dim: given.coords[dim].to_numpy() for dim in sorted(used)})
    )


def in_own_class(rows: Rows, log_probabilities: np.ndarray, member: np.ndarray) -> np.ndarray:
    """``[..., class, response, category]`` at each person's class, from `member` ``[..., person]``."""
    if rows.design.classes == 1:
        return log_probabilities[..., 0, :, :]
    own = member[..., None, rows.design.data.person, None]
    return np.take_along_axis(log_probabilities, own, axis=-3)[..., 0, :, :]


def draw_scores(rows: Rows, values: Values, member: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A score for each response, given the persons' effects and classes."""
    return pick(in_own_class(rows, rows.log_probabilities(values), member), rng)
