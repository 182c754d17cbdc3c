"""The machine that runs a tape: a family's probabilities as a list of steps, each over a batch of abilities.

Run forwards, a tape leaves each step's result in its register. Run backwards, it carries the gradient by the results
back to the gradient by the item's columns and by ability. The machine compiles once, so a new family compiles nothing.

It runs a group of item cells at once, since finding the next step costs more than a few lanes of arithmetic. What holds
for an item has one lane for each cell. A batch of abilities has an equal run of lanes for each.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from bayesirt.compiling import fast, inner, view
from bayesirt.marginal.fast.boundary import Ints
from bayesirt.marginal.fast.lanes import WIDTH, add_to, aligned_zeros, exp, load, log, repeated, store, sum_of

# COLUMN reads the item's column `left`. SPREAD copies each cell's value to its run of the batch.
NUMBER, COLUMN, SPREAD, ADD, SUBTRACT, MULTIPLY, EXP, LOG, SOFTPLUS, LOG1MEXP, LARGER = range(11)

u64 = np.uint64
BATCH = 128
# A register's place is its position in the machine's memory. The spare lanes keep registers off one cache set.
REGISTER_SIZE = BATCH + WIDTH
ABILITY = 0  # the register that the caller fills

# SOFTPLUS keeps its slope in the register `right`.
STEP = np.dtype([("operation", "i4"), ("result", "i4"), ("left", "i4"), ("right", "i4"), ("number", "f8")])
# The steps from `start` hold for the item, so need one set of lanes. Those from `per_ability` run over the batch.
TAPE = np.dtype([("start", "i4"), ("per_ability", "i4"), ("stop", "i4"), ("result", "i4")])

_MAX_EXPONENT = 100.0  # no posterior reaches this far, and a product of two such results is still finite


class Tapes(NamedTuple):
    """For each item cell: a tape for its sharpness, then one for all its categories, then one for each category."""

    steps: Annotated[np.ndarray, STEP]
    tapes: Annotated[np.ndarray, TAPE]
    first_tape: Ints  # of each item cell
    n_registers: int
    cells: Ints  # group by group. A group has one tape, and at most a cell for each lane.
    group_starts: Ints


def tapes_of(steps: list[Any], tapes: list[Any], first_tape: np.ndarray, n_registers: int) -> Tapes:
    cells = np.argsort(first_tape, kind="stable")
    place = np.arange(len(cells)) - np.searchsorted(first_tape[cells], first_tape[cells])
    starts = np.append(np.flatnonzero(place % WIDTH == 0), len(cells))
    return Tapes(np.array(steps, STEP), np.array(tapes, TAPE), first_tape, n_registers, cells, starts)


@view
def group_at(tapes: Tapes, group: int) -> np.ndarray:
    return tapes.cells[tapes.group_starts[group] : tapes.group_starts[group + 1]]


SHARPNESS, ALL_CATEGORIES, FIRST_CATEGORY = range(3)


@fast
def new_memory(tapes: Tapes) -> tuple[np.ndarray, np.ndarray]:
    """Registers for the values, and for the gradient by each."""
    memory = aligned_zeros(2, tapes.n_registers * REGISTER_SIZE, np.float64)
    return memory[0], memory[1]


@inner
def forward(
    steps: np.ndarray,
    start: int,
    stop: int,
    n: int,
    items: np.ndarray,
    cells: np.ndarray,
    first: int,
    values: np.ndarray,
) -> None:
    """Run some steps over `n` lanes, for ``items[:, cells]``, which are those of their group from its `first` on."""
    run = n // len(cells)
    for at in range(start, stop):
        step = steps[u64(at)]
        operation, result, left, right = step.operation, step.result, step.left, step.right
        if operation == ADD:
            for q in range(0, n, WIDTH):
                store(values, result + q, load(values, left + q) + load(values, right + q))
        elif operation == SUBTRACT:
            for q in range(0, n, WIDTH):
                store(values, result + q, load(values, left + q) - load(values, right + q))
        elif operation == MULTIPLY:
            for q in range(0, n, WIDTH):
                store(values, result + q, load(values, left + q) * load(values, right + q))
        elif operation == SPREAD:
            for j in range(len(cells)):
                value = values[u64(left + first + j)]
                for q in range(0, run, WIDTH):
                    store(values, result + j * run + q, value)
        elif operation == SOFTPLUS:
            for q in range(0, n, WIDTH):
                softplus, slope = softplus_and_slope(load(values, left + q))
                store(values, result + q, softplus)
                store(values, right + q, slope)
        elif operation == EXP:
            for q in range(0, n, WIDTH):
                store(values, result + q, exp(min(load(values, left + q), _MAX_EXPONENT)))
        elif operation == LOG:
            for q in range(0, n, WIDTH):
                store(values, result + q, log(load(values, left + q)))
        elif operation == LARGER:
            for q in range(0, n, WIDTH):
                store(values, result + q, max(load(values, left + q), load(values, right + q)))
        elif operation == LOG1MEXP:
            for j in range(len(cells)):
                values[u64(result + j)] = np.log(-np.expm1(values[u64(left + j)]))
        elif operation == COLUMN:
            for j in range(WIDTH):  # spare lanes repeat the last cell, and so stay finite
                values[u64(result + j)] = items[u64(left), u64(cells[u64(min(j, len(cells) - 1))])]
        else:
            store(values, result, repeated(step.number))


@fast(forceinline=True)
def softplus_and_slope(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``log(1 + exp(x))`` of lanes, and its derivative."""
    capped = min(x, 50.0)  # beyond which it is x itself
    total = 1.0 + exp(capped)
    return (x - capped) + log(total), 1.0 - 1.0 / total


@inner
def backward(
    steps: np.ndarray,
    start: int,
    stop: int,
    n: int,
    d_items: np.ndarray,
    cells: np.ndarray,
    first: int,
    values: np.ndarray,
    d_values: np.ndarray,
) -> None:
    """Undo `forward`, adding to ``d_items[:, cells]``. Each result's gradient is used up, and so left at zero."""
    zero, run = repeated(0.0), n // len(cells)
    for at in range(stop - 1, start - 1, -1):
        step = steps[u64(at)]
        operation, result, left, right = step.operation, step.result, step.left, step.right
        if operation in (ADD, SUBTRACT):
            sign = 1.0 if operation == ADD else -1.0
            for q in range(0, n, WIDTH):
                d_result = load(d_values, result + q)
                add_to(d_values, left + q, d_result)
                add_to(d_values, right + q, sign * d_result)
                store(d_values, result + q, zero)
        elif operation == MULTIPLY:
            for q in range(0, n, WIDTH):
                d_result = load(d_values, result + q)
                add_to(d_values, left + q, d_result * load(values, right + q))
                add_to(d_values, right + q, d_result * load(values, left + q))
                store(d_values, result + q, zero)
        elif operation == SPREAD:
            for j in range(len(cells)):
                total = zero
                for q in range(result + j * run, result + (j + 1) * run, WIDTH):
                    total = total + load(d_values, q)
                    store(d_values, q, zero)
                d_values[u64(left + first + j)] += sum_of(total)
        elif operation in (SOFTPLUS, EXP):
            slope = right if operation == SOFTPLUS else result
            for q in range(0, n, WIDTH):
                add_to(d_values, left + q, load(d_values, result + q) * load(values, slope + q))
                store(d_values, result + q, zero)
        elif operation == LOG:
            for q in range(0, n, WIDTH):
                add_to(d_values, left + q, load(d_values, result + q) / load(values, left + q))
                store(d_values, result + q, zero)
        else:
            for j in range(len(cells) if operation in (LOG1MEXP, COLUMN) else 0):
                d_result = d_values[u64(result + j)]
                if operation == COLUMN:
                    d_items[u64(left), u64(cells[u64(j)])] += d_result
                else:
                    d_values[u64(left + j)] += d_result / -np.expm1(min(-values[u64(left + j)], _MAX_EXPONENT))
            for q in range(0, n, WIDTH):
                store(d_values, result + q, zero)
