"""From users' tables to coded arrays, with every covariate kept at the level where it varies."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data.coding import MISSING, Coding, score_responses
from bayesirt.data.labels import as_covariate, code_ids, combine, first_rows, is_nested
from bayesirt.errors import DataError, listing

type Columns = Hashable | list[Hashable]


@dataclass(frozen=True)
class Layout:
    """How the user's table is arranged, so that more tables like it can be read."""

    person: Columns | None
    item: Hashable = "item"
    response: Hashable | None = None  # None: wide
    repeated: bool = False

    @property
    def person_columns(self) -> list[Hashable]:
        if self.person is None:
            return []
        return self.person if isinstance(self.person, list) else [self.person]


@dataclass(frozen=True)
class Stacked:
    """One entry for each cell of the user's table that could hold a response."""

    person: np.ndarray
    item: np.ndarray
    raw: pd.Series  # indexed by the user's row labels
    person_table: pd.DataFrame
    item_table: pd.DataFrame
    covariates: pd.DataFrame  # of a level not yet known

    def locate(self, mask: np.ndarray) -> str:
        rows = np.flatnonzero(mask)[:3]
        persons, items = self.person_table.index[self.person[rows]], self.item_table.index[self.item[rows]]
        return describe_rows(self.raw.index[rows], persons, items)


def describe_rows(rows: pd.Index, persons: pd.Index, items: pd.Index) -> str:
    """Rows as an error message names them."""
    return ", ".join(f"row {r} (person {p}, item {i})" for r, p, i in zip(rows, persons, items, strict=True))


def as_frame(table: Any, needed: Sequence[Hashable] = ()) -> pd.DataFrame:
    """A pandas frame with distinct column names that include `needed`."""
    frame = table.to_pandas() if hasattr(table, "to_pandas") else pd.DataFrame(table)
    if frame.columns.has_duplicates:
        raise DataError(f"Columns {listing(frame.columns[frame.columns.duplicated()])} appear twice.")
    in_index = [name for name in needed if name not in frame.columns and name in frame.index.names]
    frame = frame.reset_index(level=in_index) if in_index else frame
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
    labels = pd.Index([":".join(map(str, row)) for row in parts.iloc[rows].itertuples(index=False)])
    if labels.has_duplicates:
        raise DataError(f"Ids {listing(labels[labels.duplicated()])} are ambiguous: their parts hold ':'.")
    return pd.Series(pd.Categorical.from_codes(codes, labels), frame.index, name=":".join(map(str, parts)))


def _covariates(frame: pd.DataFrame, used: Sequence[Hashable]) -> pd.DataFrame:
    rest = frame.drop(columns=list(used)).rename(columns=str).reset_index(drop=True)
    # In a formula `person` and `item` are always the ids.
    return rest.rename(columns={"person": "person_", "item": "item_"})


def stack_long(frame: pd.DataFrame, layout: Layout) -> Stacked:
    """Read a table with one row for each response."""
    names = layout.person_columns
    person, persons = code_ids(id_column(frame, names), "person")
    item, items = code_ids(frame[layout.item], "item")
    used = [layout.item, layout.response, *(names if len(names) == 1 else [])]
    if len(set(used)) < len(used):
        raise DataError("person=, item= and response= must name different columns.")
    tables = pd.DataFrame(index=persons), pd.DataFrame(index=items)
    return Stacked(person, item, frame[layout.response], *tables, _covariates(frame, used))


def stack_wide(frame: pd.DataFrame, layout: Layout, columns: list[Hashable]) -> Stacked:
    """Read a table with one row for each person and one column for each item."""
    if not columns or len(set(columns)) < len(columns) or set(columns) & set(layout.person_columns):
        raise DataError("items= must name each item column once, and not the id column.")
    names = layout.person_columns
    person, persons = code_ids(id_column(frame, names), "person")
    item, items = code_ids(pd.Series(columns, name="items"), "item")
    cells = pd.concat([frame[name].astype(_stackable(frame[name])) for name in columns]).rename("items")
    rest = _covariates(frame, [*columns, *(names if len(names) == 1 else [])])
    if len(persons) == len(frame):
        person_table = rest.iloc[first_rows(person, len(persons))].set_axis(persons)
        covariates = pd.DataFrame(index=range(len(cells)))
    else:
        person_table = pd.DataFrame(index=persons)
        covariates = rest.iloc[np.tile(np.arange(len(frame)), len(columns))].reset_index(drop=True)
    person, item = np.tile(person, len(columns)), np.repeat(item, len(frame))
    return Stacked(person, item, cells, person_table, pd.DataFrame(index=items), covariates)


def _stackable(column: pd.Series) -> Any:
    return "float64" if pd.api.types.is_numeric_dtype(column) else column.dtype


def _check_pairs(stacked: Stacked, rows: np.ndarray) -> None:
    pair = stacked.person[rows].astype(np.int64) * len(stacked.item_table) + stacked.item[rows]
    again = np.flatnonzero(pair[1:] == pair[:-1]) + 1
    if not len(again):
        return
    mask = np.zeros(len(stacked.person), dtype=bool)
    mask[rows[again]] = True
    codes = {name: pd.factorize(values)[0] for name, values in stacked.covariates.items()}
    telling = [name for name, code in codes.items() if (code[rows[again]] != code[rows[again - 1]]).all()]
    hint = f"person=[{telling[0]!r}, <id column>]" if telling else "person=[<group column>, <id column>]"
    raise DataError(
        f"{len(again):,} responses repeat a person-item pair, for example {stacked.locate(mask)}. "
        f"If ids start again in each school or group, give {hint}. "
        "If the same person really answered twice, give repeated=True to keep every response."
    )


def _join(own: pd.DataFrame, table: Any, names: list[Hashable], role: str) -> pd.DataFrame:
    """Add the user's covariate table, matched by id and never by position."""
    if table is None:
        return own
    frame = as_frame(table)
    named = [keys for keys in (names, [role]) if keys and all(key in frame.columns for key in keys)]
    keys: list[Any] = named[0] if named else []
    if not keys and isinstance(frame.index, pd.RangeIndex) and frame.index.name is None:
        raise DataError(f"{role}_table needs the ids, in a column {(names or [role])[0]!r} or as its index.")
    ids = pd.Index(id_column(frame, keys).tolist())
    if ids.has_duplicates:
        raise DataError(f"{role}_table lists ids more than once: {listing(ids[ids.duplicated()].unique())}.")
    rows = ids.get_indexer(own.index)
    if (rows < 0).any():
        raise DataError(
            f"The join with {role}_table failed: it has no row for "
            f"{listing(map(repr, own.index[rows < 0].tolist()))}. Its ids look like "
            f"{listing(map(repr, ids[:3].tolist()))}. Ids must agree in type and spelling: '007' is not 7."
        )
    joined = _covariates(frame.iloc[rows], keys).set_axis(own.index)
    shared = [name for name in joined if name in own]
    if clash := [name for name in shared if joined[name].tolist() != own[name].tolist()]:
        raise DataError(f"Columns {listing(clash)} differ between the responses and {role}_table. Keep one.")
    return pd.concat([own, joined.drop(columns=shared)], axis=1)


def assemble(
    stacked: Stacked,
    layout: Layout,
    coding: Coding,
    person_table: Any,
    item_table: Any,
    levels: dict[str, str] | None = None,
) -> dict[str, Any]:
    """The fields of a `Responses`. A covariate is kept at its level in `levels`, or else at the highest that fits."""
    items = stacked.item_table.index
    score, coding = score_responses(stacked.raw, stacked.item, items, coding, stacked.locate)
    rows = np.flatnonzero(score != MISSING)
    if not len(rows):
        raise DataError("Every response is missing.")
    rows = rows[np.lexsort((stacked.item[rows], stacked.person[rows]))]
    if not layout.repeated:
        _check_pairs(stacked, rows)

    tables = {"person": stacked.person_table.copy(), "item": stacked.item_table.copy()}
    ids = {"person": stacked.person, "item": stacked.item}
    # Answered rows come first, so a blank covariate beside a blank response does no harm.
    order = np.concatenate([rows, np.flatnonzero(score == MISSING)])
    within = {}
    for name, values in stacked.covariates.items():
        codes = pd.factorize(values)[0][rows]
        level = next((role for role in ids if is_nested(ids[role][rows], codes)), None)
        if levels is not None:
            if levels.get(name) == "person" and level != "person":
                raise DataError(f"Column {name!r} was the same for all of a person's responses, and is not here.")
            if levels.get(name, "item") == "item":
                continue
            level = "person" if levels[name] == "person" else None
        if level is None:
            within[name] = values.iloc[rows].array
        else:
            tables[level][name] = values.iloc[order[first_rows(ids[level][order], len(tables[level]))]].array
    tables["person"] = _join(tables["person"], person_table, layout.person_columns, "person")
    tables["item"] = _join(tables["item"], item_table, [layout.item], "item")
    tables["response"] = pd.DataFrame(within, index=range(len(rows)))
    names = pd.Index([name for table in tables.values() for name in table])
    if names.has_duplicates:
        raise DataError(f"Columns {listing(names[names.duplicated()])} are in two of the tables. Keep one.")

    return {
        "person": stacked.person[rows],
        "item": stacked.item[rows],
        "score": score[rows],
        **{
            f"{level}_table": pd.DataFrame({name: as_covariate(table[name]) for name in table}, table.index)
            for level, table in tables.items()
        },
        "source_rows": stacked.raw.index[rows],
        "options": pd.Categorical(stacked.raw.iloc[rows]) if coding.key else None,
        "n_missing": len(score) - len(rows),
        "layout": layout,
        "coding": coding,
    }
