"""Tables of persons and their classes, for the fitted data or for new."""

import numpy as np
import pandas as pd

from bayesirt.data.labels import combine
from bayesirt.formula.terms import Term
from bayesirt.marginal.integral import Population
from bayesirt.marginal.persons import integrate_persons
from bayesirt.marginal.rules import obstacle_to_integration, suits_shared_grid
from bayesirt.model.design import Design
from bayesirt.model.predictors import abilities, evaluate
from bayesirt.model.values import Values, count, flattened, slices, taken
from bayesirt.results.draws import Draws
from bayesirt.results.summaries import describe, interval, labelled

# Draws used where each costs a pass over the responses at many points.
SLOW_DRAWS = 1000


def integration_draws(draws: Draws, at_most: int | None = None) -> dict[str, np.ndarray]:
    """The draws over which persons are integrated: all, unless that is slow for this model."""
    return flattened(draws.counted_values, at_most or (None if is_quick_to_integrate(draws.design) else SLOW_DRAWS))


def is_quick_to_integrate(design: Design) -> bool:
    return suits_shared_grid(design) and not obstacle_to_integration(design)


def population(design: Design, values: Values) -> Population:
    """The normal distribution with the mean and variance of the fitted persons' prior, class by class."""
    table, n_samples = design.data.table("person"), count(values)
    ability, spread = design.without_persons("ability").within(design.ability_columns), design.predictors["spread"]
    read = (ability.columns | spread.columns | design.predictors["membership"].columns) & design.person_columns
    columns = sorted(read | {"person"} if design.occasion_columns else read)
    cell, rows = combine([table[name] for name in columns], len(table))
    cells, at = table.iloc[rows], rows[:, None] * design.latent.n_traits + np.arange(design.latent.n_traits)
    frame, blanks = design.ability_rows.iloc[at.ravel()], design.ability_blanks
    is_known = ~np.isnan(blanks[at]) if design.occasion_columns and blanks is not None else np.ones(at.shape, bool)
    linears = ability.at(frame), spread.at(frame), design.predictors["membership"].at(cells)
    parts = []
    for chunk in slices(n_samples, design.classes * len(frame)):
        part, shape = taken(values, chunk), (chunk.stop - chunk.start, design.classes)
        mean, log_spread, logits = (
            np.broadcast_to(evaluate(linear, part), (*shape, len(linear.offset))) for linear in linears
        )
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        weights *= np.bincount(cell) / len(cell) / weights.sum(axis=1, keepdims=True)
        share = weights.sum(axis=-1)
        weights /= share[..., None]
        mean = mean.reshape(*shape, len(cells), -1)
        # Each occasion's mean and variance are those of the persons who are described at it.
        counted = is_known / (weights @ is_known)[:, :, None]
        centre = np.einsum("skc,skct->skt", weights, counted * mean)
        apart = np.sqrt(counted) * (mean - centre[:, :, None])
        covariance = np.einsum("skc,skct,skcu->sktu", weights, apart, apart)
        squares = np.einsum("skc,skct->skt", weights, np.exp(2 * log_spread).reshape(mean.shape))
        parts.append((centre, covariance, np.sqrt(squares), np.log(share)))
    return Population(*map(np.concatenate, zip(*parts, strict=True)))


def trait_covariance(design: Design, values: Values) -> np.ndarray:
    """That of ability over all the fitted persons, ``[sample, class, trait, trait]``."""
    prior, slopes = population(design, values), design.residual_slopes(design.ability_rows[: design.latent.n_traits])
    factor = prior.spread[..., None] * (slopes @ design.person_blocks[0].factor(values))
    return factor @ factor.mT + prior.covariance + group_covariance(design, values, design.further_person_terms)


def group_covariance(design: Design, values: Values, terms: list[Term]) -> np.ndarray:
    """What the effects of some random terms add to that of the first person's abilities."""
    frame = design.ability_rows.iloc[: design.latent.n_traits]
    covariance = np.zeros((count(values), design.classes, len(frame), len(frame)))
    for term in terms:
        block = design.block_of(term.variable)
        assert block is not None
        assert term.grouping is not None
        loadings = term.slopes(frame).toarray() @ block.factor(values)
        level = combine([frame[name] for name in term.grouping.columns], len(frame))[0]
        covariance += loadings @ loadings.mT * np.equal.outer(level, level)
    return covariance


def trait_names(design: Design, stem: str = "ability") -> list[str]:
    return [stem] if design.latent.traits is None else [f"{stem}_{trait}" for trait in design.latent.traits.levels]


def ability_names(design: Design) -> list[str]:
    """The column of each ability that a person has: class by class, and within that trait by trait."""
    return [name + f"_{k + 1}" * (design.classes > 1) for k in range(design.classes) for name in trait_names(design)]


def by_person(design: Design, array: np.ndarray) -> np.ndarray:
    """``[..., class, row]`` as ``[..., ability, person]``."""
    split = array.reshape(*array.shape[:-1], -1, design.latent.n_traits)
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
    for _, chunk in integrate_persons(design, values, prior):
        # A person's ability in a class is given that they belong to it, which some draws make likelier than others.
        weights = chunk.membership.repeat(design.latent.n_traits, axis=-1) + 1e-300 if design.classes > 1 else None
        mean = np.average(chunk.mean, 0, weights)
        sd = np.sqrt(np.average(chunk.variance + (chunk.mean - mean) ** 2, 0, weights))
        statistics.append(np.stack([mean, sd, *interval(chunk.quantile, ci_prob, weights)]))
        membership.append(chunk.membership.mean(axis=0))
    table = _assembled(design, np.concatenate(statistics, axis=-1), ci_prob)
    if design.classes > 1:
        probabilities = np.concatenate(membership, axis=-1)
        table[class_names(design)] = probabilities.T
        table["assigned"] = probabilities.argmax(axis=0) + 1
    return table


def conditioned(table: pd.DataFrame, draws: Draws, collateral: bool = True) -> pd.DataFrame:
    """A table of persons, saying what beside their responses it rests on. Equal answers differ through those."""
    design = draws.design
    given = sorted(((design.uses.labels | design.uses.numbers) & design.person_columns) - {"person"})
    given += sorted(design.latent.of_occasions.personal)
    given = [*given, *["the added variables"] * (draws.record.extension == "persons")] if collateral else []
    table = table.rename_axis(columns=f"given {', '.join(['responses', *given])}")
    table.attrs["conditioned_on"] = given
    return table


def class_names(design: Design) -> list[str]:
    return [f"class_{k}" for k in range(1, design.classes + 1)]


def ability_draws(draws: Draws) -> np.ndarray:
    """``[sample, ability, person]``, in the order of `ability_names`."""
    design, values = draws.design, flattened(draws.complete)
    found = abilities(design, values)
    return by_person(design, np.broadcast_to(found, (count(values), design.classes, found.shape[-1])))


def sampled_table(draws: Draws, ci_prob: float) -> pd.DataFrame:
    """Abilities from the draws of sampled persons."""
    design, values = draws.design, draws.flat()
    found = np.broadcast_to(abilities(design, values), (count(values), 1, len(design.ability_rows)))[:, 0]
    parts = [describe(found[:, chunk], ci_prob) for chunk in slices(found.shape[1], len(found))]
    return _assembled(design, pd.concat(parts).to_numpy().T[:, None], ci_prob)
