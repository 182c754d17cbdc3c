"""From a long or wide table to one entry for each cell that could hold a response."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data.codebook import Answers, coded
from bayesirt.data.labels import code_ids, combine, first_rows, hashable
from bayesirt.data.layouts import TableLayout
from bayesirt.data.names import respelled_header, spelling
from bayesirt.data.tables import from_arrow
from bayesirt.errors import DataError, listing


@dataclass(frozen=True)
class Stacked:
    """The cells of the user's table, with what is known of them."""

    person: np.ndarray
    item: np.ndarray
    cells: pd.Series  # indexed by the user's row labels
    person_table: pd.DataFrame
    item_table: pd.DataFrame
    covariates: pd.DataFrame  # of a level not yet known
    orders: dict[Hashable, list[Any]]  # for items in an ordered Categorical, its categories

    @cached_property
    def answers(self) -> Answers:
        return Answers(self.item, coded(self.cells), self.item_table.index, self.cells.name, self.locate)

    def locate(self, mask: np.ndarray) -> str:
        rows = np.flatnonzero(mask)[:3]
        persons, items = self.person_table.index[self.person[rows]], self.item_table.index[self.item[rows]]
        return describe_rows(self.cells.index[rows], persons, items)


def describe_rows(rows: pd.Index, persons: pd.Index, items: pd.Index) -> str:
    """Rows as an error message names them."""
    return ", ".join(f"row {r} (person {p}, item {i})" for r, p, i in zip(rows, persons, items, strict=True))


def as_frame(table: Any, needed: Sequence[Hashable] = (), optional: Iterable[Hashable] = ()) -> pd.DataFrame:
    """A pandas frame with distinct column names that include `needed`. Those and the `optional` are so spelled."""
    if hasattr(table, "to_arrow") or (hasattr(table, "schema") and not isinstance(table, pd.DataFrame | pd.Series)):
        frame = from_arrow(table.to_arrow() if hasattr(table, "to_arrow") else table)
    elif isinstance(table, Mapping) and not any(map(pd.api.types.is_list_like, table.values())):
        frame = pd.DataFrame([table])
    elif pd.api.types.is_list_like(table):
        try:
            frame = table.to_pandas() if hasattr(table, "to_pandas") else pd.DataFrame(table)
        except (TypeError, ValueError) as error:
            raise DataError(f"This {type(table).__name__} is no table: {error}") from error
    else:
        raise DataError(f"A table is needed, such as a DataFrame, not {table!r}.")
    if frame.columns.has_duplicates:
        raise DataError(f"Columns {listing(frame.columns[frame.columns.duplicated()])} appear twice.")
    if not all(isinstance(name, Hashable) for name in needed):
        raise DataError(f"Each of {list(needed)!r} must be the name of one column.")
    if (header := respelled_header(frame.columns, [*needed, *optional])) != list(frame.columns):
        frame = frame.set_axis(header, axis=1)
    levels = respelled_header(frame.index.names, [name for name in needed if name not in frame.columns])
    if in_index := [name for name in needed if name not in frame.columns and name in levels]:
        frame = frame.rename_axis(levels).reset_index(level=in_index)
    if unknown := [name for name in needed if name not in frame.columns]:
        raise DataError(
            f"There is no column {listing(map(repr, unknown))}. "
            f"The columns are {listing(map(repr, frame.columns), 20)}."
        )
    if not len(frame):
        raise DataError("The table has no rows.")
    return frame


def id_column(frame: pd.DataFrame, names: list[Hashable]) -> pd.Series:
    """The ids held in the index, in one column, or in several together."""
    if len(names) == 1:
        return frame[names[0]]
    parts = frame[names] if names else frame.index.to_frame()
    if parts.shape[1] == 1:
        return parts.iloc[:, 0].rename(frame.index.name or "index")
    codes, rows = combine([code_ids(parts[name], "person")[0] for name in parts], len(parts))
    labels = pd.Index([":".join(map(spelling, row)) for row in parts.iloc[rows].itertuples(index=False)])
    if labels.has_duplicates:
        raise DataError(f"Ids {listing(labels[labels.duplicated()])} are ambiguous: their parts hold ':'.")
    return pd.Series(pd.Categorical.from_codes(codes, labels), frame.index, name=":".join(map(str, parts)))


def covariates_of(frame: pd.DataFrame, used: Sequence[Hashable]) -> pd.DataFrame:
    """The columns that are not `used`, under the names that formulas know them by."""
    rest = frame.drop(columns=list(used)).rename(columns=str).reset_index(drop=True)
    rest = rest.assign(**{name: hashable(column) for name, column in rest.items() if column.dtype == object})
    # In a formula `person` and `item` are always the ids.
    return rest.rename(columns={"person": "person_", "item": "item_"})


def _order(column: pd.Series) -> list[Any] | None:
    is_ordered = isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered
    return column.cat.categories.tolist() if is_ordered else None


def stack_long(frame: pd.DataFrame, layout: TableLayout) -> Stacked:
    """Read a table with one row for each response."""
    names = layout.person_columns
    person, persons = code_ids(id_column(frame, names), "person")
    item, items = code_ids(frame[layout.item], "item")
    used = [layout.item, layout.response, *(names if len(names) == 1 else [])]
    if len(set(used)) < len(used):
        raise DataError("person=, item= and response= must name different columns.")
    cells = frame[layout.response]
    orders = dict.fromkeys(items.tolist(), order) if (order := _order(cells)) else {}
    tables = pd.DataFrame(index=persons), pd.DataFrame(index=items)
    return Stacked(person, item, cells, *tables, covariates_of(frame, used), orders)


def stack_wide(frame: pd.DataFrame, layout: TableLayout, columns: list[Hashable]) -> Stacked:
    """Read a table with one row for each person and one column for each item."""
    if not columns or len(set(columns)) < len(columns) or set(columns) & set(layout.person_columns):
        raise DataError("items= must name each item column once, and not the id column.")
    names = layout.person_columns
    person, persons = code_ids(id_column(frame, names), "person")
    item, items = code_ids(pd.Series(columns, name="items"), "item")
    if len(items) < len(columns):
        raise DataError("Some item columns differ only in the spaces around their names. Rename them.")
    parts = [frame[name] for name in columns]
    orders = {name: order for name, part in zip(columns, parts, strict=True) if (order := _order(part))}
    cells = pd.concat([part.astype(float) if pd.api.types.is_numeric_dtype(part) else part for part in parts])
    rest = covariates_of(frame, [*columns, *(names if len(names) == 1 else [])])
    if len(persons) == len(frame):
        person_table = rest.iloc[first_rows(person, len(persons))].set_axis(persons)
        covariates = pd.DataFrame(index=range(len(cells)))
    else:
        person_table = pd.DataFrame(index=persons)
        covariates = rest.iloc[np.tile(np.arange(len(frame)), len(columns))].reset_index(drop=True)
    person, item = np.tile(person, len(columns)), np.repeat(item, len(frame))
    return Stacked(person, item, cells.rename("items"), person_table, pd.DataFrame(index=items), covariates, orders)


def refuse_non_items(stacked: Stacked, columns: list[Hashable]) -> None:
    """Refuse an id, a total or a column without a name among those that were taken for items by default."""
    codes = stacked.answers.codes
    by_column = codes.codes.reshape(len(columns), -1)
    distinct = 1 + np.count_nonzero(np.diff(np.sort(by_column, axis=1), axis=1), axis=1)
    is_odd = (distinct > 2 * np.median(distinct) + 2) | [str(name).startswith("unnamed_") for name in columns]
    if by_column.shape[0] > 2 and by_column.shape[1] > 10:
        numbers = np.array([0 if isinstance(code, str) else code for code in codes.categories], dtype=np.float32)
        half = numbers[by_column].sum(axis=0) / 2
        is_odd |= half.any() & (numbers[by_column] == half).all(axis=1)
    if is_odd.any():
        odd = [name for name, flag in zip(columns, is_odd, strict=True) if flag]
        raise DataError(
            f"Columns {listing(map(repr, odd))} look like ids, totals or covariates rather than items. "
            "Name the item columns with items= and the id column with person=."
        )
