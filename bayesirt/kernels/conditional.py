"""Each person's posterior given the other parameters, on the same grid as the likelihood."""

import numpy as np

from bayesirt.compiling import fast
from bayesirt.kernels import slots
from bayesirt.kernels.grid import MIN_LOG_SD, lay_nodes
from bayesirt.kernels.integrated import tabulate
from bayesirt.kernels.packing import part
from bayesirt.kernels.sums import add_up
from bayesirt.kernels.weights import cell_priors, weigh

# What is found for each class and unit. The last three are about ability less its prior mean.
LOG_JOINT, MEAN, VARIANCE, QUANTILE = range(4)


@fast(forceinline=True)
def _position(weights: np.ndarray, running: np.ndarray, k: int, width: int, uniform: float) -> float:
    """The inverse of the distribution function, in nodes from the window's first.

    Each node's mass is spread over its interval with half the density's slope, which keeps the mean
    and the variance of the quadrature.
    """
    target = uniform * running[width - 1]
    q = 0
    for at in range(np.uint64(width - 1)):
        q += running[at] < target
    share = min(max(1 - (running[q] - target) / weights[k, q], 0.0), 1.0)
    below, above = weights[k, max(q - 1, 0)], weights[k, min(q + 1, width - 1)]
    tilt = (above - below) / (2 * (above + below))
    # The root of share = t + tilt * (t * t - t) / 2, in a form that is stable as the tilt vanishes.
    rest = 1 - tilt / 2
    return q - 0.5 + 2 * share / (rest + np.sqrt(rest * rest + 2 * tilt * share))


@fast
def condition(
    items: np.ndarray,
    persons: np.ndarray,
    ints: np.ndarray,
    floats: np.ndarray,
    level: float,
    members: np.ndarray,
    starts_of_units: np.ndarray,
    found: np.ndarray,
    draws: np.ndarray,
) -> float:
    """For one draw, fill ``found[what, class, unit]``, and turn the uniforms in `draws` into abilities.

    The quantile is that at `level`. A unit's persons are ``members[starts_of_units[u]:starts_of_units[u + 1]]``,
    and `draws` may be empty. Returns the largest posterior weight at the end of any window, or infinity
    if the parameters are absurd.
    """
    nodes, edges, first, widths = lay_nodes(items, persons, ints, floats)
    if not len(nodes):
        return np.inf
    table, _ = tabulate(items, nodes, edges, ints)
    priors = cell_priors(persons, nodes, edges)
    starts, parts = part(ints, ints, slots.PATTERNS + 1), part(ints, ints, slots.PATTERNS + 2)
    patterns, cells = part(ints, ints, slots.UNIT_PATTERN), part(ints, ints, slots.UNIT_CELL)
    totals = part(floats, ints, slots.UNIT_TOTAL)
    if part(ints, ints, slots.SHAPE)[slots.SHORTCUT] == slots.WEIGHTED_SCORE:
        totals = add_up(ints, slots.CORRECT, np.exp(items[0, slots.LOG_SLOPE]))
    weights, running = np.empty((len(persons), widths.max())), np.empty(widths.max())
    edge = 0.0
    for k in range(len(persons)):
        width, step = widths[k], nodes[edges[k] + 1] - nodes[edges[k]]
        for unit in range(len(cells)):
            cell, pattern = cells[unit], patterns[unit]
            mean, precision = persons[k, slots.MEAN, cell], priors[k, 0, cell]
            top, mass, moment, second = weigh(
                table,
                parts,
                starts[pattern],
                starts[pattern + 1],
                nodes,
                first[k, cell],
                width,
                mean,
                precision,
                totals[unit],
                weights,
                k,
            )
            edge = max(edge, max(weights[k, 0], weights[k, width - 1]))
            total = 0.0
            for q in range(width):
                total += weights[k, q]
                running[q] = total
            # An SD below the grid's floor was integrated as the floor, so scale back to it.
            shrink = np.exp(min(persons[k, slots.LOG_SD, cell] - MIN_LOG_SD, 0.0)) if precision > 999 else 1.0
            origin = nodes[first[k, cell]] - mean
            found[LOG_JOINT, k, unit] = top + priors[k, 2, cell] + np.log(mass)
            found[MEAN, k, unit] = shrink * moment / (mass * precision)
            found[VARIANCE, k, unit] = (second / mass - (moment / mass) ** 2) * (shrink / precision) ** 2
            found[QUANTILE, k, unit] = shrink * (origin + step * _position(weights, running, k, width, level))
            if draws.size:
                for at in range(starts_of_units[unit], starts_of_units[unit + 1]):
                    place = _position(weights, running, k, width, draws[k, members[at]])
                    draws[k, members[at]] = shrink * (origin + step * place)
    return edge
