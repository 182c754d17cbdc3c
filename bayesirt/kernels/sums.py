"""Many sums over overlapping sets of rows, with the partial sums that they share made once."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesirt.compiling import fast
from bayesirt.kernels.packing import part

# A partial sum costs about as much as two uses of it save; and too many no longer fit in the cache.
_MIN_USES = 4
_MAX_SHARED = 6000


@dataclass(frozen=True)
class Sums:
    """Row ``n_rows + j`` is the sum of `pairs[j]`; sum `s` adds the rows ``parts[starts[s]:starts[s + 1]]``."""

    pairs: np.ndarray
    starts: np.ndarray
    parts: np.ndarray

    @classmethod
    def plan(cls, owner: np.ndarray, rows: np.ndarray, item: np.ndarray, uses: np.ndarray, n_rows: int) -> "Sums":
        """Pair neighbouring items, then neighbouring pairs, and so on, wherever enough sums agree.

        The entries come sorted by owner and item, and `uses` says how often each owner's sum is needed.
        """
        pairs = np.zeros((0, 2), dtype=np.int64)
        rows = rows.astype(np.int32)
        while len(rows) and item.any():
            item = item >> 1
            joins = (owner[1:] == owner[:-1]) & (item[1:] == item[:-1])
            joins[1:] &= ~joins[:-1]
            left = np.flatnonzero(joins)
            size = n_rows + len(pairs)
            codes, found = pd.factorize(rows[left].astype(np.int64) * size + rows[left + 1])
            wanted = np.bincount(codes, uses[owner[left]], len(found)) >= _MIN_USES
            if len(pairs) + wanted.sum() > _MAX_SHARED + n_rows:
                break
            left, codes = left[wanted[codes]], codes[wanted[codes]]
            rows[left] = (size + np.cumsum(wanted) - 1)[codes]
            pairs = np.concatenate([pairs, np.column_stack(np.divmod(found[wanted], size))])
            owner, rows, item = (np.delete(array, left + 1) for array in (owner, rows, item))
        return cls(pairs, np.searchsorted(owner, np.arange(len(uses) + 1)), rows)

    def packed(self, slot: int) -> dict[int, np.ndarray]:
        return {slot: self.pairs, slot + 1: self.starts, slot + 2: self.parts}


@fast
def add_up(ints: np.ndarray, slot: int, values: np.ndarray) -> np.ndarray:
    """Each sum of one number for each row."""
    pairs, starts, parts = part(ints, ints, slot), part(ints, ints, slot + 1), part(ints, ints, slot + 2)
    rows = np.empty(len(values) + len(pairs) // 2)
    for j in range(len(values)):
        rows[j] = values[j]
    for j in range(len(pairs) // 2):
        rows[len(values) + j] = rows[pairs[2 * j]] + rows[pairs[2 * j + 1]]
    out = np.empty(len(starts) - 1)
    for s in range(len(out)):
        total = 0.0
        for at in range(np.uint32(starts[s]), np.uint32(starts[s + 1])):
            total += rows[np.uint32(parts[at])]
        out[s] = total
    return out


@fast
def hand_down(ints: np.ndarray, slot: int, weights: np.ndarray, n_rows: int) -> np.ndarray:
    """The transpose of `add_up`: for each row, the total weight of the sums that hold it."""
    pairs, starts, parts = part(ints, ints, slot), part(ints, ints, slot + 1), part(ints, ints, slot + 2)
    rows = np.zeros(n_rows + len(pairs) // 2)
    for s in range(len(weights)):
        for at in range(np.uint32(starts[s]), np.uint32(starts[s + 1])):
            rows[np.uint32(parts[at])] += weights[s]
    for j in range(len(pairs) // 2 - 1, -1, -1):
        rows[pairs[2 * j]] += rows[n_rows + j]
        rows[pairs[2 * j + 1]] += rows[n_rows + j]
    return rows[:n_rows]
