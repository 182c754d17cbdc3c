"""The person integral on the grid: one unit's likelihood, and the weight of each node in its posterior.

The sampler's likelihood and all that is said of persons after a fit come from `integrate_unit`.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesirt.compiling import inner, jit
from bayesirt.marginal.fast.boundary import Floats, Ints
from bayesirt.marginal.fast.lanes import (
    WIDTH,
    add_to,
    aligned_zeros,
    all_below,
    exp,
    load,
    log,
    max_of,
    repeated,
    store,
    sum_of,
)
from bayesirt.marginal.fast.nodes import MIN_LOG_SD, Nodes
from bayesirt.marginal.fast.tables import Tables

u64 = np.uint64  # an unsigned index needs no check for wrapping round, which would stop vectorisation
_NEGLIGIBLE = -32.0  # a log weight that is within the error of `exp` at the peak
_LEAST_WEIGHT = 1e-100  # which such nodes get. It is not 0, since quantiles divide by weights.


class Units(NamedTuple):
    """A unit is a set of persons with one likelihood and one person cell. They are sorted by pattern."""

    pattern: Ints  # the sum of rows that is their log-likelihood
    cell: Ints
    size: Floats
    pattern_starts: Ints


class Priors(NamedTuple):
    """The population of each person cell, ``[class, cell]``."""

    mean: np.ndarray
    inverse_sd: np.ndarray
    share: np.ndarray  # of the class
    log_weight: np.ndarray  # of a node at the mean, the class's share included


class Weighed(NamedTuple):
    """Sums over a window of ``exp(log_integrand - log_peak)``, times 1, z and z squared. z is in prior SDs."""

    log_peak: float
    mass: float
    z: float
    z2: float


class Posterior(NamedTuple):
    """One unit's posterior, by class. The nodes' weights peak at 1, and add up to `mass`."""

    weights: np.ndarray  # [class, node of the window]
    mass: np.ndarray
    inverse_mass: np.ndarray
    mean_z: np.ndarray
    mean_z2: np.ndarray
    log_peak: np.ndarray  # with the node's own weight
    share: np.ndarray  # the probability of the class


@jit
def priors_of(tables: Tables, nodes: Nodes) -> Priors:
    n_classes, n_cells = tables.mean.shape
    inverse_sd, share, log_weight = np.empty_like(tables.mean), np.empty_like(tables.mean), np.empty_like(tables.mean)
    for k in range(n_classes):
        first = nodes.class_starts[k]
        log_spacing = np.log((nodes.abilities[first + 1] - nodes.abilities[first]) / np.sqrt(2 * np.pi))
        for cell in range(n_cells):
            log_sd = max(tables.log_sd[k, cell], MIN_LOG_SD)
            inverse_sd[k, cell], share[k, cell], log_weight[k, cell] = exp(-log_sd), 1.0, log_spacing - log_sd
    for cell in range(n_cells if n_classes > 1 else 0):
        top, total = -np.inf, 0.0
        for k in range(n_classes):
            top = max(top, tables.membership[k, cell])
        for k in range(n_classes):
            total += exp(tables.membership[k, cell] - top)
        for k in range(n_classes):
            log_share = tables.membership[k, cell] - top - log(total)
            share[k, cell] = exp(log_share)
            log_weight[k, cell] += log_share
    return Priors(tables.mean, inverse_sd, share, log_weight)


@jit
def new_posterior(nodes: Nodes) -> Posterior:
    n_classes = len(nodes.window_size)
    weights, each = aligned_zeros(n_classes, nodes.window_size.max()), np.empty((6, n_classes))
    return Posterior(weights, each[0], each[1], each[2], each[3], each[4], each[5])


@inner(forceinline=True)
def _without_rows(ability: Any, score: float, mean: float, inverse_sd: float) -> Any:
    z = (ability - mean) * inverse_sd
    return score * ability - 0.5 * z * z


@inner(forceinline=True)
def weigh(
    table: np.ndarray,
    parts: np.ndarray,
    abilities: np.ndarray,
    start: int,
    size: int,
    mean: float,
    inverse_sd: float,
    score: float,
    weights: np.ndarray,
    row: int,
) -> Weighed:
    """Put the integrand over a window of nodes into ``weights[row]``.

    Its logarithm is the sum of the table's rows in `parts`, plus `score` times ability, plus the normal prior's.
    """
    out, stride = row * weights.shape[1], table.shape[1]
    peaks = repeated(-1e300)
    # Two sets of lanes at a time, so that one sum need not wait for the other. An odd last set is done twice.
    for pair in range(0, size, 2 * WIDTH):
        left, right = start + pair, start + min(pair + WIDTH, size - WIDTH)
        first = _without_rows(load(abilities, left), score, mean, inverse_sd)
        second = _without_rows(load(abilities, right), score, mean, inverse_sd)
        for part in range(u64(len(parts))):
            at = parts[part] * stride
            first, second = first + load(table, at + left), second + load(table, at + right)
        store(weights, out + left - start, first)
        store(weights, out + right - start, second)
        peaks = max(peaks, max(first, second))
    log_peak = max_of(peaks)
    mass = first_moment = second_moment = repeated(0.0)
    for q in range(0, size, WIDTH):
        below_peak = load(weights, out + q) - log_peak
        if all_below(below_peak, _NEGLIGIBLE):
            store(weights, out + q, repeated(_LEAST_WEIGHT))
            continue
        z, weight = (load(abilities, start + q) - mean) * inverse_sd, exp(below_peak)
        store(weights, out + q, weight)
        mass, first_moment, second_moment = mass + weight, first_moment + weight * z, second_moment + weight * z * z
    return Weighed(log_peak, sum_of(mass), sum_of(first_moment), sum_of(second_moment))


@inner(forceinline=True)
def tally(
    d_table: np.ndarray, parts: np.ndarray, start: int, size: int, scale: float, weights: np.ndarray, row: int
) -> None:
    """The pullback of `weigh` to the table: add ``scale * weights[row]`` to each row that it read."""
    source, stride = row * weights.shape[1], d_table.shape[1]
    n_paired = size - size % (2 * WIDTH)
    for q in range(0, n_paired, 2 * WIDTH):
        first, second = scale * load(weights, source + q), scale * load(weights, source + q + WIDTH)
        for part in range(u64(len(parts))):
            add_to(d_table, parts[part] * stride + start + q, first)
            add_to(d_table, parts[part] * stride + start + q + WIDTH, second)
    if n_paired < size:
        last = scale * load(weights, source + n_paired)
        for part in range(u64(len(parts))):
            add_to(d_table, parts[part] * stride + start + n_paired, last)


@inner(forceinline=True)
def integrate_unit(
    table: np.ndarray, parts: np.ndarray, score: float, cell: int, nodes: Nodes, priors: Priors, posterior: Posterior
) -> float:
    """A person's log-likelihood, with ability and class integrated out. Fills `posterior`."""
    n_classes, top = len(posterior.mass), -1e300
    for k in range(n_classes):
        start, size = nodes.window_start[k, cell], nodes.window_size[k]
        mean, inverse_sd = priors.mean[k, cell], priors.inverse_sd[k, cell]
        sums = weigh(table, parts, nodes.abilities, start, size, mean, inverse_sd, score, posterior.weights, k)
        inverse_mass = 1 / sums.mass
        posterior.mass[k], posterior.inverse_mass[k] = sums.mass, inverse_mass
        posterior.mean_z[k], posterior.mean_z2[k] = sums.z * inverse_mass, sums.z2 * inverse_mass
        posterior.log_peak[k] = sums.log_peak + priors.log_weight[k, cell]
        top = max(top, posterior.log_peak[k])
    if n_classes == 1:
        posterior.share[0] = 1.0
        return top + log(posterior.mass[0])
    total = 0.0
    for k in range(n_classes):
        posterior.share[k] = exp(posterior.log_peak[k] - top) * posterior.mass[k]
        total += posterior.share[k]
    for k in range(n_classes):
        posterior.share[k] /= total
    return top + log(total)
