"""Many sums over overlapping sets of rows, with the partial sums that they share made once."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesirt.compiling import fast
from bayesirt.marginal.fast.boundary import Ints

# A partial sum costs about as much as two uses of it save; and too many no longer fit in the cache.
_MIN_USES = 4
_MAX_SHARED = 6000


class Sums(NamedTuple):
    """Row ``n_rows + j`` is ``left[j] + right[j]``. Sum `s` adds the rows ``parts[starts[s]:starts[s + 1]]``."""

    left: Ints
    right: Ints
    starts: Ints
    parts: Ints


def plan_sums(owner: np.ndarray, rows: np.ndarray, item: np.ndarray, uses: np.ndarray, n_rows: int) -> Sums:
    """Pair neighbouring items, then neighbouring pairs, and so on, wherever enough sums agree.

    There is an entry for each row of each sum, sorted by the sum that is its `owner` and by item. `uses` says how
    often each sum is needed.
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
    return Sums(pairs[:, 0], pairs[:, 1], np.searchsorted(owner, np.arange(len(uses) + 1)), rows)


@fast
def add_up(sums: Sums, values: np.ndarray) -> np.ndarray:
    """Each sum of one number for each row."""
    rows = np.empty(len(values) + len(sums.left))
    for j in range(len(values)):
        rows[j] = values[j]
    for j in range(len(sums.left)):
        rows[len(values) + j] = rows[np.uint32(sums.left[j])] + rows[np.uint32(sums.right[j])]
    out = np.empty(len(sums.starts) - 1)
    for s in range(len(out)):
        total = 0.0
        for at in range(np.uint32(sums.starts[s]), np.uint32(sums.starts[s + 1])):
            total += rows[np.uint32(sums.parts[at])]
        out[s] = total
    return out


@fast
def hand_down(sums: Sums, weights: np.ndarray, n_rows: int) -> np.ndarray:
    """The transpose of `add_up`: for each row, the total weight of the sums that hold it."""
    rows = np.zeros(n_rows + len(sums.left))
    for s in range(len(weights)):
        for at in range(np.uint32(sums.starts[s]), np.uint32(sums.starts[s + 1])):
            rows[np.uint32(sums.parts[at])] += weights[s]
    for j in range(len(sums.left) - 1, -1, -1):
        rows[np.uint32(sums.left[j])] += rows[n_rows + j]
        rows[np.uint32(sums.right[j])] += rows[n_rows + j]
    return rows[:n_rows]
