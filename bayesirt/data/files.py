"""Reading responses from files as people save them."""

import csv
import gzip
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from bayesirt.data.responses import Responses
from bayesirt.errors import DataError, listing

_BLANK = ("", "na", "n/a", "#n/a", "nan", "null", ".")
_SEPARATORS = (",", ";", "\t")
_EXTRAS = {
    ".xlsx": "excel",
    ".xlsm": "excel",
    ".xls": "excel",
    ".ods": "excel",
    ".sav": "spss",
    ".zsav": "spss",
}
_HEADER_SEARCH = 50  # lines that may stand above the header


def read_table(
    path: str | Path,
    ids: Iterable[Any] = (),
    expected: Iterable[Any] = (),
    *,
    encoding: str = "utf-8-sig",
    sep: str | None = None,
    decimal: str | None = None,
    sheet: str | int | None = None,
) -> pd.DataFrame:
    """Read a file. The columns `ids` hold labels, and headers take the spelling of the `expected` names."""
    path, ids = Path(path), list(ids)
    names, suffix = [*ids, *expected], path.suffix.lower()
    try:
        if suffix in (".parquet", ".pq", ".dta", ".sav", ".zsav"):
            table = _typed_file(path, suffix)
            return table.set_axis(_respelled(list(table.columns), names), axis=1)
        if suffix in _EXTRAS:
            cells, decimal = _sheet(path, sheet), decimal or "."
        else:
            cells, sep = _delimited(path, encoding, sep)
            decimal = decimal or ("." if sep == "," else None)
    except DataError:
        raise
    except ImportError as error:
        package = {"excel": "python-calamine", "spss": "pyreadstat"}.get(_EXTRAS.get(suffix, ""), "pyarrow")
        raise DataError(
            f"Reading {suffix} files needs the `{_EXTRAS.get(suffix)}` extra: pip install {package}"
        ) from error
    except UnicodeError as error:
        raise DataError(f"{path} is not {encoding} text. Give its encoding=, such as 'cp1252' or 'utf-16'.") from error
    except Exception as error:  # each reader has error types of its own
        raise DataError(f"Cannot read {path}: {error}") from error

    cells = cells.apply(lambda column: column.str.strip()).set_axis(cells.index + 1)
    cells = cells.loc[(cells != "").any(axis=1), (cells != "").any(axis=0)]
    if len(cells) < 2:
        raise DataError(f"{path} has no rows of data.")
    top = _header_row(cells, names)
    cells = cells.iloc[top:].loc[:, lambda rest: (rest != "").any(axis=0)]
    header = _respelled([name or f"unnamed_{at + 1}" for at, name in cells.iloc[0].items()], names)
    columns = [
        _typed(cells[at].iloc[1:].rename(name), name in ids, decimal) for at, name in zip(cells, header, strict=True)
    ]
    return pd.concat(columns, axis=1)


def _typed_file(path: Path, suffix: str) -> pd.DataFrame:
    """A format that keeps its columns' types. Value labels are left out, since the codes are the scores."""
    if suffix == ".dta":
        table = pd.read_stata(path, convert_categoricals=False)
    else:
        table = pd.read_spss(path, convert_categoricals=False) if "sav" in suffix else pd.read_parquet(path)
    whole = [name for name, column in table.select_dtypes("float").items() if (column.dropna() % 1 == 0).all()]
    return table.astype(dict.fromkeys(whole, "Int64"))


def _sheet(path: Path, sheet: str | int | None) -> pd.DataFrame:
    sheets = pd.read_excel(path, sheet, header=None, dtype=str, na_filter=False, engine="calamine")
    if isinstance(sheets, pd.DataFrame):
        return sheets
    filled = {name: cells for name, cells in sheets.items() if cells.size}
    if len(filled) != 1:
        raise DataError(f"{path} has {len(filled)} sheets with data ({listing(filled)}). Choose one with sheet=.")
    return next(iter(filled.values()))


def _delimited(path: Path, encoding: str, sep: str | None) -> tuple[pd.DataFrame, str]:
    """Every cell as text, and the separator: unless given, the one that splits the usual line most."""
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding=encoding, newline="") as file:
        text = file.read()
    head = [line for line in text[:1_000_000].splitlines()[: 4 * _HEADER_SEARCH] if line.strip()]

    def widths(separator: str) -> pd.Series:
        return pd.Series([len(row) for row in csv.reader(head, delimiter=separator, skipinitialspace=True)] or [0])

    # Decimal commas can outnumber semicolons in a line, but then not steadily in the header too.
    sep = sep or max(
        _SEPARATORS,
        key=lambda s: (widths(s).median() > 1) * (widths(s) == widths(s).median()).sum() + widths(s).median() / 1e6,
    )
    options = {
        "header": None,
        "dtype": str,
        "na_filter": False,
        "skip_blank_lines": False,
        "skipinitialspace": True,
    }
    return pd.read_csv(io.StringIO(text), sep=sep, names=range(max(widths(sep).max(), 1)), **options).fillna(""), sep


def _plain(name: object) -> str:
    return " ".join(str(name).split()).casefold()


def _header_row(cells: pd.DataFrame, names: list[Any]) -> int:
    """The row with the most expected names, or else the first that is not a title of a cell or two."""
    top, wanted = cells.iloc[:_HEADER_SEARCH], set(map(_plain, names))
    filled = (top != "").sum(axis=1).to_numpy()
    wide_enough = filled > filled.max() / 2
    matches = top.map(lambda cell: _plain(cell) in wanted and not cell.isdigit()).sum(axis=1).to_numpy()
    return int((matches * wide_enough).argmax() if (matches * wide_enough).any() else wide_enough.argmax())


def _respelled(header: list[Any], names: list[Any]) -> list[Any]:
    """Headers that differ from an expected name only in letter case or spaces, as that name."""
    wanted = {_plain(name): name for name in names if name not in header}
    found = pd.Series(map(_plain, header)).value_counts()
    return [
        wanted.get(_plain(name), name) if found[_plain(name)] == 1 and name not in names else name for name in header
    ]


def _typed(column: pd.Series, is_id: bool, decimal: str | None) -> pd.Series:
    """Numbers where that loses nothing: 007 stays text, and so does an id spelled NA."""
    codes, found = pd.factorize(column)
    found = pd.Series(found).mask(lambda cells: cells.str.lower().isin([""] if is_id else _BLANK))
    known = found.dropna()
    if known.str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all():
        found = found.astype("Int64")
    elif not (is_id or known.str.fullmatch(r"0[0-9]+").any()):
        truth = known.str.lower().map({"true": 1, "false": 0})
        numbers = _numbers(known, column.name, decimal) if truth.hasnans else truth
        found = found if numbers.hasnans else numbers.reindex(found.index)
    return pd.Series(found.array[codes], column.index, name=column.name)


def _numbers(cells: pd.Series, name: Any, decimal: str | None) -> pd.Series:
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


def read_responses(
    path: str | Path,
    *,
    encoding: str = "utf-8-sig",
    sep: str | None = None,
    decimal: str | None = None,
    sheet: str | int | None = None,
    columns: Iterable[str] = (),
    **keywords: Any,
) -> Responses:
    """Read responses from CSV or TSV (gzipped too), Excel, Parquet, SPSS or Stata.

    Parameters
    ----------
    path : str or pathlib.Path
    encoding : str
        A text file's encoding.
    sep, decimal : str, optional
        A text file's separator and decimal mark, where they cannot be told from the file.
    sheet : str or int, optional
        A workbook's sheet, where several hold data.
    columns : list of str
        Covariates to be named with this spelling, whatever the letter case of their headers. The
        columns named by other keywords always are.
    **keywords
        Those of `Responses.from_long` if ``response=`` is among them, else those of
        `Responses.from_wide`. `person_table` and `item_table` may be paths.

    Returns
    -------
    Responses
    """
    is_long = "response" in keywords
    if "item" in keywords and not is_long:
        raise DataError("item= is for a long file, which also needs response=.")
    person = keywords.get("person") or "person"
    ids = [*(person if isinstance(person, list | tuple) else [person]), keywords.get("item", "item")]
    expected = [*columns, *([keywords["response"]] if is_long else keywords.get("items", ()))]
    for name in ("person_table", "item_table"):
        if isinstance(keywords.get(name), str | Path):
            table = read_table(keywords[name], ids, columns, encoding=encoding, decimal=decimal)
            keywords[name] = table.reset_index(drop=True)
    table = read_table(path, ids, expected, encoding=encoding, sep=sep, decimal=decimal, sheet=sheet)
    if is_long:
        return Responses.from_long(table, **keywords)
    # A row's line number would otherwise be its id, and would change with a title or a blank line.
    return Responses.from_wide(table if keywords.get("person") else table.reset_index(drop=True), **keywords)
