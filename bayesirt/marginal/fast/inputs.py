"""From the predictors' linear values to the numbers that the tiles read, and gradients back again.

For each class the linear values are the item table and then the person table. The inputs are the rows' records and
then the person table again, on its natural scale.
"""

from typing import NamedTuple

import numpy as np

from bayesirt.compiling import fast, inner, view
from bayesirt.marginal.fast import machine
from bayesirt.marginal.fast.boundary import Ints
from bayesirt.marginal.fast.lanes import WIDTH
from bayesirt.marginal.fast.machine import Tapes
from bayesirt.marginal.fast.rows import Rows
from bayesirt.marginal.fast.tiles import NO_TERM, Forms

u64 = np.uint64
_ABSURD = 1e4  # a slope or an SD so large would overflow single precision


class RowTapes(NamedTuple):
    """One tape for each item cell. From its `result` on, `results` has the register of each ``[score, field]``."""

    tapes: Tapes
    results: Ints


class Layout(NamedTuple):
    """The person table has means, then spreads, then the rows of the population's Cholesky factors, then class shares.

    The linear values of a factor's row are its slants and last its log SD.
    """

    tapes: RowTapes
    rows: Rows  # after which each form has one whose probability is 1
    n_classes: int
    n_item_columns: int
    first_spread: int
    factor_rows: Ints  # where each starts, and where the last stops
    n_entries: int


@inner
def _fill_records(
    layout: Layout, n_fields: int, items: np.ndarray, records: np.ndarray, memory: tuple, d_items: np.ndarray
) -> None:
    """But if `d_items` is not empty, take `records` as the gradient by them, and add to that."""
    (tapes, results), rows, (values, d_values) = layout.tapes, layout.rows, memory
    for group in range(len(tapes.group_starts) - 1):
        cells = machine.group_at(tapes, group)
        tape = tapes.tapes[tapes.first_tape[cells[0]]]
        machine.forward(tapes.steps, tape.start, tape.stop, WIDTH, items, cells, 0, values)
        for lane, cell in enumerate(cells):
            for row in range(rows.cell_starts[cell], rows.cell_starts[cell + 1]):
                first_result = tape.result + rows.score[row] * n_fields
                for field in range(n_fields):
                    source, target = u64(results[u64(first_result + field)] + lane), u64(row * n_fields + field)
                    if len(d_items):
                        d_values[source] += records[target]
                    else:
                        records[target] = values[source]
        if len(d_items):
            machine.backward(tapes.steps, tape.start, tape.stop, WIDTH, d_items, cells, 0, values, d_values)


@view
def _items_in(linear: np.ndarray, layout: Layout) -> np.ndarray:
    return linear[: len(linear) - layout.n_entries]


@fast
def inputs_of(linear: np.ndarray, layout: Layout, forms: Forms) -> tuple[np.ndarray, bool]:
    """``[class, input]`` from ``[class, linear value]``, and whether they are sane."""
    n_records, n_entries = (len(layout.rows.score) + len(forms.forms)) * forms.n_fields, layout.n_entries
    inputs, memory = np.zeros((len(linear), n_records + n_entries)), machine.new_memory(layout.tapes.tapes)
    is_sane, first_share = True, layout.factor_rows[-1]
    for k in range(len(linear)):
        items, entries = _items_in(linear[k], layout).reshape((layout.n_item_columns, -1)), inputs[k, n_records:]
        given = linear[k, items.size :]
        _fill_records(layout, forms.n_fields, items, inputs[k], memory, items[:0])
        for form in range(len(forms.forms)):
            for term in range(forms.forms[form].n_terms):
                inputs[k, (len(layout.rows.score) + form) * forms.n_fields + forms.first_term + term] = NO_TERM
        for at in range(layout.first_spread):
            entries[at] = given[at]
        for at in range(layout.first_spread, layout.factor_rows[0]):
            entries[at] = np.exp(min(given[at], 50.0))
        for row in range(len(layout.factor_rows) - 1):
            start, last, length = layout.factor_rows[row], layout.factor_rows[row + 1] - 1, 1.0
            for at in range(start, last):
                length += given[at] ** 2
            entries[last] = np.exp(min(given[last], 50.0)) / np.sqrt(length)
            for at in range(start, last):
                entries[at] = given[at] * entries[last]
        for at in range(n_records + first_share):
            is_sane &= abs(inputs[k, at]) < _ABSURD
    for at in range(first_share - n_entries, 0):
        total = linear[0, at]
        for k in range(1, len(linear)):
            total = np.logaddexp(total, linear[k, at])
        for k in range(len(linear)):
            inputs[k, at] = linear[k, at] - total
    return inputs, is_sane


@fast
def pull_inputs(
    linear: np.ndarray, layout: Layout, forms: Forms, inputs: np.ndarray, d_inputs: np.ndarray
) -> np.ndarray:
    """The gradient by the linear values."""
    d_linear, memory, n_entries = np.zeros(linear.shape), machine.new_memory(layout.tapes.tapes), layout.n_entries
    for k in range(len(linear)):
        items = _items_in(linear[k], layout).reshape((layout.n_item_columns, -1))
        d_items = _items_in(d_linear[k], layout).reshape(items.shape)
        _fill_records(layout, forms.n_fields, items, d_inputs[k], memory, d_items)
        entries, d_entries, d_given = inputs[k, -n_entries:], d_inputs[k, -n_entries:], d_linear[k, -n_entries:]
        for at in range(layout.first_spread):
            d_given[at] = d_entries[at]
        for at in range(layout.first_spread, layout.factor_rows[0]):
            d_given[at] = d_entries[at] * entries[at]
        for row in range(len(layout.factor_rows) - 1):
            start, last, variance = layout.factor_rows[row], layout.factor_rows[row + 1] - 1, 1e-300
            for at in range(start, last + 1):
                d_given[last] += d_entries[at] * entries[at]
                variance += entries[at] ** 2
            for at in range(start, last):
                d_given[at] = entries[last] * (d_entries[at] - d_given[last] * entries[at] / variance)
    for at in range(layout.factor_rows[-1] - n_entries, 0):
        total = 0.0
        for k in range(len(linear)):
            total += d_inputs[k, at]
        for k in range(len(linear)):
            d_linear[k, at] = d_inputs[k, at] - total * np.exp(inputs[k, at])
    return d_linear
