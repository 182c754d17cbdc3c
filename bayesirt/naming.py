"""The names, dimensions and labels under which parameters appear, in graphs and in results alike."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data.labels import combine
from bayesirt.design.design import OWN, Design
from bayesirt.design.variables import Coefficients, Effects
from bayesirt.families.backend import NUMPY, Backend
from bayesirt.predictors import Values, abilities, evaluate, item_parameters, log_class_priors

CLASS = "latent_class"
_NUMBERS_AT_ONCE = 5_000_000

type Named = dict[str, tuple[tuple[str, ...], Any]]


def coordinates(design: Design) -> dict[str, pd.Index]:
    """The labels along every dimension."""
    coords = {"person": design.data.persons, "item": design.data.items}
    if design.classes > 1:
        coords[CLASS] = pd.RangeIndex(1, design.classes + 1)
    if design.traits is not None:
        coords["trait"] = design.traits.levels
    if design.spec.family != "binary":
        coords["step"] = pd.RangeIndex(1, design.categories.max())
    for coefficients in design.coefficients:
        coords[coefficients.dim] = coefficients.labels
    for effects in design.effects:
        coords.setdefault(effects.dim, effects.levels)
        if effects.width > 1:
            coords[f"{effects.prefix}_term"] = pd.Index(effects.labels)
        if effects.correlation is not None:
            coords[f"{effects.prefix}_pair"] = pd.Index(effects.pairs)
    return {dim: pd.Index(labels, name=dim) for dim, labels in coords.items()}


def term_dims(effects: Effects) -> tuple[str, ...]:
    """The dimension for the terms of an effect, where it has several."""
    return (f"{effects.prefix}_term",) * (effects.width > 1)


def variable_dims(design: Design) -> dict[str, tuple[str, ...]]:
    """The dimensions of each variable, SD and correlation."""
    dims = {}
    for variable in design.variables.values():
        classes = (CLASS,) * (design.copies(variable) > 1)
        if isinstance(variable, Coefficients):
            dims[variable.name] = (*classes, variable.dim)
            continue
        dims[variable.name] = (*classes, variable.dim, *term_dims(variable))
        if variable.estimated.any():
            dims[variable.sd_name] = (CLASS,) * (design.sd_copies(variable) > 1) + term_dims(variable)
        if variable.correlation is not None:
            dims[variable.cor_name] = (f"{variable.prefix}_pair",)
    return dims


def intercept_shift(design: Design, values: Values, xp: Backend = NUMPY) -> Any:
    """What moves the easiness intercept from the average person to covariates of 0, as lme4 reports it.

    There is no such intercept where discriminations vary, and the shift is then 0.
    """
    easiness, slope = design.variables.get("easiness_coef"), design.predictors["discrimination"]
    term = next((term for term in design.predictors["ability"] if term.variable == "ability_coef"), None)
    if term is None or term.means is None or not isinstance(easiness, Coefficients):
        return 0.0
    means = term.means.toarray()
    differs = any(design.copies(design.variables[t.variable]) > design.copies(easiness) for t in slope)
    if (
        slope.columns
        or differs
        or design.predictors["easiness"].known is not None
        or np.ptp(means, axis=0).max() > 1e-9
    ):
        return 0.0
    discrimination = xp.exp(evaluate(slope.at(pd.DataFrame(index=[0])), values, xp))
    return -discrimination * xp.product(values["ability_coef"], term.means[[0]]) * easiness.constant


def named(design: Design, values: Values, lead: tuple[int, ...], xp: Backend = NUMPY, persons: bool = True) -> Named:
    """The variables in `values`, and what follows from them. `lead` is the shape of their leading axes."""
    sizes = {dim: len(labels) for dim, labels in coordinates(design).items()}
    found: Named = {}

    def add(name: str, dims: tuple[str, ...], value: Any) -> None:
        found[name] = dims, value.reshape((*lead, *(sizes[dim] for dim in dims)))

    def add_derived(name: str, dims: tuple[str, ...], value: Any, shape: tuple[int, ...]) -> None:
        add(
            name,
            (CLASS,) * (design.classes > 1) + dims,
            xp.broadcast_to(value, (*lead, design.classes, *shape)),
        )

    for name, dims in variable_dims(design).items():
        if name in values:
            add(
                name,
                dims,
                values[name] + intercept_shift(design, values, xp) if name == "easiness_coef" else values[name],
            )
    for name, value in item_parameters(design, values, xp).items():
        dims = ("item", "step") if design.spec.family != "binary" and name != "discrimination" else ("item",)
        add_derived(name, dims, value, tuple(sizes[dim] for dim in dims))
    if design.classes > 1:
        shares = class_shares(design, values, xp)
        add("class_share", (CLASS,), xp.broadcast_to(shares, (*lead, design.classes)))
    if persons and (OWN in values or design.own is None):
        dims = ("person",) if design.traits is None else ("person", "trait")
        add_derived("ability", dims, abilities(design, values, xp), (int(np.prod([sizes[dim] for dim in dims])),))
    return found


def named_draws(
    design: Design, values: Values, lead: tuple[int, ...], persons: bool = True, skipped: Collection[str] = ()
) -> Named:
    """`named` for ``[chain, draw]``, a block of draws at a time, since deriving takes several copies of them."""
    step = max(_NUMBERS_AT_ONCE * lead[1] // max(sum(value.size for value in values.values()), 1), 1)
    found: Named = {}
    for start in range(0, lead[1], step):
        block = {name: value[:, start : start + step] for name, value in values.items()}
        for name, (dims, part) in named(design, block, (lead[0], min(step, lead[1] - start)), persons=persons).items():
            if name in skipped:
                continue
            if name in values and name != "easiness_coef":
                found[name] = dims, values[name].reshape(*lead, *part.shape[2:])
                continue
            if name not in found:
                found[name] = dims, np.empty((*lead, *part.shape[2:]))
            found[name][1][:, start : start + step] = part
    return found


def class_shares(design: Design, values: Values, xp: Backend = NUMPY) -> Any:
    """The share of each class among persons with the sample's collateral variables, ``[..., class]``."""
    table = design.data.table("person")
    cell, rows = combine([table[name] for name in sorted(design.predictors["membership"].columns)], len(table))
    shares = xp.exp(log_class_priors(design, values, xp, table.iloc[rows]))
    return (shares * (np.bincount(cell) / len(cell))).sum(axis=-1)


def unnamed(design: Design, arrays: Values, lead: tuple[int, ...]) -> dict[str, np.ndarray]:
    """The inverse of `named`: values ``[..., class, element]`` from the variables among `arrays`."""
    values = {
        name: np.asarray(arrays[name]).reshape(*lead, design.classes if CLASS in dims else 1, -1)
        for name, dims in variable_dims(design).items()
        if name in arrays
    }
    if "easiness_coef" in values:
        values["easiness_coef"] = values["easiness_coef"] - intercept_shift(design, values)
    return values
