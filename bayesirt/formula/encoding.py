"""Covariates as the columns of a sparse matrix, coded alike for training rows and new ones."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser import types
from formulaic.transforms import basis_spline, stateful_transform
from scipy import sparse

from bayesirt.data.codes import is_spreadsheet_error
from bayesirt.data.responses import Responses
from bayesirt.errors import DataError, ModelError, listing
from bayesirt.formula.expressions import Factor, alias, unalias
from bayesirt.formula.syntax import MAX_COLUMNS, Product, columns_of, label


@stateful_transform
def _extended_spline(x: Any, *arguments: Any, _state: Any = None, **keywords: Any) -> Any:
    """`bs`, whose outer pieces continue beyond the fitted range, as in R."""
    return basis_spline(x, *arguments, extrapolation="extend", _state=_state, **keywords)


_CONTEXT = {"abs": np.abs, "sqrt": np.sqrt, "bs": _extended_spline}


def training_rows(data: Responses, columns: Iterable[str], role: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Rows that hold every value of some columns, and weights that count each person or item once."""
    columns = sorted(columns)
    levels = {data.levels[name] for name in columns} or {role}
    if levels in ({"person"}, {"item"}):
        frame = data.table(levels.pop())[columns]
        return frame, np.full(len(frame), 1 / len(frame))
    frame, codes = data.cells(columns)
    weights = np.bincount(codes, 1 / data.counts(role)[getattr(data, role)])
    return frame, weights / weights.sum()


def require_columns(data: Responses, columns: Iterable[str], parameter: str) -> None:
    """Refuse columns that are unknown, or blank anywhere."""
    for name in sorted(columns):
        level = data.levels.get(name)
        if level is None:
            raise ModelError(
                f"The {parameter} formula uses {name!r}, which is not a column of the data. "
                f"The columns are {listing(data.levels, 30)}."
            )
        column = data.column(name)
        levels = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) and level != name else []
        if broken := list(filter(is_spreadsheet_error, levels)):
            raise DataError(f"Column {name!r}, used in the {parameter} formula, holds the errors {listing(broken)}.")
        blank = (column.isna() | column.isin([np.inf, -np.inf])).to_numpy()
        if blank.any():
            ids = data.persons if level == "person" else data.items
            where = data.locate(blank) if level == "response" else f"{level}s {listing(ids[blank])}"
            raise DataError(
                f"Column {name!r}, used in the {parameter} formula, is blank or infinite for {where}. "
                "Fill it in, or remove those with .drop(); no row is dropped for you."
            )


@dataclass(frozen=True, eq=False)
class Encoding:
    """Formulaic's coding of some terms, with the levels and transforms it learnt."""

    spec: Any
    labels: tuple[str, ...]
    products: tuple[Product, ...]  # the term of each column
    numeric: frozenset[Factor]
    example: dict[str, Any]  # a value of each column
    levels: dict[str, pd.Index]  # of the columns read as labels

    @classmethod
    def learn(cls, products: Sequence[Product], data: Responses, role: str) -> "Encoding":
        """Code terms in the order given, the empty product being the intercept."""
        frame, _ = training_rows(data, columns_of(products), role)
        factors = sorted({factor for product in products for factor in product})
        levels = _levels(factors, frame)
        widths = {f: len(levels.get(f.categorical_column or str(f), [0])) for f in factors}
        terms = [p for p in products if label(p) not in ("item", "person")]
        if sum(math.prod(widths[factor] for factor in product) for product in terms) > MAX_COLUMNS:
            raise ModelError(
                f"The terms {listing(map(label, terms))} expand to more than {MAX_COLUMNS:,} columns. "
                "Give a factor with many levels a random effect, such as (1|school)."
            )
        # A transform such as scale(age) learns from one row for each person, not one for each response.
        state: dict[str, Any] = {}
        for factor in (factor for factor in factors if not factor.is_column):
            own, _ = training_rows(data, factor.columns, role)
            state |= _evaluate(_spec([(factor,)], {}), own).model_spec.transform_state
        spec = _evaluate(_spec(products, state), frame).model_spec
        owners = [p for p, part in zip(products, spec.structure, strict=True) for _ in part.columns]
        numeric = frozenset(f for f in factors if spec.encoder_state[f.code][0].value == "numerical")
        example = {name: frame[name].iloc[0] for name in frame}
        return cls(spec, tuple(map(unalias, spec.column_names)), tuple(owners), numeric, example, levels)

    def matrix(self, frame: pd.DataFrame) -> sparse.csr_array:
        """Code rows. An absent column gets any value, so the caller must mask the terms that read it."""
        if not self.example:
            return sparse.csr_array(np.ones((len(frame), len(self.labels))))
        rows = pd.DataFrame({name: frame.get(name, value) for name, value in self.example.items()}, frame.index)
        for name in rows:
            if rows[name].hasnans:
                raise DataError(f"Column {name!r} is blank in rows {listing(rows.index[rows[name].isna()])}.")
            if name in self.levels:
                rows[name] = self._recoded(rows[name])
        return sparse.csr_array(_evaluate(self.spec, rows).tocsr(), dtype=float)

    def _recoded(self, column: pd.Series) -> Any:
        levels = self.levels[column.name]
        codes = positions(levels, column)
        if (codes < 0).any():
            raise DataError(
                f"Column {column.name!r} holds {listing(map(repr, column[codes < 0].unique().tolist()))}, "
                f"which the model has not seen. It knows {listing(map(repr, levels.tolist()), 10)}."
            )
        was_categorical = isinstance(levels, pd.CategoricalIndex)
        return pd.Categorical.from_codes(codes, levels.categories) if was_categorical else levels[codes]

    def is_numeric(self) -> np.ndarray:
        """For each column, whether it has a covariate's units."""
        return np.array([bool(self.numeric.intersection(product)) for product in self.products], dtype=bool)


def positions(levels: pd.Index, values: pd.Series) -> np.ndarray:
    """Where each value stands among some levels, or -1."""
    codes, found = pd.factorize(values, use_na_sentinel=False)
    return pd.Index(levels.tolist(), dtype=object).get_indexer(pd.Index(found.tolist(), dtype=object))[codes]


def _levels(factors: list[Factor], frame: pd.DataFrame) -> dict[str, pd.Index]:
    declared = {factor.categorical_column for factor in factors}
    levels: dict[str, pd.Index] = {}
    for name, column in frame.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            found = column.cat.remove_unused_categories().cat.categories
            levels[name] = pd.CategoricalIndex(found, categories=found)
            if name not in (*declared, "person", "item"):
                _refuse_stray_words(name, found)
        elif name in declared:
            levels[name] = pd.Index(np.unique(column))
    return levels


def _refuse_stray_words(name: str, levels: pd.Index) -> None:
    """Numbers with a word among them would otherwise become a factor with a level for each number."""
    if pd.api.types.is_numeric_dtype(levels):
        return
    is_number = pd.to_numeric(levels.astype(str).str.replace(",", "."), errors="coerce").notna()
    if is_number.mean() > 0.5 and (not is_number.all() or len(levels) > 10):
        what = f"but also {listing(map(repr, levels[~is_number]))}" if not is_number.all() else "as text"
        raise DataError(
            f"Column {name!r} holds numbers, {what}. Make it numeric, or write C({name}) if its values are labels."
        )


def _spec(products: Sequence[Product], state: dict[str, Any]) -> Any:
    def term(product: Product) -> types.Term:
        factors = [types.Factor(f.code, eval_method="lookup" if f.is_column else "python") for f in product]
        return types.Term(factors or [types.Factor("1", eval_method="literal")])

    formula = formulaic.SimpleFormula([term(product) for product in products], _ordering="none")
    return formulaic.ModelSpec(formula=formula, output="sparse", na_action="ignore", transform_state=state)


def _evaluate(spec: Any, frame: pd.DataFrame) -> Any:
    hidden = {}
    as_labels = "".join(str(factor) for term in spec.formula for factor in term.factors if str(factor).startswith("C("))
    for name, column in frame.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            # New rows arrive with the learnt levels, and must keep those that they do not use.
            hidden[alias(name)] = column if spec.structure else column.cat.remove_unused_categories()
        else:
            # Arithmetic on integers overflows without a word.
            hidden[alias(name)] = column if alias(name) in as_labels else column.astype(float)
    try:
        with np.errstate(all="ignore"):
            matrix = spec.get_model_matrix(pd.DataFrame(hidden, frame.index), context=_CONTEXT)
    except (formulaic.errors.FormulaicError, ValueError, TypeError) as error:
        raise ModelError(f"Cannot compute {unalias(str(spec.formula))}: {unalias(str(error))}") from error
    if not np.isfinite(matrix.data).all():
        cells = matrix.tocoo()
        at = np.argmin(np.isfinite(cells.data))
        raise DataError(
            f"The term {unalias(matrix.model_spec.column_names[cells.col[at]])} is not a finite number for "
            f"every row, for example where {frame.iloc[cells.row[at]].to_dict()}."
        )
    return matrix
