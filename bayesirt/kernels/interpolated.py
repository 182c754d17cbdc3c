"""A shortcut for many persons who took the same binary items without guessing.

With one SD for all, such a person's integral depends on one number, ``t = score + mean / variance``, and
its logarithm is smooth in t: it is a cumulant generating function. So the integral is computed on an even
lattice in t and interpolated, and a person costs a few multiplications rather than a pass over the nodes.
"""

import numpy as np

from bayesirt.compiling import fast
from bayesirt.kernels import slots
from bayesirt.kernels.packing import part
from bayesirt.kernels.weights import tally, weigh
from bayesirt.numerics import aligned, log

u64 = np.uint64
# The lattice's spacing times the prior SD, which bounds every posterior SD. It leaves errors near 1e-8.
_SPACING = 0.3
_POINTS = 6


@fast(forceinline=True)
def _lagrange(u: float) -> tuple[float, float, float, float, float, float]:
    """The weights of the points -2 to 3 for a position between 0 and 1."""
    left, middle, right = (u + 2) * (u + 1), u * (u - 1), (u - 2) * (u - 3)
    a, b, c = middle * right, left * right, left * middle
    return -a * (u + 1) / 120, a * (u + 2) / 24, -b * (u - 1) / 12, b * u / 12, -c * (u - 3) / 24, c * (u - 2) / 120


@fast
def sum_patterns(
    persons: np.ndarray,
    nodes: np.ndarray,
    width: int,
    table: np.ndarray,
    totals: np.ndarray,
    ints: np.ndarray,
    floats: np.ndarray,
    by_persons: np.ndarray,
    expected: np.ndarray,
    by_totals: np.ndarray,
    done: np.ndarray,
) -> float:
    """The log-likelihood of the patterns for which this is cheaper. Marks them `done`, and adds their gradients."""
    means, log_sds, n_nodes = persons[0, slots.MEAN], persons[0, slots.LOG_SD], len(nodes)
    # A window for each cell, which is what very small SDs lead to, is no single lattice.
    if log_sds[0] < -3 or (len(means) > 1 and n_nodes == len(means) * width):
        return 0.0
    starts, parts = part(ints, ints, slots.PATTERNS + 1), part(ints, ints, slots.PATTERNS + 2)
    bounds, cells = part(ints, ints, slots.PATTERN_UNITS), part(ints, ints, slots.UNIT_CELL)
    counts, by_means = part(floats, ints, slots.UNIT_COUNT), by_persons[0, slots.MEAN]
    precision, centre = np.exp(-log_sds[0]), (nodes[0] + nodes[-1]) / 2
    spacing = _SPACING * precision / part(floats, ints, slots.GRID)[0]
    constant = np.log((nodes[1] - nodes[0]) * precision / np.sqrt(2 * np.pi))
    places, value, by_log_sd = np.empty(len(counts)), 0.0, 0.0
    for pattern in range(len(done)):
        first, stop = u64(bounds[pattern]), u64(bounds[pattern + 1])
        low, high = 1e300, -1e300
        for unit in range(first, stop):
            places[unit] = (totals[unit] + (means[u64(cells[unit])] - centre) * precision**2) / spacing
            low, high = min(low, places[unit]), max(high, places[unit])
        if 1.5 * (high - low + _POINTS) * n_nodes > (stop - first) * width:
            continue
        origin = np.floor(low) - 2
        size = int(high - origin) + 4
        weights, found, shares = aligned(size, n_nodes), np.empty((4, size)), np.zeros(size)
        for j in range(size):
            at = (origin + j) * spacing
            top, mass, moment, second = weigh(
                table, parts, starts[pattern], starts[pattern + 1], nodes, 0, n_nodes, centre, precision, at, weights, j
            )
            found[0, j], found[1, j], found[2, j], found[3, j] = top + log(mass), moment / mass, second / mass, mass
        for unit in range(first, stop):
            place, cell, count = places[unit] - origin, u64(cells[unit]), counts[unit]
            below = max(int(place), 2)
            lagrange, base, z = _lagrange(place - below), u64(below - 2), 0.0
            for j in range(_POINTS):
                shares[base + u64(j)] += count * lagrange[j]
                z += lagrange[j] * found[1, base + u64(j)]
            apart = (means[cell] - centre) * precision
            value += count * (constant - apart * (centre * precision + apart / 2))
            by_means[cell] += count * (z - apart) * precision
            by_log_sd += count * (apart * (apart - 2 * z) - 1)
            by_totals[unit] = count * (centre + z / precision)
        for j in range(size):
            value += shares[j] * found[0, j]
            by_log_sd += shares[j] * found[2, j]
            scale = shares[j] / found[3, j]
            tally(expected, parts, starts[pattern], starts[pattern + 1], 0, n_nodes, scale, weights, j)
        done[pattern] = True
    # All cells have one SD, so only the sum of their gradients by it matters.
    by_persons[0, slots.LOG_SD, 0] += by_log_sd
    return value
