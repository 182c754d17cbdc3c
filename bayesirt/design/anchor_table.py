"""The user's table of anchors, checked and brought into one form.

That form has a row for each anchored item of the data, and the columns `easiness_1`, `easiness_2`, ...,
`category_1`, `category_2`, ..., `discrimination` and `guessing`. A binary item has one step.
"""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data import names
from bayesirt.data.codes import MAX_CATEGORIES, as_code, is_blank
from bayesirt.data.settling import UpperLabels
from bayesirt.data.stacking import as_frame
from bayesirt.errors import DataError, ModelError, listing

_STEPS = range(1, MAX_CATEGORIES)
_PARAMETERS = (
    *("easiness", "difficulty", "discrimination", "guessing"),
    *(f"{name}_{k}" for name in ("easiness", "threshold") for k in _STEPS),
)
_COLUMNS = ("item", *_PARAMETERS, *(f"{name}_sd" for name in _PARAMETERS), *(f"category_{k}" for k in _STEPS))
# What other programs call these. Their scales differ (a may hold the factor 1.7), so they are not taken as given.
_FOREIGN = {"discrimination": r"a1?|alpha|slope|discrim\w*", "guessing": r"[cg]|guess\w*|lower.?asymptote"}
# A typical location or a slope beyond these is in the points of a reporting scale, not in logits.
_MAX_LOCATION, _MIN_SLOPE = 10.0, 0.05


def anchor_table(anchors: Any, items: pd.Index, has_slopes: bool) -> pd.DataFrame:
    """The anchors of the `items`. `has_slopes` says whether the model has discriminations."""
    if not pd.api.types.is_list_like(anchors):
        raise ModelError(f"anchors= takes a table, such as an earlier fit's items(), not {anchors!r}.")
    table = _rows_of(items, as_frame(anchors, optional=_COLUMNS))
    _refuse_unread_columns(table.columns)
    given = table[[name for name in table if name in _COLUMNS and not name.startswith("category")]]
    try:
        numbers = given.astype(float)
    except (TypeError, ValueError) as error:
        raise ModelError(f"The anchors' item parameters must be finite numbers: {error}") from error
    if np.isinf(numbers).any(axis=None):
        raise ModelError("The anchors' item parameters must be finite numbers.")

    def column(name: str) -> pd.Series:
        return numbers[name] if name in numbers else pd.Series(np.nan, numbers.index)

    slope = column("discrimination") if has_slopes else pd.Series(1.0, numbers.index)
    slope_error = (column("discrimination_sd") / slope if has_slopes else 0 * slope).rename("error")

    def easiness(name: str, location: str) -> pd.Series:
        if len(lacking := slope.index[column(name).isna() & column(location).notna() & slope.isna()]):
            raise ModelError(f"The {location} of anchors {listing(lacking)} needs their discrimination as well.")
        implied = -column(location) * slope
        _refuse_contradiction(column(name), implied, column(f"{name}_sd"), slope_error, name, location)
        return column(name).fillna(implied)

    n_steps = max((k for k in _STEPS if f"easiness_{k}" in numbers or f"threshold_{k}" in numbers), default=1)
    steps = pd.DataFrame({f"easiness_{k}": easiness(f"easiness_{k}", f"threshold_{k}") for k in range(1, n_steps + 1)})
    steps["easiness_1"] = steps["easiness_1"].fillna(easiness("easiness", "difficulty"))
    if steps.isna().all(axis=None):
        raise ModelError(
            "anchors= needs a column easiness or difficulty; for ordinal items easiness_1, ... or threshold_1, ..."
        )
    if len(gapped := steps.index[(steps.notna().astype(int).diff(axis=1) > 0).any(axis=1)]):
        raise ModelError(f"The anchors of items {listing(gapped)} lack a step below one that they give.")
    _refuse_other_units(steps.mean(axis=1), slope)
    labels = table.reindex(columns=[f"category_{k}" for k in range(1, n_steps + 1)]).astype(object)
    return steps.assign(discrimination=column("discrimination"), guessing=column("guessing")).join(labels)


def upper_labels(table: pd.DataFrame) -> UpperLabels:
    """For each item whose steps are anchored, the label of the category that each step leads up to."""
    counts = table.filter(like="easiness_").notna().sum(axis=1)
    found = {}
    for item, count, cells in zip(table.index.tolist(), counts, table.filter(like="category_").to_numpy(), strict=True):
        if count:
            found[item] = tuple(None if is_blank(code) else code for code in map(as_code, cells[:count]))
    return found


def guessing_by_item(guessing: pd.Series, items: pd.Index) -> pd.Series:
    """Fixed guessing, in the order of the `items`."""
    rows = names.match(guessing.index.tolist(), items.tolist(), "items, against guessing=,")
    if (rows < 0).any():
        raise ModelError(f"guessing= has no value for items {listing(items[rows < 0])}. Give NaN to estimate one.")
    return guessing.astype(float).iloc[rows].set_axis(items)


def _rows_of(items: pd.Index, table: pd.DataFrame) -> pd.DataFrame:
    ids = table.get("item", table.index).tolist()
    if (table.index.nlevels > 1 and "item" not in table) or len(set(map(names.spelling, ids))) < len(ids):
        raise ModelError("anchors= needs one row for each item.")
    rows = names.find(ids, items.tolist())
    unused = [ids[at] for at in np.setdiff1d(np.arange(len(ids)), rows)]
    if misses := names.near_misses(items[rows < 0].tolist(), unused):
        raise DataError(f"Some anchors nearly match items of the data: {listing(misses)}. Spell them as the items.")
    if (rows < 0).all():
        raise ModelError(
            f"No anchor ({listing(map(repr, ids))}) is an item of the data "
            f"({listing(map(repr, items))}). The anchors' index or column `item` must hold the item ids."
        )
    if "item" not in table and isinstance(table.index, pd.RangeIndex) and table.index.name is None:
        names.refuse_near_columns(["item"], table.columns, typos=True)
    return table.iloc[rows[rows >= 0]].drop(columns="item", errors="ignore").set_axis(items[rows >= 0])


def _refuse_unread_columns(columns: pd.Index) -> None:
    """Other columns are ignored, unless they seem to hold a parameter that would then be lost."""
    strangers: list[Hashable] = [name for name in columns if name not in _COLUMNS]
    names.refuse_near_columns([name for name in _PARAMETERS if name not in columns], strangers)
    for parameter, pattern in _FOREIGN.items():
        foreign = [name for name in strangers if re.fullmatch(pattern, names.caseless(name))]
        if foreign and parameter not in columns:
            raise DataError(
                f"The anchors' column {foreign[0]!r} seems to hold the {parameter}. "
                f"Name it {parameter!r} if it does, on the logistic scale, and else remove it."
            )


def _refuse_contradiction(
    easiness: pd.Series, implied: pd.Series, sd: pd.Series, slope_error: pd.Series, name: str, location: str
) -> None:
    """Refuse two locations that differ by more than a fit's own table would have them.

    That table holds the means of easiness and discrimination but the median of their ratio. These differ by a
    part of the easiness's SD, and by the discrimination's skew. Without the SDs, a weak fit is allowed for.
    """
    room = 0.02 + 0.3 * sd.fillna(0.4) + easiness.abs() * slope_error.fillna(0.5) ** 2
    if len(bad := easiness.index[(easiness - implied).abs() > room]):
        raise DataError(
            f"The anchors' {location} contradicts their {name} for items {listing(bad)}: {name} is minus "
            f"{location} times discrimination. Remove the column that is not meant."
        )


def _refuse_other_units(easiness: pd.Series, slope: pd.Series) -> None:
    location = (easiness / slope.where(slope > 0, 1.0)).abs().median()
    if location > _MAX_LOCATION or (slope.notna().any() and 0 < slope.median() < _MIN_SLOPE):
        raise DataError(
            f"The anchors' difficulties are typically {location:.3g} from 0, so they seem to be on a reporting "
            "scale, such as 500/100. Give them in logits: subtract that scale's mean and divide by its unit, and "
            "multiply discriminations by the unit."
        )
