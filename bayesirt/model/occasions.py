"""The abilities that the persons' random term gives them, which of those are on one scale, and what describes them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayesirt.data.labels import code_ids, first_rows, is_nested
from bayesirt.data.responses import Responses
from bayesirt.formula.terms import Grouping, Term, one_hot
from bayesirt.model.formula_terms import MAX_CORRELATED


def is_one_for_each_level(term: Term) -> bool:
    """Whether a random term is like `(0 + wave|person)`."""
    product, *others = dict.fromkeys(term.encoding.products)
    return (
        bool(product)
        and not others
        and all(f.is_column or f.categorical_column for f in product)
        and not term.encoding.numeric
    )


def abilities_of(term: Term, data: Responses) -> Grouping | None:
    """The levels at each of which the residuals' term gives a person another ability, if there are any.

    A random slope does so if its column marks occasions: it varies within items, and gives a person several responses
    at each of a few values. A slope on a property of the items, or on the position in the test, does not.
    """
    columns = tuple(term.encoding.example)
    if not columns or any(data.levels[name] == "person" for name in columns):
        return None
    frame, _ = data.cells(columns)
    marks_occasions = (
        len(columns) == 1
        and data.levels[columns[0]] == "response"
        and len(frame) <= MAX_CORRELATED
        and len(data) >= 2 * len(data.cells(["person", *columns])[0])
    )
    return Grouping.learn(columns, frame) if marks_occasions or is_one_for_each_level(term) else None


def first_on_same_scale(level: np.ndarray, n_levels: int, data: Responses) -> np.ndarray:
    """For each level, the first that is linked to it by common items. `level` is each response's."""
    has_item = one_hot(level, n_levels).T @ one_hot(data.item, len(data.items))
    n_scales, scale = connected_components(sparse.csr_array(has_item @ has_item.T), directed=False)
    return first_rows(scale, n_scales)[scale]


def in_order(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Code the occasions. Text was made a Categorical in alphabetical order, which puts wave10 before wave2."""
    occasion, levels = code_ids(column, str(column.name))
    is_text = pd.api.types.is_string_dtype(levels) and levels.is_monotonic_increasing
    return code_ids(column.astype(str), str(column.name)) if is_text else (occasion, levels)


def holding_for(occasion: Iterable[str], columns: Iterable[str], data: Responses) -> frozenset[str]:
    """The columns that have one value for a person's whole occasion, such as their age then."""
    cell = data.cells(["person", *occasion])[1]
    return frozenset(name for name in columns if is_nested(cell, data.cells([name])[1]))


class OfOccasions(NamedTuple):
    """The columns that ability reads and that describe a person at an occasion. They count in the ability reported."""

    occasion: tuple[str, ...]  # the columns that name it
    examples: pd.DataFrame  # somebody's values, for each trait
    personal: frozenset[str]  # those that differ between persons, and so are unknown for one who missed the occasion

    @classmethod
    def of(cls, read: Iterable[str], traits: Grouping | None, data: Responses) -> "OfOccasions":
        occasion = tuple(name for name in (traits.columns if traits else ()) if data.levels[name] == "response")
        read = [name for name in read if data.levels[name] == "response" and name not in occasion]
        if traits is None or not occasion or not read:
            return cls(occasion, pd.DataFrame(), frozenset())
        columns, (frame, cell) = holding_for(occasion, read, data), data.cells(traits.columns)
        trait = traits.codes(frame)[cell]
        personal = frozenset(name for name in columns if not is_nested(trait, data.cells([name])[1]))
        return cls(occasion, data.rows(columns, first_rows(trait, len(traits.levels))), personal)
