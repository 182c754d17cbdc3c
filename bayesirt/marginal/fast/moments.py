"""Each person's posterior given the other parameters, from the integral on their own nodes."""

from typing import NamedTuple

import numpy as np

from bayesirt.compiling import fast, inner
from bayesirt.marginal.fast.boundary import unpack
from bayesirt.marginal.fast.lanes import load, singles, store
from bayesirt.marginal.fast.own_nodes import OnOwnNodes, integrate_classes
from bayesirt.marginal.fast.singles import add_multiple, dot, fill
from bayesirt.marginal.fast.tiles import NONE, PERSONS, Points, Work, at_nodes, new_memory, work_in


class Found(NamedTuple):
    """What is found of each person. The last two may be empty, and are then skipped."""

    log_likelihood: np.ndarray  # [person]
    share: np.ndarray  # [class, person]
    moments: np.ndarray  # [moment, class, person, trait]: ability's mean, and its next three moments about that
    effects: np.ndarray  # [class, person, slot], drawn


@inner
def _moments(readout: np.ndarray, work: Work, out: np.ndarray) -> None:
    """Of the sum of the first effects times ``readout[slot, lane]``, as ``out[moment, lane]``."""
    n, star, ability = len(work.weights), len(work.seen), work.spare
    fill(work.seen, 0, 0.0, star)
    for slot in range(len(readout)):
        add_multiple(work.seen, 0, load(readout, slot * PERSONS), work.effects, slot * star, star)
    at_nodes(work.seen, ability)
    mean, second, third, fourth = dot(work.weights, 0, ability, 0, n), singles(0.0), singles(0.0), singles(0.0)
    for q in range(0, n, PERSONS):
        apart = load(ability, q) - mean
        squared = load(work.weights, q) * apart * apart
        second, third, fourth = second + squared, third + squared * apart, fourth + squared * apart * apart
    for at, moment in enumerate((mean, second, third, fourth)):
        store(out, at * PERSONS, moment)


@fast
def condition(
    exact_inputs: np.ndarray,
    constants: np.ndarray,
    points: Points,
    chosen: np.ndarray,
    readout: np.ndarray,
    uniforms: np.ndarray,
    found: Found,
) -> None:
    """For one draw's inputs. Each tile takes its `chosen` set of points, and each person the node at their uniform.

    Ability, less its prior mean, is the sum of the effects times ``readout[class, person, trait, slot]``.
    """
    data, inputs = unpack(constants, OnOwnNodes), exact_inputs.astype(np.float32)
    tiles, n_classes, n_nodes = data.tiles, len(inputs), len(points.log_weights)
    memory, starts = new_memory(tiles, n_nodes, n_classes)
    shares, log_likelihood = np.empty((n_classes, PERSONS), np.float32), np.empty(PERSONS)
    of_lanes, moments = np.zeros((readout.shape[3], PERSONS), np.float32), np.empty((4, PERSONS), np.float32)
    for number in range(len(tiles.tiles)):
        integrate_classes(data, number, inputs, points, chosen[number], memory, starts, shares, log_likelihood)
        persons, n_lanes = tiles.persons[number * PERSONS :], 0
        while n_lanes < PERSONS and persons[n_lanes] != NONE:
            found.log_likelihood[persons[n_lanes]] = log_likelihood[n_lanes]
            n_lanes += 1
        for k in range(n_classes):
            work = work_in(memory[k], starts)
            for lane in range(n_lanes):
                found.share[k, persons[lane]] = shares[k, lane]
            for trait in range(readout.shape[2] if found.moments.size else 0):
                for lane in range(n_lanes):
                    for slot in range(len(of_lanes)):
                        of_lanes[slot, lane] = readout[k, persons[lane], trait, slot]
                _moments(of_lanes[: tiles.tiles[number].n_slots], work, moments)
                for lane in range(n_lanes):
                    for at in range(len(moments)):
                        found.moments[at, k, persons[lane], trait] = moments[at, lane]
            for lane in range(n_lanes if found.effects.size else 0):
                node, running = 0, 0.0
                for at in range(n_nodes - 1):
                    running += work.weights[at * PERSONS + lane]
                    node += running < uniforms[k, persons[lane]]
                is_behind, pair = divmod(node, n_nodes // 2)
                for slot in range(tiles.tiles[number].n_slots):
                    centre_at = slot * len(work.seen) + lane
                    offset = (1 - 2 * is_behind) * work.effects[centre_at + (1 + pair) * PERSONS]
                    found.effects[k, persons[lane], slot] = work.effects[centre_at] + offset
