"""`traits=`: the column and the terms that it stands for, and whether the data can tell its traits apart."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from bayesirt.data.responses import Responses
from bayesirt.errors import ModelError, listing
from bayesirt.families.base import DISCRIMINATION
from bayesirt.formula.syntax import Formula, Product, RandomPart, columns_of
from bayesirt.model.formula_terms import column_term
from bayesirt.model.items import Items
from bayesirt.model.loadings import Loadings
from bayesirt.model.spec import Spec

_SEVERAL = "Items that are on several traits"


@dataclass(frozen=True)
class Stated:
    """What follows from `traits=`, or from its absence."""

    data: Responses
    column: str | None = None  # of each item's main trait
    loadings: Loadings | None = None
    is_correlated: bool = True

    @classmethod
    def of(cls, spec: Spec, data: Responses, items: Items) -> "Stated":
        if spec.traits is None:
            return cls(data)
        pattern = pattern_of(spec, data.items)
        loadings = Loadings.of(data.items, pattern.to_numpy(), items.parameters.get(DISCRIMINATION.name))
        data, column = _with_trait_column(data, pattern.columns, loadings.traits[:, 0])
        if loadings.traits.shape[1] == 1:
            return cls(data, column, None, spec.correlated)
        if spec.anchors is not None:
            raise ModelError(f"{_SEVERAL} cannot be anchors. To put new persons on a fit's scales, use its score().")
        if loadings.slope is not None and len(items.having(DISCRIMINATION.name)) < len(items.ids):
            raise ModelError(f"{_SEVERAL} need a discrimination for all the items or for none.")
        return cls(data, column, loadings, spec.correlated)

    @cached_property
    def person_data(self) -> Responses:
        """That from which ability's terms are coded, in which every trait has responses."""
        return self.data if self.loadings is None else _persons_by_traits(self.data, str(self.column))

    def applied(self, formulas: dict[str, Formula]) -> dict[str, Formula]:
        if self.column is None:
            return formulas
        if self.loadings is not None:
            self._require_level("ability", formulas, "person", " Put it into easiness.")
            self._require_level(DISCRIMINATION.name, formulas, "item")
        split = {name: formulas[name] for name in ("ability", "spread") if name in formulas}
        return formulas | {
            name: _by_trait(its, self.column, self.data, self.is_correlated) for name, its in split.items()
        }

    def _require_level(self, parameter: str, formulas: dict[str, Formula], level: str, advice: str = "") -> None:
        columns = formulas.get(parameter, Formula()).columns - {self.column}
        if others := sorted(name for name in columns if self.data.levels[name] != level):
            raise ModelError(
                f"{_SEVERAL} let {parameter} read only what describes the {level}, not {listing(others)}.{advice}"
            )


def pattern_of(spec: Spec, items: pd.Index) -> pd.DataFrame:
    """Which item is on which trait."""
    assert spec.traits is not None
    return pd.DataFrame({name: items.isin(members) for name, members in spec.traits.items()}, items)


def _with_trait_column(data: Responses, names: pd.Index, main: np.ndarray) -> tuple[Responses, str]:
    """The data with each item's main trait in a column, and its name. No column that says otherwise is taken over."""
    column, name = pd.Categorical.from_codes(main, names), "trait"
    while name in data.levels and not (name in data.item_table and list(data.item_table[name]) == list(column)):
        name += "_"
    return replace(data, item_table=data.item_table.assign(**{name: column})), name


def _persons_by_traits(data: Responses, column: str) -> Responses:
    """The same persons, with one response on each trait."""
    names = data.item_table[column].cat.categories
    person, item = np.divmod(np.arange(len(data.persons) * len(names)), len(names))
    return replace(
        data,
        person=person,
        item=item,
        score=np.zeros(len(item), dtype=data.score.dtype),
        item_table=pd.DataFrame({column: pd.Categorical(names, names)}, names.rename("item")),
        response_table=pd.DataFrame(index=range(len(item))),
    )


def _by_trait(formula: Formula, column: str, data: Responses, is_correlated: bool) -> Formula:
    """The formula with each term that describes persons given its own value on each trait."""
    trait = column_term(column)

    def is_of_persons(products: tuple[Product, ...], group: tuple[str, ...] = ()) -> bool:
        return all(data.levels[name] == "person" for name in columns_of(products).union(group))

    def split(part: RandomPart) -> RandomPart:
        if not is_of_persons(part.products, part.group):
            return part
        products = (*[trait] * part.intercept, *(product + trait for product in part.products))
        return replace(part, intercept=False, products=products, correlated=part.correlated and is_correlated)

    products = (product + trait if is_of_persons((product,)) else product for product in formula.products)
    distinct = {frozenset(product): product for product in products}
    return replace(formula, products=tuple(distinct.values()), random=tuple(map(split, formula.random)))


def require_identified(pattern: pd.DataFrame, is_correlated: bool, has_free_slopes: bool) -> None:
    """Refuse a pattern whose slopes and correlations could change without changing how any two items covary.

    That is so if the Jacobian of those covariances lacks full rank at a point taken at random.
    """
    names = pattern.columns
    # Beyond so many, more items with the same traits add nothing to the rank.
    is_kept = pattern.groupby(list(pattern.to_numpy().T)).cumcount() <= 2 * pattern.sum(axis=1)
    marked, rng = pattern[is_kept].to_numpy(), np.random.default_rng(0)
    slopes = marked * (rng.uniform(0.3, 1.5, marked.shape) if has_free_slopes else 1.0)
    root = np.eye(len(names)) + is_correlated * rng.uniform(0, 0.5, (len(names),) * 2)
    with_traits, (first, second) = slopes @ root @ root.T, np.triu_indices(len(marked), 1)

    columns, owners = [], []
    for item, trait in np.argwhere(marked) if has_free_slopes else ():
        moved = (first == item) * with_traits[second, trait] + (second == item) * with_traits[first, trait]
        columns.append(sparse.csc_array(moved[:, None]))
        owners.append({trait})
    for one, other in zip(*np.tril_indices(len(names)), strict=True):
        if (not has_free_slopes) if one == other else is_correlated:
            moved = slopes[first, one] * slopes[second, other] + slopes[first, other] * slopes[second, one]
            columns.append(sparse.csc_array(moved[:, None]))
            owners.append({one, other})
    jacobian = sparse.hstack(columns, "csc")
    values, vectors = linalg.eigh((jacobian.T @ jacobian).toarray())
    is_loose = np.abs(vectors[:, values < 1e-11 * values[-1]]).max(axis=1, initial=0) > 1e-4
    if is_loose.any():
        loose = names[sorted(set().union(*(its for its, found in zip(owners, is_loose, strict=True) if found)))]
        raise ModelError(f"The model is not identified: {_why(pattern, loose, is_correlated)}")


def _why(pattern: pd.DataFrame, loose: pd.Index, is_correlated: bool) -> str:
    together = pattern[loose].astype(int).T @ pattern[loose].astype(int)
    sizes = np.diag(together)
    is_within = (together.to_numpy() == sizes[:, None]) & ~np.eye(len(loose), dtype=bool)
    if (is_within & is_within.T).any():
        return f"the traits {listing(loose[(is_within & is_within.T).any(axis=1)], 20)} have the same items."
    if is_correlated and is_within.any():
        return (
            f"all the items of {listing(loose[is_within.any(axis=1)], 20)} are also on "
            f"{listing(loose[is_within.any(axis=0)], 20)}, so these traits cannot correlate. For a bifactor model give "
            "correlated=False."
        )
    return (
        f"the items cannot tell the slopes on {listing(loose, 20)} apart. A trait needs three items, or two of its own "
        "and a correlation with another, and must lack some of the other traits' items."
    )
