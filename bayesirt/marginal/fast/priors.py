"""The population of each person cell at the nodes of its window, and the pullback of that."""

from typing import Any, NamedTuple

import numpy as np

from bayesirt.compiling import fast, inner
from bayesirt.marginal.fast.lanes import aligned_zeros, counting, exp, load, log, repeated_as, store, sum_of, width_in
from bayesirt.marginal.fast.nodes import MIN_LOG_SD, Nodes
from bayesirt.marginal.fast.tables import Tables


class Window(NamedTuple):
    """Where some even nodes lie, in z: ability in its population's SDs about their mean."""

    size: int
    first: float
    step: float


class Moments(NamedTuple):
    """Sums over a window of some weights, times 1, z and z squared."""

    mass: float
    z: float
    z2: float


@inner(forceinline=True)
def window_of(nodes: Nodes, tables: Tables, k: int, cell: int) -> Window:
    start, inverse_sd = nodes.window_start[k, cell], exp(-max(tables.log_sd[k, cell], MIN_LOG_SD))
    first = nodes.abilities[start] - tables.mean[k, cell]
    return Window(nodes.window_size[k], first * inverse_sd, nodes.spacing[k] * inverse_sd)


@inner(forceinline=True)
def fill_normal(log_weights: np.ndarray, row: int, window: Window, log_share: float) -> None:
    """Each node's weight in the trapezoid rule."""
    at_mean = log_share + log(window.step * (2 * np.pi) ** -0.5)
    for q in range(0, window.size, width_in(log_weights)):
        z = window.first + window.step * (counting(log_weights) + float(q))
        store(log_weights, row * log_weights.shape[1] + q, at_mean - 0.5 * z * z)


@inner(forceinline=True)
def moments_of(weights: np.ndarray, row: int, window: Window) -> Moments:
    mass = first = second = repeated_as(weights, 0.0)
    for q in range(0, window.size, width_in(weights)):
        weight = load(weights, row * weights.shape[1] + q)
        z = window.first + window.step * (counting(weights) + float(q))
        mass, first, second = mass + weight, first + weight * z, second + weight * z * z
    return Moments(np.float64(sum_of(mass)), np.float64(sum_of(first)), np.float64(sum_of(second)))


@inner(forceinline=True)
def _log_total(membership: np.ndarray, cell: int) -> float:
    """What turns the classes' linear values into the logs of their shares."""
    if len(membership) == 1:
        return membership[0, cell]
    top, total = -1e300, 0.0
    for k in range(len(membership)):
        top = max(top, membership[k, cell])
    for k in range(len(membership)):
        total += exp(membership[k, cell] - top)
    return top + log(total)


@fast
def priors_of(tables: Tables, nodes: Nodes, dtype: Any) -> np.ndarray:
    """The log weights ``[class and cell, node of the window]``, the class's share included."""
    n_classes, n_cells = tables.mean.shape
    priors = aligned_zeros(n_classes * n_cells, nodes.widest, dtype)
    for cell in range(n_cells):
        log_total = _log_total(tables.membership, cell)
        for k in range(n_classes):
            window = window_of(nodes, tables, k, cell)
            fill_normal(priors, k * n_cells + cell, window, tables.membership[k, cell] - log_total)
    return priors


@inner
def pull_priors(tables: Tables, nodes: Nodes, d_priors: np.ndarray, d_tables: Tables) -> None:
    """Add to the gradient by the person table, from the number of persons that the posteriors put at each node."""
    n_classes, n_cells = tables.mean.shape
    for cell in range(n_cells):
        persons = 0.0
        for k in range(n_classes):
            window = window_of(nodes, tables, k, cell)
            members, z, z2 = moments_of(d_priors, k * n_cells + cell, window)
            d_tables.mean[k, cell] += z * window.step / nodes.spacing[k]
            d_tables.log_sd[k, cell] += (z2 - members) * (tables.log_sd[k, cell] >= MIN_LOG_SD)
            d_tables.membership[k, cell], persons = members, persons + members
        log_total = _log_total(tables.membership, cell)
        for k in range(n_classes):
            d_tables.membership[k, cell] -= persons * exp(tables.membership[k, cell] - log_total)
