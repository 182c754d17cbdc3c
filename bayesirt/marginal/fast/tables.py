"""From the sampler's vector to the tables of item and person cells, and gradients back again."""

from typing import NamedTuple

import numpy as np

from bayesirt.compiling import jit
from bayesirt.marginal.fast.boundary import Floats, Ints, Packed

# The first columns of the item table. The rest are for the families. SHIFT is the part of ability that is the cell's.
DISCRIMINATION, SHIFT, EASINESS = range(3)
# No posterior reaches so far.
_ABSURD_VALUE, _ABSURD_LOG = 1e6, 30.0


class Point(NamedTuple):
    """What a likelihood kernel takes."""

    vector: Floats
    constants: Packed


class Likelihood(NamedTuple):
    """What it gives."""

    value: Floats  # one number
    gradient: Floats


class Sparse(NamedTuple):
    """A matrix in compressed rows."""

    starts: Ints
    columns: Ints
    entries: Floats


class LinearMap(NamedTuple):
    """All of a kernel's tables as one vector are ``to_tables @ (to_natural @ vector) + offset``."""

    to_natural: Sparse
    to_tables: Sparse
    offset: Floats


class TableMap(NamedTuple):
    """The map to the tables of item cells and of person cells, and their sizes."""

    linear: LinearMap
    n_classes: int
    n_item_columns: int
    n_item_cells: int
    n_person_cells: int


class Tables(NamedTuple):
    """The predictors' values, or the gradient by them. All but the first are of persons, ``[class, cell]``."""

    items: np.ndarray  # [class, column, cell]
    mean: np.ndarray
    log_sd: np.ndarray  # where persons are sampled, only the log of the factor on their residual
    membership: np.ndarray
    residual: np.ndarray


@jit
def tables_of(flat: np.ndarray, layout: TableMap, is_integrated: bool) -> Tables:
    """The tables as views of one vector. Integrated persons have no residual, and sampled ones no classes."""
    size = layout.n_classes * layout.n_item_columns * layout.n_item_cells
    items = flat[:size].reshape((layout.n_classes, layout.n_item_columns, layout.n_item_cells))
    persons = flat[size:].reshape((3, layout.n_classes, layout.n_person_cells))
    # Unpacking an array would make Numba forget that its parts are contiguous, and stop it vectorising over them.
    mean, log_sd, last = persons[0], persons[1], persons[2]
    return Tables(items, mean, log_sd, last if is_integrated else last[:0], last[:0] if is_integrated else last)


@jit
def times(matrix: Sparse, vector: np.ndarray) -> np.ndarray:
    out = np.empty(len(matrix.starts) - 1)
    for row in range(len(out)):
        total = 0.0
        for at in range(np.uint32(matrix.starts[row]), np.uint32(matrix.starts[row + 1])):
            total += matrix.entries[at] * vector[np.uint32(matrix.columns[at])]
        out[row] = total
    return out


@jit
def add_transposed_times(matrix: Sparse, vector: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(vector)):
        for at in range(np.uint32(matrix.starts[row]), np.uint32(matrix.starts[row + 1])):
            out[np.uint32(matrix.columns[at])] += matrix.entries[at] * vector[row]


@jit
def mapped(vector: np.ndarray, linear: LinearMap) -> tuple[np.ndarray, bool]:
    """The tables as one vector, and whether none of its values is absurd."""
    flat = times(linear.to_tables, times(linear.to_natural, vector))
    is_sane = True
    for at in range(len(flat)):
        flat[at] += linear.offset[at]
        is_sane &= abs(flat[at]) < _ABSURD_VALUE
    return flat, is_sane


@jit
def fill(vector: np.ndarray, layout: TableMap) -> tuple[np.ndarray, bool]:
    """The same, but strict with the values that are logarithms."""
    flat, is_sane = mapped(vector, layout.linear)
    tables = tables_of(flat, layout, True)
    for k in range(layout.n_classes):
        for value in tables.items[k, DISCRIMINATION]:
            is_sane &= value < _ABSURD_LOG
        for value in tables.log_sd[k]:
            is_sane &= value < _ABSURD_LOG
    return flat, is_sane


@jit
def pull_back(d_flat: np.ndarray, linear: LinearMap, gradient: np.ndarray) -> None:
    """Add to the gradient by the sampler's vector, from that by the tables."""
    d_natural = np.zeros(len(linear.to_natural.starts) - 1)
    add_transposed_times(linear.to_tables, d_flat, d_natural)
    add_transposed_times(linear.to_natural, d_natural, gradient)
