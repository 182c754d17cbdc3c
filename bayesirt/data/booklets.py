"""Booklets: the few sets of items that different persons were given."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesirt.data.labels import distinct_sets
from bayesirt.data.responses import Responses

MAX_BOOKLETS = 100
_MIN_PERSONS = 10
# A booklet holds an item if this share of its persons answered it, and all but a few responses must be to such items.
_MIN_ANSWERED, _MAX_STRAY = 0.3, 0.01
# A set of items within a longer one is a short form, and not just what is left by omissions, if it has at most this
# share of those items and at least this share of all persons.
_SHORT_LENGTH, _SHORT_PERSONS = 0.8, 0.1


class Booklets(NamedTuple):
    column: str | None  # the person covariate that says which one each had, if there is one
    labels: pd.Index
    of_person: np.ndarray  # -1 for someone who fits none
    items: np.ndarray  # [booklet, item]

    @property
    def n_cells(self) -> int:
        """How many responses there would be if nobody omitted any. Someone without a booklet counts for all items."""
        return int(np.append(self.items.sum(axis=1), self.items.shape[1])[self.of_person].sum())


def answered(data: Responses) -> sparse.csr_array:
    """How often each person answered each item."""
    return sparse.csr_array((np.ones(len(data)), (data.person, data.item)), (len(data.persons), len(data.items)))


def booklets_of(data: Responses) -> Booklets | None:
    """From a person covariate, or else from what was answered. None if all had the same items, or each their own."""
    most = 0.9 * (data.counts("person") > 0).sum() * (data.counts("item") > 0).sum()
    if (cells := answered(data).sign()).nnz > most:
        return None
    candidates = [*sorted(_from_columns(data, cells), key=lambda its: len(its.labels)), *_from_patterns(cells)]
    candidates = [its for its in candidates if its.n_cells <= most and len(np.unique(its.items, axis=0)) > 1]
    fewest = min((its.n_cells for its in candidates), default=0)
    return next((its for its in candidates if its.n_cells <= 1.1 * fewest), None)


def _from_columns(data: Responses, cells: sparse.csr_array) -> Iterator[Booklets]:
    for name, column in data.person_table.items():
        if column.hasnans or not 2 <= column.nunique() <= min(MAX_BOOKLETS, len(column) // _MIN_PERSONS):
            continue
        booklet, labels = pd.factorize(column, sort=True)
        counts = (sparse.eye_array(len(labels), format="csr")[booklet].T @ cells).toarray()
        items = counts >= _MIN_ANSWERED * np.bincount(booklet)[:, None]
        if counts[~items].sum() <= _MAX_STRAY * counts.sum():
            yield Booklets(str(name), labels, booklet, items)


def _from_patterns(cells: sparse.csr_array) -> Iterator[Booklets]:
    n_persons, lengths = cells.shape[0], np.diff(cells.indptr)
    pattern, examples = distinct_sets(cells.tocoo().row, cells.indices, n_persons)
    counts, kept = np.bincount(pattern) * (lengths[examples] > 0), list[np.ndarray]()
    common = [at for at in np.argsort(-counts, kind="stable")[:MAX_BOOKLETS] if counts[at] >= _MIN_PERSONS]
    for at in sorted(common, key=lambda at: -lengths[examples[at]]):
        items = cells[[examples[at]]].toarray()[0] > 0
        longer = [other.sum() for other in kept if (other >= items).all()]
        if not longer or (items.sum() <= _SHORT_LENGTH * min(longer) and counts[at] >= _SHORT_PERSONS * n_persons):
            kept.append(items)
    if len(kept) > 1:
        shortest_first = np.array(sorted(kept, key=np.sum))
        fits = (cells @ shortest_first.T == lengths[:, None]) & (lengths[:, None] > 0)
        of_person = np.where(fits.any(axis=1), fits.argmax(axis=1), -1)
        yield Booklets(None, pd.RangeIndex(1, len(kept) + 1), of_person, shortest_first)
