"""Persons after the fit, where each is integrated on nodes of their own."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesirt.errors import DataError, ModelError, listing
from bayesirt.formula.terms import lookup_term
from bayesirt.marginal import points
from bayesirt.marginal.fast import own_nodes
from bayesirt.marginal.fast.boundary import pack
from bayesirt.marginal.fast.moments import Found, condition
from bayesirt.marginal.fast.tiles import NONE
from bayesirt.marginal.integral import Drawn, Integral, Population, even_levels
from bayesirt.marginal.loads import UNKNOWN
from bayesirt.marginal.own_nodes import adapted, first_constants
from bayesirt.marginal.tiling import Tiling
from bayesirt.marginal.vector import scales_of
from bayesirt.model.design import Design
from bayesirt.model.latent import RESIDUAL
from bayesirt.model.predictors import evaluate
from bayesirt.model.values import Values, count, slices, taken

_NODES = 64  # but at least four for each effect
_NODES_TO_DRAW = 32
_DRAWS_TO_ADAPT = 50


class _Persons:
    """The kernel's constants for some persons, with stand-ins that suit the middle of the draws."""

    def __init__(self, design: Design, values: Values, has_unknown: bool = False) -> None:
        self.tiling, self.values = Tiling.of(design, has_unknown), {**values, **scales_of(design, values)}
        self.n_effects = self.tiling.tiles.max_slots
        self.n_nodes = max(_NODES, 4 * self.n_effects)
        first = first_constants(self.tiling, None, points.turned_for_all(self.n_effects, self.n_nodes, 0))
        middle = self._linear(slice(None, None, -(-count(values) // _DRAWS_TO_ADAPT))).mean(axis=0)
        self.packed = pack(adapted(first, own_nodes.inputs_at(middle, pack(first))[0], is_afresh=True))

    def _linear(self, samples: slice) -> np.ndarray:
        values = taken(self.values, samples)
        zeros = np.zeros((count(values), self.tiling.design.classes, 1))
        parts = [evaluate(linear, values) + zeros for linear in self.tiling.linears]
        return np.ascontiguousarray(np.concatenate(parts, axis=-1))

    def inputs(self) -> Iterator[np.ndarray]:
        """Each draw's."""
        width = self.tiling.design.classes * sum(len(linear.offset) for linear in self.tiling.linears)
        for linear in (linear for chunk in slices(count(self.values), width) for linear in self._linear(chunk)):
            inputs, is_sane = own_nodes.inputs_at(linear, self.packed)
            if not is_sane:
                raise ModelError("Some draws are so extreme that the persons cannot be integrated.")
            yield inputs


def _in_population(design: Design, values: Values, population: Population) -> tuple[Design, Values]:
    """The model with the population's parts as terms and variables of its own."""
    if (design.response_traits < 0).any():
        raise DataError(f"The fit has no population for the new values of {listing(design.latent.trait_columns)}.")
    added = {
        "ability": population.mean,
        "spread": np.log(population.spread),
        "membership": population.log_share[..., None],
    }
    predictors, values = {}, dict(values)
    for name, value in added.items():
        term = lookup_term(f"population's {name}", design.data, None if name == "membership" else design.latent.traits)
        predictors[name] = replace(design.predictors[name], terms=(*design.predictors[name], term))
        values[term.variable] = value
    width = design.latent.n_traits
    factor, (rows, columns) = np.linalg.cholesky(population.covariance + 1e-10 * np.eye(width)), np.tril_indices(width)
    diagonal = factor[..., rows, rows]
    log_sd = np.log(np.linalg.norm(factor, axis=-1))[..., rows]
    values[UNKNOWN] = np.where(rows == columns, log_sd, factor[..., rows, columns] / diagonal)
    return design.with_predictors(**predictors), values


def _quantile(moments: np.ndarray, level: float) -> np.ndarray:
    """By the expansion of Cornish and Fisher."""
    (mean, variance, third, fourth), z = moments, special.ndtri(level)
    sd = np.sqrt(variance + 1e-20)
    skew, kurtosis = third / sd**3, fourth / sd**4 - 3
    return mean + sd * (z + skew * (z**2 - 1) / 6 + kurtosis * (z**3 - 3 * z) / 24 - skew**2 * (2 * z**3 - 5 * z) / 36)


def _with_further_effects(tiling: Tiling, leading: np.ndarray) -> np.ndarray:
    """How much of each slot's effect counts at the `ability_rows`, from that of the leading slots."""
    design, slots = tiling.design, tiling.person_slots()
    readout = np.pad(leading, ((0, 0), (0, tiling.tiles.max_slots - leading.shape[1])))
    person = np.arange(len(leading)) // design.latent.n_traits
    for term in design.further_person_terms:
        part = next(part for part in tiling.parts if part.name == term.variable)
        # Without a response the rank is 0. That is right for a person's only level, and else the ability is blank.
        rank = np.append(part.rank, 0)[design.ability_responses]
        slot = slots[person[:, None], part.first_key + rank[:, None] * part.width + np.arange(part.width)]
        row, column = np.nonzero(slot != NONE)
        readout[row, slot[row, column]] = term.slopes(design.ability_rows).toarray()[row, column]
    return readout


def integrate_several(design: Design, values: Values, population: Population | None) -> Integral:
    """The points are turned anew for each draw, so that their error averages out."""
    if population is not None:
        design, values = _in_population(design, values, population)
    persons, frame, n_traits = (
        _Persons(design, values, population is not None),
        design.ability_rows,
        design.latent.n_traits,
    )
    prior_mean = design.at_abilities(design.without_persons("ability"))
    log_spread = design.person_level("spread").at(frame)
    shape, of_residual = (design.classes, len(design.data.persons)), design.residual_slopes(frame)
    of_unknown = np.tile(np.eye(n_traits), (shape[1], 1))[:, : n_traits * (population is not None)]
    readout = _with_further_effects(persons.tiling, np.hstack([of_residual, of_unknown]))
    readout = np.tile(readout, (design.classes, 1, 1))

    n_samples, chosen, nothing = count(values), np.zeros(len(persons.tiling.slots), int), np.zeros((0, 0, 0))
    log_likelihood, membership = np.empty((n_samples, shape[1])), np.empty((n_samples, *shape))
    mean, variance, quantile = np.empty((3, n_samples, design.classes, len(frame)))
    moments = np.empty((4, design.classes, len(frame)))
    for sample, (inputs, level) in enumerate(zip(persons.inputs(), even_levels(n_samples), strict=True)):
        draw = taken(values, sample)
        if log_spread.operators:
            readout[..., : of_residual.shape[1]] = np.exp(evaluate(log_spread, draw))[..., None] * of_residual
        found = Found(log_likelihood[sample], membership[sample], moments.reshape(4, *shape, n_traits), nothing)
        turned = points.turned_for_all(persons.n_effects, persons.n_nodes, sample)
        condition(
            inputs, persons.packed, turned, chosen, readout.reshape(*shape, n_traits, -1), np.zeros((0, 0)), found
        )
        moments[0] += evaluate(prior_mean, draw)
        mean[sample], variance[sample], quantile[sample] = moments[0], moments[1], _quantile(moments, level)
    return Integral(log_likelihood, membership, mean, variance, quantile)


def draw_several(design: Design, values: Values, rng: np.random.Generator) -> Drawn:
    """Each person's effects, from among random nodes by their weights."""
    persons, n_samples, shape = _Persons(design, values), count(values), (design.classes, len(design.data.persons))
    random = points.at_random(persons.n_effects, max(_NODES_TO_DRAW, 4 * persons.n_effects), rng)
    places, n_tiles = _places(persons.tiling), len(persons.tiling.slots)
    effects = {name: np.empty((n_samples, design.classes, len(its.element))) for name, its in places.items()}
    membership, drawn = np.empty((n_samples, *shape)), np.empty((*shape, persons.n_effects))
    nothing = np.zeros((0, 0, 0, 0))
    for sample, inputs in enumerate(persons.inputs()):
        found = Found(np.empty(shape[1]), membership[sample], nothing, drawn)
        chosen = rng.integers(random.n_sets, size=n_tiles)
        condition(inputs, persons.packed, random, chosen, nothing, rng.random(shape), found)
        for name, its in places.items():
            effects[name][sample] = drawn[:, its.person, its.slot]
    for name, its in places.items():
        # An effect that none of a tile's responses reads follows its prior.
        variable, unread = design.latent.effects_named(name), its.slot == NONE
        sds = variable.sd_values(values)[..., its.element[unread] % variable.width]
        effects[name][..., unread] = sds * rng.normal(size=effects[name][..., unread].shape)
    return Drawn({name: its.element for name, its in places.items()}, effects, membership)


class _Places(NamedTuple):
    """The elements of a variable that belong to some persons, and where the kernel has each."""

    element: np.ndarray
    person: np.ndarray
    slot: np.ndarray


def _places(tiling: Tiling) -> dict[str, _Places]:
    design, slots, found = tiling.design, tiling.person_slots(), {}
    for part in tiling.parts:
        grouping, data = design.term_of(part.name).grouping, design.data
        assert grouping is not None
        if part.name == RESIDUAL:  # which those without responses have too
            level, person, rank = grouping.codes(data.table("person")), np.arange(len(slots)), np.zeros(len(slots), int)
        else:
            level, rows = np.unique(grouping.codes(data.rows(grouping.columns)), return_index=True)
            person, rank = data.person[rows], part.rank[rows]
        element, key = ((its[:, None] * part.width + np.arange(part.width)).ravel() for its in (level, rank))
        person = person.repeat(part.width)
        found[part.name] = _Places(element, person, slots[person, part.first_key + key])
    return found
