"""From stacked cells and their scores to coded arrays, with every covariate kept at the level where it varies."""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data import classical, names
from bayesirt.data.codes import MISSING
from bayesirt.data.labels import as_covariate, first_rows, is_nested
from bayesirt.data.layouts import TableLayout
from bayesirt.data.stacking import Stacked, as_frame, covariates_of, id_column
from bayesirt.errors import DataError, listing

_OCCASION = re.compile(
    "rater|judge|marker|scorer|grader|examiner|coder|wave|time|occasion|attempt|trial", re.IGNORECASE
)


def _check_pairs(stacked: Stacked, rows: np.ndarray, score: np.ndarray) -> None:
    """Refuse repeated pairs of person and item. `rows` are the responses, sorted by both."""
    pair = stacked.person[rows].astype(np.int64) * len(stacked.item_table) + stacked.item[rows]
    at = np.flatnonzero(pair[1:] == pair[:-1]) + 1
    if not len(at):
        return
    again, before = rows[at], rows[at - 1]
    codes = {str(name): pd.factorize(values)[0] for name, values in stacked.covariates.items()}
    telling = [name for name, code in codes.items() if (code[again] != code[before]).all()]
    telling.sort(key=lambda name: (not _OCCASION.search(name), codes[name].max()))
    group = repr(telling[0]) if telling else "<group column>"
    effect = f", and add (1|{telling[0]}) to the easiness formula for its effect" if telling else ""
    remedies = [
        f"If ids start again in each school or group, give person=[{group}, <id column>].",
        f"If the same person was rated or tested again, give repeated=True to keep every response{effect}.",
    ]
    # One person's responses agree with each other; those of two who share a number do not.
    above = classical.above_item_means(stacked.item[rows], score[rows])
    (agreement,) = classical.correlations(np.zeros(len(at), dtype=int), above[at], above[at - 1], 1)
    if agreement * np.sqrt(len(at)) > classical.CLEAR or (telling and _OCCASION.search(telling[0])):
        remedies.reverse()
    where = stacked.locate(np.isin(np.arange(len(score)), again))
    raise DataError(f"{len(again):,} responses repeat a person-item pair, for example {where}. {' '.join(remedies)}")


def _join(own: pd.DataFrame, table: Any, id_names: list[Hashable], role: str) -> pd.DataFrame:
    """Add the user's covariate table, matched by id and never by position."""
    if table is None:
        return own
    frame = as_frame(table, optional=[*id_names, role])
    named = [keys for keys in (id_names, [role]) if keys and all(key in frame.columns for key in keys)]
    keys: list[Any] = named[0] if named else []
    if not keys:
        names.refuse_near_columns([*id_names, role], frame.columns)
        if isinstance(frame.index, pd.RangeIndex) and frame.index.name is None:
            raise DataError(f"{role}_table needs the ids, in a column {(id_names or [role])[0]!r} or as its index.")
    ids = pd.Index(id_column(frame, keys).tolist(), tupleize_cols=False)
    if len(twice := ids[ids.map(names.spelling).duplicated()]):
        raise DataError(f"{role}_table lists ids more than once: {listing(twice.unique())}.")
    rows = names.find(ids.tolist(), own.index.tolist())
    if absent := own.index[rows < 0].tolist():
        misses = names.near_misses(ids.tolist(), absent)
        hint = f"Some nearly match: {listing(misses)}" if misses else f"Its ids look like {listing(map(repr, ids[:3]))}"
        raise DataError(
            f"The join with {role}_table failed: it has no row for {listing(map(repr, absent))}. {hint}. "
            "Ids must agree in spelling: '007' is not 7."
        )
    joined = covariates_of(frame.iloc[rows], keys).set_axis(own.index)
    shared = [name for name in joined if name in own]
    if clash := [name for name in shared if _spellings(joined[name]) != _spellings(own[name])]:
        raise DataError(f"Columns {listing(clash)} differ between the responses and {role}_table. Keep one.")
    return pd.concat([own, joined.drop(columns=shared)], axis=1)


def _spellings(column: pd.Series) -> list[str]:
    return [names.spelling(value) for value in column.astype(object).fillna("")]


def assemble(
    stacked: Stacked,
    layout: TableLayout,
    score: np.ndarray,
    person_table: Any = None,
    item_table: Any = None,
    levels: dict[str, str] | None = None,
) -> dict[str, Any]:
    """The fields of a `Responses` but its codebook.

    A covariate is kept at its level in `levels`, or else at the highest that fits.
    """
    rows = np.flatnonzero(score != MISSING)
    if not len(rows):
        raise DataError("Every response is missing.")
    rows = rows[np.lexsort((stacked.item[rows], stacked.person[rows]))]
    if not layout.repeated:
        _check_pairs(stacked, rows, score)

    tables = {"person": stacked.person_table.copy(), "item": stacked.item_table.copy()}
    ids = {"person": stacked.person, "item": stacked.item}
    # Answered rows come first, so a blank covariate beside a blank response does no harm.
    order = np.concatenate([rows, np.flatnonzero(score == MISSING)])
    within = {}
    for name, column in stacked.covariates.items():
        values = names.unified(column)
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
    columns = pd.Index([name for table in tables.values() for name in table])
    if columns.has_duplicates:
        raise DataError(f"Columns {listing(columns[columns.duplicated()])} are in two of the tables. Keep one.")

    cells = stacked.answers.codes
    return {
        "person": stacked.person[rows],
        "item": stacked.item[rows],
        "score": score[rows],
        **{
            f"{level}_table": pd.DataFrame({name: as_covariate(table[name]) for name in table}, table.index)
            for level, table in tables.items()
        },
        "source_rows": stacked.cells.index[rows],
        "codes": cells[rows],
        "missing_codes": tuple(cells[score == MISSING].unique().tolist()),
        "n_missing": len(score) - len(rows),
        "layout": layout,
    }
