"""The person integral on the grid: each unit's likelihood, and the weight of each node in its posterior.

The sampler's likelihood and all that is said of persons after a fit come from `integrate_units`. It works in the
precision of the table that it is given.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from bayesirt.compiling import inner, jit, view
from bayesirt.marginal.fast import singles
from bayesirt.marginal.fast.boundary import Floats, Ints
from bayesirt.marginal.fast.lanes import (
    SINGLES,
    WIDTH,
    add_to,
    aligned_empty,
    aligned_zeros,
    all_below,
    exp,
    load,
    log,
    max_of,
    repeated,
    repeated_as,
    store,
    sum_of,
    width_in,
)
from bayesirt.marginal.fast.nodes import Nodes
from bayesirt.marginal.fast.sums import Sums

u64 = np.uint64  # an unsigned index needs no check for wrapping round, which would stop vectorisation
# Each step is taken for so many units before the next, since within one unit each step must wait for the last.
BATCH = 32
# A log weight that is within the error of `exp` at the peak, in double and in single precision.
_NEGLIGIBLE, _NEGLIGIBLE_SINGLE = -32.0, -20.0
_LEAST_WEIGHT = 1e-30  # which such nodes get. It is not 0, since quantiles divide by weights.


class Units(NamedTuple):
    """A unit is a set of persons with one likelihood and one person cell. They are sorted by pattern."""

    pattern: Ints  # the sum of rows that is their log-likelihood
    cell: Ints
    size: Floats
    pattern_starts: Ints


class Posteriors(NamedTuple):
    """Some integrals, each in a slot. A batch of units has the slots ``class * BATCH + place in the batch``."""

    weights: np.ndarray  # [slot, node of the window], which peak at 1
    live_start: np.ndarray  # of the nodes whose weights are not negligible
    live_stop: np.ndarray
    log_peak: np.ndarray
    mass: np.ndarray  # the sum of the weights
    part: np.ndarray  # what a weight of 1 is of the unit's whole posterior
    log_likelihood: np.ndarray  # of each unit


class Integrand(NamedTuple):
    """A person's is the sum of some rows of `table`, of their row of `priors`, and of their score times ability."""

    table: np.ndarray
    priors: np.ndarray
    abilities: np.ndarray  # in the same precision; empty without a sufficient score


@jit
def new_posteriors(n_slots: int, n_nodes: int, dtype: Any) -> Posteriors:
    live, each = np.empty((2, n_slots), np.int64), aligned_zeros(4, n_slots, np.float64)
    each[1].fill(1.0)  # so that the slots beyond a batch's last unit stay finite
    return Posteriors(aligned_empty(n_slots, n_nodes, dtype), live[0], live[1], each[0], each[1], each[2], each[3])


def _weight(below_peak: Any) -> Any:
    """`exp` of lanes of either precision."""


@overload(_weight, jit_options={"forceinline": True})
def _in_its_precision(below_peak):  # type: ignore[no-untyped-def]  # Numba compares this signature with the lambda's
    if below_peak == SINGLES:
        return lambda below_peak: singles.exp_minus(0.0 - below_peak)
    return lambda below_peak: exp(below_peak)


@inner(forceinline=True)
def add_rows(
    given: Integrand, parts: np.ndarray, prior: int, score: float, start: int, size: int, found: Posteriors, slot: int
) -> None:
    """Put the log of the integrand over a window into a slot's weights, and find its peak."""
    table, weights, width = given.table, found.weights, width_in(given.table)
    peaks, out, prior_at = repeated_as(table, -1e30), slot * weights.shape[1], prior * weights.shape[1]
    left = 0
    # Two sets of lanes at a time, so that one sum need not wait for the other. An odd last set is done twice.
    while left < size:
        right = min(left + width, size - width)
        first, second = load(given.priors, prior_at + left), load(given.priors, prior_at + right)
        if len(given.abilities):
            first = first + score * load(given.abilities, start + left)
            second = second + score * load(given.abilities, start + right)
        for part in range(u64(len(parts))):
            at = parts[part] * table.shape[1] + start
            first, second = first + load(table, at + left), second + load(table, at + right)
        store(weights, out + left, first)
        store(weights, out + right, second)
        peaks, left = max(peaks, max(first, second)), left + 2 * width
    found.log_peak[u64(slot)] = max_of(peaks)


@inner(forceinline=True)
def weigh(size: int, found: Posteriors, slot: int) -> None:
    """Turn what `add_rows` left into weights, and add those up."""
    weights, out, width = found.weights, slot * found.weights.shape[1], width_in(found.weights)
    mass, log_peak, start, stop = repeated_as(weights, 0.0), found.log_peak[u64(slot)], 0, size
    if size > 2 * width:  # else looking costs more than it saves
        negligible = log_peak + (_NEGLIGIBLE if width == WIDTH else _NEGLIGIBLE_SINGLE)
        while start + width < stop and all_below(load(weights, out + start), negligible):
            store(weights, out + start, _LEAST_WEIGHT)
            start += width
        while start + width < stop and all_below(load(weights, out + stop - width), negligible):
            stop -= width
            store(weights, out + stop, _LEAST_WEIGHT)
    for q in range(out + start, out + stop, width):
        weight = _weight(load(weights, q) - log_peak)
        store(weights, q, weight)
        mass = mass + weight
    found.live_start[u64(slot)], found.live_stop[u64(slot)], found.mass[u64(slot)] = start, stop, sum_of(mass)


@inner(forceinline=True)
def tally(
    d_given: Integrand, parts: np.ndarray, prior: int, start: int, scale: float, found: Posteriors, slot: int
) -> None:
    """The pullback of `add_rows`: add `scale` times a slot's weights to each row that it read."""
    d_table, weights, width = d_given.table, found.weights, width_in(found.weights)
    source, prior_at = slot * weights.shape[1], prior * weights.shape[1]
    q, stop = found.live_start[u64(slot)], found.live_stop[u64(slot)]
    while q + width < stop:
        first, second = scale * load(weights, source + q), scale * load(weights, source + q + width)
        add_to(d_given.priors, prior_at + q, first)
        add_to(d_given.priors, prior_at + q + width, second)
        for part in range(u64(len(parts))):
            at = parts[part] * d_table.shape[1] + start + q
            add_to(d_table, at, first)
            add_to(d_table, at + width, second)
        q += 2 * width
    if q < stop:
        last = scale * load(weights, source + q)
        add_to(d_given.priors, prior_at + q, last)
        for part in range(u64(len(parts))):
            add_to(d_table, parts[part] * d_table.shape[1] + start + q, last)


@inner(forceinline=True)
def sum_with_ability(given: Integrand, start: int, found: Posteriors, slot: int) -> float:
    """The sum of a slot's weights times ability."""
    total, source = repeated_as(found.weights, 0.0), slot * found.weights.shape[1]
    for q in range(found.live_start[u64(slot)], found.live_stop[u64(slot)], width_in(found.weights)):
        total = total + load(found.weights, source + q) * load(given.abilities, start + q)
    return sum_of(total)


@view
def parts_of(patterns: Sums, pattern: int) -> np.ndarray:
    return patterns.parts[u64(patterns.starts[u64(pattern)]) : u64(patterns.starts[u64(pattern + 1)])]


@inner
def integrate_units(
    batch: np.ndarray,
    units: Units,
    patterns: Sums,
    given: Integrand,
    scores: np.ndarray,
    nodes: Nodes,
    found: Posteriors,
) -> None:
    """Integrate out the ability and the class of the units in `batch`."""
    n_classes, n_cells = nodes.window_start.shape
    for k in range(n_classes):
        starts, size = nodes.window_start[k], nodes.window_size[k]
        for place in range(len(batch)):
            unit, slot = batch[u64(place)], k * BATCH + place
            parts, cell = parts_of(patterns, units.pattern[unit]), units.cell[unit]
            add_rows(given, parts, k * n_cells + cell, scores[unit], starts[u64(cell)], size, found, slot)
        for slot in range(k * BATCH, k * BATCH + len(batch)):
            weigh(size, found, slot)
    for place in range(0, len(batch), WIDTH):
        top, total = repeated(-1e300), repeated(0.0)
        for slot in range(place, n_classes * BATCH, BATCH):
            top = max(top, load(found.log_peak, slot))
        for slot in range(place, n_classes * BATCH, BATCH):
            store(found.part, slot, exp(load(found.log_peak, slot) - top))
            total = total + load(found.part, slot) * load(found.mass, slot)
        for slot in range(place, n_classes * BATCH, BATCH):
            store(found.part, slot, load(found.part, slot) / total)
        store(found.log_likelihood, place, top + log(total))
