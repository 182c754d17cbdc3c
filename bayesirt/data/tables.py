"""A file of any format as a pandas table.

Response columns keep each cell's text, so that the user's rules see it before any default does.
"""

import json
from collections.abc import Hashable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data import grid as grids
from bayesirt.data.codes import NUMBER, Code, as_code
from bayesirt.data.framing import Expected, Frame, find_frame
from bayesirt.data.layouts import FileLayout
from bayesirt.data.names import respelled_header
from bayesirt.errors import DataError, listing

UTF_8 = "utf-8-sig"
_BLANK = ("", "na", "n/a", "#n/a", "nan", "null", ".")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_SPSS = (".sav", ".zsav")
_JSON_LINES = (".jsonl", ".ndjson", ".jsonlines", ".json")


def read_table(
    path: str | Path,
    expected: Expected,
    layout: FileLayout | None = None,
    *,
    encoding: str = UTF_8,
    sheet: str | int | None = None,
) -> pd.DataFrame:
    """A file's table. Its index is R's row names if it has them, else the number of each row's line, named `line`."""
    path, layout = Path(path), layout or FileLayout()
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    try:
        if suffix in (".parquet", ".pq", ".dta", *_SPSS, *_JSON_LINES):
            _refuse_text_keywords(path, layout, expected)
            return _typed_table(path, suffix, expected, encoding)
        if suffix in _WORKBOOKS:
            grid = grids.sheet_of(path, sheet)
        elif layout.positions is not None:
            grid = grids.fixed_width(grids.read_text(path, encoding), layout.positions)
        else:
            grid = grids.delimited(grids.read_text(path, encoding), layout)
    except (DataError, MemoryError):
        raise
    except ImportError as error:
        extra, package = ("spss", "pyreadstat") if suffix in _SPSS else ("excel", "python-calamine")
        raise DataError(f"Reading {suffix} files needs the `{extra}` extra: pip install -U {package}") from error
    except UnicodeError as error:
        raise DataError(f"{path} is not {encoding} text. Give its encoding=, such as 'cp1252' or 'utf-16'.") from error
    except Exception as error:  # each reader has error types of its own
        raise DataError(f"Cannot read {path}: {error}") from error
    if layout.decimal is None and grid.sep in (None, ","):
        layout = replace(layout, decimal=".")
    return _from_grid(grid, find_frame(path, grid, layout, expected), layout, expected)


def without_lines(table: pd.DataFrame) -> pd.DataFrame:
    """A table whose index may serve as ids. A line's number may not, as it would change with a title."""
    return table.reset_index(drop=True) if table.index.name == "line" else table


# Text and sheets


def _from_grid(grid: grids.Grid, frame: Frame, layout: FileLayout, expected: Expected) -> pd.DataFrame:
    cells = grid.cells[frame.rows]
    is_response = np.array(expected.holds_responses(frame.header)) & [name != layout.answers for name in frame.header]
    # One type for all response columns, so that stacking them costs little.
    used = np.flatnonzero(np.bincount(cells[:, frame.columns[is_response]].ravel(), minlength=len(grid.raw)))
    places = np.zeros(len(grid.raw), dtype=np.int32)
    places[used], texts = pd.factorize(
        np.array([_with_point(text, layout.decimal, expected.codes) for text in grid.texts[used]], dtype=object)
    )
    responses = pd.CategoricalDtype(pd.Index(texts, dtype=object))

    columns: list[Any] = []
    for name, at, holds_responses in zip(frame.header, frame.columns, is_response, strict=True):
        if holds_responses:
            columns.append(pd.Categorical.from_codes(places[cells[:, at]], dtype=responses))
        elif name == layout.answers:
            columns.append(grid.raw[cells[:, at]])
        else:
            is_label = name in expected.person or name in expected.labels
            columns.append(_typed(grid.texts, cells[:, at], name, is_label, layout.decimal))
    index = pd.Index(frame.rows + 1, name="line")
    if frame.has_row_names:
        index = pd.Index(_typed(grid.texts, cells[:, 0], "row names", True, None))
    return pd.DataFrame(dict(enumerate(columns)), index).set_axis(frame.header, axis=1)


def _with_point(text: str, decimal: str | None, known: frozenset[Code]) -> str:
    """A response with a decimal comma as the number that it is, unless the user's rules name it as text."""
    pointed = text.replace(",", ".")
    return pointed if decimal != "." and text not in known and NUMBER.fullmatch(pointed) else text


def _typed(texts: np.ndarray, cells: np.ndarray, name: Hashable, is_label: bool, decimal: str | None) -> Any:
    """Numbers where that loses nothing: 007 stays text, and so does an id spelled NA."""
    codes, used = pd.factorize(cells)
    found = pd.Series(texts[used], dtype="str").mask(lambda own: own.str.lower().isin([""] if is_label else _BLANK))
    known = found.dropna()
    if known.str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all():
        found = found.astype("Int64")
    elif not (is_label or known.str.fullmatch(r"0[0-9]+|[0-9]{19,}").any()):
        truth = known.str.lower().map({"true": 1, "false": 0})
        numbers = _numbers(known, name, decimal) if truth.hasnans else truth
        found = found if numbers.hasnans else numbers.reindex(found.index)
    return found.array[codes]


def _numbers(cells: pd.Series, name: Hashable, decimal: str | None) -> pd.Series:
    if decimal is None:
        marked = cells[cells.str.contains("[.,]")]
        if len(marked) and marked.str.fullmatch(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}").all():
            raise DataError(
                f"In column {name!r}, {marked.iloc[0]} could have a decimal mark or a thousands separator. "
                "Give decimal=',' or decimal='.', and save numbers without thousands separators."
            )
        decimal = "," if cells.str.contains(",").any() else "."
    # With decimal commas a point is no part of a number, so the column stays text and is refused if used.
    return pd.to_numeric(cells.str.translate(str.maketrans(",.", ".,")) if decimal == "," else cells, errors="coerce")


# Formats that keep their columns' names and types. Value labels are left out, since the codes are the scores.


def _refuse_text_keywords(path: Path, layout: FileLayout, expected: Expected) -> None:
    keywords = ("positions", "header", "names", "skiprows", "skipfooter")
    given = [name for name in keywords if getattr(layout, name) != getattr(FileLayout(), name)]
    if given and not expected.is_like_fitted:
        raise DataError(f"{given[0]}= is for text files and workbooks; {path} says itself where its table lies.")


def _typed_table(path: Path, suffix: str, expected: Expected, encoding: str) -> pd.DataFrame:
    declared: dict[str, Any] = {}  # the ranges that an SPSS file calls missing
    if suffix == ".dta":
        table = pd.read_stata(path, convert_categoricals=False, convert_missing=True)
    elif suffix in _SPSS:
        import pyreadstat

        # Not through pandas, which drops those codes and copies the file's metadata for every column.
        table, metadata = pyreadstat.read_sav(path, user_missing=True)
        declared = metadata.missing_ranges
    elif suffix in _JSON_LINES:
        table = _json_lines(path, grids.read_text(path, encoding))
    else:
        import pyarrow.parquet

        table = from_arrow(pyarrow.parquet.read_table(path))

    header, columns = respelled_header(table.columns, expected.names), []
    for (name, column), is_response in zip(table.items(), expected.holds_responses(header), strict=True):
        kept = expected.codes if is_response else frozenset()
        if suffix == ".dta" and column.dtype == object:
            column = _without_stata_missing(column, kept)
        for span in declared.get(str(name), ()):
            column = column.mask(column.between(span["lo"], span["hi"]) & ~column.isin(_spellings(column, kept)))
        if suffix in _SPSS and "." in kept:  # as SPSS shows an empty cell
            column = column.astype(object).mask(table[name].isna(), ".")
        is_whole = column.dtype.kind == "f" and not is_response and np.all(np.abs(column.dropna()) < 2**53)
        columns.append(column.astype("Int64") if is_whole and not np.any(column.dropna() % 1) else column)
    return pd.DataFrame(dict(enumerate(columns)), table.index).set_axis(header, axis=1)


def _spellings(column: pd.Series, codes: frozenset[Code]) -> list[Any]:
    """The column's values that are among some codes."""
    return [value for value in column.dropna().unique() if as_code(value) in codes]


def _without_stata_missing(column: pd.Series, kept: frozenset[Code]) -> pd.Series:
    """Stata's `.` and `.a` to `.z` as blanks, but for those that the user's rules name."""

    def value(cell: Any) -> Any:
        if not isinstance(cell, pd.io.stata.StataMissingValue):
            return cell
        return cell.string if cell.string in kept else np.nan

    return column.map(value).infer_objects()


def _json_lines(path: Path, text: str) -> pd.DataFrame:
    records = {}
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        try:
            records[number] = json.loads(line)
        except ValueError as error:
            raise DataError(f"Line {number} of {path} is not JSON: {error}. Each line must be one object.") from error
        if not isinstance(records[number], dict):
            raise DataError(f"Line {number} of {path} is not a JSON object. Each line must be one.")
    # As objects, since a blank would turn long integer ids into floats.
    return pd.DataFrame(list(records.values()), pd.Index(list(records), name="line"), dtype=object).infer_objects()


def from_arrow(table: Any) -> pd.DataFrame:
    """An Arrow table in pandas. Polars lists a Categorical's levels as they first appear, which is no order."""
    frame = table.to_pandas()
    if table.schema.pandas_metadata is None:
        for name, column in frame.select_dtypes("category").items():
            if not column.cat.ordered:
                frame[name] = column.astype(column.cat.categories.dtype)
    return frame


# All of a person's answers in one cell


def with_answers_spread(table: pd.DataFrame, layout: FileLayout) -> tuple[pd.DataFrame, list[Hashable]]:
    """The table with a column for each item in place of the column `layout.answers`, and those items."""
    if layout.answers not in table:
        raise DataError(f"There is no column {layout.answers!r}. The columns are {listing(map(repr, table), 20)}.")
    cells = table[layout.answers].tolist()
    if any(isinstance(cell, Mapping) for cell in cells):
        answers = pd.DataFrame([cell if isinstance(cell, Mapping) else {} for cell in cells], table.index)
    else:
        answers = _by_position(cells, table.index, layout)
    return pd.concat([table.drop(columns=[layout.answers]), answers], axis=1), list(answers)


def _by_position(cells: list[Any], index: pd.Index, layout: FileLayout) -> pd.DataFrame:
    if wrong := [cell for cell in cells if not (isinstance(cell, str | list | np.ndarray) or pd.isna(cell))]:
        raise DataError(
            f"Column {layout.answers!r} holds {wrong[0]!r}, where a string or a list of answers is needed. "
            "Save it as text, since a number loses its leading zeros."
        )
    rows = [list(cell) if isinstance(cell, str | list | np.ndarray) else [] for cell in cells]
    lengths = np.array(list(map(len, rows)))
    usual = lengths.max() if layout.fill else np.bincount(lengths, lengths > 0).argmax()
    size = int(usual) if layout.answer_items is None else len(layout.answer_items)
    is_odd = (lengths > size) | ((lengths > 0) & (lengths < size) & (not layout.fill))
    if is_odd.any():
        raise DataError(
            f"Column {layout.answers!r} has {lengths[is_odd][0]} answers in line {listing(index[is_odd])}, for "
            f"{size} items. Mark each blank, as with '.'; or give fill=True if only the last ones are left out."
        )
    items = layout.answer_items or [f"i{n + 1}" for n in range(size)]
    return pd.DataFrame([row + [""] * (size - len(row)) for row in rows], index, pd.Index(items), dtype=object)
