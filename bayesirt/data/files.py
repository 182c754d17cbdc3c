"""Reading responses from a file."""

from pathlib import Path
from typing import Any

import pandas as pd

from bayesirt.data.responses import Responses
from bayesirt.errors import DataError

_BLANK = ("", "NA", "N/A", "NaN", "nan", ".")


def read_table(path: str | Path, ids: list[Any], encoding: str = "utf-8-sig") -> pd.DataFrame:
    """Read a CSV file, its rows labelled by their line numbers. The columns `ids` hold labels."""
    try:
        cells = pd.read_csv(
            Path(path), header=None, dtype=str, na_filter=False, skip_blank_lines=False, encoding=encoding
        )
    except UnicodeError as error:
        raise DataError(f"{path} is not {encoding} text. Give its encoding=, such as 'cp1252'.") from error
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {path}: {error}") from error
    cells = cells.apply(lambda column: column.str.strip()).set_axis(cells.index + 1)
    cells = cells.loc[(cells != "").any(axis=1), (cells != "").any(axis=0)]
    names, body = cells.iloc[0].tolist(), cells.iloc[1:]
    columns = [_typed(body[at], name in ids) for at, name in zip(body, names, strict=True)]
    return pd.concat(columns, axis=1).set_axis(names, axis=1)


def _typed(column: pd.Series, is_id: bool) -> pd.Series:
    """Numbers where that loses nothing: 007 stays text, and so does an id spelled NA."""
    column = column.mask(column.isin([""] if is_id else _BLANK))
    found = pd.Series(column.dropna().unique(), dtype=str)
    if found.str.fullmatch(r"0|-?[1-9]\d{0,17}").all():
        return column.astype("Int64")
    if is_id or found.str.fullmatch(r"0\d+").any() or pd.to_numeric(found, errors="coerce").hasnans:
        return column
    return pd.to_numeric(column)


def read_responses(path: str | Path, *, encoding: str = "utf-8-sig", **keywords: Any) -> Responses:
    """Read responses from a CSV file, which may be gzipped.

    Parameters
    ----------
    path : str or pathlib.Path
    encoding : str
        The file's text encoding.
    **keywords
        Those of `Responses.from_long` if ``response=`` is among them, else those of
        `Responses.from_wide`. `person_table` and `item_table` may be paths.

    Returns
    -------
    Responses
    """
    person = keywords.get("person", "person")
    ids = [*(person if isinstance(person, list | tuple) else [person]), keywords.get("item", "item")]
    for name in ("person_table", "item_table"):
        if isinstance(keywords.get(name), str | Path):
            keywords[name] = read_table(keywords[name], ids, encoding).reset_index(drop=True)
    build = Responses.from_long if "response" in keywords else Responses.from_wide
    return build(read_table(path, ids, encoding), **keywords)
