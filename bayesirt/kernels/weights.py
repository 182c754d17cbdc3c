"""The weight of each node in one person's posterior."""

import numpy as np

from bayesirt.compiling import fast, jit
from bayesirt.kernels import slots
from bayesirt.kernels.grid import MIN_LOG_SD
from bayesirt.lanes import WIDTH, load, max_of, repeated, store, sum_of
from bayesirt.numerics import exp

u64 = np.uint64


@jit
def cell_priors(persons: np.ndarray, nodes: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """For each class and cell: 1 / SD, the class's probability, and the log weight of a node at the mean."""
    n_classes, _, n_cells = persons.shape
    out = np.empty((n_classes, 3, n_cells))
    for cell in range(n_cells):
        top, log_total = -np.inf, 0.0
        for k in range(n_classes):
            top = max(top, persons[k, slots.MEMBERSHIP, cell])
        if n_classes > 1:
            for k in range(n_classes):
                log_total += exp(persons[k, slots.MEMBERSHIP, cell] - top)
            log_total = np.log(log_total)
        for k in range(n_classes):
            log_sd = max(persons[k, slots.LOG_SD, cell], MIN_LOG_SD)
            log_share = persons[k, slots.MEMBERSHIP, cell] - top - log_total
            out[k, 0, cell], out[k, 1, cell], out[k, 2, cell] = (
                exp(-log_sd),
                exp(log_share),
                log_share - log_sd,
            )
    for k in range(n_classes):
        log_step = np.log((nodes[edges[k] + 1] - nodes[edges[k]]) / np.sqrt(2 * np.pi))
        for cell in range(n_cells):
            out[k, 2, cell] += log_step
    return out


@fast(forceinline=True)
def weigh(
    table: np.ndarray,
    parts: np.ndarray,
    start: int,
    stop: int,
    nodes: np.ndarray,
    first: int,
    width: int,
    mean: float,
    precision: float,
    total: float,
    weights: np.ndarray,
    k: int,
) -> tuple[float, float, float, float]:
    """One unit's posterior over its window, into ``weights[k]``, scaled so that its peak is 1.

    Returns the log of that scale, and the weights' sums times 1, z and z squared, for
    ``z = (node - mean) * precision``.
    """
    row, stride = k * weights.shape[1], table.shape[1]
    tops = repeated(-1e300)
    for q in range(0, width, WIDTH):
        at = load(nodes, first + q)
        z = (at - mean) * precision
        logs = total * at - 0.5 * z * z
        for entry in range(u64(start), u64(stop)):
            logs = logs + load(table, parts[entry] * stride + first + q)
        store(weights, row + q, logs)
        tops = max(tops, logs)
    top = max_of(tops)
    mass = first_moment = second_moment = repeated(0.0)
    for q in range(0, width, WIDTH):
        z = (load(nodes, first + q) - mean) * precision
        weight = exp(load(weights, row + q) - top)
        store(weights, row + q, weight)
        mass, first_moment, second_moment = mass + weight, first_moment + weight * z, second_moment + weight * z * z
    return top, sum_of(mass), sum_of(first_moment), sum_of(second_moment)


@fast(forceinline=True)
def tally(
    expected: np.ndarray,
    parts: np.ndarray,
    start: int,
    stop: int,
    first: int,
    width: int,
    scale: float,
    weights: np.ndarray,
    k: int,
) -> None:
    """Add ``scale * weights[k]`` to each row of the table that `weigh` read."""
    row, stride = k * weights.shape[1], expected.shape[1]
    for entry in range(u64(start), u64(stop)):
        base = parts[entry] * stride + first
        for q in range(0, width, WIDTH):
            store(expected, base + q, load(expected, base + q) + scale * load(weights, row + q))
