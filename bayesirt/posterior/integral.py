"""The one person integral: each person's marginal likelihood and conditional posterior, draw by draw."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special

from bayesirt.design.design import OWN, Design
from bayesirt.design.terms import Linear
from bayesirt.errors import ModelError
from bayesirt.kernels import conditional, slots
from bayesirt.kernels.cells import integrated_cells
from bayesirt.kernels.grid import Grid
from bayesirt.kernels.layout import LOG_SD
from bayesirt.kernels.likelihood import unit_parts
from bayesirt.kernels.packing import Packed
from bayesirt.posterior.draws import count, effect_sds, slices, taken, with_progress
from bayesirt.posterior.several import integrate_several
from bayesirt.predictors import Values, evaluate

_GRID = Grid(fineness=1.5, reach=6.5)
_MAX_EDGE = 1e-5  # the posterior density at a window's end, over that at its peak
_MAX_WIDENINGS = 12
_PERSON_DRAWS = 3_000_000


@dataclass(frozen=True)
class Integral:
    """Results for some persons at every draw. All but the likelihood are ``[sample, class, row]``.

    A row is a person, or a person and trait. `mean`, `variance` and `quantile` are of ability given the
    draw and the class. The quantile's level changes from draw to draw but is the same for all persons,
    so equal answers get equal results. `effects` are the persons' own, drawn independently.
    """

    persons: slice
    log_likelihood: np.ndarray
    membership: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    quantile: np.ndarray
    effects: dict[str, np.ndarray]


@dataclass(frozen=True)
class Population:
    """What is added to every person's prior for what is not known of them; ``[sample, class]`` unless noted."""

    mean: np.ndarray  # [sample, class, trait]
    covariance: np.ndarray  # [sample, class, trait, trait], of the ability that the unknown would explain
    spread: np.ndarray  # the root mean square of the factor on the persons' own effects
    log_share: np.ndarray


def integrate_persons(
    design: Design,
    values: Values,
    rng: np.random.Generator | None = None,
    population: Population | None = None,
) -> Iterator[Integral]:
    """Integrate over the persons of ``design.data``, a chunk at a time. Effects are drawn if there is an `rng`."""
    if design.own is None:
        raise ModelError("This model has no (1|person) in ability, so it has no population of persons.")
    n_persons, all_items = len(design.data.persons), np.ones(len(design.data.items), dtype=bool)
    width = count(values) * design.classes * design.own.width
    for persons in with_progress(slices(n_persons, width, _PERSON_DRAWS), "Integrating persons"):
        part = design
        if persons != slice(0, n_persons):
            chosen = np.zeros(n_persons, dtype=bool)
            chosen[persons] = True
            part = replace(design, data=design.data.subset(chosen, all_items))
        method = _on_grid if design.has_one_person_effect else integrate_several
        yield Integral(persons, *method(part, values, rng, population))


def _table(columns: dict[int, Linear], values: Values, n_classes: int) -> np.ndarray:
    table = np.empty((count(values), n_classes, len(columns), len(columns[0].offset)))
    for column, linear in columns.items():
        table[:, :, column] = evaluate(linear, values)
    return table


def _on_grid(design: Design, values: Values, rng: np.random.Generator | None, population: Population | None) -> tuple:
    assert design.own is not None
    data, n_samples, n_classes = design.data, count(values), design.classes
    cells = integrated_cells(design)
    parts, unit = unit_parts(cells, shortcuts=True)
    members, starts = np.argsort(unit, kind="stable"), np.concatenate([[0], np.cumsum(np.bincount(unit))])
    values = {**values, LOG_SD: np.log(effect_sds(design.own, values))}
    # The shortcuts leave out the part of the likelihood that does not depend on ability.
    right = np.flatnonzero(data.score > 0) if parts[slots.SHAPE][slots.SHORTCUT] else np.zeros(0, dtype=int)
    correct = sparse.csr_array(
        (np.ones(len(right)), (data.person[right], cells.item_cell[right])), (len(unit), cells.n_item_cells)
    )

    found = np.empty((n_samples, 4, n_classes, unit.max() + 1))
    draws = np.empty((n_samples, n_classes, 0 if rng is None else len(unit)))
    constant = np.empty((n_samples, len(unit)))
    levels = (0.5 + np.arange(n_samples) * (np.sqrt(5) - 1) / 2) % 1  # as even as a sequence can be
    grid = _GRID
    packed = Packed.of(parts | grid.parts())
    width = n_classes * (len(cells.items) * cells.n_item_cells + 3 * len(unit))
    for chunk in slices(n_samples, width):
        own = taken(values, chunk)
        items, persons = _table(cells.items, own, n_classes), _table(cells.persons, own, n_classes)
        if population is not None:
            variance = (np.exp(persons[:, :, slots.LOG_SD]) * population.spread[chunk, :, None]) ** 2
            persons[:, :, slots.MEAN] += population.mean[chunk]
            persons[:, :, slots.LOG_SD] = np.log(variance + population.covariance[chunk, :, 0]) / 2
            persons[:, :, slots.MEMBERSHIP] += population.log_share[chunk, :, None]
        at_zero = items[:, 0, slots.EASINESS] + np.exp(items[:, 0, slots.LOG_SLOPE]) * items[:, 0, slots.SHIFT]
        constant[chunk] = (correct @ at_zero.T).T
        for at, sample in enumerate(range(chunk.start, chunk.stop)):
            for _ in range(_MAX_WIDENINGS):
                if rng is not None:
                    rng.random(out=draws[sample])
                arrays = levels[sample], members, starts, found[sample], draws[sample]
                if conditional.condition(items[at], persons[at], packed.ints, packed.floats, *arrays) < _MAX_EDGE:
                    break
                grid = grid.wider()
                packed = Packed.of(parts | grid.parts())
            else:
                raise ModelError("A person's posterior lies too far from the population to be integrated.")

    table = data.table("person")
    prior = evaluate(design.person_level("ability").at(table), values) + (0 if population is None else population.mean)
    total = (
        special.logsumexp(found[:, conditional.LOG_JOINT], axis=1)
        if n_classes > 1
        else found[:, conditional.LOG_JOINT, 0]
    )
    membership = np.exp(found[:, conditional.LOG_JOINT] - total[:, None])[..., unit]
    mean, variance, quantile = (
        found[:, what][..., unit] for what in (conditional.MEAN, conditional.VARIANCE, conditional.QUANTILE)
    )
    effects = {} if rng is None else {OWN: draws / np.exp(evaluate(design.predictors["spread"].at(table), values))}
    return total[:, unit] + constant, membership, mean + prior, variance, quantile + prior, effects
