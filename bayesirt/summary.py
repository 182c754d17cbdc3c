"""A short description of an object, shown as text in a terminal and as HTML in a notebook."""

from dataclasses import dataclass, field
from html import escape

import pandas as pd

_DIGITS = {"ess_bulk": 0, "ess_tail": 0}
_SCALED = ("mean", "sd", "lower", "upper")
_MAX_ROWS = 30


def percent(probability: float) -> str:
    """An interval's width, unrounded."""
    return f"{100 * probability:.6g}%"


def rounded(table: pd.DataFrame) -> pd.DataFrame:
    """Turn a table's numbers into short strings, for display only."""

    def short(value: float, name: str, is_tiny: bool) -> str:
        if pd.isna(value):
            return ""
        return f"{value:.2e}" if is_tiny and name in _SCALED else f"{value:.{_DIGITS.get(name, 3)}f}"

    # A coefficient of a covariate in large units would otherwise show as 0.000.
    tiny = table["sd"].between(0, 0.002, inclusive="neither") if "sd" in table else [False] * len(table)
    shown = table.copy()
    for name in table.select_dtypes("float"):
        shown[name] = [short(value, name, is_tiny) for value, is_tiny in zip(table[name], tiny, strict=True)]
    for name in table.select_dtypes("Int64"):
        shown[name] = table[name].astype("string").fillna("")
    return shown


def as_text(table: pd.DataFrame) -> str:
    """A table for the terminal, with the middle of a long one left out."""
    return rounded(table).to_string(index=any(table.index.names), max_rows=_MAX_ROWS)


def as_html(table: pd.DataFrame, max_rows: int | None = _MAX_ROWS) -> str:
    """A table for a page, its labels escaped."""
    return rounded(table).to_html(index=any(table.index.names), max_rows=max_rows, border=0)


@dataclass(frozen=True)
class Summary:
    """A title, labelled facts and captioned tables."""

    title: str
    facts: dict[str, str]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    def text(self) -> str:
        width = max(map(len, self.facts), default=0)
        indent = "\n" + " " * (width + 4)
        lines = [self.title]
        lines += [f"  {name:<{width}}  {indent.join(fact.splitlines())}" for name, fact in self.facts.items()]
        lines += [f"\n{caption}\n{as_text(table)}" for caption, table in self.tables.items() if len(table)]
        return "\n".join(lines)

    def html(self) -> str:
        cell = 'style="text-align:left;vertical-align:top;white-space:pre-wrap"'
        facts = "".join(
            f"<tr><th {cell}>{escape(name)}</th><td {cell}>{escape(fact)}</td></tr>"
            for name, fact in self.facts.items()
        )
        tables = "".join(
            f"<p><b>{escape(caption)}</b></p>{as_html(table)}" for caption, table in self.tables.items() if len(table)
        )
        # The classes stop notebooks from typesetting labels that hold dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(self.title)}</b></p>'
            f"<table>{facts}</table>{tables}</div>"
        )


class Summarised:
    """Gives a class both displays from its `_summary`."""

    def _summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._summary().text()

    def _repr_html_(self) -> str:
        return self._summary().html()
