"""The person integral where a person has several effects: traits, testlets or random weights."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special
from scipy.stats import qmc

from bayesirt.data.labels import combine
from bayesirt.design.design import OWN, Design
from bayesirt.design.variables import Effects
from bayesirt.errors import ModelError
from bayesirt.families import FAMILIES
from bayesirt.kernels import importance
from bayesirt.posterior.draws import count, effect_factor, taken
from bayesirt.predictors import Rows, Values, evaluate

_SAMPLES = 64
_BITS = 30


@dataclass(frozen=True)
class _Part:
    """One effect of persons: its covariates at each response, and where its terms stand among a person's."""

    effects: Effects
    slopes: np.ndarray  # [response, term]
    slots: np.ndarray  # [response, term]


def _parts(design: Design) -> tuple[list[_Part], np.ndarray]:
    """The effects, the persons' own first, and how many each person has."""
    data, parts = design.data, []
    sizes = np.zeros(len(data.persons), dtype=np.int64)
    terms = {term.variable: term for predictor in design.predictors.values() for term in predictor}
    for effects in sorted((e for e in design.effects if e.personal), key=lambda e: e.name != OWN):
        if effects.parameter not in ("ability", "easiness"):
            raise ModelError(f"Persons cannot be integrated out: they have an effect on {effects.parameter}.")
        term = terms[effects.name]
        frame, cell = data.cells(term.columns)
        free = design.predictors[effects.parameter].is_free(data.rows(["item"]))
        level, rows = combine([data.person, data.cells(term.grouping.columns)[1]], len(data))  # type: ignore[union-attr]
        rank = level - np.searchsorted(data.person[rows], data.person)
        slots = (sizes[data.person] + rank * effects.width)[:, None] + np.arange(effects.width)
        levels = np.bincount(data.person[rows], minlength=len(sizes)) if effects.name != OWN else 1
        sizes += levels * effects.width
        parts.append(_Part(effects, term.slopes(frame).toarray()[cell] * free[:, None], slots))
    return parts, sizes


def _normals(sample: int, net: np.ndarray) -> np.ndarray:
    """Evenly spread normals, ``[effect, sample]``: a Sobol net under a random digital shift, so unbiased.

    A row depends on nothing but its number and the draw's, so a person gets the same ones in any batch.
    """
    shifts = np.random.default_rng(sample).integers(2**_BITS, size=(len(net), 1))
    return special.ndtri(((net ^ shifts) + 0.5) / 2**_BITS)


def _without(design: Design) -> Design:
    """The design with the persons' effects at zero."""
    personal = {effects.name for effects in design.effects if effects.personal}
    predictors = {
        name: replace(predictor, terms=tuple(term for term in predictor if term.variable not in personal))
        for name, predictor in design.predictors.items()
    }
    return replace(design, predictors=predictors)


def integrate_several(design: Design, values: Values, rng: np.random.Generator | None, population: Any) -> tuple:
    """The fields of an `Integral` after the first. Only the persons' own effects are drawn."""
    data, n_samples, n_persons = design.data, count(values), len(design.data.persons)
    parts, sizes = _parts(design)
    bare = _without(design)
    rows, frame = Rows.of_responses(bare), design.ability_rows()
    n_traits, width = len(frame) // n_persons, parts[0].effects.width
    prior, spread = bare.person_level("ability").at(frame), bare.predictors["spread"].at(data.table("person"))
    starts = np.searchsorted(data.person, np.arange(n_persons + 1))
    slots = np.hstack([part.slots for part in parts])
    family = list(FAMILIES).index(design.spec.family)
    trait = (
        np.zeros(len(data), dtype=int)
        if design.traits is None
        else design.traits.codes(data.rows(design.traits.columns))
    )
    # Without traits, ability is the person's intercept, if they have one.
    is_ability = np.eye(width)[:n_traits] * (design.traits is not None or parts[0].effects.labels[0] == "Intercept")

    modes = np.zeros((n_persons, sizes.max()))
    points, log_weights = np.zeros((*modes.shape, _SAMPLES)), np.empty((n_persons, _SAMPLES))
    log_likelihood, drawn = np.empty((n_samples, n_persons)), np.empty((n_samples, 1, n_persons, width))
    mean, variance, quantile = (np.empty((n_samples, 1, n_persons, n_traits)) for _ in range(3))
    net = np.ascontiguousarray(qmc.Sobol(modes.shape[1], scramble=False).random(_SAMPLES).T * 2**_BITS, dtype=np.int64)
    everyone = np.arange(n_persons)
    for sample in range(n_samples):
        draw = {name: value[0] for name, value in taken(values, sample).items()}  # type: ignore[arg-type]
        factors = [effect_factor(part.effects, taken(values, sample))[0] for part in parts]  # type: ignore[arg-type]
        slope, base = rows.value("discrimination", draw, exponentiate=True), rows.logit(draw)
        stretch, centre = np.exp(evaluate(spread, draw)), evaluate(prior, draw).reshape(n_persons, n_traits)
        if population is not None:
            covariance = factors[0] @ factors[0].T * population.spread[sample, 0] ** 2
            factors[0] = np.linalg.cholesky(covariance + is_ability.T @ population.covariance[sample, 0] @ is_ability)
            centre = centre + population.mean[sample, 0]
            base = base + slope * population.mean[sample, 0, trait]
        scales = [slope if part.effects.parameter == "ability" else np.ones(len(data)) for part in parts]
        scales[0] = slope * stretch[data.person]
        loadings = np.hstack([p.slopes @ f * s[:, None] for p, f, s in zip(parts, factors, scales, strict=True)])
        extras = np.column_stack([np.zeros((len(data), 0)), *(rows.value(name, draw) for name in design.extras)])
        arrays = base, slots, loadings, extras, rows.categories, data.score
        importance.integrate(family, starts, sizes, *arrays, _normals(sample, net), modes, points, log_weights)

        top = log_weights.max(axis=1, keepdims=True)
        weights = np.exp(log_weights - top)
        log_likelihood[sample] = top[:, 0] + np.log(weights.mean(axis=1))
        weights /= weights.sum(axis=1, keepdims=True)
        own = factors[0] @ points[:, :width]
        ability = centre[..., None] + stretch[:, None, None] * (is_ability @ own)
        mean[sample, 0] = (ability @ weights[..., None])[..., 0]
        variance[sample, 0] = (ability**2 @ weights[..., None])[..., 0] - mean[sample, 0] ** 2
        running = np.cumsum(weights[:, :-1], axis=1)
        quantile[sample, 0] = ability[everyone, :, (running < (sample * 0.618034) % 1).sum(axis=1)]
        if rng is not None:
            drawn[sample, 0] = own[everyone, :, (running < rng.random((n_persons, 1))).sum(axis=1)]
    flat = [array.reshape(n_samples, 1, -1) for array in (mean, variance, quantile, drawn)]
    return (
        log_likelihood,
        np.ones((n_samples, 1, n_persons)),
        *flat[:3],
        {} if rng is None else {OWN: flat[3]},
    )
