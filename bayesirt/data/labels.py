"""Ids and other labels, turned into integer codes in an order that the input's order cannot change."""

import re
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from bayesirt.data.codes import is_spreadsheet_error
from bayesirt.data.names import spelling, unified
from bayesirt.errors import DataError, listing


def _natural(label: object) -> tuple[list[tuple[int, str]], str]:
    """Sort key that puts item2 before item10."""
    parts = re.split(r"([0-9]+)", str(label))
    return [(len(p.lstrip("0")), p.lstrip("0")) if i % 2 else (0, p) for i, p in enumerate(parts)], str(label)


def code_ids(values: pd.Series, role: str) -> tuple[np.ndarray, pd.Index]:
    """Code an id column: in a Categorical's own order, else by number or in natural order."""
    values = unified(values)
    codes, found = pd.factorize(values, sort=isinstance(values.dtype, pd.CategoricalDtype))
    labels = pd.Index(found.tolist(), tupleize_cols=False)
    blank = [i for i, label in enumerate(labels) if _is_empty(label) or is_spreadsheet_error(label)]
    absent = (codes < 0) | np.isin(codes, blank)
    if absent.any():
        raise DataError(
            f"Column {values.name!r} has no {role} id in rows {listing(values.index[absent])}. "
            "Fill in the ids or remove those rows."
        )
    if labels.dtype == object and len(twins := labels[labels.map(spelling).duplicated(keep=False)]):
        raise DataError(
            f"Column {values.name!r} holds the same id as text and as a number: "
            f"{listing(map(repr, twins))}. Give the column one type."
        )
    if isinstance(values.dtype, pd.CategoricalDtype):
        order = np.arange(len(labels))
    elif pd.api.types.is_numeric_dtype(labels):
        order = labels.argsort()
    else:
        keys = [_natural(label) for label in labels]
        order = np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=int)
    return np.argsort(order).astype(np.int32)[codes], labels[order].rename(role)


def _is_empty(label: object) -> bool:
    return isinstance(label, str) and not label.strip()


def hashable(values: pd.Series) -> pd.Series:
    """A column in which lists and the like, as JSON has them, are text."""
    if values.dtype != object or pd.api.types.infer_dtype(values) != "mixed":
        return values
    return values.map(lambda value: value if isinstance(value, Hashable) else str(value))


def as_covariate(values: pd.Series) -> pd.Series:
    """Keep numbers as numbers; make the rest a Categorical without unused levels."""
    values = values.infer_objects()
    if pd.api.types.infer_dtype(values) == "decimal":
        return values.astype("float64")
    if pd.api.types.is_any_real_numeric_dtype(values):
        whole = pd.api.types.is_integer_dtype(values) and not values.hasnans
        return values.astype("int64" if whole else "float64")
    coded = unified(values).astype("category").cat.remove_unused_categories()
    return coded.cat.remove_categories([level for level in coded.cat.categories if _is_empty(level)])


def combine(columns: Iterable[pd.Series | np.ndarray], n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct combinations of some columns. Returns the codes, and a row holding each."""
    codes = np.zeros(n_rows, dtype=np.int64)
    for column in columns:
        own, levels = pd.factorize(column, sort=True, use_na_sentinel=False)
        codes = pd.factorize(codes * len(levels) + own, sort=True)[0]
    return codes, first_rows(codes, int(codes.max(initial=-1)) + 1)


def distinct_sets(owner: np.ndarray, members: np.ndarray, n_owners: int) -> tuple[np.ndarray, np.ndarray]:
    """Number the owners by their sets of members. Returns the codes, and an owner of each set."""
    # Two independent 64-bit sums: the chance that any two of a billion sets collide is below 1e-18.
    keys = np.random.default_rng(0).integers(0, 2**64, (2, members.max(initial=0) + 1), dtype=np.uint64)
    hashes = np.zeros((2, n_owners), dtype=np.uint64)
    for key, total in zip(keys, hashes, strict=True):
        np.add.at(total, owner, key[members])
    return combine(hashes, n_owners)


def first_rows(codes: np.ndarray, n_levels: int) -> np.ndarray:
    """The first row of each level, or -1 where it has none."""
    rows = np.full(n_levels, -1)
    rows[codes[::-1]] = np.arange(len(codes))[::-1]
    return rows


def is_nested(inner: np.ndarray, outer: np.ndarray) -> bool:
    """Whether each level of `inner` lies within one level of `outer`."""
    return bool(np.array_equal(outer[first_rows(inner, inner.max(initial=-1) + 1)[inner]], outer))
