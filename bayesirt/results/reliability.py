"""Reliability: the squared correlation of the reported scores with each draw of the true abilities."""

import numpy as np
import pandas as pd

from bayesirt.errors import ModelError
from bayesirt.marginal.integral import Population
from bayesirt.marginal.persons import integrate_persons
from bayesirt.model.latent import RESIDUAL
from bayesirt.model.predictors import abilities
from bayesirt.model.values import count
from bayesirt.results.draws import Draws
from bayesirt.results.joint import Joint
from bayesirt.results.persons import ability_draws, ability_names
from bayesirt.results.scoring import persons
from bayesirt.results.summaries import describe, labelled

_DRAWS = 1000
_CHAINS, _SWEEPS = 200, 25  # of the Gibbs sampler for fixed persons' population


def reliability(draws: Draws, collateral: bool, ci_prob: float) -> pd.DataFrame:
    """For each trait, or among the members of each class."""
    design = draws.design
    if design.latent.residual is None:
        raise ModelError("This model has no (1|person) in ability, so it measures no persons.")
    scores, names, answered = (
        persons(draws, collateral, ci_prob),
        ability_names(design),
        design.data.counts("person") > 0,
    )
    if design.classes > 1:
        joint = Joint.of(draws, _DRAWS)
        sides = [(joint.abilities()[:, 0], answered & (joint.member == k)) for k in range(design.classes)]
    elif design.latent.has_fixed_persons:
        sides = [(_under_a_population(draws, answered), answered)]
    else:
        sides = [(true, answered) for true in np.moveaxis(ability_draws(draws, _DRAWS), 1, 0)]
    found = [
        _squared_correlation(true, scores[name].to_numpy(), its) for name, (true, its) in zip(names, sides, strict=True)
    ]
    return labelled(
        describe(np.transpose(found), ci_prob, "reliability").set_axis(pd.Index(names, name="parameter")), ci_prob
    )


def _squared_correlation(true: np.ndarray, reported: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
    weights = is_counted / np.maximum(is_counted.sum(axis=-1, keepdims=True), 1)
    true, reported = (side - (side * weights).sum(axis=-1, keepdims=True) for side in (true, reported))
    both, first, second = ((its * weights).sum(axis=-1) for its in (true * reported, true**2, reported**2))
    return both**2 / (first * second + 1e-300)


def _under_a_population(draws: Draws, answered: np.ndarray) -> np.ndarray:
    """Draws ``[sample, person]`` of fixed persons, with the normal population that they show in place of their prior.

    Under that wide prior nearly all the spread of their estimates would count as true, and the error as a part of it.
    """
    design, values, rng = draws.design, draws.flat(_CHAINS), draws.rng("reliability")
    assert design.latent.residual is not None
    n_samples, n_persons, prior_sd = (
        count(values),
        int(answered.sum()),
        design.latent.residual.sd_values(values)[..., 0],
    )
    if n_persons < 3:
        raise ModelError("Reliability needs at least three persons.")
    zeros, population = np.zeros((n_samples, 1)), None
    for _ in range(_SWEEPS):
        drawn = np.concatenate(
            [part.residuals for _, part in integrate_persons(design, values, rng, population)], axis=-1
        )
        residuals = drawn if population is None else drawn + population.mean
        sd = residuals[..., answered].std(axis=-1) * np.sqrt(n_persons / rng.chisquare(n_persons - 2, zeros.shape))
        mean = rng.normal(residuals[..., answered].mean(axis=-1), sd / np.sqrt(n_persons))
        population = Population(mean[..., None], zeros[..., None, None], sd / prior_sd, zeros)
    return abilities(design, values | {RESIDUAL: residuals})[:, 0]
