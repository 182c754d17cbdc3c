"""Terms and predictors: sparse linear maps from parameters to rows."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import sparse

from bayesirt.data.labels import code_ids, combine
from bayesirt.data.responses import Responses
from bayesirt.formula.encoding import Encoding, positions
from bayesirt.formula.syntax import columns_of


@dataclass(frozen=True, eq=False)
class Grouping:
    """A grouping factor: its levels, and how to find the level of a row."""

    columns: tuple[str, ...]
    levels: pd.Index
    keys: pd.DataFrame  # the values of `columns` that are known
    slots: np.ndarray  # the level of each key

    @classmethod
    def learn(cls, columns: tuple[str, ...], frame: pd.DataFrame) -> "Grouping":
        _, rows = combine([code_ids(frame[name], name)[0] for name in columns], len(frame))
        keys = frame.iloc[rows][list(columns)].reset_index(drop=True)
        return cls(columns, _level_labels(keys), keys, np.arange(len(keys)))

    @property
    def label(self) -> str:
        return ":".join(self.columns)

    def codes(self, frame: pd.DataFrame) -> np.ndarray:
        """The level of each row, or -1 for one that is not known."""
        known, asked = np.zeros(len(self.keys), dtype=np.int64), np.zeros(len(frame), dtype=np.int64)
        for name in self.columns:
            own, values = pd.factorize(self.keys[name])
            known = known * (len(values) + 1) + own + 1
            asked = asked * (len(values) + 1) + positions(values, frame[name]) + 1
        return np.append(self.slots, -1)[pd.Index(known).get_indexer(asked)]

    def extended(self, frame: pd.DataFrame) -> "Grouping":
        """The same factor with the unknown levels of `frame` added at the end."""
        unknown = frame[self.codes(frame) < 0]
        if not len(unknown):
            return self
        new = Grouping.learn(self.columns, unknown)
        keys = pd.concat([self.keys.astype(object), new.keys.astype(object)], ignore_index=True)
        slots = np.concatenate([self.slots, len(self.levels) + new.slots])
        return Grouping(self.columns, self.levels.append(new.levels), keys, slots)


def _level_labels(keys: pd.DataFrame) -> pd.Index:
    if keys.shape[1] == 1:
        return pd.Index(keys.iloc[:, 0].tolist(), name=keys.columns[0])
    return pd.Index([":".join(map(str, key)) for key in keys.itertuples(index=False)], name=":".join(keys))


@dataclass(frozen=True, eq=False)
class Operator:
    """``matrix @ values - rows @ (means @ values)``, in two parts so that centring stays sparse."""

    variable: str
    matrix: sparse.csr_array
    rows: sparse.csr_array
    means: sparse.csr_array

    @classmethod
    def uncentred(cls, variable: str, matrix: sparse.csr_array) -> "Operator":
        n_rows, size = matrix.shape
        return cls(variable, matrix, sparse.csr_array((n_rows, 0)), sparse.csr_array((0, size)))

    def left_multiplied(self, by: sparse.csr_array) -> "Operator":
        return replace(self, matrix=sparse.csr_array(by @ self.matrix), rows=sparse.csr_array(by @ self.rows))


def one_hot(codes: np.ndarray, size: int) -> sparse.csr_array:
    """A row for each code, with a 1 in that column; empty where the code is negative."""
    rows = np.flatnonzero(codes >= 0)
    return sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), shape=(len(codes), size))


@dataclass(frozen=True, eq=False)
class Term:
    """Some coded columns times a variable, which has one set of values for each level of `grouping`."""

    variable: str
    encoding: Encoding
    kept: np.ndarray  # the encoding's columns that the variable multiplies
    active: np.ndarray  # which of those this copy of the term includes
    grouping: Grouping | None = None
    origin: np.ndarray | None = None  # subtracted from the columns of a random term
    means: sparse.csr_array | None = None  # the term's average row, subtracted from every row
    means_by: Grouping | None = None  # where there is an average row for each trait

    def needs(self) -> list[frozenset[str]]:
        """The data columns behind each of the term's own columns."""
        groups = [name for g in (self.grouping, self.means_by) if g is not None for name in g.columns]
        return [columns_of([self.encoding.products[at]]).union(groups) for at in self.kept]

    @property
    def columns(self) -> frozenset[str]:
        return frozenset().union(*(n for n, active in zip(self.needs(), self.active, strict=True) if active))

    def slopes(self, frame: pd.DataFrame) -> sparse.csr_array:
        """The coded columns, before any grouping."""
        coded = self.encoding.matrix(frame)[:, self.kept]
        if self.origin is not None:
            coded = sparse.csr_array(coded.toarray() - self.origin)
        return sparse.csr_array(coded @ sparse.diags_array(self.active.astype(float)))

    def operator(self, frame: pd.DataFrame) -> Operator:
        matrix, active = self.slopes(frame), self.active
        if self.grouping is not None:
            cells, level = matrix.tocoo(), self.grouping.codes(frame)
            known = level[cells.row] >= 0
            at = cells.row[known], (level[cells.row] * len(self.kept) + cells.col)[known]
            active = np.tile(active, len(self.grouping.levels))
            matrix = sparse.csr_array((cells.data[known], at), shape=(len(frame), len(active)))
        matrix.eliminate_zeros()
        if self.means is None:
            return Operator.uncentred(self.variable, matrix)
        which = np.zeros(len(frame), dtype=int) if self.means_by is None else self.means_by.codes(frame)
        means = sparse.csr_array(self.means @ sparse.diags_array(active.astype(float)))
        means.resize(means.shape[0], len(active))
        return Operator(self.variable, matrix, one_hot(which, means.shape[0]), means)


def lookup_term(variable: str, data: Responses, grouping: Grouping | None) -> Term:
    """A variable's one value, or its value for the row's level of `grouping`."""
    return Term(variable, Encoding.learn([()], data, "item"), np.arange(1), np.ones(1, dtype=bool), grouping)


@dataclass(frozen=True, eq=False)
class Linear:
    """A predictor at some rows: an offset plus one operator for each term."""

    offset: np.ndarray
    operators: tuple[Operator, ...]

    def without(self, variables: Container[str]) -> "Linear":
        return Linear(self.offset, tuple(own for own in self.operators if own.variable not in variables))

    def left_multiplied(self, by: sparse.csr_array) -> "Linear":
        """Weighted sums of the rows."""
        return Linear(by @ self.offset, tuple(operator.left_multiplied(by) for operator in self.operators))


@dataclass(frozen=True, eq=False)
class Predictor:
    """A sum of terms. Items in `known` take that value in its place, plus their `errors`."""

    terms: tuple[Term, ...] = ()
    known: pd.Series | None = None
    errors: Mapping[str, sparse.csr_array] = field(default_factory=dict)  # [known item, element], by variable

    def __bool__(self) -> bool:
        return bool(self.terms) or self.known is not None

    def __add__(self, other: "Predictor") -> "Predictor":
        assert self.known is None
        assert other.known is None
        return Predictor(self.terms + other.terms)

    def __iter__(self) -> Iterator[Term]:
        return iter(self.terms)

    @property
    def columns(self) -> frozenset[str]:
        return frozenset(["item"] * (self.known is not None)).union(*(term.columns for term in self.terms))

    def only(self, keep: Callable[[frozenset[str]], bool]) -> "Predictor":
        """The part whose data columns satisfy `keep`."""
        parts = (replace(t, active=t.active & np.array(list(map(keep, t.needs())), bool)) for t in self.terms)
        errors = self.errors if keep(frozenset(["item"])) else {}
        return replace(self, terms=tuple(term for term in parts if term.active.any()), errors=errors)

    def within(self, columns: Iterable[str]) -> "Predictor":
        """The part that reads no other columns than these."""
        return self.only(frozenset(columns).issuperset)

    def is_free(self, frame: pd.DataFrame) -> np.ndarray:
        """For each row, whether the terms apply, rather than a known value."""
        if self.known is None:
            return np.ones(len(frame), dtype=bool)
        return positions(self.known.index, frame["item"]) < 0

    def at(self, frame: pd.DataFrame) -> Linear:
        if self.known is None:
            return Linear(np.zeros(len(frame)), tuple(term.operator(frame) for term in self.terms))
        which = positions(self.known.index, frame["item"])
        free = np.flatnonzero(which < 0)
        scatter = sparse.csr_array(one_hot(free, len(frame)).T)
        terms = self.terms if len(free) else ()
        operators = tuple(term.operator(frame.iloc[free]).left_multiplied(scatter) for term in terms)
        operators += tuple(
            Operator.uncentred(variable, one_hot(which, len(self.known)) @ loadings)
            for variable, loadings in self.errors.items()
        )
        return Linear(np.append(self.known.to_numpy(float), 0)[which], operators)
