"""The abilities that the persons' random term gives them, and which of those are on one scale."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayesirt.data.labels import first_rows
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
