"""Persons after the fit: each one's marginal likelihood and conditional posterior, draw by draw."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
from scipy import sparse

from bayesirt.errors import ModelError
from bayesirt.marginal import constants
from bayesirt.marginal.cells import integrated_cells
from bayesirt.marginal.fast import machine
from bayesirt.marginal.fast.boundary import pack
from bayesirt.marginal.fast.conditional import Conditional, condition
from bayesirt.marginal.fast.nodes import Grid
from bayesirt.marginal.fast.shortcuts import NO_SCORE
from bayesirt.marginal.integral import Drawn, Integral, Population, even_levels
from bayesirt.marginal.rules import suits_shared_grid
from bayesirt.marginal.several import draw_several, integrate_several
from bayesirt.marginal.vector import scales_of
from bayesirt.model.design import Design
from bayesirt.model.latent import RESIDUAL
from bayesirt.model.predictors import evaluate
from bayesirt.model.values import Values, count, slices, taken
from bayesirt.progress import in_threads, with_progress

_GRID = Grid(fineness=1.5, reach=6.5)
_MAX_EDGE = 1e-5  # the posterior density at a window's end, over that at its peak
_MAX_WIDENINGS = 12
_PERSON_DRAWS = 3_000_000
_NUMBERS_AT_ONCE = 1_000_000  # few enough for the draws to be shared out among threads


def _chunks(design: Design, values: Values) -> Iterator[tuple[slice, Design]]:
    if design.latent.residual is None:
        raise ModelError("This model has no (1|person) in ability, so it has no population of persons.")
    n_persons, all_items = len(design.data.persons), np.ones(len(design.data.items), dtype=bool)
    width = count(values) * design.classes * max(design.latent.residual.width, design.latent.n_traits)
    for persons in with_progress(slices(n_persons, width, _PERSON_DRAWS), "Integrating persons"):
        chosen = np.zeros(n_persons, dtype=bool)
        chosen[persons] = True
        yield persons, design if chosen.all() else replace(design, data=design.data.subset(chosen, all_items))


def integrate_persons(
    design: Design, values: Values, population: Population | None = None
) -> Iterator[tuple[slice, Integral]]:
    """Integrate over the persons of ``design.data``, a chunk at a time."""
    is_on_grid = suits_shared_grid(design)
    for persons, part in _chunks(design, values):
        yield (
            persons,
            _on_grid(part, values, None, population)[0] if is_on_grid else integrate_several(part, values, population),
        )


def draw_persons(design: Design, values: Values, rng: np.random.Generator) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The fitted persons' effects ``[sample, class, element]``, and their membership ``[sample, class, person]``."""
    lead, is_on_grid = (count(values), design.classes), suits_shared_grid(design)
    effects = {effects.name: np.empty((*lead, effects.size)) for effects in design.latent.effects}
    membership = np.empty((*lead, len(design.data.persons))) if design.classes > 1 else None
    for persons, part in _chunks(design, values):
        if is_on_grid:
            integral, residuals = _on_grid(part, values, rng, None)
            drawn = Drawn(
                {RESIDUAL: np.arange(persons.start, persons.stop)}, {RESIDUAL: residuals}, integral.membership
            )
        else:
            drawn = draw_several(part, values, rng)
        for name, elements in drawn.elements.items():
            effects[name][..., elements] = drawn.effects[name]
        if membership is not None:
            membership[..., persons] = drawn.membership
    return effects, np.broadcast_to(1.0, (*lead, len(design.data.persons))) if membership is None else membership


def _on_grid(
    design: Design, values: Values, rng: np.random.Generator | None, population: Population | None
) -> tuple[Integral, np.ndarray]:
    """With residuals that are drawn if there is an `rng`."""
    data, n_samples, n_classes = design.data, count(values), design.classes
    cells = integrated_cells(design)
    arranged, unit = constants.on_grid(cells, None, _GRID)
    members, member_starts = np.argsort(unit, kind="stable"), np.concatenate([[0], np.cumsum(np.bincount(unit))])
    values = {**values, **scales_of(design, values)}
    # The shortcuts leave out the part of the likelihood that does not depend on ability.
    right = np.flatnonzero(data.score * (arranged.scores.kind != NO_SCORE))
    right_cells = sparse.csr_array(
        (np.ones(len(right)), (data.person[right], cells.item_cell[right])), (len(unit), cells.n_item_cells)
    )

    out = np.empty((n_samples, len(Conditional._fields), n_classes, unit.max() + 1))
    draws = np.empty((n_samples, n_classes, 0 if rng is None else len(unit)))
    without_ability, levels = np.zeros((n_samples, len(unit))), even_levels(n_samples)

    def tables_in(chunk: slice) -> Iterator[tuple[np.ndarray, int]]:
        flat, items, persons = cells.tables(taken(values, chunk))
        if population is not None:
            variance = (np.exp(persons["log_sd"]) * population.spread[chunk]) ** 2
            persons["mean"] += population.mean[chunk]
            persons["log_sd"][...] = np.log(variance + population.covariance[chunk, :, 0]) / 2
            persons["membership"] += population.log_share[chunk, :, None]
        if len(right):
            logits_at_zero = items["easiness"] + np.exp(items["discrimination"]) * items["shift"]
            without_ability[chunk] = (right_cells @ logits_at_zero[:, 0].T).T
        return zip(flat, range(chunk.start, chunk.stop), strict=True)

    def fill(*chunks: slice) -> None:
        memory = machine.new_memory(arranged.tapes) if arranged.scores.kind == NO_SCORE else None
        grid, packed = arranged.grid, pack(arranged)
        for tables, sample in chain.from_iterable(map(tables_in, chunks)):
            for _ in range(_MAX_WIDENINGS):
                if rng is not None:
                    rng.random(out=draws[sample])
                edge = condition(
                    tables, packed, memory, levels[sample], members, member_starts, out[sample], draws[sample]
                )
                if edge < _MAX_EDGE:
                    break
                packed = pack(arranged._replace(grid=(grid := grid.wider())))
            else:
                raise ModelError("A person's posterior lies too far from the population to be integrated.")

    chunks = slices(n_samples, n_classes * (len(cells.items) * cells.n_item_cells + 3 * len(unit)), _NUMBERS_AT_ONCE)
    if rng is None:
        in_threads(fill, chunks)
    else:
        fill(*chunks)  # in order, so that a saved fit gives the persons' draws that it always gave

    found, table = Conditional(*np.moveaxis(out, 1, 0)), data.table("person")
    prior_mean = evaluate(design.person_level("ability").at(table), values) + (population.mean if population else 0)
    integral = Integral(
        log_likelihood=found.log_likelihood[:, 0, unit] + without_ability,
        membership=found.share[..., unit],
        mean=found.mean[..., unit] + prior_mean,
        variance=found.variance[..., unit],
        quantile=found.quantile[..., unit] + prior_mean,
    )
    return integral, draws if rng is None else draws / np.exp(evaluate(design.predictors["spread"].at(table), values))
