"""Each person's posterior given the other parameters, from the sampler's own integral."""

from typing import NamedTuple

import numpy as np

from bayesirt.compiling import fast
from bayesirt.marginal.fast.boundary import unpack
from bayesirt.marginal.fast.lanes import WIDTH, exp
from bayesirt.marginal.fast.on_grid import OnGrid, integrand_of, tabulated
from bayesirt.marginal.fast.priors import moments_of, window_of
from bayesirt.marginal.fast.rows import with_partial_sums
from bayesirt.marginal.fast.tables import tables_of
from bayesirt.marginal.fast.weights import BATCH, integrate_units, new_posteriors


class Conditional(NamedTuple):
    """What is found for each unit. All but the first are ``[class, unit]``, and ability is less its prior mean."""

    log_likelihood: np.ndarray
    share: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    quantile: np.ndarray


@fast(forceinline=True)
def _position(weights: np.ndarray, running: np.ndarray, size: int, uniform: float) -> float:
    """The inverse of the distribution function, in nodes from the window's first.

    Each node's mass is spread over its interval with half the density's slope, which keeps the mean
    and the variance of the quadrature.
    """
    target = uniform * running[size - 1]
    q = 0
    for at in range(np.uint64(size - 1)):
        q += running[at] < target
    share = min(max(1 - (running[q] - target) / weights[q], 0.0), 1.0)
    below, above = weights[max(q - 1, 0)], weights[min(q + 1, size - 1)]
    tilt = (above - below) / (2 * (above + below))
    # The root of share = t + tilt * (t * t - t) / 2, in a form that is stable as the tilt vanishes.
    rest = 1 - tilt / 2
    return q - 0.5 + 2 * share / (rest + np.sqrt(rest * rest + 2 * tilt * share))


@fast
def condition(
    flat: np.ndarray,
    constants: np.ndarray,
    memory: tuple[np.ndarray, np.ndarray] | None,
    level: float,
    members: np.ndarray,
    member_starts: np.ndarray,
    out: np.ndarray,
    draws: np.ndarray,
) -> float:
    """For one draw's tables, fill `out`, and turn the uniforms in ``draws[class, person]`` into abilities.

    `out` holds the fields of a `Conditional`, whose quantile is that at `level`. The persons of unit `u` are
    ``members[member_starts[u]:member_starts[u + 1]]``, and `draws` may be empty. `memory` is as `tabulated` takes
    it. Returns the largest weight at the end of any window, or infinity if the parameters are absurd.
    """
    data = unpack(constants, OnGrid)
    tables = tables_of(flat, data.layout, True)
    items = tabulated(data, tables, memory, WIDTH)
    nodes, units, n_classes = items.nodes, data.units, len(tables.mean)
    if not len(nodes.abilities):
        return np.inf
    given = integrand_of(with_partial_sums(data.patterns, items.rows, np.float64), tables, items, np.float64)
    found = Conditional(out[0], out[1], out[2], out[3], out[4])
    posteriors = new_posteriors(n_classes * BATCH, nodes.widest, np.float64)
    running, batch, edge = np.empty(nodes.widest), np.empty(BATCH, np.uint32), 0.0
    for unit in range(len(units.size)):
        if unit % BATCH == 0:
            for place in range(BATCH):
                batch[place] = min(unit + place, len(units.size) - 1)
            integrate_units(batch, units, data.patterns, given, items.scores, nodes, posteriors)
        cell, found.log_likelihood[0, unit] = units.cell[unit], posteriors.log_likelihood[unit % BATCH]
        for k in range(n_classes):
            slot, size = k * BATCH + unit % BATCH, nodes.window_size[k]
            weights, window = posteriors.weights[slot], window_of(nodes, tables, k, cell)
            edge, total = max(edge, max(weights[0], weights[size - 1])), 0.0
            for q in range(size):
                total += weights[q]
                running[q] = total
            # An SD below the grid's floor was integrated as the floor, so this is not the prior's.
            sd, (mass, z, z2) = exp(tables.log_sd[k, cell]), moments_of(posteriors.weights, slot, window)
            origin, spacing = sd * window.first, sd * window.step
            found.share[k, unit], found.mean[k, unit] = posteriors.part[slot] * mass, z / mass * sd
            found.variance[k, unit] = (z2 / mass - (z / mass) ** 2) * sd**2
            found.quantile[k, unit] = origin + spacing * _position(weights, running, size, level)
            for at in range(member_starts[unit], member_starts[unit + 1] if draws.size else 0):
                draws[k, members[at]] = origin + spacing * _position(weights, running, size, draws[k, members[at]])
    return edge
