"""The one way in which names match: those of persons, items, groups and columns.

Two names are the same if they have one `spelling`, so 10, 10.0 and "10" agree, while "010" is another name.
A name that differs from a known one only in case, accents, separators or leading zeros is a near miss. Taking it
for something new would give a wrong number in silence, so it is an error. Only a column's header may differ in
case and spaces, since a table cannot be ambiguous about which of its columns is meant.
"""

import datetime
import difflib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.errors import DataError, listing, warn

# Text that starts like this is a formula to a spreadsheet, so CSV files hold it behind an apostrophe.
FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")
_TRUTHS = {"true": "1", "false": "0"}
_SIMILAR = 0.8  # difflib's ratio, from which a header is taken for a misspelt one


def plain(value: object) -> object:
    """The Python value behind a NumPy scalar."""
    return value.item() if isinstance(value, np.generic) else value


def spelling(name: object) -> str:
    """A name as a text file would hold it."""
    name = plain(name)
    if isinstance(name, str):
        text = unicodedata.normalize("NFC", name).strip()
        return text[1:].strip() if text.startswith("'") and FORMULA_START.match(text, 1) else text
    if isinstance(name, int) or (isinstance(name, float | Decimal) and math.isfinite(name) and name == int(name)):
        return str(int(name))
    return str(name).removesuffix(" 00:00:00") if isinstance(name, datetime.datetime) else str(name)


def caseless(name: object) -> str:
    """A spelling without its letter case and surplus spaces."""
    return " ".join(spelling(name).split()).casefold()


def _outline(name: object) -> str:
    """What is left of a name without the differences that are usually slips."""
    text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", caseless(name)))
    text = re.sub(r"(?<=\d)[\s_.\-]+(?=\d)", "\0", text)  # 1.1 is not 11
    return re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"[\s_.]|(?<=\w)-(?=\w)", "", text))


def _as_number(text: str) -> str:
    """The spelling that text would have had in a column that a reader took for numbers."""
    return _TRUTHS.get(text.lower(), re.sub(r"(?<=\d)\.0+$", "", text))


def find(known: Iterable[Hashable], names: Iterable[Hashable]) -> np.ndarray:
    """The position of each name among the known ones, or -1."""
    known, names = list(known), list(names)
    exact = {name: at for at, name in enumerate(known)}
    found = np.array([exact.get(name, -1) for name in names], dtype=int)
    if (found < 0).any():
        spelled = {spelling(name): at for at, name in enumerate(known)}
        numbers = {text: at for text, at in spelled.items() if not isinstance(known[at], str)}
        for at in np.flatnonzero(found < 0):
            text = spelling(names[at])
            found[at] = spelled.get(text, numbers.get(_as_number(text), -1))
    return found


def near_misses(known: Iterable[Hashable], strangers: Iterable[Hashable]) -> list[str]:
    """A phrase for each unknown name that nearly matches a known one."""
    if not (strangers := list(strangers)):
        return []
    outlines = {_outline(name): name for name in known}
    pairs = ((name, outlines.get(_outline(name))) for name in strangers)
    return [
        f"{name!r} for {other!r}"
        for name, other in pairs
        if other is not None and (isinstance(name, str) or isinstance(other, str))  # numbers are never misspelt
    ]


def match(known: Iterable[Hashable], names: Iterable[Hashable], what: str) -> np.ndarray:
    """`find`, where -1 is a name that is clearly new. `what` says whose names they are, for the error."""
    known, names = list(known), list(names)
    found = find(known, names)
    if misses := near_misses(known, (names[at] for at in np.flatnonzero(found < 0))):
        raise DataError(
            f"Some names of {what} nearly match known ones: {listing(misses)}. "
            "Spell them as the known ones, or give new ones names that differ clearly."
        )
    return found


def require(known: Iterable[Hashable], names: Any, what: str) -> np.ndarray:
    """The positions of one name or several, all of which must be known."""
    known, names = list(known), list(names) if pd.api.types.is_list_like(names) else [names]
    found = match(known, names, what)
    if unknown := [name for name, at in zip(names, found, strict=True) if at < 0]:
        raise DataError(
            f"There are no {what} {listing(map(repr, unknown))}. The known ones are {listing(map(repr, known), 10)}."
        )
    return found


def respelled(known: Iterable[Hashable], column: pd.Series) -> pd.Series:
    """A column of names in which the known ones are exactly as known. New names and blanks stay."""
    known = list(known)
    codes, found = pd.factorize(column)
    names = found.tolist()
    positions = match(known, names, f"column {column.name!r}")
    return _relabelled(
        column, codes, [name if at < 0 else known[at] for name, at in zip(names, positions, strict=True)]
    )


def unified(column: pd.Series) -> pd.Series:
    """A column in which text with one spelling, such as "a" and "a ", is one value."""
    if pd.api.types.is_numeric_dtype(column):
        return column
    codes, found = pd.factorize(column)
    names = found.tolist()
    spelled = [spelling(name) if isinstance(name, str) else name for name in names]
    counts = Counter(spelled)
    if len(counts) == len(names):
        return column
    if isinstance(column.dtype, pd.CategoricalDtype):
        merged = {name: text for name, text in zip(names, spelled, strict=True) if counts[text] > 1}
        order = [merged.get(name, name) for name in column.cat.categories]
        return _relabelled(column, column.cat.codes.to_numpy(), order).astype(
            pd.CategoricalDtype([*dict.fromkeys(order)])
        )
    return _relabelled(
        column, codes, [text if counts[text] > 1 else name for name, text in zip(names, spelled, strict=True)]
    )


def _relabelled(column: pd.Series, codes: np.ndarray, labels: list[Any]) -> pd.Series:
    values = np.fromiter([*labels, np.nan], dtype=object)[codes]
    return pd.Series(values, column.index, name=column.name).infer_objects()


def warn_of_twins(labels: Iterable[Hashable], what: str) -> None:
    """Warn of labels that are kept apart though they differ only in letter case or spaces."""
    texts = [label for label in labels if isinstance(label, str)]
    counts = Counter(map(caseless, texts))
    if len(counts) < len(texts):
        twins = sorted((text for text in texts if counts[caseless(text)] > 1), key=caseless)
        warn(
            f"The {what} {listing(map(repr, twins), 6)} differ only in letter case or spaces, and are kept apart. "
            "If they are the same, spell them alike."
        )


def respelled_header(header: Iterable[Hashable], expected: Iterable[Hashable]) -> list[Hashable]:
    """Column names, with those that differ from an expected name only in type, case or spaces as that name."""
    header, expected = list(header), list(dict.fromkeys(expected))
    for key in (spelling, caseless):
        present, known = set(header), set(expected)
        absent = [name for name in expected if name not in present]
        if not absent:
            break
        wanted, counts = {key(name): name for name in absent}, Counter(map(key, [*absent, *(present - known)]))
        # Just one header and one expected name may share a key; else it is not clear which goes with which.
        header = [name if name in known or counts[key(name)] != 2 else wanted.get(key(name), name) for name in header]
    return header


def refuse_near_columns(absent: Iterable[Hashable], strangers: Iterable[Hashable], typos: bool = False) -> None:
    """Refuse columns that are probably the absent ones. With `typos`, a letter or two may differ as well."""
    absent, strangers = list(absent), list(strangers)
    misses = near_misses(absent, strangers)
    if typos and not misses:
        unknown = {caseless(name): name for name in strangers}
        close = ((name, difflib.get_close_matches(caseless(name), unknown, 1, _SIMILAR)) for name in absent)
        misses = [f"{unknown[found[0]]!r} for {name!r}" for name, found in close if found]
        misses = misses or [
            f"{other!r} for {name!r}"
            for name in absent
            for other in strangers
            if re.fullmatch(rf"{re.escape(_outline(name))}(id|code|name|no|nr|num(ber)?)", _outline(other))
        ]
    if misses:
        raise DataError(
            f"Some columns nearly match ones that are expected and absent: {listing(misses)}. "
            "Rename them, or remove them if they are something else."
        )
