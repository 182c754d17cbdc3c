"""Each person's posterior given the other parameters, from the sampler's own integral."""

from typing import NamedTuple

import numpy as np

from bayesirt.compiling import fast
from bayesirt.marginal.fast import machine
from bayesirt.marginal.fast.boundary import unpack
from bayesirt.marginal.fast.nodes import MIN_LOG_SD
from bayesirt.marginal.fast.on_grid import OnGrid, tabulated
from bayesirt.marginal.fast.tables import tables_of
from bayesirt.marginal.fast.weights import integrate_unit, new_posterior, priors_of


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
    level: float,
    members: np.ndarray,
    member_starts: np.ndarray,
    out: np.ndarray,
    draws: np.ndarray,
) -> float:
    """For one draw's tables, fill `out`, and turn the uniforms in ``draws[class, person]`` into abilities.

    `out` holds the fields of a `Conditional`, whose quantile is that at `level`. The persons of unit `u` are
    ``members[member_starts[u]:member_starts[u + 1]]``, and `draws` may be empty. Returns the largest weight at the
    end of any window, or infinity if the parameters are absurd.
    """
    data = unpack(constants, OnGrid)
    tables, (values, d_values) = tables_of(flat, data.layout, True), machine.new_memory(data.tapes)
    items = tabulated(data, tables, values, d_values)
    nodes, units, patterns = items.nodes, data.units, data.patterns
    if not len(nodes.abilities):
        return np.inf
    found = Conditional(out[0], out[1], out[2], out[3], out[4])
    priors, posterior = priors_of(tables, nodes), new_posterior(nodes)
    running, edge = np.empty(nodes.window_size.max()), 0.0
    for unit in range(len(units.size)):
        pattern, cell = units.pattern[unit], units.cell[unit]
        parts = patterns.parts[patterns.starts[pattern] : patterns.starts[pattern + 1]]
        found.log_likelihood[0, unit] = integrate_unit(
            items.table, parts, items.scores[unit], cell, nodes, priors, posterior
        )
        for k in range(len(posterior.share)):
            weights, size, start = posterior.weights[k], nodes.window_size[k], nodes.window_start[k, cell]
            edge, total = max(edge, max(weights[0], weights[size - 1])), 0.0
            for q in range(size):
                total += weights[q]
                running[q] = total
            # An SD below the grid's floor was integrated as the floor, so scale back to it.
            log_sd = tables.log_sd[k, cell]
            shrink = np.exp(log_sd - MIN_LOG_SD) if log_sd < MIN_LOG_SD else 1.0
            sd = shrink / priors.inverse_sd[k, cell]
            origin = shrink * (nodes.abilities[start] - priors.mean[k, cell])
            spacing = shrink * (nodes.abilities[start + 1] - nodes.abilities[start])
            found.share[k, unit], found.mean[k, unit] = posterior.share[k], posterior.mean_z[k] * sd
            found.variance[k, unit] = (posterior.mean_z2[k] - posterior.mean_z[k] ** 2) * sd**2
            found.quantile[k, unit] = origin + spacing * _position(weights, running, size, level)
            for at in range(member_starts[unit], member_starts[unit + 1] if draws.size else 0):
                draws[k, members[at]] = origin + spacing * _position(weights, running, size, draws[k, members[at]])
    return edge
