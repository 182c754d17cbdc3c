"""The likelihood where persons are sampled, so that each response has an ability."""

from typing import Any, NamedTuple

import numpy as np

from bayesirt.compiling import fast
from bayesirt.marginal.fast import machine
from bayesirt.marginal.fast.boundary import DONE, Ints, Kernel, arguments, unpack
from bayesirt.marginal.fast.lanes import WIDTH, exp, load, repeated, store, sum_of
from bayesirt.marginal.fast.machine import ABILITY, BATCH, FIRST_CATEGORY, Tapes
from bayesirt.marginal.fast.rows import Rows
from bayesirt.marginal.fast.shortcuts import MAX_LOGIT, RAW_SCORE, Scores, sum_runs
from bayesirt.marginal.fast.tables import EASINESS, Likelihood, Point, TableMap, fill, pull_back, tables_of

u32, u64 = np.uint32, np.uint64


class Responses(NamedTuple):
    """The responses, sorted by row."""

    rows: Rows
    row_starts: Ints
    source: Ints  # where each finds its ability


class AtPoints(NamedTuple):
    """The kernel's constants. A response's source is its person cell."""

    layout: TableMap
    tapes: Tapes
    responses: Responses
    scores: Scores


@fast
def sum_responses(
    tapes: Tapes,
    responses: Responses,
    items: np.ndarray,
    ability: np.ndarray,
    d_items: np.ndarray,
    d_ability: np.ndarray,
) -> float:
    """The log-likelihood under one class's items. Adds to the two gradients."""
    steps, rows, source, total = tapes.steps, responses.rows, responses.source, repeated(0.0)
    values, d_values = machine.new_memory(tapes)
    for at, cell in enumerate(tapes.cells):
        alone = tapes.cells[at : at + 1]  # since each row has a tape and abilities of its own
        for row in range(rows.cell_starts[cell], rows.cell_starts[cell + 1]):
            tape = tapes.tapes[tapes.first_tape[cell] + FIRST_CATEGORY + rows.score[row]]
            result, stop = tape.result, responses.row_starts[row + 1]
            machine.forward(steps, tape.start, tape.per_ability, WIDTH, items, alone, 0, values)
            for start in range(responses.row_starts[row], stop, BATCH):
                count = min(BATCH, stop - start)
                n = -(-count // WIDTH) * WIDTH
                # The lanes beyond the last response compute something harmless, with a weight of 0.
                store(values, ABILITY + n - WIDTH, repeated(0.0))
                for q in range(u64(count)):
                    values[u64(ABILITY) + q], d_values[u64(result) + q] = ability[u32(source[u64(start) + q])], 1.0
                machine.forward(steps, tape.per_ability, tape.stop, n, items, alone, 0, values)
                for q in range(0, n, WIDTH):
                    total = total + load(values, result + q) * load(d_values, result + q)
                    store(d_values, ABILITY + q, repeated(0.0))
                machine.backward(steps, tape.per_ability, tape.stop, n, d_items, alone, 0, values, d_values)
                for q in range(u64(count)):
                    d_ability[u32(source[u64(start) + q])] += d_values[u64(ABILITY) + q]
            machine.backward(steps, tape.start, tape.per_ability, WIDTH, d_items, alone, 0, values, d_values)
    return sum_of(total)


def _log_likelihood(call: Any) -> int:
    point, found = arguments(call, Point, Likelihood)
    data = unpack(point.constants, AtPoints)
    flat, is_sane = fill(point.vector, data.layout)
    if not is_sane:
        found.value[0] = -np.inf
        return DONE
    d_flat = np.zeros(len(flat))
    tables, d_tables = tables_of(flat, data.layout, False), tables_of(d_flat, data.layout, False)
    items, d_items, d_ability = tables.items[0], d_tables.items[0], d_tables.mean[0]

    spread, ability, largest = np.empty(len(d_ability)), np.empty(len(d_ability)), 0.0
    for cell in range(len(ability)):
        spread[cell] = exp(tables.log_sd[0, cell])
        ability[cell] = tables.mean[0, cell] + spread[cell] * tables.residual[0, cell]
    for logits in (ability, items[EASINESS]):
        for logit in logits:
            largest = max(largest, abs(logit))
    if data.scores.kind == RAW_SCORE and largest < MAX_LOGIT:
        found.value[0] = sum_runs(data.scores, items[EASINESS], ability, d_items[EASINESS], d_ability)
    else:
        found.value[0] = sum_responses(data.tapes, data.responses, items, ability, d_items, d_ability)
    for cell in range(len(ability)):
        d_tables.residual[0, cell] = d_ability[cell] * spread[cell]
        d_tables.log_sd[0, cell] = d_tables.residual[0, cell] * tables.residual[0, cell]
    pull_back(d_flat, data.layout.linear, found.gradient)
    return DONE


LOG_LIKELIHOOD = Kernel(_log_likelihood, Point, Likelihood)
