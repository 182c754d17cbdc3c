"""The person integral where a person has several effects: traits, testlets or random weights."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special
from scipy.stats import qmc

from bayesirt.data.labels import combine
from bayesirt.errors import ModelError
from bayesirt.marginal import constants
from bayesirt.marginal.cells import sampled_cells
from bayesirt.marginal.fast import importance
from bayesirt.marginal.fast.boundary import pack
from bayesirt.marginal.integral import Integral, Population
from bayesirt.model.design import Design
from bayesirt.model.latent import RESIDUAL
from bayesirt.model.predictors import discrimination_from, evaluate
from bayesirt.model.values import Values, count, taken
from bayesirt.model.variables import EffectBlock

_SAMPLES = 64
_BITS = 30


@dataclass(frozen=True)
class _Part:
    """One block of the persons' effects: its covariates at each response, and its terms' places among a person's."""

    block: EffectBlock
    parameter: str
    slopes: np.ndarray  # [response, term]
    slots: np.ndarray  # [response, term]


def _parts(design: Design) -> tuple[list[_Part], np.ndarray]:
    """The effects, the residuals first, and how many each person has."""
    data, parts = design.data, []
    n_effects = np.zeros(len(data.persons), dtype=np.int64)
    terms = {term.variable: term for term in design.terms}
    # An effect on easiness is one on ability, over the discrimination, unless ability matters beyond the logit.
    movable = ("ability",) if any(f.reads_ability for f in design.items.families) else ("ability", "easiness")
    for effects in sorted(design.latent.effects, key=lambda effects: effects.name != RESIDUAL):
        if effects.parameter not in movable:
            raise ModelError(f"Persons cannot be integrated out: they have an effect on {effects.parameter}.")
        term, block = terms[effects.name], design.block_of(effects.name)
        assert term.grouping is not None
        assert block is not None
        frame, cell = data.cells(term.columns)
        is_free = design.predictors[effects.parameter].is_free(data.rows(["item"]))
        level, examples = combine([data.person, data.cells(term.grouping.columns)[1]], len(data))
        rank = level - np.searchsorted(data.person[examples], data.person)  # of the level, among the person's
        slots = (n_effects[data.person] + rank * effects.width)[:, None] + np.arange(effects.width)
        n_levels = 1 if effects.name == RESIDUAL else np.bincount(data.person[examples], minlength=len(n_effects))
        n_effects += n_levels * effects.width
        parts.append(_Part(block, effects.parameter, term.slopes(frame).toarray()[cell] * is_free[:, None], slots))
    return parts, n_effects


def _normals(sample: int, net: np.ndarray) -> np.ndarray:
    """Evenly spread normals, ``[effect, sample]``: a Sobol net under a random digital shift, so unbiased.

    A row depends on nothing but its number and the draw's, so a person gets the same ones in any batch.
    """
    shifts = np.random.default_rng(sample).integers(2**_BITS, size=(len(net), 1))
    return special.ndtri(((net ^ shifts) + 0.5) / 2**_BITS)


def _without_persons(design: Design) -> Design:
    """The design with the persons' effects at zero."""
    personal = design.latent.variables
    return design.with_predictors(
        **{
            name: replace(predictor, terms=tuple(term for term in predictor if term.variable not in personal))
            for name, predictor in design.predictors.items()
        }
    )


def integrate_several(
    design: Design, values: Values, rng: np.random.Generator | None, population: Population | None
) -> Integral:
    """By importance sampling, a draw at a time. Of the persons' effects only the residuals are drawn."""
    data, latent, n_samples, n_persons = design.data, design.latent, count(values), len(design.data.persons)
    (parts, n_effects), bare = _parts(design), _without_persons(design)
    cells = sampled_cells(bare)
    packed = pack(constants.at_points(cells, None, np.arange(len(data)), shortcuts=False))
    prior_mean = bare.person_level("ability").at(design.ability_rows())
    log_spread = bare.predictors["spread"].at(design.ability_rows())
    slots, residual = np.hstack([part.slots for part in parts]), parts[0].block.members[0]
    trait = (
        np.zeros(len(data), dtype=int)
        if latent.traits is None
        else latent.traits.codes(data.rows(latent.trait_columns))
    )
    # Without traits, ability is the person's intercept, if they have one.
    is_ability = np.eye(residual.width)[: latent.n_traits] * bool(latent.traits or residual.labels[0] == "Intercept")

    modes = np.zeros((n_persons, n_effects.max()))  # each draw's search starts where the last one ended
    points, log_weights = np.zeros((*modes.shape, _SAMPLES)), np.empty((n_persons, _SAMPLES))
    net = np.ascontiguousarray(qmc.Sobol(modes.shape[1], scramble=False).random(_SAMPLES).T * 2**_BITS, dtype=np.int64)
    log_likelihood, drawn = np.empty((n_samples, n_persons)), np.empty((n_samples, n_persons, residual.width))
    mean, variance, quantile = np.empty((3, n_samples, n_persons, latent.n_traits))
    everyone = np.arange(n_persons)
    for sample in range(n_samples):
        draw = taken(values, slice(sample, sample + 1))
        _, item_columns, person_columns = cells.tables(draw)
        items, base = (
            np.stack([column[0, 0] for column in item_columns.values()]),
            person_columns["mean"][0, 0, cells.person_cell],
        )
        spread, centre = (
            np.exp(np.reshape(evaluate(log_spread, draw), (n_persons, -1))),
            np.reshape(evaluate(prior_mean, draw), (n_persons, -1)),
        )
        factors = [part.block.factor(draw)[0, 0] for part in parts]
        if population is not None:
            scaled = population.spread[sample, 0, :, None] * factors[0]
            covariance = scaled @ scaled.T
            factors[0] = np.linalg.cholesky(covariance + is_ability.T @ population.covariance[sample, 0] @ is_ability)
            centre, base = centre + population.mean[sample, 0], base + population.mean[sample, 0, trait]
        loadings = [part.slopes @ factor for part, factor in zip(parts, factors, strict=True)]
        loadings[0] *= spread[data.person, trait, None]
        for loading in (loading for loading, part in zip(loadings, parts, strict=True) if part.parameter == "easiness"):
            loading /= discrimination_from(design, item_columns["discrimination"][0, 0])[cells.item_cell, None]

        model = importance.Loadings(data.person.copy(), base, slots, np.hstack(loadings), n_effects)
        precisions = importance.find_modes(packed, items, model, modes)
        importance.weigh_points(packed, items, model, modes, precisions, _normals(sample, net), points, log_weights)
        top = log_weights.max(axis=1, keepdims=True)
        weights = np.exp(log_weights - top)
        log_likelihood[sample] = top[:, 0] + np.log(weights.mean(axis=1))
        weights /= weights.sum(axis=1, keepdims=True)

        residuals = factors[0] @ points[:, : residual.width]
        ability = centre[..., None] + spread[..., None] * (is_ability @ residuals)
        mean[sample] = (ability @ weights[..., None])[..., 0]
        variance[sample] = (ability**2 @ weights[..., None])[..., 0] - mean[sample] ** 2
        running = np.cumsum(weights[:, :-1], axis=1)
        quantile[sample] = ability[everyone, :, (running < (sample * 0.618034) % 1).sum(axis=1)]
        if rng is not None:
            drawn[sample] = residuals[everyone, :, (running < rng.random((n_persons, 1))).sum(axis=1)]
    in_one_class = (array.reshape(n_samples, 1, -1) for array in (mean, variance, quantile, drawn))
    return Integral(log_likelihood, np.ones((n_samples, 1, n_persons)), *in_one_class)
