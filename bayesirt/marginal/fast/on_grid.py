"""The likelihood with ability and class integrated out, on a grid of nodes that all persons share."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from bayesirt.compiling import fast, inner, jit
from bayesirt.marginal.fast import machine, shortcuts
from bayesirt.marginal.fast.boundary import DONE, Kernel, arguments, unpack
from bayesirt.marginal.fast.interpolated import sum_patterns
from bayesirt.marginal.fast.lanes import SINGLE_WIDTH, WIDTH, aligned_empty, aligned_zeros, copy
from bayesirt.marginal.fast.machine import Tapes
from bayesirt.marginal.fast.nodes import Grid, Nodes, lay_nodes
from bayesirt.marginal.fast.priors import priors_of, pull_priors
from bayesirt.marginal.fast.rows import Rows, pull_partial_sums, sharpness, tabulate, with_partial_sums
from bayesirt.marginal.fast.shortcuts import Scores
from bayesirt.marginal.fast.sums import Sums, add_up
from bayesirt.marginal.fast.tables import Likelihood, Point, TableMap, Tables, fill, pull_back, tables_of
from bayesirt.marginal.fast.weights import (
    BATCH,
    Integrand,
    Posteriors,
    Units,
    integrate_units,
    new_posteriors,
    parts_of,
    sum_with_ability,
    tally,
)

u64 = np.uint64


class OnGrid(NamedTuple):
    """The kernel's constants."""

    layout: TableMap
    tapes: Tapes
    rows: Rows
    patterns: Sums  # each distinct set of rows that some person has
    units: Units
    scores: Scores
    grid: Grid
    may_interpolate: int


class Tabulated(NamedTuple):
    """The items at the nodes. The last two are there for the shortcut."""

    nodes: Nodes
    rows: np.ndarray  # [row, node]
    scores: np.ndarray  # of each unit
    slopes: np.ndarray
    chances: np.ndarray


@fast
def _curvature(rows: Rows, patterns: Sums, of_cell: np.ndarray) -> float:
    """A bound on how sharply any person's log-likelihood bends, with room for the logistic's poles."""
    of_row, sharpest, longest = np.empty(len(rows.score)), 0.0, 0.0
    for cell in range(len(of_cell)):
        sharpest = max(sharpest, of_cell[cell])
        for row in range(rows.cell_starts[cell], rows.cell_starts[cell + 1]):
            of_row[row] = of_cell[cell]
    for total in add_up(patterns, of_row):
        longest = max(longest, total)
    return longest + 3 * sharpest


@jit
def tabulated(data: OnGrid, tables: Tables, memory: tuple[np.ndarray, np.ndarray] | None, width: int) -> Tabulated:
    """Lay the nodes, and tabulate the items on them. `memory` is the machine's, or None with a sufficient score.

    Numba drops the branches for the other case, and so compiles only what a model needs.
    """
    slopes, curvature = shortcuts.slopes_of(tables.items[0]), np.zeros(len(tables.items))
    for k in range(0 if data.grid.size else len(curvature)):
        of_cell = shortcuts.sharpness(slopes) if memory is None else sharpness(data.tapes, tables.items[k], memory[0])
        curvature[k] = _curvature(data.rows, data.patterns, of_cell)
    n_rows = len(data.rows.score)
    nodes = lay_nodes(data.grid, tables.mean, tables.log_sd, curvature, n_rows + len(data.patterns.left), width)
    rows, chances = aligned_empty(n_rows, len(nodes.abilities), np.float64), np.empty((0, 0))
    if memory is None:
        chances = shortcuts.tabulate_wrong(tables.items[0], slopes, nodes.abilities, rows)
    elif len(nodes.abilities):
        tabulate(data.tapes, data.rows, tables.items, nodes, rows, memory[0], memory[1], tables.items[:0])
    return Tabulated(nodes, rows, shortcuts.scores_of(data.scores, slopes), slopes, chances)


@jit
def integrand_of(table: np.ndarray, tables: Tables, items: Tabulated, dtype: Any) -> Integrand:
    abilities = np.empty(len(items.nodes.abilities) if len(items.chances) else 0, dtype)
    copy(items.nodes.abilities, abilities, len(abilities))
    return Integrand(table, priors_of(tables, items.nodes, dtype), abilities)


@inner
def _pull_units(
    batch: np.ndarray,
    units: Units,
    patterns: Sums,
    nodes: Nodes,
    found: Posteriors,
    d_given: Integrand,
    d_scores: np.ndarray,
) -> float:
    """The log-likelihood of a batch that has been integrated. Adds to the gradients.

    By Fisher's identity, that by the integrand's log at a node is the posterior's weight there.
    """
    value, (n_classes, n_cells) = 0.0, nodes.window_start.shape
    for place in range(len(batch)):
        value += units.size[batch[u64(place)]] * found.log_likelihood[u64(place)]
    for k in range(n_classes):
        starts = nodes.window_start[k]
        for place in range(len(batch)):
            unit, slot = batch[u64(place)], k * BATCH + place
            cell, scale = units.cell[unit], units.size[unit] * found.part[u64(slot)]
            parts, start = parts_of(patterns, units.pattern[unit]), starts[u64(cell)]
            tally(d_given, parts, k * n_cells + cell, start, scale, found, slot)
            if len(d_given.abilities):
                d_scores[unit] += scale * sum_with_ability(d_given, start, found, slot)
    return value


@jit
def _units_left(units: Units, is_done: np.ndarray) -> np.ndarray:
    left, count = np.empty(len(units.size), np.uint32), 0
    for unit in range(len(left)):
        left[u64(count)] = unit
        count += not is_done[u64(units.pattern[u64(unit)])]
    return left[:count]


def _kernel(has_score: bool, is_single: bool) -> Kernel:
    """Numba takes the two arguments as constants, so each kernel holds only its own branches."""
    dtype, width = (np.float32, SINGLE_WIDTH) if is_single else (np.float64, WIDTH)
    can_interpolate = has_score and not is_single

    def log_likelihood(call: Any) -> int:
        point, found = arguments(call, Point, Likelihood)
        data = unpack(point.constants, OnGrid)
        found.value[0] = -np.inf
        flat, is_sane = fill(point.vector, data.layout)
        if not is_sane:
            return DONE
        tables, units, patterns = tables_of(flat, data.layout, True), data.units, data.patterns
        memory = None if has_score else machine.new_memory(data.tapes)
        items = tabulated(data, tables, memory, width)
        nodes, rows, scores, slopes, chances = items
        if not len(nodes.abilities):
            return DONE

        d_flat, d_scores = np.zeros(len(flat)), np.zeros(len(scores))
        table, d_tables = with_partial_sums(patterns, rows, dtype), tables_of(d_flat, data.layout, True)
        d_table = aligned_zeros(len(table), table.shape[1], dtype)
        value, is_done = 0.0, np.zeros(len(units.pattern_starts) - 1, np.bool_)
        if can_interpolate:  # noqa: SIM102  # it must stand alone to be dropped
            if data.may_interpolate:
                value += sum_patterns(
                    patterns, units, data.grid, tables, nodes, table, scores, d_tables, d_table, d_scores, is_done
                )
        left = _units_left(units, is_done)
        if len(left):
            given = integrand_of(table, tables, items, dtype)
            d_given = Integrand(d_table, aligned_zeros(len(given.priors), nodes.widest, dtype), given.abilities)
            posteriors = new_posteriors(len(nodes.window_size) * BATCH, nodes.widest, dtype)
            for start in range(0, len(left), BATCH):
                batch = left[start : start + BATCH]
                integrate_units(batch, units, patterns, given, scores, nodes, posteriors)
                value += _pull_units(batch, units, patterns, nodes, posteriors, d_given, d_scores)
            pull_priors(tables, nodes, d_given.priors, d_tables)

        d_rows = rows  # which are not needed any more
        pull_partial_sums(patterns, d_table, d_rows)
        if has_score:
            value += shortcuts.finish_logistic(
                data.scores, tables.items[0], slopes, nodes.abilities, chances, d_rows, d_scores, d_tables.items[0]
            )
        else:
            tabulate(data.tapes, data.rows, tables.items, nodes, d_rows, memory[0], memory[1], d_tables.items)  # type: ignore[index]
        pull_back(d_flat, data.layout.linear, found.gradient)
        found.value[0] = value
        return DONE

    name = f"{'by_score' if has_score else 'by_pattern'}_in_{'single' if is_single else 'double'}"
    log_likelihood.__name__ = log_likelihood.__qualname__ = name
    return Kernel(log_likelihood, Point, Likelihood)


# By whether there is a sufficient score, and whether the sum over persons is in single precision.
LOG_LIKELIHOODS = {key: _kernel(*key) for key in product((False, True), repeat=2)}
