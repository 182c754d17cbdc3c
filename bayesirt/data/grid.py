"""A text file or a sheet as a grid of text, with nothing yet taken for a header, a number or a blank."""

import csv
import gzip
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data.layouts import FileLayout
from bayesirt.data.names import spelling
from bayesirt.errors import DataError, listing

_SEPARATORS = (",", ";", "\t"), ("|", " ")  # the second only where none of the first splits the lines
_SAMPLED_LINES = 200


@dataclass(frozen=True, eq=False)
class Grid:
    """Each distinct text is kept once, so that work on it does not grow with the file."""

    cells: np.ndarray  # [row, column], as positions in `raw`
    raw: np.ndarray
    widths: np.ndarray | None = None  # how many fields each line had
    sep: str | None = None
    is_cut: bool = False  # the text stops right after a separator

    @classmethod
    def of(cls, columns: Sequence[pd.Series], **rest: Any) -> "Grid":
        # The empty text comes first, to stand for the cells that a short line lacks.
        positions, raw = pd.factorize(pd.concat([pd.Series([""], dtype=str), *columns], ignore_index=True))
        cells = np.maximum(positions[1:], 0).astype(np.int32).reshape(len(columns), -1 if columns else 0).T
        return cls(cells, raw.to_numpy(dtype=object), **rest)

    @cached_property
    def texts(self) -> np.ndarray:
        """`raw` without the spaces around."""
        return np.fromiter(map(str.strip, self.raw), dtype=object, count=len(self.raw))

    @cached_property
    def is_filled(self) -> np.ndarray:
        """``[row, column]``."""
        return (self.texts != "")[self.cells]

    def row(self, at: int) -> list[str]:
        return self.texts[self.cells[at]].tolist()


def read_text(path: Path, encoding: str) -> str:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding=encoding) as file:
        return file.read()


def delimited(text: str, layout: FileLayout) -> Grid:
    """The fields of CSV and its like."""
    sep = layout.sep or _separator(text)
    # A space that opens a string of answers is a blank answer.
    skips_spaces = layout.answers is None or sep == " "
    widths = _widths(io.StringIO(text), sep, skips_spaces)
    if not widths.any():
        return Grid.of([])
    # Pandas pads short lines without a word, hence the count above.
    table = pd.read_csv(
        io.StringIO(text),
        sep=sep,
        header=None,
        names=range(widths.max()),
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=skips_spaces,
    )
    columns = [column for _, column in table.items()]
    return Grid.of(columns, widths=widths, sep=sep, is_cut=text.endswith(sep))


def _widths(lines: Any, sep: str, skips_spaces: bool = True) -> np.ndarray:
    return np.fromiter(map(len, csv.reader(lines, delimiter=sep, skipinitialspace=skips_spaces)), dtype=int)


def _separator(text: str) -> str:
    """The one that splits the lines most steadily. Decimal commas can be more, but not in the header too."""
    head = [line for line in text[:1_000_000].splitlines()[:_SAMPLED_LINES] if line.strip()] or [""]

    def merit(sep: str) -> tuple[int, float]:
        widths = _widths(head, sep)
        usual = float(np.sort(widths)[len(widths) // 2])
        return (int((widths == usual).sum()), usual) if usual > 1 else (0, 0.0)

    return next((sep for choices in _SEPARATORS if merit(sep := max(choices, key=merit))[0]), ",")


def fixed_width(text: str, positions: dict[str, tuple[int, int]]) -> Grid:
    """The fields of lines that have each at a fixed place. `widths` counts characters, up to any that run over."""
    lines = pd.Series(text.removesuffix("\n").split("\n"), dtype=object)
    end = max(last for _, last in positions.values())
    padded = lines.str.ljust(end + 1)
    widths = np.minimum(lines.str.len(), end) + (padded.str[end].str.strip() != "")
    return Grid.of([padded.str[first - 1 : last] for first, last in positions.values()], widths=widths.to_numpy())


def sheet_of(path: Path, sheet: str | int | None) -> Grid:
    """The cells of a workbook's sheet. Pandas would make an error such as #REF! a blank, so it is not used here."""
    from python_calamine import CalamineWorkbook, CellError

    with CalamineWorkbook.from_path(path) as book:
        names = book.sheet_names if sheet is None else [book.sheet_names[sheet] if isinstance(sheet, int) else sheet]
        if unknown := [name for name in names if name not in book.sheet_names]:
            raise DataError(f"{path} has no sheet {unknown[0]!r}. It has {listing(book.sheet_names, 20)}.")
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
        rows = {name: own.to_python(skip_empty_area=False, preserve_errors=True) for name, own in sheets.items()}
    filled = {name: own for name, own in rows.items() if own}
    if len(filled) > 1:
        raise DataError(f"{path} has {len(filled)} sheets with data ({listing(filled)}). Choose one with sheet=.")

    def as_text(cell: Any) -> str:
        if isinstance(cell, str | bool):
            return str(cell)
        return cell.value if isinstance(cell, CellError) else spelling(cell)

    columns = zip(*next(iter(filled.values()), []), strict=True)
    return Grid.of([pd.Series(list(map(as_text, column)), dtype=str) for column in columns])
