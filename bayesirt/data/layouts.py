"""How the user's table and file are arranged. A fit keeps both, to read more data like them."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Literal

from bayesirt.data.codes import listed
from bayesirt.errors import DataError

type Columns = Hashable | list[Hashable]

ANSWERS = "answers"  # the field of a fixed-width file that holds a character for each item


@dataclass(frozen=True)
class FileLayout:
    """Where the table lies in a file. What is None is told from the file, where that is unambiguous."""

    sep: str | None = None
    decimal: str | None = None
    header: int | Literal["infer"] | None = "infer"  # here None is a file without one
    names: tuple[Hashable, ...] | None = None
    skiprows: tuple[int, ...] | None = None
    skipfooter: int | None = None
    fill: bool = False
    positions: dict[str, tuple[int, int]] | None = None  # each field's first and last character, from 1
    answers: Hashable | None = None  # the column that holds all of a person's answers
    answer_items: tuple[Hashable, ...] | None = None  # the items in it, in order

    @classmethod
    def of(
        cls,
        *,
        sep: Any,
        decimal: Any,
        header: Any,
        names: Any,
        skiprows: Any,
        skipfooter: Any,
        fill: Any,
        positions: Any,
        answers: Any,
    ) -> "FileLayout":
        """From the keywords of `read_responses`, checked."""
        if not (sep is None or (isinstance(sep, str) and len(sep) == 1)):
            raise DataError(f"sep= must be one character, such as ';' or ' ', not {sep!r}.")
        if decimal not in (None, ".", ","):
            raise DataError(f"decimal= must be '.' or ',', not {decimal!r}.")
        if isinstance(header, bool):  # as in R, and since TOML has no None
            header = 0 if header else None
        if not (header is None or _is_count(header) or (isinstance(header, str) and header == "infer")):
            raise DataError(f"header= must be a row's number, counted from 0, or None (in a spec, false): {header!r}.")
        skipped = range(skiprows) if _is_count(skiprows) else listed(skiprows)
        if not all(map(_is_count, skipped)) or not (skipfooter is None or _is_count(skipfooter)):
            raise DataError("skiprows= takes a number of rows or a list of rows, counted from 0; skipfooter= a number.")
        if positions is not None:
            positions = _checked_positions(positions)
            header, names = None, list(positions)
            answers = ANSWERS if answers is None and ANSWERS in positions else answers
        return cls(
            sep=sep,
            decimal=decimal,
            header=None if header == "infer" and names is not None else header,
            names=None if names is None else tuple(listed(names)),
            skiprows=None if skiprows is None else tuple(map(int, skipped)),
            skipfooter=skipfooter,
            fill=bool(fill),
            positions=positions,
            answers=answers,
        )


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and 0 <= int(value) < 10_000_000


def _checked_positions(positions: Any) -> dict[str, tuple[int, int]]:
    spans = {name: listed(span) for name, span in positions.items()} if isinstance(positions, Mapping) else {}
    if not spans or not all(
        len(span) in (1, 2) and all(map(_is_count, span)) and 1 <= span[0] <= span[-1] for span in spans.values()
    ):
        raise DataError(
            "positions= must give each field's first and last character, counted from 1, "
            f"as in {{'id': [1, 4], 'answers': [6, 25]}}. Got {positions!r}."
        )
    return {name: (int(span[0]), int(span[-1])) for name, span in spans.items()}


@dataclass(frozen=True)
class TableLayout:
    """Which columns hold the ids and the responses."""

    person: Columns | None
    item: Hashable = "item"
    response: Hashable | None = None  # None: wide
    repeated: bool = False
    file: FileLayout = field(default_factory=FileLayout)

    @property
    def person_columns(self) -> list[Hashable]:
        return listed(self.person)
