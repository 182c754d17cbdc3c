"""The likelihood with ability and class integrated out, on a grid of nodes that all persons share."""

from typing import Any, NamedTuple

import numpy as np

from bayesirt.compiling import fast, inner, jit
from bayesirt.marginal.fast import machine, shortcuts
from bayesirt.marginal.fast.boundary import DONE, Kernel, arguments, unpack
from bayesirt.marginal.fast.interpolated import sum_patterns
from bayesirt.marginal.fast.lanes import aligned_empty, aligned_zeros
from bayesirt.marginal.fast.machine import Tapes
from bayesirt.marginal.fast.nodes import MIN_LOG_SD, Grid, Nodes, lay_nodes
from bayesirt.marginal.fast.rows import Rows, add_partial_sums, pull_partial_sums, sharpness, tabulate
from bayesirt.marginal.fast.shortcuts import NO_SCORE, Scores
from bayesirt.marginal.fast.sums import Sums, add_up
from bayesirt.marginal.fast.tables import Likelihood, Point, TableMap, Tables, fill, pull_back, tables_of
from bayesirt.marginal.fast.weights import Posterior, Priors, Units, integrate_unit, new_posterior, priors_of, tally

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
    table: np.ndarray  # [row or partial sum, node]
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
def tabulated(data: OnGrid, tables: Tables, values: np.ndarray, d_values: np.ndarray) -> Tabulated:
    """Lay the nodes, and tabulate the items on them. `values` and `d_values` are the machine's memory."""
    has_score, slopes = data.scores.kind != NO_SCORE, shortcuts.slopes_of(tables.items[0])
    curvature, n_rows = np.empty(len(tables.items)), len(data.rows.score) + len(data.patterns.left)
    for k in range(len(curvature)):
        of_cell = slopes * slopes / 4 if has_score else sharpness(data.tapes, tables.items[k], values)
        curvature[k] = _curvature(data.rows, data.patterns, of_cell)
    nodes = lay_nodes(data.grid, tables.mean, tables.log_sd, curvature, n_rows)
    table, chances = aligned_empty(n_rows, len(nodes.abilities)), np.empty((0, 0))
    if has_score:
        chances = shortcuts.tabulate_wrong(tables.items[0], slopes, nodes.abilities, table)
    elif len(nodes.abilities):
        tabulate(data.tapes, data.rows, tables.items, nodes, table, values, d_values, tables.items[:0])
    add_partial_sums(data.patterns, table)
    return Tabulated(nodes, table, shortcuts.scores_of(data.scores, slopes), slopes, chances)


@inner
def _sum_units(
    patterns: Sums,
    units: Units,
    is_done: np.ndarray,
    tables: Tables,
    items: Tabulated,
    priors: Priors,
    posterior: Posterior,
    d_tables: Tables,
    d_table: np.ndarray,
    d_scores: np.ndarray,
) -> float:
    """The log-likelihood of the patterns that are not done yet. Adds to the three gradients."""
    nodes, value = items.nodes, 0.0
    for unit in range(u64(len(units.size))):
        pattern, cell = u64(units.pattern[unit]), u64(units.cell[unit])
        if is_done[pattern]:
            continue
        parts = patterns.parts[u64(patterns.starts[pattern]) : u64(patterns.starts[pattern + u64(1)])]
        value += units.size[unit] * integrate_unit(
            items.table, parts, items.scores[unit], cell, nodes, priors, posterior
        )
        for k in range(len(posterior.share)):
            # Fisher's identity: the gradient is the posterior mean of what it would be if ability and class were known.
            members, inverse_sd = units.size[unit] * posterior.share[k], priors.inverse_sd[k, cell]
            d_tables.mean[k, cell] += members * posterior.mean_z[k] * inverse_sd
            d_tables.log_sd[k, cell] += members * (posterior.mean_z2[k] - 1)
            d_tables.membership[k, cell] += members - units.size[unit] * priors.share[k, cell]
            if len(items.chances):  # there is a sufficient score
                d_scores[unit] += members * (priors.mean[k, cell] + posterior.mean_z[k] / inverse_sd)
            start, size = nodes.window_start[k, cell], nodes.window_size[k]
            tally(d_table, parts, start, size, members * posterior.inverse_mass[k], posterior.weights, k)
    for k in range(len(posterior.share)):
        for at in range(tables.log_sd.shape[1]):
            if tables.log_sd[k, at] < MIN_LOG_SD:
                d_tables.log_sd[k, at] = 0.0
    return value


def _log_likelihood(call: Any) -> int:
    point, found = arguments(call, Point, Likelihood)
    data = unpack(point.constants, OnGrid)
    found.value[0] = -np.inf
    flat, is_sane = fill(point.vector, data.layout)
    if not is_sane:
        return DONE
    tables, (values, d_values) = tables_of(flat, data.layout, True), machine.new_memory(data.tapes)
    items = tabulated(data, tables, values, d_values)
    nodes, table = items.nodes, items.table
    if not len(nodes.abilities):
        return DONE

    d_flat, d_scores = np.zeros(len(flat)), np.zeros(len(data.units.size))
    d_tables, d_table = tables_of(d_flat, data.layout, True), aligned_zeros(table.shape[0], table.shape[1])
    value, is_done = 0.0, np.zeros(len(data.units.pattern_starts) - 1, np.bool_)
    if data.may_interpolate:
        value += sum_patterns(
            data.patterns,
            data.units,
            data.grid.fineness,
            tables,
            nodes,
            table,
            items.scores,
            d_tables,
            d_table,
            d_scores,
            is_done,
        )
    if not is_done.all():
        priors, posterior = priors_of(tables, nodes), new_posterior(nodes)
        value += _sum_units(
            data.patterns, data.units, is_done, tables, items, priors, posterior, d_tables, d_table, d_scores
        )

    pull_partial_sums(data.patterns, d_table)
    if data.scores.kind == NO_SCORE:
        tabulate(data.tapes, data.rows, tables.items, nodes, d_table, values, d_values, d_tables.items)
    else:
        value += shortcuts.finish_logistic(
            data.scores,
            tables.items[0],
            items.slopes,
            nodes.abilities,
            items.chances,
            d_table,
            d_scores,
            d_tables.items[0],
        )
    pull_back(d_flat, data.layout.linear, found.gradient)
    found.value[0] = value
    return DONE


LOG_LIKELIHOOD = Kernel(_log_likelihood, Point, Likelihood)
