"""Tables of persons and their classes, for the fitted data or for new."""

import numpy as np
import pandas as pd

from bayesirt import naming
from bayesirt.data.labels import combine
from bayesirt.design.design import Design
from bayesirt.kernels.likelihood import obstacle_to_integration
from bayesirt.posterior.draws import count, describe, flattened, interval, labelled, slices, taken
from bayesirt.posterior.integral import Population, integrate_persons
from bayesirt.posterior.posterior import Posterior
from bayesirt.predictors import Values, abilities, evaluate

# Draws used where each costs a pass over the responses at many points.
SLOW_DRAWS = 1000


def integration_draws(posterior: Posterior) -> dict[str, np.ndarray]:
    """The draws over which persons are integrated: all, unless that is slow for this model."""
    personal = {effects.name for effects in posterior.design.effects if effects.personal}
    values = {name: value for name, value in posterior.values.items() if name not in personal}
    return flattened(values, SLOW_DRAWS if obstacle_to_integration(posterior.design) else None)


def population(design: Design, values: Values) -> Population:
    """The normal distribution with the mean and variance of the fitted persons' prior, class by class."""
    table, n_samples = design.data.table("person"), count(values)
    ability, spread = design.person_level("ability"), design.predictors["spread"]
    names = sorted((ability.columns | spread.columns | design.predictors["membership"].columns) & design.person_columns)
    cell, rows = combine([table[name] for name in names], len(table))
    cells = table.iloc[rows]
    frame = cells if design.traits is None else cells.merge(design.traits.keys, how="cross")
    linears = ability.at(frame), spread.at(cells), design.predictors["membership"].at(cells)
    parts = []
    for chunk in slices(n_samples, design.classes * len(frame)):
        own, shape = taken(values, chunk), (chunk.stop - chunk.start, design.classes)
        mean, log_spread, logits = (np.broadcast_to(evaluate(one, own), (*shape, len(one.offset))) for one in linears)
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        weights *= np.bincount(cell) / len(cell) / weights.sum(axis=1, keepdims=True)
        share = weights.sum(axis=-1)
        weights /= share[..., None]
        mean = mean.reshape(*shape, len(cells), -1)
        centre = np.einsum("skc,skct->skt", weights, mean)
        apart = mean - centre[:, :, None]
        covariance = np.einsum("skc,skct,skcu->sktu", weights, apart, apart)
        parts.append((centre, covariance, np.sqrt((weights * np.exp(2 * log_spread)).sum(axis=-1)), np.log(share)))
    return Population(*map(np.concatenate, zip(*parts, strict=True)))


def ability_names(design: Design) -> list[str]:
    """The column of each ability that a person has."""
    if design.classes > 1:
        return [f"ability_{k}" for k in range(1, design.classes + 1)]
    return ["ability"] if design.traits is None else [f"ability_{trait}" for trait in design.traits.levels]


def by_person(design: Design, array: np.ndarray) -> np.ndarray:
    """``[..., class, row]`` as ``[..., ability, person]``."""
    n_traits = 1 if design.traits is None else len(design.traits.levels)
    split = array.reshape(*array.shape[:-1], -1, n_traits)
    return np.swapaxes(split, -1, -2).reshape(*array.shape[:-2], -1, split.shape[-2])


def _assembled(design: Design, statistics: np.ndarray, ci_prob: float) -> pd.DataFrame:
    """The table from the mean, SD, lower and upper bound, ``[4, class, row]``."""
    found = by_person(design, statistics)
    suffixes = ("", "_sd", "_lower", "_upper")
    columns = {
        name + suffix: found[s, a] for a, name in enumerate(ability_names(design)) for s, suffix in enumerate(suffixes)
    }
    return labelled(pd.DataFrame(columns | {"n_responses": design.data.counts("person")}, design.data.persons), ci_prob)


def integrated_table(design: Design, values: Values, ci_prob: float, prior: Population | None) -> pd.DataFrame:
    """Abilities, and in a mixture class probabilities, from the person integral."""
    statistics, membership = [], []
    for chunk in integrate_persons(design, values, population=prior):
        sd = np.sqrt(chunk.variance.mean(axis=0) + chunk.mean.var(axis=0))
        statistics.append(np.stack([chunk.mean.mean(axis=0), sd, *interval(chunk.quantile, ci_prob)]))
        membership.append(chunk.membership.mean(axis=0))
    table = _assembled(design, np.concatenate(statistics, axis=-1), ci_prob)
    if design.classes > 1:
        probabilities = np.concatenate(membership, axis=-1)
        table[class_names(design)] = probabilities.T
        table["assigned"] = probabilities.argmax(axis=0) + 1
    return table


def class_names(design: Design) -> list[str]:
    return [f"class_{k}" for k in range(1, design.classes + 1)]


def ability_draws(posterior: Posterior, at_most: int | None = None) -> np.ndarray:
    """``[sample, ability, person]``, in the order of `ability_names`."""
    design, values = posterior.design, flattened(posterior.complete, at_most)
    draws = abilities(design, values)
    return by_person(design, np.broadcast_to(draws, (count(values), design.classes, draws.shape[-1])))


def sampled_table(posterior: Posterior, ci_prob: float) -> pd.DataFrame:
    """Abilities from the draws of explicit persons."""
    design = posterior.design
    values = flattened(posterior.complete)
    draws = np.broadcast_to(abilities(design, values), (count(values), 1, len(design.ability_rows())))[:, 0]
    parts = [describe(draws[:, chunk], ci_prob) for chunk in slices(draws.shape[1], len(draws))]
    return _assembled(design, pd.concat(parts).to_numpy().T[:, None], ci_prob)


def class_shares(posterior: Posterior, ci_prob: float) -> pd.DataFrame:
    design, values = posterior.design, flattened(posterior.values)
    shares = np.broadcast_to(naming.class_shares(design, values), (count(values), design.classes))
    return labelled(
        describe(shares, ci_prob, "share").set_axis(pd.RangeIndex(1, design.classes + 1, name=naming.CLASS)),
        ci_prob,
    )
