"""The machine that runs a tape: a family's probabilities as a list of steps, each over a batch of abilities.

Run forwards, a tape leaves each step's result in its register. Run backwards, it carries the gradient by the results
back to the gradient by the item's columns and by ability. The machine compiles once, so a new family compiles nothing.
"""

from typing import Annotated, NamedTuple

import numpy as np

from bayesirt.compiling import fast, inner
from bayesirt.marginal.fast.boundary import Ints
from bayesirt.marginal.fast.lanes import WIDTH, add_to, aligned_zeros, exp, load, log, repeated, store, sum_of

# COLUMN reads the item's column `left`. SPREAD copies an item's value to the whole batch.
NUMBER, COLUMN, SPREAD, ADD, SUBTRACT, MULTIPLY, EXP, LOG, SOFTPLUS, LOG1MEXP, LARGER = range(11)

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


SHARPNESS, ALL_CATEGORIES, FIRST_CATEGORY = range(3)


@fast
def new_memory(tapes: Tapes) -> tuple[np.ndarray, np.ndarray]:
    """Registers for the values, and for the gradient by each."""
    memory = aligned_zeros(2, tapes.n_registers * REGISTER_SIZE, np.float64)
    return memory[0], memory[1]


@inner
def forward(steps: np.ndarray, start: int, stop: int, n: int, items: np.ndarray, cell: int, values: np.ndarray) -> None:
    """Run some steps over `n` lanes, for the item whose columns are ``items[:, cell]``."""
    for at in range(start, stop):
        step = steps[np.uint64(at)]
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
            value = load(values, left)
            for q in range(0, n, WIDTH):
                store(values, result + q, value)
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
            store(values, result, repeated(np.log(-np.expm1(values[left]))))
        else:
            store(values, result, repeated(items[left, cell] if operation == COLUMN else step.number))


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
    cell: int,
    values: np.ndarray,
    d_values: np.ndarray,
) -> None:
    """Undo `forward`, adding to ``d_items[:, cell]``. Each result's gradient is used up, and so left at zero."""
    zero = repeated(0.0)
    for at in range(stop - 1, start - 1, -1):
        step = steps[np.uint64(at)]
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
            # The item's register then holds a part of the gradient in each lane, until COLUMN adds those up.
            total = zero
            for q in range(0, n, WIDTH):
                total = total + load(d_values, result + q)
                store(d_values, result + q, zero)
            add_to(d_values, left, total)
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
            if operation == LOG1MEXP:
                add_to(d_values, left, load(d_values, result) / -np.expm1(min(-values[left], _MAX_EXPONENT)))
            elif operation == COLUMN:
                d_items[left, cell] += sum_of(load(d_values, result))
            for q in range(0, n, WIDTH):
                store(d_values, result + q, zero)
