"""A kernel's constants, packed into one array of integers and one of floats.

Every kernel then has the same signature, so a graph that calls one compiles in moments, and is
reused for new data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from bayesirt.compiling import jit

type Kernel = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Packed:
    """`ints` begins with where each part starts and stops, in `ints` or in `floats` by its type."""

    ints: np.ndarray
    floats: np.ndarray

    @classmethod
    def of(cls, parts: dict[int, Any]) -> "Packed":
        bounds = np.zeros((max(parts) + 1, 2), dtype=np.int32)
        ints: list[np.ndarray] = [bounds.ravel()]
        floats: list[np.ndarray] = [np.zeros(1)]
        for slot, part in parts.items():
            array = np.asarray(part).ravel()
            store = floats if array.dtype.kind == "f" else ints
            start = sum(map(len, store))
            bounds[slot] = start, start + len(array)
            store.append(array)
        return cls(np.concatenate(ints, dtype=np.int32, casting="unsafe"), np.concatenate(floats))


def sparse_parts(slot: int, matrix: Any) -> dict[int, np.ndarray]:
    """A sparse matrix as three parts, from `slot` on."""
    rows = sparse.csr_array(matrix, dtype=float)
    return {slot: rows.indptr, slot + 1: rows.indices, slot + 2: rows.data}


@jit(forceinline=True)
def part(source: np.ndarray, ints: np.ndarray, slot: int) -> np.ndarray:
    return source[ints[2 * slot] : ints[2 * slot + 1]]


@jit
def times(ints: np.ndarray, floats: np.ndarray, slot: int, vector: np.ndarray) -> np.ndarray:
    """A packed sparse matrix times a vector."""
    starts, columns, data = part(ints, ints, slot), part(ints, ints, slot + 1), part(floats, ints, slot + 2)
    out = np.empty(len(starts) - 1)
    for row in range(len(out)):
        total = 0.0
        for at in range(np.uint32(starts[row]), np.uint32(starts[row + 1])):
            total += data[at] * vector[np.uint32(columns[at])]
        out[row] = total
    return out


@jit
def transposed_times(ints: np.ndarray, floats: np.ndarray, slot: int, vector: np.ndarray, out: np.ndarray) -> None:
    """Add a packed sparse matrix, transposed, times a vector to `out`."""
    starts, columns, data = part(ints, ints, slot), part(ints, ints, slot + 1), part(floats, ints, slot + 2)
    for row in range(len(vector)):
        for at in range(np.uint32(starts[row]), np.uint32(starts[row + 1])):
            out[np.uint32(columns[at])] += data[at] * vector[row]
