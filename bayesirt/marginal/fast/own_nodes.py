"""The likelihood with several effects and the class of each person integrated out, on a few nodes of their own.

The gradient is that of this very sum, through the placing of the nodes too. The sampler's likelihood and all that is
said of persons after a fit come from `integrate_tile`.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesirt.compiling import fast, inner, view
from bayesirt.marginal.fast import columns, factors, placement
from bayesirt.marginal.fast.boundary import DONE, Floats, Kernel, arguments, unpack
from bayesirt.marginal.fast.inputs import Layout, inputs_of, pull_inputs
from bayesirt.marginal.fast.lanes import load, singles, store
from bayesirt.marginal.fast.singles import exp_minus, log
from bayesirt.marginal.fast.tables import Likelihood, LinearMap, Point, mapped, pull_back
from bayesirt.marginal.fast.tiles import NONE, PERSONS, Points, StandIns, Tiles, Work, new_memory, work_in


class OnOwnNodes(NamedTuple):
    """The kernel's constants. It adds ``level + tilt @ inputs``, which takes out the error's slope at the mode."""

    linear: LinearMap
    layout: Layout
    tiles: Tiles
    stand_ins: StandIns
    points: Points
    tilt: Floats  # or empty
    level: float


@view
def _of_class(stand_ins: StandIns, tiles: Tiles, k: int) -> StandIns:
    start = k * len(tiles.records)
    return StandIns(
        stand_ins.pull[start:], stand_ins.bend[start:], stand_ins.damping[start:], stand_ins.steepness[start:]
    )


@view
def _slots(tiles: Tiles, tile: Any) -> np.ndarray:
    return tiles.slots[tile.first_slot : tile.first_slot + tile.n_slots]


@inner
def integrate_tile(
    tiles: Tiles, number: int, inputs: np.ndarray, stand_ins: StandIns, points: Points, chosen: int, work: Work
) -> Any:
    """The log-likelihood of a tile's persons in one class, on the `chosen` set of points. Their weights add up to 1."""
    tile, weights = tiles.tiles[number], work.weights
    standard = points.standard[chosen % points.n_sets * points.n_dimensions * len(weights) // 2 :]
    columns.read(tiles, tile, inputs, work)
    placement.add_stand_ins(tiles, tile, stand_ins, work)
    placement.factorise(_slots(tiles, tile), inputs, work)
    placement.place(_slots(tiles, tile), inputs, standard, points.log_weights, work)
    shared = factors.add_responses(tiles, tile, work)
    top, total = load(weights, 0), singles(0.0)
    for q in range(0, len(weights), PERSONS):
        top = max(top, load(weights, q))
    for q in range(0, len(weights), PERSONS):
        weight = exp_minus(top - load(weights, q))
        store(weights, q, weight)
        total = total + weight
    _scale(weights, 1.0 / total)
    return shared + top + log(total)


@inner(forceinline=True)
def _scale(weights: np.ndarray, factor: Any) -> None:
    for q in range(0, len(weights), PERSONS):
        store(weights, q, load(weights, q) * factor)


@inner
def integrate_classes(
    data: OnOwnNodes,
    number: int,
    inputs: np.ndarray,
    points: Points,
    chosen: int,
    memory: np.ndarray,
    starts: np.ndarray,
    shares: np.ndarray,
    found: np.ndarray,
) -> None:
    """Fill a `Work` for each class, the classes' probabilities ``shares[class, lane]``, and each log-likelihood."""
    tiles, n_classes = data.tiles, len(inputs)
    for k in range(n_classes):
        stand_ins, work = _of_class(data.stand_ins, tiles, k), work_in(memory[k], starts)
        store(shares, k * PERSONS, integrate_tile(tiles, number, inputs[k], stand_ins, points, chosen, work))
    for lane in range(PERSONS):
        is_person, at = tiles.persons[number * PERSONS + lane] != NONE, tiles.log_shares[number * PERSONS + lane]
        total = np.float64(shares[0, lane] + inputs[0, at])
        for k in range(1, n_classes):
            total = np.logaddexp(total, shares[k, lane] + inputs[k, at])
        for k in range(n_classes):
            share = np.exp(shares[k, lane] + inputs[k, at] - total) if n_classes > 1 else 1.0
            shares[k, lane] = is_person * max(share, 1e-12)  # which keeps the weights clear of subnormal numbers
        found[lane] = is_person * total


@fast
def sum_persons(data: OnOwnNodes, exact_inputs: np.ndarray, d_inputs: np.ndarray) -> float:
    """The log-likelihood, without the tilt. Adds to the gradient by the inputs, unless that is empty."""
    tiles, n_classes, inputs, value = data.tiles, len(exact_inputs), exact_inputs.astype(np.float32), 0.0
    memory, starts = new_memory(tiles, len(data.points.log_weights), n_classes + 1)
    shares, found = np.empty((n_classes, PERSONS), np.float32), np.empty(PERSONS)
    d_work = work_in(memory[n_classes], starts)
    for number in range(len(tiles.tiles)):
        integrate_classes(data, number, inputs, data.points, number, memory, starts, shares, found)
        tile = tiles.tiles[number]
        for lane in range(PERSONS):
            value += found[lane]
        for k in range(len(d_inputs)):
            work, slots = work_in(memory[k], starts), _slots(tiles, tile)
            for lane in range(PERSONS):
                d_inputs[k, tiles.log_shares[number * PERSONS + lane]] += shares[k, lane]
            _scale(work.weights, load(shares, k * PERSONS))
            factors.pull_responses(tiles, tile, work, d_work)
            placement.pull_nodes(slots, inputs[k], work, d_work, d_inputs[k])
            placement.pull_factor(slots, inputs[k], work, d_work, d_inputs[k])
            placement.pull_stand_ins(tiles, tile, _of_class(data.stand_ins, tiles, k), work, d_work)
            columns.pull_read(tiles, tile, inputs[k], work, d_work, d_inputs[k])
    return value


@fast
def linear_at(vector: np.ndarray, constants: np.ndarray) -> np.ndarray:
    data = unpack(constants, OnOwnNodes)
    return mapped(vector, data.linear)[0].reshape((data.layout.n_classes, -1))


@fast
def inputs_at(linear: np.ndarray, constants: np.ndarray) -> tuple[np.ndarray, bool]:
    data = unpack(constants, OnOwnNodes)
    return inputs_of(linear, data.layout, data.tiles.forms)


@fast
def untilted(inputs: np.ndarray, constants: np.ndarray, d_inputs: np.ndarray) -> float:
    return sum_persons(unpack(constants, OnOwnNodes), inputs, d_inputs)


@fast
def adapt(exact_inputs: np.ndarray, constants: np.ndarray, n_rough: int, n_fine: int, stand_ins: StandIns) -> None:
    """Fit the stand-ins to the persons' posteriors at these inputs.

    The rough rounds weigh the nodes as the points are weighed, which is safe however far off they lie.
    """
    data, inputs = unpack(constants, OnOwnNodes), exact_inputs.astype(np.float32)
    tiles, log_weights = data.tiles, data.points.log_weights
    memory, starts = new_memory(tiles, len(log_weights), 1)
    work = work_in(memory[0], starts)
    for k in range(len(inputs)):
        of_class = _of_class(stand_ins, tiles, k)
        for number in range(len(tiles.tiles)):
            for at in range(n_rough + n_fine):
                integrate_tile(tiles, number, inputs[k], of_class, data.points, number, work)
                for node in range(len(log_weights) if at < n_rough else 0):
                    store(work.weights, node * PERSONS, np.exp(log_weights[node]))
                factors.improve_stand_ins(tiles, tiles.tiles[number], work, 0.6 if at < n_rough else 1.0, of_class)


def _log_likelihood(call: Any) -> int:
    point, found = arguments(call, Point, Likelihood)
    data = unpack(point.constants, OnOwnNodes)
    found.value[0] = -np.inf
    flat, is_sane = mapped(point.vector, data.linear)
    if not is_sane:
        return DONE
    linear = flat.reshape((data.layout.n_classes, -1))
    inputs, is_sane = inputs_of(linear, data.layout, data.tiles.forms)
    if not is_sane:
        return DONE
    d_inputs, value = np.zeros(inputs.shape), data.level
    for k in range(len(inputs) if len(data.tilt) else 0):
        for at in range(inputs.shape[1]):
            d_inputs[k, at] = data.tilt[k * inputs.shape[1] + at]
            value += d_inputs[k, at] * inputs[k, at]
    value += sum_persons(data, inputs, d_inputs)
    if np.isfinite(value):
        d_linear = pull_inputs(linear, data.layout, data.tiles.forms, inputs, d_inputs)
        pull_back(d_linear.reshape(-1), data.linear, found.gradient)
        found.value[0] = value
    return DONE


LOG_LIKELIHOOD = Kernel(_log_likelihood, Point, Likelihood)
