"""Response probabilities for any rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesirt.data import names
from bayesirt.data.labels import combine
from bayesirt.data.like_fitted import conformed
from bayesirt.data.responses import Responses
from bayesirt.data.stacking import as_frame, id_column
from bayesirt.design.design import Design
from bayesirt.design.encoding import positions
from bayesirt.design.terms import Predictor
from bayesirt.design.variables import Effects
from bayesirt.errors import DataError, ModelError, listing, warn
from bayesirt.families import FAMILIES
from bayesirt.families.backend import NUMPY
from bayesirt.posterior.draws import (
    count,
    describe,
    effect_factor,
    effect_sds,
    flattened,
    labelled,
    slices,
    with_progress,
)
from bayesirt.posterior.joint import Joint
from bayesirt.posterior.persons import ability_names
from bayesirt.posterior.posterior import Posterior
from bayesirt.posterior.tables import effects_of
from bayesirt.predictors import Values, evaluate

_MANY = 20_000_000  # rows times draws, beyond which the draws are thinned
_MIN_DRAWS = 500
_ABILITY = "ability"
_STATED = "\0ability"  # its column among the completed rows, under a name that no covariate has


def _with_ids(data: Responses, frame: pd.DataFrame) -> pd.DataFrame:
    """The rows with whatever ids they have in the columns `person` and `item`, spelled as in the fit."""
    frame = frame.rename(columns={name: role for name, role in data.id_names.items() if role not in frame})
    own_names = {role: name for name, role in data.id_names.items()}
    parts = data.layout.person_columns
    if len(parts) > 1 and "person" not in frame and set(parts) <= set(frame):
        frame = frame.assign(person=id_column(frame, parts))
    strangers = [name for name in frame if name not in data.levels and name != _ABILITY]
    for role, ids in (("person", data.persons), ("item", data.items)):
        spellings = [role, own_names.get(role, role)]
        if role not in frame and (level := next((name for name in spellings if name in frame.index.names), None)):
            frame = frame.assign(**{role: frame.index.get_level_values(level)})
        if role in frame:
            frame = frame.assign(**{role: names.respelled(ids.tolist(), frame[role])})
        else:
            names.refuse_near_columns(spellings, strangers, typos=True)
    return frame


def _given_ability(design: Design, frame: pd.DataFrame) -> pd.Series | None:
    """Each row's ability, if the rows state it: in `ability`, or in its trait's column of `Fit.persons`."""
    uses = design.uses
    columns = [name for name in {_ABILITY, *ability_names(design)} if name in frame]
    if not (columns := [name for name in columns if name not in uses.labels | uses.numbers]):
        return None
    if design.classes > 1:
        raise ModelError("Each latent class has an ability scale of its own, so the rows cannot state one ability.")
    personal = design.person_columns.union(design.traits.columns if design.traits else ())
    if not design.predictors["own"].columns <= personal:
        raise ModelError("With random slopes a person has more than one ability, so the rows cannot state it.")
    if any(name in design.data.levels for name in columns):
        warn(f"The rows' column {columns[0]!r} is taken as their ability, though the fitted data has one so named.")
    ability = frame.get(_ABILITY, pd.Series(np.nan, frame.index))
    if design.traits is not None and _ABILITY not in frame:
        trait = design.traits.codes(_completed(_at_ability(design), frame))
        by_trait = frame.reindex(columns=ability_names(design)).to_numpy()
        ability = pd.Series(np.where(trait < 0, np.nan, by_trait[np.arange(len(frame)), trait]), frame.index)
    ability = pd.to_numeric(ability, errors="coerce").astype(float)
    if len(bad := ability.index[~np.isfinite(ability)]):
        raise DataError(f"The ability of rows {listing(bad)} is blank or not a number.")
    return ability


def _at_ability(design: Design) -> Design:
    """The model without the terms that make up the ability of `Fit.persons`."""
    personal = design.person_columns.union(design.traits.columns if design.traits else ())
    rest = design.predictors["ability"].only(lambda needs: not needs <= personal)
    return replace(design, predictors=design.predictors | {"ability": rest, "own": Predictor(), "spread": Predictor()})


def _completed(design: Design, frame: pd.DataFrame) -> pd.DataFrame:
    """The columns that the model reads. Those left out are looked up for known persons and items."""
    data = design.data
    terms = [term for predictor in design.predictors.values() for term in predictor]
    covariates = {name for term in terms for name in term.columns.intersection(term.encoding.example)}
    covariates |= set(design.traits.columns if design.traits else ())
    columns = {}
    for name in sorted(covariates.union(["person", "item"], *(term.columns for term in terms))):
        role = data.levels[name]
        if name in frame:
            columns[name] = frame[name].array
        elif role in frame and role != "response":
            at = positions(data.persons if role == "person" else data.items, frame[role])
            columns[name] = data.table(role)[name].reindex(at).array
        else:
            columns[name] = np.full(len(frame), np.nan)
    found = pd.DataFrame(columns, frame.index)
    if absent := [name for name in sorted(covariates) if name not in frame and found[name].hasnans]:
        raise DataError(f"The rows need the columns {listing(map(repr, absent))}, which the model uses as covariates.")
    for name in ("easiness", "discrimination", "guessing"):
        predictor = design.predictors.get(name)
        if predictor and not predictor.terms and predictor.is_free(found).any():
            raise DataError(f"The {name} of each item was given, so the rows need a column `item` of fitted items.")
    # So that rows which differ only in who or what is unknown are computed once.
    for role, ids in (("person", data.persons), ("item", data.items)):
        if role not in covariates:
            found[role] = found[role].astype(object).where(positions(ids, found[role]) >= 0)
    return found


@dataclass(frozen=True)
class _Asked:
    """How to treat effects whose level is not known."""

    average: bool
    at_sd: dict[str, float]  # by variable


def _moments(design: Design, name: str, values: Values, frame: pd.DataFrame, asked: _Asked) -> tuple[Any, Any]:
    """A predictor's mean and variance over the unknown effects, ``[sample, class, row]``."""
    predictor = design.predictors[name]
    linear, free, variance = predictor.at(frame), predictor.is_free(frame), 0.0
    mean = evaluate(linear.without(asked.at_sd), values) + np.zeros((count(values), 1, 1))
    for term in predictor:
        if term.grouping is None:
            continue
        effects, unknown = design.variables[term.variable], free & (term.grouping.codes(frame) < 0)
        if not isinstance(effects, Effects):
            # The gaps between steps have no population, so an unknown item takes the fitted items' mean.
            mean = mean + values[term.variable].mean(axis=-1, keepdims=True) * unknown
        elif term.variable in asked.at_sd or (asked.average and unknown.any()):
            slopes = np.zeros((len(frame), effects.width))
            slopes[free] = term.slopes(frame[free]).toarray()
            if term.variable in asked.at_sd:
                moved = np.arange(effects.width) == 0 if effects.labels[0] == "Intercept" else 1
                mean = mean + asked.at_sd[term.variable] * (effect_sds(effects, values) * moved) @ slopes.T
            else:
                variance = variance + ((slopes @ effect_factor(effects, values)) ** 2).sum(axis=-1) * unknown
    return mean, variance


def _nodes(variance: Any, step: float | None = None) -> list[tuple[Any, float]]:
    """Offsets and weights that average over a normal: Gauss-Hermite, or an even grid for steep curves."""
    sd = np.sqrt(variance)
    if not np.any(sd):
        return [(0.0, 1.0)]
    nodes, weights = special.roots_hermitenorm(7)
    if step is not None:
        half = int(np.ceil(5 * np.hypot(1, min(np.max(sd), 12) / step)))
        nodes = np.linspace(-5.5, 5.5, 2 * half + 1)
        weights = np.exp(-(nodes**2) / 2)
    return [(sd * node, weight) for node, weight in zip(nodes, weights / weights.sum(), strict=True)]


def _class_weights(joint: Joint, frame: pd.DataFrame, asked: _Asked) -> np.ndarray:
    """A known person's posterior class probabilities, and anyone else's prior ones."""
    design = joint.design
    logits, variance = _moments(design, "membership", joint.values, frame, asked)
    logits = logits + np.zeros((design.classes, 1))
    normals = np.random.default_rng(0).normal(size=(32, design.classes, 1)) if np.any(variance) else np.zeros((1, 1, 1))
    prior = np.mean(
        [special.softmax(logits + sign * np.sqrt(variance) * z, axis=1) for z in normals for sign in (1, -1)],
        axis=0,
    )
    at = positions(design.data.persons, frame["person"])
    return np.where(at >= 0, joint.membership[..., at], prior)


def _probabilities(joint: Joint, frame: pd.DataFrame, asked: _Asked) -> np.ndarray:
    """``[sample, row, category]``."""
    design = joint.design
    predictors = ("ability", "own", "spread", "discrimination", "easiness", *design.extras)
    ability, own, spread, log_slope, easiness, *extras = (
        _moments(design, name, joint.values, frame, asked) for name in predictors
    )
    stretch = np.exp(spread[0])
    mean, variance = ability[0] + stretch * own[0], ability[1] + stretch**2 * own[1]
    mean = mean + np.asarray(frame.get(_STATED, 0.0))
    at = positions(design.categories.index, frame["item"])
    categories = np.append(design.categories.to_numpy(), design.categories.max())[at]
    family, total = FAMILIES[design.spec.family], 0.0
    for (slope_offset, slope_weight), *offsets in product(
        _nodes(log_slope[1]), *(_nodes(extra[1]) for extra in extras)
    ):
        slope = np.exp(log_slope[0] + slope_offset)
        shifted = [extra[0] + offset for extra, (offset, _) in zip(extras, offsets, strict=True)]
        weight = slope_weight * np.prod([weight for _, weight in offsets])
        for offset, node_weight in _nodes(slope**2 * variance + easiness[1], step=1.2):
            logit = slope * mean + easiness[0] + offset
            total = total + weight * node_weight * np.exp(family.log_probabilities(NUMPY, logit, shifted, categories))
    if design.classes > 1:
        return np.sum(total * _class_weights(joint, frame, asked)[..., None], axis=1)
    return np.asarray(total)[:, 0]


def predict(posterior: Posterior, rows: Any, effects: str, at_sd: Mapping[str, float], ci_prob: float) -> pd.DataFrame:
    design = posterior.design
    if effects not in ("average", "zero"):
        raise ModelError(f"effects must be 'average' or 'zero', not {effects!r}.")
    moved = {
        own.name: float(sds)
        for group, sds in at_sd.items()
        for own in effects_of(design, group)
        if own.parameter in ("ability", "easiness")
    }
    given = rows.to_frame() if isinstance(rows, Responses) else as_frame(rows, optional=[_ABILITY])
    given = _with_ids(design.data, conformed(design.data, design.uses, given))
    ability = None if isinstance(rows, Responses) else _given_ability(design, given)
    if ability is None:
        frame = _completed(design, given)
    else:
        design = _at_ability(design)
        frame = _completed(design, given).assign(**{_STATED: ability.to_numpy()})
        if lost := moved.keys() - {term.variable for predictor in design.predictors.values() for term in predictor}:
            raise ModelError(f"The rows state their ability, so at_sd= cannot move {listing(lost)}.")
    asked = _Asked(effects == "average", moved)
    cell, examples = combine([pd.factorize(frame[name])[0] for name in frame], len(frame))
    cells, at_most = frame.iloc[examples], max(_MANY // len(examples), _MIN_DRAWS)
    if design.fixed_persons and ability is None and cells["person"].hasnans:
        raise DataError("With fixed persons there is no population to average over, so the rows need fitted persons.")
    if cells["person"].notna().any():
        joint = replace(Joint.of(posterior, at_most), design=design)
    else:
        # Nobody is known, so nobody's effects need be drawn.
        values = flattened(posterior.values, at_most)
        zeros = {e.name: np.broadcast_to(0.0, (count(values), 1, e.size)) for e in design.effects if e.personal}
        joint = Joint(design, values | zeros, np.zeros(0), np.ones((count(values), 1, 1)))

    is_binary, parts = design.spec.family == "binary", []
    for chunk in with_progress(slices(len(cells), len(joint) * design.classes * design.categories.max()), "Predicting"):
        draws = _probabilities(joint, cells.iloc[chunk], asked)
        parts.append(describe(draws[..., 1] if is_binary else draws.reshape(len(draws), -1), ci_prob))
    table = pd.concat(parts)
    if is_binary:
        return labelled(table.iloc[cell].set_axis(frame.index), ci_prob)
    labels = [scale.labels for scale in design.data.scales]
    labels.append(max(labels, key=len))
    own = [labels[at] for at in positions(design.data.items, frame["item"])]
    row, category = (
        np.repeat(np.arange(len(frame)), list(map(len, own))),
        np.concatenate([np.arange(len(one)) for one in own]),
    )
    index = pd.MultiIndex.from_arrays(
        [frame.index[row], [label for one in own for label in one]], names=[frame.index.name, "category"]
    )
    return labelled(table.iloc[cell[row] * design.categories.max() + category].set_axis(index), ci_prob)
