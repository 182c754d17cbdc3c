"""The names, dimensions and labels under which parameters appear, in graphs and in results alike."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesirt.data.labels import combine
from bayesirt.families.arrays import NUMPY, Backend
from bayesirt.model.design import Design
from bayesirt.model.loadings import DIRECTION, TRAIT_SLOPES
from bayesirt.model.predictors import abilities, discrimination_from, evaluate, log_class_priors, trait_weights
from bayesirt.model.quantities import ItemValues, Reported, in_table_order
from bayesirt.model.values import Values
from bayesirt.model.variables import Coefficients, Effects

CLASS = "latent_class"
SHIFTED = "easiness_coef"  # the one variable that is not reported as it is sampled; see `intercept_shift`
_NUMBERS_AT_ONCE = 5_000_000


class Named(NamedTuple):
    """A value as users see it. Its leading axes, such as chain and draw, come before `dims`."""

    dims: tuple[str, ...]
    value: Any


def coordinates(design: Design) -> dict[str, pd.Index]:
    """The labels along every dimension."""
    coords = {"person": design.data.persons, "item": design.data.items}
    if design.classes > 1:
        coords[CLASS] = pd.RangeIndex(1, design.classes + 1)
    if design.latent.traits is not None:
        coords["trait"] = design.latent.traits.levels
    coords |= {what.axis: pd.RangeIndex(1, what.width + 1) for what in in_table_order(design.items) if what.axis}
    for coefficients in design.coefficients:
        coords[coefficients.dim] = coefficients.labels
    for effects in design.effects:
        coords.setdefault(effects.dim, effects.levels)
        coords |= dict.fromkeys(_term_dims(effects), pd.Index(effects.labels))
    coords |= {block.pair_dim: pd.Index(block.pairs) for block in design.effect_blocks if block.correlation}
    return {dim: pd.Index(labels, name=dim) for dim, labels in coords.items()}


def _term_dims(effects: Effects) -> tuple[str, ...]:
    """The dimension for the terms of an effect, where it has several."""
    return (f"{effects.prefix}_term",) * (effects.width > 1)


def _class_dims(copies: int) -> tuple[str, ...]:
    return (CLASS,) * (copies > 1)


def variable_dims(design: Design) -> dict[str, tuple[str, ...]]:
    """The dimensions of each variable, SD and correlation, in the order in which a reader wants them."""
    coefficients = {v.name: (*_class_dims(design.copies(v)), v.dim) for v in design.coefficients}
    series = {
        name: coefficients.pop(name)
        for name in (*design.items.series, DIRECTION, *design.anchor_errors)
        if name in coefficients
    }
    sds = {e.sd_name: _class_dims(design.sd_copies(e)) + _term_dims(e) for e in design.effects if e.estimated.any()}
    correlations = {block.cor_name: (block.pair_dim,) for block in design.effect_blocks if block.correlation}
    ordered = sorted(design.effects, key=lambda effects: effects.personal)
    effects = {e.name: (*_class_dims(design.copies(e)), e.dim, *_term_dims(e)) for e in ordered}
    return coefficients | sds | correlations | series | effects


def item_dims(design: Design, what: Reported) -> tuple[str, ...]:
    return (*_class_dims(design.classes), "item", *([what.axis] if what.axis else []))


def trait_slope_dims(design: Design) -> dict[str, tuple[str, ...]]:
    """Empty unless some item has a slope on several traits."""
    has_them = design.latent.loadings is not None and design.latent.loadings.slope is not None
    return {TRAIT_SLOPES: (*_class_dims(design.classes), "item", "trait")} if has_them else {}


def ability_dims(design: Design) -> tuple[str, ...]:
    return (*_class_dims(design.classes), "person", *(["trait"] if design.latent.traits else []))


def intercept_shift(design: Design, values: Values, xp: Backend = NUMPY) -> Any:
    """What moves the easiness intercept from the average person to covariates of 0, as lme4 reports it.

    There is no such intercept where discriminations vary, and the shift is then 0.
    """
    easiness, slope = design.variables.get(SHIFTED), design.predictors["discrimination"]
    term = next((term for term in design.predictors["ability"] if term.variable == "ability_coef"), None)
    if term is None or term.means is None or not isinstance(easiness, Coefficients):
        return 0.0
    differs_by_class = any(design.copies(design.variables[t.variable]) > design.copies(easiness) for t in slope)
    differs_by_trait = np.ptp(term.means.toarray(), axis=0).max() > 1e-9
    if slope.columns or differs_by_class or differs_by_trait or design.predictors["easiness"].known is not None:
        return 0.0
    discrimination = discrimination_from(design, evaluate(slope.at(pd.DataFrame(index=[0])), values, xp), xp)
    return -discrimination * xp.product(values["ability_coef"], term.means[[0]]) * easiness.constant


def class_shares(design: Design, values: Values, xp: Backend = NUMPY) -> Any:
    """The share of each class among persons with the sample's collateral variables, ``[..., class]``."""
    table = design.data.table("person")
    cell, rows = combine([table[name] for name in sorted(design.predictors["membership"].columns)], len(table))
    shares = xp.exp(log_class_priors(design, values, xp, table.iloc[rows]))
    return (shares * (np.bincount(cell) / len(cell))).sum(axis=-1)


def named(
    design: Design, values: Values, lead: tuple[int, ...], xp: Backend = NUMPY, with_ability: bool = False
) -> dict[str, Named]:
    """The variables in `values`, and what follows from them. `lead` is the shape of their leading axes."""
    sizes = {dim: len(labels) for dim, labels in coordinates(design).items()}

    def shaped(dims: tuple[str, ...], value: Any, per_class: tuple[int, ...] | None = None) -> Named:
        """With `per_class`, the value may lack leading axes or the classes', as that of an anchored item does."""
        whole = value if per_class is None else xp.broadcast_to(value, (*lead, design.classes, *per_class))
        return Named(dims, whole.reshape((*lead, *(sizes[dim] for dim in dims))))

    found = {}
    for name, dims in variable_dims(design).items():
        if name in values:
            found[name] = shaped(
                dims, values[name] + intercept_shift(design, values, xp) if name == SHIFTED else values[name]
            )
    # The many effects come last, so that a summary of everything starts with what is read first.
    effects = {effects.name: found.pop(effects.name) for effects in design.effects if effects.name in found}
    if design.classes > 1:
        found["class_share"] = shaped((CLASS,), class_shares(design, values, xp), ())
    items = ItemValues.of(design, values, xp)
    for what in in_table_order(design.items):
        per_class = (sizes["item"], *([what.width] if what.axis else []))
        found[what.name] = shaped(item_dims(design, what), items.get(what), per_class)
    for name, dims in trait_slope_dims(design).items():
        slopes = discrimination_from(design, items.linear("discrimination"), xp)[..., None] * trait_weights(
            design, values, xp
        )
        found[name] = shaped(dims, slopes, (sizes["item"], sizes["trait"]))
    found |= dict(sorted(effects.items(), key=lambda pair: pair[0] in design.latent.variables))
    if with_ability:
        per_class = (sizes["person"] * design.latent.n_traits,)
        found["ability"] = shaped(ability_dims(design), abilities(design, values, xp), per_class)
    return found


def named_draws(
    design: Design, values: Values, lead: tuple[int, ...], with_ability: bool = False, skipped: Collection[str] = ()
) -> dict[str, Named]:
    """`named` for ``[chain, draw]``, a block of draws at a time, since deriving takes several copies of them."""
    chains, draws = lead
    step = max(_NUMBERS_AT_ONCE * draws // max(sum(value.size for value in values.values()), 1), 1)
    found: dict[str, Named] = {}
    for start in range(0, draws, step):
        block = {name: value[:, start : start + step] for name, value in values.items()}
        parts = named(design, block, (chains, min(step, draws - start)), with_ability=with_ability)
        for name in (name for name in parts if name not in skipped):
            dims, part = parts[name]
            if name in values and name != SHIFTED:
                found[name] = Named(dims, values[name].reshape(*lead, *part.shape[2:]))  # no copy
                continue
            if name not in found:
                found[name] = Named(dims, np.empty((*lead, *part.shape[2:])))
            found[name].value[:, start : start + step] = part
    return found


def unnamed(design: Design, arrays: Values, lead: tuple[int, ...]) -> dict[str, np.ndarray]:
    """The inverse of `named`: values ``[..., class, element]`` from the variables among `arrays`."""
    values = {
        name: np.asarray(arrays[name], dtype=float).reshape(*lead, design.classes if CLASS in dims else 1, -1)
        for name, dims in variable_dims(design).items()
        if name in arrays
    }
    if SHIFTED in values:
        values[SHIFTED] = values[SHIFTED] - intercept_shift(design, values)
    return values
