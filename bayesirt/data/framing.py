"""Finding the table in a grid: its header, its rows and its columns.

What the user's keywords state is taken as it is. The rest is told from the file, and where that is ambiguous the
error names the keyword that settles it.
"""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bayesirt.data.codes import Code, as_code, folded, is_blank
from bayesirt.data.grid import Grid
from bayesirt.data.layouts import FileLayout
from bayesirt.data.names import caseless, respelled_header
from bayesirt.errors import DataError, listing, warn

_HEADER_SEARCH = 50  # rows that may stand above the header
_SAMPLED_ROWS = 200
_MAX_STRAY_ROWS = 5  # at either end
_ENOUGH_ROWS = 10  # to know which codes are usual
_SUMMARY_LABEL = re.compile(
    r"((grand|overall|group|class|item|answer|column) )?(totals?|sum|mean|average|median|key)|points possible"
    r"|max(imum)? (score|points)|gesamt|summe|mittelwert|moyenne|totale|totaal|promedio"
)
_ANSWER_STRINGS = (
    "If a person's answers are one string, give positions= for a fixed-width file, as in "
    "positions={'id': [1, 4], 'answers': [6, 25]}, or name the string's column in answers=."
)


@dataclass(frozen=True)
class Expected:
    """What the caller knows of a table's columns."""

    labels: tuple[Hashable, ...] = ()  # hold ids or other text, in which 007 is not 7 and NA is no blank
    others: tuple[Hashable, ...] = ()  # whose spelling is known
    person: tuple[Hashable, ...] = ()
    responses: tuple[Hashable, ...] | None = ()  # None: all but the person's
    codes: frozenset[Code] = frozenset()  # that have a meaning already
    is_wide: bool = False
    is_like_fitted: bool = False  # the layout is that of another file, so rows to skip may be absent here

    @property
    def names(self) -> list[Hashable]:
        return [*self.person, *self.labels, *(self.responses or ()), *self.others]

    def holds_responses(self, header: list[Hashable]) -> list[bool]:
        listed = set(self.person if self.responses is None else self.responses)
        return [(name in listed) != (self.responses is None) for name in header]


@dataclass(frozen=True)
class Frame:
    """The table's place in its grid."""

    header: list[Hashable]
    columns: np.ndarray
    rows: np.ndarray
    has_row_names: bool  # in the grid's first column, as R writes them


def find_frame(path: Path, grid: Grid, layout: FileLayout, expected: Expected) -> Frame:
    """The table, or an error that says what is unclear."""
    rows = _unskipped(grid, layout, expected)
    is_filled = grid.is_filled.any(axis=1)
    if is_filled[rows].sum() < (1 if layout.header is None else 2):
        raise DataError(f"{path} has no rows of data.")
    top = _header_row(path, grid, rows, layout, expected)
    rows = rows[rows > (rows[is_filled[rows]][0] - 1 if top is None else top)]
    if not is_filled[rows].any():
        raise DataError(f"{path} has no rows of data below its header. Check header=.")
    body = rows[is_filled[rows]]
    has_row_names = top is not None and _has_row_names(grid, top, body)
    if top is not None and layout.header == "infer" and not has_row_names:
        _refuse_data_as_header(path, grid, top, body, layout, expected)
    header, columns = _columns(path, grid, top, body, has_row_names, layout, expected)
    frame = Frame(header, columns, body, has_row_names)
    body = _without_strays(path, grid, frame, layout, expected)
    _check_widths(path, grid, top, body, has_row_names, layout)
    _refuse_swallowed_lines(path, grid, body)
    if top is not None and len(again := body[(grid.cells[body] == grid.cells[top]).all(axis=1)]) and expected.person:
        raise DataError(f"Line {again[0] + 1} of {path} repeats the header. Leave it out with skiprows=[{again[0]}].")
    if expected.is_wide and not expected.person and not has_row_names:
        # A person's number is their row's, so a row of empty cells is a person too. An empty line is no row.
        has_cells = np.ones(len(rows), dtype=bool) if grid.widths is None or grid.sep is None else grid.widths[rows] > 1
        body = np.union1d(body, rows[has_cells & ~is_filled[rows] & (rows < body[-1])])
    return Frame(header, columns, body, has_row_names)


def _unskipped(grid: Grid, layout: FileLayout, expected: Expected) -> np.ndarray:
    filled = np.flatnonzero(grid.is_filled.any(axis=1))
    rows = np.arange(filled.max(initial=-1) + 1)
    if expected.is_like_fitted:
        return rows
    footer = filled[max(len(filled) - (layout.skipfooter or 0), 0) :]
    return rows[~np.isin(rows, layout.skiprows or ()) & (rows < footer.min(initial=len(rows)))]


def _header_row(path: Path, grid: Grid, rows: np.ndarray, layout: FileLayout, expected: Expected) -> int | None:
    """As stated, else the row with the most expected names, else the first that is not a title of a cell or two."""
    if layout.header is None:
        return None
    if layout.header != "infer" and not expected.is_like_fitted:
        if layout.header >= len(rows) or not grid.is_filled[rows[layout.header]].any():
            raise DataError(f"header={layout.header} is an empty row of {path}. Rows count from 0, empty ones too.")
        return int(rows[layout.header])
    candidates = rows[grid.is_filled[rows].any(axis=1)][:_HEADER_SEARCH]
    filled = grid.is_filled[candidates].sum(axis=1)
    is_wide_enough = filled > filled.max() / 2
    matches = is_wide_enough * [_count_expected(grid.row(at), expected) for at in candidates]
    return int(candidates[matches.argmax() if matches.any() else is_wide_enough.argmax()])


def _count_expected(cells: list[str], expected: Expected) -> int:
    """How many cells are expected names. A number could as well be a response."""
    wanted = {name for name in map(caseless, expected.names) if not name.isdigit()}
    return sum(caseless(cell) in wanted for cell in set(cells))


def _has_row_names(grid: Grid, top: int, body: np.ndarray) -> bool:
    """Whether the header is one field short, and not because each row ends with a separator."""
    if grid.widths is None:
        return False
    width = grid.widths[top]
    is_short = np.median(grid.widths[body]) == width + 1 and grid.is_filled[body, width].any()
    return bool(is_short and len(np.unique(grid.cells[body, 0])) == len(body))


def _refuse_data_as_header(
    path: Path, grid: Grid, top: int, body: np.ndarray, layout: FileLayout, expected: Expected
) -> None:
    cells, sample = grid.row(top), grid.cells[body[:_SAMPLED_ROWS]]
    if expected.is_wide and layout.answers is None and _holds_answer_strings(grid, cells, sample, expected):
        raise DataError(f"{path} does not have a column for each item. {_ANSWER_STRINGS}")
    below = set(map(as_code, grid.texts[np.unique(sample)]))
    codes = [as_code(cell) for cell in cells if cell]
    numbers = [code for code in codes if not isinstance(code, str)]
    are_item_numbers = len(numbers) > 3 and bool(np.all(np.diff(numbers) == 1))
    is_like_data = sum(code in below for code in codes) >= max(len(codes) / 2, 1)
    if is_like_data and not are_item_numbers and not _count_expected(cells, expected):
        raise DataError(
            f"{path} seems to have no header: line {top + 1} ({listing(cells)}) looks like the rows below it. "
            f"Give header=None (in a spec, header = false), or header={top} if those are the columns' names."
        )


def _holds_answer_strings(grid: Grid, header: list[str], sample: np.ndarray, expected: Expected) -> bool:
    """Whether a narrow table lacks the items, and has a column of long codes of one length."""
    present = set(map(caseless, header))
    if sample.shape[1] > 4 or present.intersection(map(caseless, expected.responses or ())):
        return False
    ids = set(map(caseless, expected.person))
    others = [grid.texts[column] for name, column in zip(header, sample.T, strict=True) if caseless(name) not in ids]
    lengths = np.array([len(text) for text in others[-1]] if others else [0])
    usual = np.bincount(lengths).argmax()
    return bool(usual > 4 and np.mean(lengths == usual) > 0.7 and len(set(others[-1])) > len(sample) / 4)


def _columns(
    path: Path,
    grid: Grid,
    top: int | None,
    body: np.ndarray,
    has_row_names: bool,
    layout: FileLayout,
    expected: Expected,
) -> tuple[list[Hashable], np.ndarray]:
    """The columns' names, and their places in the grid."""
    is_used = grid.is_filled[body].any(axis=0)
    header: list[Hashable]
    if top is None:
        # Without a header an empty column keeps its place, so that the later ones keep their numbers.
        columns = np.arange(max(int(np.flatnonzero(is_used).max()) + 1, min(len(layout.names or ()), len(is_used))))
        header = list(range(len(columns)))
    else:
        names = [""] * has_row_names + grid.row(top)
        columns = np.array([at for at in range(has_row_names, len(is_used)) if is_used[at] or names[at]])
        header = [names[at] or f"unnamed_{at + 1}" for at in columns]
    if layout.names is not None:
        if len(layout.names) != len(columns):
            raise DataError(f"{path} has {len(columns)} columns, where {len(layout.names)} are named.")
        header = list(layout.names)
    return respelled_header(header, expected.names), columns


def _without_strays(path: Path, grid: Grid, frame: Frame, layout: FileLayout, expected: Expected) -> np.ndarray:
    """The rows, once it is clear that none at either end holds labels or totals."""
    rows = frame.rows
    if expected.responses == ():
        return rows
    inner = rows[_MAX_STRAY_ROWS:-_MAX_STRAY_ROWS]
    above = _count_strays(grid, frame, rows, inner, expected)
    below = _count_strays(grid, frame, rows[above:][::-1], inner, expected)
    if expected.is_like_fitted and above <= len(layout.skiprows or ()) and below <= (layout.skipfooter or 0):
        is_top_kept = np.isin(rows[above:], layout.skiprows or ()).any() and min(layout.skiprows or [0]) > 0
        if is_top_kept or below < (layout.skipfooter or 0):
            warn(
                f"The fitted file had rows that were skipped. In {path} the rows in their places look like persons, "
                "and are scored. If they are not, read it with skiprows= or skipfooter=, and score that."
            )
        return rows[above : len(rows) - below]

    def refuse(strays: np.ndarray, keyword: str, without: str) -> None:
        raise DataError(
            f"Line {listing(strays + 1)} of {path} looks like labels or totals, not like a person's responses: "
            f"{listing(filter(None, grid.row(strays[0])))}. Leave it out with {keyword}. If it is a person's, give "
            f"{without}, and list any codes for no response in missing=."
        )

    # A stated end is the user's word that the rest are persons.
    if above and (layout.skiprows is None or expected.is_like_fitted):
        refuse(rows[:above], f"skiprows={rows[:above].tolist()}", "skiprows=0")
    if below and (layout.skipfooter is None or expected.is_like_fitted):
        refuse(rows[len(rows) - below :], f"skipfooter={below}", "skipfooter=0")
    return rows


def _count_strays(grid: Grid, frame: Frame, rows: np.ndarray, inner: np.ndarray, expected: Expected) -> int:
    """How many of the first `rows` are unlike the others."""
    responses = frame.columns[expected.holds_responses(frame.header)]
    ids = [at for name, at in zip(frame.header, frame.columns, strict=True) if name in expected.person]
    label = ids[0] if ids else 0 if frame.has_row_names else frame.columns[0]
    known = set(map(folded, expected.codes))

    def is_stray(row: int, others: np.ndarray, usual: set[Code]) -> bool:
        name = caseless(grid.texts[grid.cells[row, label]])
        if _SUMMARY_LABEL.fullmatch(name.rstrip(":")) and grid.cells[row, label] not in grid.cells[others, label]:
            return True
        codes = [folded(code) for code in map(as_code, grid.texts[grid.cells[row, responses]]) if not is_blank(code)]
        strange = [code for code in codes if code not in usual and code not in known and len(str(code)) > 1]
        if len(others) < _ENOUGH_ROWS or len(usual) > len(others):
            # Few rows or free answers leave much unseen, so only words among short codes stand out.
            are_short = all(len(str(code)) <= 2 or is_blank(code) for code in usual)
            strange = [code for code in strange if are_short and isinstance(code, str)]
        return len(strange) > max(len(codes) / 2, 1)

    for count in range(min(_MAX_STRAY_ROWS, len(rows) - 1), 0, -1):
        others = inner if len(inner) >= _ENOUGH_ROWS else rows[count:]
        sample = grid.cells[others[:: -(-len(others) // _SAMPLED_ROWS)]][:, responses]
        usual = {folded(as_code(text)) for text in grid.texts[np.unique(sample)]}
        if all(is_stray(row, others, usual) for row in rows[:count]):
            return count
    return 0


def _refuse_swallowed_lines(path: Path, grid: Grid, body: np.ndarray) -> None:
    """Two stray quotes in one column make a single cell of all the lines between them, and leave every width right."""
    if grid.sep is None or grid.widths is None or (per_line := int(np.median(grid.widths[body])) - 1) < 2:
        return
    sep = grid.sep
    suspects = [
        at for at, text in enumerate(grid.raw) if "\n" in text and text.count(sep) == per_line * text.count("\n")
    ]
    if suspects and len(rows := body[np.isin(grid.cells[body], suspects).any(axis=1)]):
        raise DataError(
            f"A quotation mark in line {rows[0] + 1} of {path} is closed only in a later line, so the rows between "
            "would be lost in one cell. Remove the stray marks."
        )


def _check_widths(
    path: Path, grid: Grid, top: int | None, body: np.ndarray, has_row_names: bool, layout: FileLayout
) -> None:
    """Refuse a line with a field too many or too few: every response after the fault would be another item's."""
    if grid.widths is None:
        return
    widths = grid.widths[body]
    usual = int(np.bincount(widths).argmax())
    if layout.positions is not None:
        unit, allowed = "characters", {max(usual, *(last for _, last in layout.positions.values()))}
        allowed |= {min(allowed) - 1} if usual > max(last for _, last in layout.positions.values()) else set()
    elif top is None:
        unit, allowed = "fields", {int(widths.max()) if layout.fill else usual}
    else:
        # The header, or else every row, may end with separators that the other lacks.
        named = int(np.flatnonzero(grid.is_filled[top]).max()) + 1 + has_row_names
        unit, allowed = "fields", {int(grid.widths[top]) + has_row_names}
        if usual >= named and not grid.is_filled[body[widths == usual], min(allowed) :].any():
            allowed.add(usual)
    is_odd = ~np.isin(widths, list(allowed)) & ((widths > min(allowed)) | (not layout.fill))
    if is_odd.any():
        line, width = body[is_odd][0] + 1, widths[is_odd][0]
        advice = "Look for a separator too many, or a response."
        if width < min(allowed):
            advice = "The file may be cut off. If the rest of such lines is blank, give fill=True."
        raise DataError(
            f"Line {line} of {path} has {'more' if width > min(allowed) else 'fewer'} {unit} than the "
            f"{min(allowed)} that the table has. {advice} Lines that are no data can be left out with skiprows= "
            f"or skipfooter=.{f' {_ANSWER_STRINGS}' * (grid.sep == ' ')}"
        )
    is_last = body[-1] == len(grid.cells) - 1
    if (
        grid.is_cut
        and is_last
        and not layout.fill
        and len(body) > 1
        and grid.is_filled[body[:-1], widths[-1] - 1].all()
    ):
        raise DataError(
            f"Line {body[-1] + 1} of {path} stops at a separator, so the file may be cut off. "
            "If its last field is blank, give fill=True."
        )
