"""The table of rows: the log-probability of each score on each item cell at every node, and its pullback."""

from typing import Any, NamedTuple

import numpy as np

from bayesirt.compiling import fast, inner
from bayesirt.marginal.fast import machine
from bayesirt.marginal.fast.boundary import Ints
from bayesirt.marginal.fast.lanes import WIDTH, add_to, aligned_empty, copy, load, repeated, store, width_in
from bayesirt.marginal.fast.machine import ABILITY, ALL_CATEGORIES, BATCH, FIRST_CATEGORY, SHARPNESS, Tapes
from bayesirt.marginal.fast.nodes import Nodes
from bayesirt.marginal.fast.sums import Sums

_LANES_AT_ONCE = 64  # of several cells, which keeps the registers near the fastest cache


class Rows(NamedTuple):
    """A row is one score on one item cell. Only those that somebody has are listed, cell by cell."""

    cell_starts: Ints
    score: Ints


@fast
def sharpness(tapes: Tapes, items: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`Family.sharpness` of each item cell, for one class's items."""
    found = np.empty(items.shape[1])
    for group in range(len(tapes.group_starts) - 1):
        cells = machine.group_at(tapes, group)
        tape = tapes.tapes[tapes.first_tape[cells[0]] + SHARPNESS]
        machine.forward(tapes.steps, tape.start, tape.stop, WIDTH, items, cells, 0, values)
        for lane, cell in enumerate(cells):
            found[cell] = values[tape.result + lane]
    return found


@inner(forceinline=True)
def _move_run(table: np.ndarray, in_table: int, registers: np.ndarray, at: int, n: int, is_pullback: bool) -> None:
    """Copy some nodes of one row from the registers to the table, or add their gradient the other way."""
    for q in range(0, n, WIDTH):
        if is_pullback:
            add_to(registers, at + q, load(table, in_table + q))
        else:
            store(table, in_table + q, load(registers, at + q))


@inner
def tabulate(
    tapes: Tapes,
    rows: Rows,
    items: np.ndarray,
    nodes: Nodes,
    table: np.ndarray,
    values: np.ndarray,
    d_values: np.ndarray,
    d_items: np.ndarray,
) -> None:
    """Fill the rows of `table`. But if `d_items` is not empty, take `table` as the gradient by them, and add to that.

    The pullback runs each tape forwards again, which costs less than keeping every cell's registers.
    """
    steps, stride, is_pullback = tapes.steps, table.shape[1], len(d_items) > 0
    results = d_values if is_pullback else values
    for k in range(len(items)):
        columns, d_columns = items[k], d_items[k] if is_pullback else items[k]
        first_node, stop_node = nodes.class_starts[k], nodes.class_starts[k + 1]
        at_once = max(_LANES_AT_ONCE // (stop_node - first_node), 1)
        for group in range(len(tapes.group_starts) - 1):
            whole = machine.group_at(tapes, group)
            first_tape = tapes.first_tape[whole[0]]
            tape = tapes.tapes[first_tape + ALL_CATEGORIES]
            machine.forward(steps, tape.start, tape.per_ability, WIDTH, columns, whole, 0, values)
            for first in range(0, len(whole), at_once):
                cells = whole[first : first + at_once]
                for start in range(first_node, stop_node, BATCH):
                    run = min(BATCH, stop_node - start)
                    n = run * len(cells)
                    for at in range(ABILITY, ABILITY + n, run):
                        for q in range(0, run, WIDTH):
                            store(values, at + q, load(nodes.abilities, start + q))
                            store(d_values, at + q, repeated(0.0))
                    machine.forward(steps, tape.per_ability, tape.stop, n, columns, cells, first, values)
                    for j, cell in enumerate(cells):
                        for row in range(rows.cell_starts[cell], rows.cell_starts[cell + 1]):
                            result = tapes.tapes[first_tape + FIRST_CATEGORY + rows.score[row]].result + j * run
                            _move_run(table, row * stride + start, results, result, run, is_pullback)
                    if is_pullback:
                        machine.backward(
                            steps, tape.per_ability, tape.stop, n, d_columns, cells, first, values, d_values
                        )
            if is_pullback:
                machine.backward(steps, tape.start, tape.per_ability, WIDTH, d_columns, whole, 0, values, d_values)


@fast
def with_partial_sums(sums: Sums, rows: np.ndarray, dtype: Any) -> np.ndarray:
    """The table in some precision, with the sums that patterns share as further rows."""
    n_rows, n = rows.shape
    table = aligned_empty(n_rows + len(sums.left), n, dtype)
    copy(rows, table, rows.size)
    for j in range(len(sums.left)):
        both, left, right = (n_rows + j) * n, sums.left[j] * n, sums.right[j] * n
        for q in range(0, n, width_in(table)):
            store(table, both + q, load(table, left + q) + load(table, right + q))
    return table


@inner
def pull_partial_sums(sums: Sums, d_table: np.ndarray, d_rows: np.ndarray) -> None:
    """The pullback of `with_partial_sums`, which overwrites `d_rows`."""
    n_rows, n = d_rows.shape
    for j in range(len(sums.left) - 1, -1, -1):
        both, left, right = (n_rows + j) * n, sums.left[j] * n, sums.right[j] * n
        for q in range(0, n, width_in(d_table)):
            add_to(d_table, left + q, load(d_table, both + q))
            add_to(d_table, right + q, load(d_table, both + q))
    copy(d_table, d_rows, d_rows.size)
