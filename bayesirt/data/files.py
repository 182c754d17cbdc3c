"""`read_responses`: responses from files as people save them."""

import inspect
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from bayesirt.data.codes import listed, mentioned
from bayesirt.data.framing import Expected
from bayesirt.data.layouts import FileLayout
from bayesirt.data.responses import Responses
from bayesirt.data.tables import UTF_8, read_table, with_answers_spread, without_lines
from bayesirt.errors import DataError, listing


def read_responses(
    path: str | Path,
    *,
    encoding: str = UTF_8,
    sep: str | None = None,
    decimal: str | None = None,
    sheet: str | int | None = None,
    header: int | str | None = "infer",
    names: Iterable[str] | None = None,
    skiprows: int | Iterable[int] | None = None,
    skipfooter: int | None = None,
    fill: bool = False,
    positions: Mapping[str, Any] | None = None,
    answers: str | None = None,
    columns: Iterable[str] = (),
    **keywords: Any,
) -> Responses:
    """Read responses from CSV, TSV, fixed-width text or JSON Lines (gzipped too), Excel, Parquet, SPSS or Stata.

    Parameters
    ----------
    path : str or pathlib.Path
    encoding : str
        A text file's encoding.
    sep, decimal : str, optional
        A text file's separator and decimal mark, where they cannot be told from the file.
    sheet : str or int, optional
        A workbook's sheet, where several hold data.
    header : int or None
        The header's row, counted from 0 after `skiprows`, or None if there is no header. The columns
        are then 0, 1, ... By default the header is looked for.
    names : list of str, optional
        The columns' names. Unless `header` is given too, the file is taken to have none.
    skiprows : int or list of int, optional
        How many rows to leave out at the top, or which, counted from 0.
    skipfooter : int, optional
        How many rows to leave out at the end.
    fill : bool
        Whether a line that is too short ends in blanks. Otherwise it is an error.
    positions : dict, optional
        For a fixed-width file, each field's first and last character, counted from 1, as in
        ``{"id": [1, 4], "answers": [6, 25]}``. The field `answers` holds a character for each item.
    answers : str, optional
        The column that holds all of a person's answers: a string, or in JSON a list or an object.
        `items` then names the items of a string or list, by default ``i1``, ``i2``, ...
    columns : list of str
        Covariates to be named with this spelling, whatever the letter case of their headers. The
        columns named by other keywords always are.
    **keywords
        Those of `Responses.from_long` if ``response=`` is among them, else those of
        `Responses.from_wide`. `person_table` and `item_table` may be paths.

    Returns
    -------
    Responses

    Raises
    ------
    DataError
        If the file cannot be read, or it is not clear where its table lies.
    """
    is_long = "response" in keywords
    _check_keywords(keywords, is_long)
    layout = FileLayout.of(
        sep=sep,
        decimal=decimal,
        header=header,
        names=names,
        skiprows=skiprows,
        skipfooter=skipfooter,
        fill=fill,
        positions=positions,
        answers=answers,
    )
    if is_long and layout.answers is not None:
        raise DataError("A string of answers is wide data, so leave out response=.")
    expected = _expected(keywords, listed(columns), is_long, layout.answers)
    for role, ids in (("person", expected.person), ("item", (keywords.get("item", "item"),))):
        if isinstance(keywords.get(f"{role}_table"), str | Path):
            covariates = Expected(labels=(*ids, role), others=tuple(listed(columns)))
            own = read_table(keywords[f"{role}_table"], covariates, FileLayout(decimal=decimal), encoding=encoding)
            keywords[f"{role}_table"] = without_lines(own)

    table = read_table(path, expected, layout, encoding=encoding, sheet=sheet)
    if is_long:
        data = Responses.from_long(table, **keywords)
    else:
        if layout.answers is None and _is_py_irt(table):
            layout, keywords = replace(layout, answers="responses"), {"person": "subject_id"} | keywords
        if layout.answers is not None:
            layout = replace(layout, answer_items=tuple(listed(keywords.get("items"))) or None)
            table, items = with_answers_spread(table, layout)
            layout, keywords = replace(layout, answer_items=tuple(items)), {"items": items} | keywords
        elif layout.header is None:
            layout = replace(layout, names=tuple(table.columns))
        data = Responses.from_wide(table if expected.person else without_lines(table), **keywords)
    return replace(data, layout=replace(data.layout, file=layout))


def _check_keywords(keywords: Mapping[str, Any], is_long: bool) -> None:
    if "item" in keywords and not is_long:
        raise DataError("item= is for a long file, which also needs response=.")
    known = inspect.signature(Responses.from_long if is_long else Responses.from_wide).parameters.keys() - {"table"}
    if unknown := keywords.keys() - known:
        raise DataError(f"A {'long' if is_long else 'wide'} file takes no {listing(f'{name}=' for name in unknown)}.")


def _expected(keywords: Mapping[str, Any], columns: list[Hashable], is_long: bool, answers: Hashable) -> Expected:
    items, codes = mentioned(keywords)
    if is_long:
        return Expected(
            labels=(keywords.get("item", "item"),),
            others=tuple(columns),
            person=tuple(listed(keywords.get("person", "person"))),
            responses=(keywords["response"],),
            codes=codes,
        )
    responses = None if keywords.get("items") is None else tuple(listed(keywords["items"]))
    return Expected(
        others=(*columns, *items),
        person=tuple(listed(keywords.get("person"))),
        responses=responses if answers is None else (answers,),
        codes=codes,
        is_wide=True,
    )


def _is_py_irt(table: pd.DataFrame) -> bool:
    """Whether each row is ``{"subject_id": ..., "responses": {item: answer}}``, which can mean nothing else."""
    return {"subject_id", "responses"} <= set(table) and table["responses"].map(type).eq(dict).any()
