"""From the sampler's vector to the item and person tables, and gradients back again."""

import numpy as np

from bayesirt.compiling import jit
from bayesirt.kernels import slots
from bayesirt.kernels.packing import part, times, transposed_times

# No posterior reaches this far, and exp() of it would overflow.
_ABSURD_LOG = 30.0


@jit
def split(flat: np.ndarray, ints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The item table and the person table, as views of one vector."""
    shape = part(ints, ints, slots.SHAPE)
    n_classes, n_columns = np.int64(shape[slots.N_CLASSES]), np.int64(shape[slots.N_ITEM_COLUMNS])
    n_cells = np.int64(shape[slots.N_ITEM_CELLS])
    size = n_classes * n_columns * n_cells
    persons = flat[size:].reshape((n_classes, 3, np.int64(shape[slots.N_PERSON_CELLS])))
    return flat[:size].reshape((n_classes, n_columns, n_cells)), persons


@jit
def fill(x: np.ndarray, ints: np.ndarray, floats: np.ndarray) -> tuple[np.ndarray, bool]:
    """Both tables as one vector, and whether its values are sane."""
    flat = times(ints, floats, slots.TO_TABLES, times(ints, floats, slots.TO_NATURAL, x))
    offset = part(floats, ints, slots.OFFSET)
    sane = True
    for at in range(len(flat)):
        flat[at] += offset[at]
        sane &= abs(flat[at]) < 1e6
    items, persons = split(flat, ints)
    for k in range(len(items)):
        for value in items[k, slots.LOG_SLOPE]:
            sane &= value < _ABSURD_LOG
        for value in persons[k, slots.LOG_SD]:
            sane &= value < _ABSURD_LOG
    return flat, sane


@jit
def result(value: float, by_flat: np.ndarray, size: int, ints: np.ndarray, floats: np.ndarray) -> np.ndarray:
    """A log-likelihood followed by its gradient by the sampler's vector, from that by the tables."""
    by_natural = np.zeros(len(part(ints, ints, slots.TO_NATURAL)) - 1)
    transposed_times(ints, floats, slots.TO_TABLES, by_flat, by_natural)
    out = np.zeros(size + 1)
    transposed_times(ints, floats, slots.TO_NATURAL, by_natural, out[1:])
    out[0] = value
    return out
