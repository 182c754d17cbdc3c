"""A further shortcut for many persons who took the same logistic items.

With one SD for all, such a person's integral depends on one number, ``t = score + mean / variance``, and
its logarithm is smooth in t: it is a cumulant generating function. So the integral is computed on an even
lattice in t and interpolated, and a person costs a few multiplications rather than a pass over the nodes.
"""

import numpy as np

from bayesirt.compiling import fast
from bayesirt.marginal.fast.lanes import aligned_zeros, log
from bayesirt.marginal.fast.nodes import Grid, Nodes
from bayesirt.marginal.fast.priors import Window, fill_normal, moments_of
from bayesirt.marginal.fast.sums import Sums
from bayesirt.marginal.fast.tables import Tables
from bayesirt.marginal.fast.weights import (
    Integrand,
    Units,
    add_rows,
    new_posteriors,
    parts_of,
    sum_with_ability,
    tally,
    weigh,
)

u64 = np.uint64
# The lattice's spacing times the prior SD, which bounds every posterior SD.
_SPACING = 0.3
MAX_ERROR = 1e-7  # that this leaves in one person's log-likelihood
_POINTS = 6
_MIN_LOG_SD = -3.0


@fast(forceinline=True)
def _lagrange(u: float) -> tuple[float, float, float, float, float, float]:
    """The weights of the points -2 to 3 for a position between 0 and 1."""
    left, middle, right = (u + 2) * (u + 1), u * (u - 1), (u - 2) * (u - 3)
    a, b, c = middle * right, left * right, left * middle
    return -a * (u + 1) / 120, a * (u + 2) / 24, -b * (u - 1) / 12, b * u / 12, -c * (u - 3) / 24, c * (u - 2) / 120


@fast
def sum_patterns(
    patterns: Sums,
    units: Units,
    grid: Grid,
    tables: Tables,
    nodes: Nodes,
    table: np.ndarray,
    scores: np.ndarray,
    d_tables: Tables,
    d_table: np.ndarray,
    d_scores: np.ndarray,
    is_done: np.ndarray,
) -> float:
    """The log-likelihood of the patterns for which this is cheaper. Marks them as done, and adds their gradients."""
    abilities, means, d_means, n_nodes = nodes.abilities, tables.mean[0], d_tables.mean[0], len(nodes.abilities)
    # A window for each cell, which is what very small SDs lead to, is no single lattice.
    if tables.log_sd[0, 0] < _MIN_LOG_SD or (len(means) > 1 and n_nodes == len(means) * nodes.window_size[0]):
        return 0.0
    inverse_sd, centre = np.exp(-tables.log_sd[0, 0]), (abilities[0] + abilities[-1]) / 2
    spacing = _SPACING * inverse_sd / grid.fineness
    window = Window(n_nodes, (abilities[0] - centre) * inverse_sd, nodes.spacing[0] * inverse_sd)
    given = Integrand(table, aligned_zeros(1, n_nodes, np.float64), abilities)
    d_given = Integrand(d_table, aligned_zeros(1, n_nodes, np.float64), abilities)
    fill_normal(given.priors, 0, window, 0.0)
    places, value, d_log_sd = np.empty(len(units.size)), 0.0, 0.0
    for pattern in range(len(is_done)):
        first, stop = u64(units.pattern_starts[pattern]), u64(units.pattern_starts[pattern + 1])
        low, high = 1e300, -1e300
        for unit in range(first, stop):
            places[unit] = (scores[unit] + (means[u64(units.cell[unit])] - centre) * inverse_sd**2) / spacing
            low, high = min(low, places[unit]), max(high, places[unit])
        if 1.5 * (high - low + _POINTS) * n_nodes > (stop - first) * nodes.window_size[0]:
            continue

        # The integral at each point of the lattice, for a prior about the centre.
        origin, parts = np.floor(low) - 2, parts_of(patterns, pattern)
        size = int(high - origin) + 4
        found, each = new_posteriors(size, n_nodes, np.float64), aligned_zeros(2, size, np.float64)
        persons, mean_z = each[0], each[1]
        for j in range(size):
            add_rows(given, parts, 0, (origin + j) * spacing, 0, n_nodes, found, j)
        for j in range(size):
            weigh(n_nodes, found, j)
        for j in range(size):
            mean_z[j] = (sum_with_ability(given, 0, found, j) / found.mass[j] - centre) * inverse_sd

        # Each unit's persons are shared out among the nearest points, and its prior is moved to its own mean.
        for unit in range(first, stop):
            place, cell, count = places[unit] - origin, u64(units.cell[unit]), units.size[unit]
            below = max(int(place), 2)
            lagrange, nearest, z = _lagrange(place - below), u64(below - 2), 0.0
            for j in range(_POINTS):
                persons[nearest + u64(j)] += count * lagrange[j]
                z += lagrange[j] * mean_z[nearest + u64(j)]
            apart = (means[cell] - centre) * inverse_sd
            value -= count * apart * (centre * inverse_sd + apart / 2)
            d_means[cell] += count * (z - apart) * inverse_sd
            d_log_sd += count * (apart * (apart - 2 * z) - 1)
            d_scores[unit] = count * (centre + z / inverse_sd)
        for j in range(size):
            value += persons[j] * (found.log_peak[j] + log(found.mass[j]))
            tally(d_given, parts, 0, 0, persons[j] / found.mass[j], found, j)
        is_done[pattern] = True
    # All cells have one SD, so only the sum of their gradients by it matters.
    d_tables.log_sd[0, 0] += d_log_sd + moments_of(d_given.priors, 0, window).z2
    return value
