"""Tables as CSV files that a spreadsheet will not run."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from bayesirt.data.names import FORMULA_START
from bayesirt.storage.atomic import write_file

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and FORMULA_START.match(cell) and not _NUMBER.fullmatch(cell) else cell


def write_csv(table: pd.DataFrame, path: str | Path) -> None:
    """Write a table with its intervals' width and what it conditions on. A label like a formula gets an apostrophe."""
    flat = table.reset_index() if any(table.index.names) else table.copy()
    if "ci_prob" in table.attrs:
        flat["ci_prob"] = table.attrs["ci_prob"]
    if "conditioned_on" in table.attrs:
        flat["conditioned_on"] = ", ".join(["responses", *table.attrs["conditioned_on"]])
    for name in flat.select_dtypes(exclude=["number", "bool"]):
        flat[name] = flat[name].astype(object).map(_as_text)
    write_file(path, flat.rename(columns=_as_text).to_csv(index=False).encode(errors="backslashreplace"))
