"""New data, read the way that the fitted data was: with its layout, its codebook and its names."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data import names
from bayesirt.data.assemble import assemble
from bayesirt.data.codebook import Codebook
from bayesirt.data.codes import MISSING, Rules, Scale, as_code, is_blank, is_spreadsheet_error
from bayesirt.data.framing import Expected
from bayesirt.data.layouts import FileLayout, TableLayout
from bayesirt.data.responses import Responses
from bayesirt.data.settling import adopted
from bayesirt.data.stacking import Stacked, as_frame, stack_long, stack_wide
from bayesirt.data.tables import UTF_8, read_table, with_answers_spread, without_lines
from bayesirt.errors import DataError, listing, warn

_ADVICE = (
    "The fit knows only the codes of its own data. Correct these, or read the new data yourself, "
    "with missing=, omitted=, scores= or key= for them, and score that."
)
_SAVED_INDEX = "unnamed_1"  # a first column without a header, as pandas and R write their index
_NO_CELL = "\0"  # the code of the row that stands for a person without responses


@dataclass(frozen=True)
class Uses:
    """The covariates that a model reads."""

    labels: frozenset[str]  # as factors or groups
    numbers: frozenset[str]


def conformed(fitted: Responses, uses: Uses, frame: Any) -> pd.DataFrame:
    """A table whose columns have the fitted ones' names, and in which the used ones have their levels and types."""
    known = [*fitted.levels, *fitted.id_names, *_own_columns(fitted)]
    frame = as_frame(frame, optional=known).copy(deep=False)
    # A used covariate may stand in the index, as after a groupby.
    used = (uses.labels | uses.numbers) - {"person", "item"}
    frame = as_frame(frame, [name for name in frame.index.names if name in used and name not in frame])
    absent = sorted(used.difference(frame.columns))
    names.refuse_near_columns(absent, set(frame.columns).difference(known), typos=True)
    columns = {name: _as_numbers(frame[name]) for name in uses.numbers if name in frame}
    for name, column in columns.items():
        if len(beyond := column[(column < 0) | (column > 1)]) and set(fitted.column(name).unique()) == {0, 1}:
            raise DataError(
                f"Column {name!r} was 0 or 1 in the fitted data, but holds {listing(beyond.unique())}. "
                "Code it as it was coded there."
            )
    for name in sorted(used.intersection(uses.labels, frame.columns)):
        columns[name] = names.respelled(fitted.column(name).dropna().unique().tolist(), frame[name])
        if broken := [value for value in columns[name].unique() if is_spreadsheet_error(value)]:
            raise DataError(f"Column {name!r} holds the spreadsheet errors {listing(broken)}.")
    for name, column in columns.items():
        frame[name] = column
    return frame


def _as_numbers(column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    cells, found = pd.factorize(column, use_na_sentinel=False)
    values = [np.nan if is_blank(code) else code for code in map(as_code, found.tolist())]
    if words := [value for value in values if isinstance(value, str)]:
        raise DataError(
            f"Column {column.name!r} was numeric in the fitted data, but holds {listing(map(repr, words))}."
        )
    return pd.Series(np.array(values, dtype=float)[cells], column.index)


def _own_columns(fitted: Responses) -> list[Hashable]:
    """The columns that held the ids and the responses."""
    layout = fitted.layout
    return [*layout.person_columns, *(fitted.items if layout.response is None else [layout.item, layout.response])]


def read_file_like(fitted: Responses, path: str | Path, encoding: str = UTF_8) -> pd.DataFrame:
    """A file's table. Columns whose fitted labels were text stay text, even if these happen to be numbers."""
    layout, scales, rules = fitted.layout, fitted.scales, fitted.codebook.rules
    text: list[Hashable] = [name for name in fitted.levels if _is_text(fitted.column(name))]
    text += [name for name in (*layout.person_columns, layout.item) if fitted.id_names.get(str(name)) in text]
    responses = [layout.response] if layout.response is not None else [*fitted.items, layout.file.answers]
    codes = frozenset().union(*(scale.scores for scale in scales), *{scale.options or frozenset() for scale in scales})
    expected = Expected(
        labels=(*text, layout.item),
        others=tuple(fitted.levels),
        person=tuple(layout.person_columns),
        responses=tuple(name for name in responses if name is not None),
        codes=codes | {code for code in (*rules.missing, *rules.omitted) if code is not None},
        is_wide=layout.response is None,
        is_like_fitted=True,
    )
    has_header = layout.file.header is None and _has_items_in_header(fitted, path, encoding)
    table = read_table(path, expected, FileLayout() if has_header else layout.file, encoding=encoding)
    table = table.astype({name: "string" for name in text if name in table and table[name].dtype == "Int64"})
    has_ids = layout.person_columns and set(layout.person_columns) <= set(table.columns)
    return table if has_ids else without_lines(table)


def _has_items_in_header(fitted: Responses, path: str | Path, encoding: str) -> bool:
    """Whether a file names the fitted columns, though the fitted file had no header."""
    try:
        header = read_table(path, Expected(others=tuple(_own_columns(fitted))), encoding=encoding).columns
    except DataError:
        return False
    responses = fitted.items if fitted.layout.response is None else [fitted.layout.response]
    return any(isinstance(name, str) and name in header for name in responses)


def _is_text(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype) and column.cat.categories.inferred_type == "string"


def read_like(fitted: Responses, uses: Uses, new: Any) -> Responses:
    """`Responses`, a table or a file, with the fitted data's scoring, item covariates and covariate levels."""
    if isinstance(new, Responses):
        frame, layout, codebook = _unread(fitted, new)
    else:
        frame = read_file_like(fitted, new) if isinstance(new, str | Path) else new
        layout, codebook = fitted.layout, fitted.codebook
    frame = conformed(fitted, uses, frame)
    if layout.response is not None:
        frame = as_frame(frame, [*layout.person_columns, layout.item, layout.response])
        frame[layout.item] = _fitted_items(fitted, frame[layout.item])
        stacked = stack_long(frame, layout)
    else:
        stacked, layout = _stack_wide_like(fitted, frame)
    score = codebook.scores(stacked.answers, _ADVICE)
    data = Responses(**assemble(stacked, layout, score, levels=fitted.levels), codebook=codebook)
    return replace(data, item_table=fitted.item_table.iloc[fitted.items.get_indexer(data.items)])


def _fitted_items(fitted: Responses, column: pd.Series) -> pd.Series:
    """A column of item ids, spelled as in the fit."""
    column = names.respelled(fitted.items.tolist(), column)
    if unknown := [name for name in column.dropna().unique().tolist() if name not in fitted.items]:
        raise DataError(
            f"Items {listing(map(repr, unknown))} were not fitted, so they cannot be scored. "
            "Remove them, or fit them with the others as anchors."
        )
    return column


def _stack_wide_like(fitted: Responses, frame: pd.DataFrame) -> tuple[Stacked, TableLayout]:
    layout = fitted.layout
    if layout.file.answers is not None and layout.file.answers in frame:
        frame = as_frame(with_answers_spread(frame, layout.file)[0], optional=fitted.items)
    known = {*_own_columns(fitted), *fitted.levels, *(layout.file.answer_items or ())}
    strangers = [name for name in frame if name not in known and str(name) not in known]
    absent = [name for name in _own_columns(fitted) if name not in frame and name not in frame.index.names]
    names.refuse_near_columns(absent, strangers)
    if set(absent) & set(layout.person_columns):
        layout = _without_ids(layout, frame)
        strangers = [name for name in strangers if name != layout.person]
    columns = [name for name in frame if name in fitted.items]
    if not columns:
        raise DataError(f"None of the columns {listing(frame.columns)} is a fitted item ({listing(fitted.items)}).")
    if strangers and len(columns) < len(fitted.items):
        warn(f"Columns {listing(strangers)} are not fitted items and are not scored. Check their spelling.")
    return stack_wide(as_frame(frame, layout.person_columns), layout, columns), layout


def _without_ids(layout: TableLayout, frame: pd.DataFrame) -> TableLayout:
    """The layout of a wide table that lacks the fitted one's id column."""
    if _SAVED_INDEX in frame and frame[_SAVED_INDEX].is_unique:
        return replace(layout, person=_SAVED_INDEX)
    if frame.index.equals(pd.RangeIndex(len(frame))) and len(frame) > 1:
        warn(f"There is no column {listing(map(repr, layout.person_columns))}, so the persons are numbered from 0.")
    return replace(layout, person=None)


def _unread(fitted: Responses, new: Responses) -> tuple[pd.DataFrame, TableLayout, Codebook]:
    """Responses that were read on their own as a long table of their codes, with the codebook that scores those."""
    if not new.is_answered:
        raise DataError("This is a design without answers.")
    items = _fitted_items(fitted, new.items.to_series())
    if new.codes is None or _are_scores(fitted, new):
        codes, codebook = pd.Categorical(new.score), _of_scores(fitted, new, items)
    else:
        codes, codebook = new.codes, _of_codes(fitted, new, items)
    frame = new.to_frame().assign(response=codes).set_axis(new.source_rows.to_flat_index())
    if len(blank := new.table("person")[new.counts("person") == 0]):
        codebook = replace(codebook, rules=replace(codebook.rules, missing=(*codebook.rules.missing, _NO_CELL)))
        frame = pd.concat(
            [frame, blank.astype({"person": new.persons.dtype}).assign(item=new.items[0], response=_NO_CELL)]
        )
    frame["person"] = pd.Categorical(frame["person"], new.persons)
    return frame, TableLayout("person", response="response", repeated=new.layout.repeated), codebook


def _are_scores(fitted: Responses, new: Responses) -> bool:
    """Whether zeros and ones were read without keywords, for right-or-wrong items that have no code 0."""
    if not all(scale.labels == (0, 1) and not scale.is_stated for scale in new.scales):
        return False
    scales = [fitted.codebook.scales[item] for item in fitted.items[names.find(fitted.items, new.items)]]
    if not all(scale.is_stated and len(scale.labels) == 2 and scale.score(0) is None for scale in scales):
        return False
    if new.score.all() and all(scale.score(1) is not None for scale in scales):
        warn("Every response is 1, which is taken as the fit's code 1. If they are scores, read with scores=[0, 1].")
        return False
    assert new.codes is not None
    # A 0 that the fit lists as missing or omitted is a code of its own.
    return fitted.codebook.rules.unanswered(None, 0) is None and set(new.codes.unique()) <= {0, 1}


def _of_scores(fitted: Responses, new: Responses, items: pd.Series) -> Codebook:
    """The codebook for responses that are scores already."""
    scales = {}
    for item, own in zip(items.tolist(), new.scales, strict=True):
        size = len(fitted.codebook.scales[item].labels)
        if len(own.labels) != size:
            raise DataError(f"Item {item} has {len(own.labels)} categories here, and {size} in the fit.")
        scales[item] = Scale.counting(0, size - 1)
    return Codebook(Rules(), scales)


def _of_codes(fitted: Responses, new: Responses, items: pd.Series) -> Codebook:
    """The new data's keywords where it has any, and the fit's for the rest."""
    own, remembered = new.codebook.rules, fitted.codebook.rules
    scales, renamed = {}, dict(zip(new.items.tolist(), items.tolist(), strict=True))
    for (name, item), scale in zip(renamed.items(), new.scales, strict=True):
        scales[item] = adopted(name, scale if scale.is_stated else None, own, fitted.codebook.scales[item], "the fit")
    restated = {*own.missing, *own.omitted}.union(*(scale.scores for scale in new.scales if scale.is_stated))
    rules = Rules(
        # The rules must know the scales' codes, which come before any default.
        scores={item: scale for item, scale in scales.items() if scale.options is None},
        key={item: tuple(scale.scores) for item, scale in scales.items() if scale.options is not None},
        missing=(*own.missing, *(code for code in remembered.missing if code not in restated)),
        omitted=(*own.omitted, *(code for code in remembered.omitted if code not in restated)),
    )
    codebook = Codebook(rules, scales)
    if lost := [code for code in new.missing_codes if any(codebook.score(item, code) != MISSING for item in scales)]:
        raise DataError(
            f"The fit gives the codes {listing(map(repr, lost))} a score, but the new responses were read with them "
            "as missing. Read them with the fit's omitted= or scores=, or score the table or file itself."
        )
    return codebook
