"""New responses, read the way that fitted ones were."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data.assemble import Layout, as_frame, assemble, stack_long, stack_wide
from bayesirt.data.coding import Coding, Scale, normalise
from bayesirt.data.files import read_table
from bayesirt.data.responses import Responses
from bayesirt.errors import DataError, listing, warn


def _expected(fitted: Responses) -> list[Any]:
    layout = fitted.layout
    return [
        *layout.person_columns,
        *(fitted.items if layout.response is None else [layout.item, layout.response]),
    ]


def read_file_like(fitted: Responses, path: str | Path, encoding: str = "utf-8-sig") -> pd.DataFrame:
    """A file's table. Columns whose fitted labels were text stay text, even if these happen to be numbers."""
    columns = {
        **fitted.table("person"),
        **fitted.response_table,
        fitted.layout.item: fitted.table("item")["item"],
    }
    text = [
        name
        for name, own in columns.items()
        if own.dtype == "category" and own.cat.categories.inferred_type == "string"
    ]
    ids = [*fitted.layout.person_columns, fitted.layout.item]
    table = read_table(path, ids, [*_expected(fitted), *fitted.levels], encoding=encoding)
    for name in (name for name in text if name in table and table[name].dtype == "Int64"):
        table[name] = table[name].astype("string")
    return table if fitted.layout.person else table.reset_index(drop=True)


def read_like(fitted: Responses, scales: dict[Any, Scale], new: Any) -> Responses:
    """`Responses`, a table or a file, with the fitted data's scoring, item covariates and covariate levels."""
    coding, layout = replace(fitted.coding, scales=scales), fitted.layout
    if isinstance(new, Responses):
        return _rescored(fitted, coding, new)
    names = _expected(fitted)
    frame = read_file_like(fitted, new) if isinstance(new, str | Path) else as_frame(new)
    if layout.response is not None:
        stacked = stack_long(as_frame(frame, names), layout)
    else:
        if layout.person is not None and not set(layout.person_columns) <= {
            *frame.columns,
            *frame.index.names,
        }:
            layout = replace(layout, person=None)
        frame = as_frame(frame, layout.person_columns)
        columns = [name for name in frame if name in fitted.items]
        strangers = [name for name in frame if name not in names and str(name) not in fitted.levels]
        if not columns:
            raise DataError(f"None of the columns {listing(frame.columns)} is a fitted item ({listing(fitted.items)}).")
        if strangers and len(columns) < len(fitted.items):
            warn(f"Columns {listing(strangers)} are not fitted items and are not scored. Check their spelling.")
        stacked = stack_wide(frame, layout, columns)
    _require_items(fitted, stacked.item_table.index)
    return _with_items(fitted, Responses(**assemble(stacked, layout, coding, None, None, fitted.levels)))


def _require_items(fitted: Responses, items: pd.Index) -> None:
    if unknown := [name for name in items.tolist() if name not in fitted.coding.scales or name not in fitted.items]:
        raise DataError(
            f"Items {listing(map(repr, unknown))} were not fitted, so they cannot be scored. "
            "Remove them, or fit them with the others as anchors."
        )


def _with_items(fitted: Responses, new: Responses) -> Responses:
    return replace(new, item_table=fitted.item_table.iloc[fitted.items.get_indexer(new.items)])


def _rescored(fitted: Responses, coding: Coding, new: Responses) -> Responses:
    """Responses that were read on their own, perhaps without the fitted key or lowest score."""
    _require_items(fitted, new.items)
    if not new.is_answered:
        raise DataError("This is a design without answers.")
    raw_codes = {code for scale in coding.scales.values() for code in scale.scores}
    raw_codes |= set() if fitted.options is None else set(map(normalise, fitted.options.categories))
    are_scores = 0 not in raw_codes and all(set(scale.labels) == {0, 1} for scale in new.scales)

    labels = np.full((len(new.items), max(len(scale.labels) for scale in new.scales)), None, dtype=object)
    scales, key = dict(coding.scales), dict(coding.key)
    for row, name, scale in zip(labels, new.items.tolist(), new.scales, strict=True):
        row[: len(scale.labels)] = scale.labels
        known = scales[name]
        if scale.declared or (are_scores and known.declared and len(known.labels) == 2):
            # Already scored: match by label where the two scales share them, else by rank.
            order = known.labels if set(scale.labels) <= set(known.labels) else scale.labels[: len(known.labels)]
            row[: len(scale.labels)] = [f"score {label}" for label in scale.labels]
            scales[name] = replace(known, scores={f"score {label}": k for k, label in enumerate(order)})
            key.pop(name, None)
    frame = new.to_frame().assign(response=labels[new.item, new.score])
    blank = new.table("person")[new.counts("person") == 0].assign(item=new.items[0])
    frame = pd.concat([frame, blank.astype({"person": new.persons.dtype})], ignore_index=True) if len(blank) else frame
    frame["person"] = pd.Categorical(frame["person"], new.persons)
    layout = Layout("person", response="response", repeated=new.layout.repeated)
    fields = assemble(
        stack_long(frame, layout), layout, replace(coding, scales=scales, key=key), None, None, fitted.levels
    )
    return _with_items(fitted, Responses(**fields))
