"""Yen's Q3: whether the residuals of two items correlate more than the model expects."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesirt.data.labels import distinct_sets
from bayesirt.data.responses import Responses
from bayesirt.errors import ModelError
from bayesirt.results.draws import Draws
from bayesirt.results.items import chosen_items
from bayesirt.results.replicates import Answers, Check, Compared, checked_rate
from bayesirt.results.summaries import describe, labelled

MAX_PAIRED_ITEMS = 500
_MIN_PAIR = 10  # persons who answered both items
_MIN_BOOKLET = 100  # persons who answered the same items, for a matrix of their own to save time


class _Booklet(NamedTuple):
    """Some persons' responses as a matrix, whose columns are only the items that any of them answered."""

    to_cells: sparse.csr_array  # from all responses; a person's repeated ones count by their mean
    answered: np.ndarray
    pairs: tuple[np.ndarray, ...]  # where the pairs of its columns are among those of all the chosen items

    @classmethod
    def of(cls, responses: np.ndarray, person: np.ndarray, column: np.ndarray) -> "_Booklet":
        (row, persons), (place, columns) = (pd.factorize(its[responses]) for its in (person, column))
        cell = row * len(columns) + place
        repeats = np.bincount(cell, minlength=len(persons) * len(columns))
        to_cells = sparse.csr_array((1 / repeats[cell], (cell, responses)), (len(repeats), len(person)))
        answered = (repeats > 0).astype(np.float32).reshape(len(persons), len(columns))
        return cls(to_cells, answered, np.ix_(columns, columns))

    def matrix(self, values: np.ndarray) -> np.ndarray:
        return (self.to_cells @ values).astype(np.float32).reshape(self.answered.shape)


def _booklets(data: Responses, chosen: np.ndarray) -> list[_Booklet]:
    """The persons whose sets of items are rare share one."""
    column = pd.Index(chosen).get_indexer(data.item)
    responses = np.flatnonzero(column >= 0)
    its_set = distinct_sets(data.person[responses], column[responses], len(data.persons))[0]
    booklet = np.where(np.bincount(its_set)[its_set] >= _MIN_BOOKLET, its_set, -1)[data.person[responses]]
    return [_Booklet.of(its.to_numpy(), data.person, column) for _, its in pd.Series(responses).groupby(booklet)]


def dependence(draws: Draws, items: Iterable[Hashable] | None, alpha: float, ci_prob: float) -> Check:
    data, chosen, alpha = draws.design.data, chosen_items(draws.design, items), checked_rate(alpha)
    if len(chosen) > MAX_PAIRED_ITEMS:
        raise ModelError(f"{len(chosen):,} items have too many pairs. Choose at most {MAX_PAIRED_ITEMS} with items=.")
    booklets, together = _booklets(data, chosen), np.zeros((len(chosen),) * 2, dtype=np.float32)
    for booklet in booklets:
        together[booklet.pairs] += booklet.answered.T @ booklet.answered
    first, second = np.nonzero(np.triu(together > 0, 1))
    counts = together[first, second]

    def statistic(answers: Answers) -> np.ndarray:
        """Among those who answered both items."""
        sums, squares, products = np.zeros((3, *together.shape), dtype=np.float32)
        for booklet in booklets:
            residuals = booklet.matrix(answers.residual)
            sums[booklet.pairs] += residuals.T @ booklet.answered
            squares[booklet.pairs] += (residuals**2).T @ booklet.answered
            products[booklet.pairs] += residuals.T @ residuals
        one, other = sums[first, second], sums[second, first]
        spread = np.sqrt((squares[first, second] - one**2 / counts) * (squares[second, first] - other**2 / counts))
        return np.where(counts > 1, np.clip((products[first, second] - one * other / counts) / spread, -1, 1), np.nan)

    def table(q3: Compared) -> pd.DataFrame:
        p = np.where(counts >= _MIN_PAIR, q3.p_values(), np.nan)
        found = describe(q3.observed.astype(float), ci_prob, "q3")
        found = found.assign(n_persons=counts.astype(int), p=p, flagged=p < alpha)
        found["note"] = np.where(counts >= _MIN_PAIR, "", f"no p: fewer than {_MIN_PAIR} persons answered both")
        pairs = [data.items[chosen[first]], data.items[chosen[second]]]
        return labelled(found.set_axis(pd.MultiIndex.from_arrays(pairs, names=["item", "other"])), ci_prob)

    return Check(statistic, table)
