"""The user's table of anchors: its items and columns matched by name, and its numbers checked.

The columns are those of `Fit.items`: a quantity such as `easiness`, or `easiness_1`, `easiness_2`, ... along its axis.
"""

import re
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data import names
from bayesirt.data.codes import MAX_CATEGORIES, Code, as_code, is_blank
from bayesirt.data.stacking import as_frame
from bayesirt.errors import DataError, ModelError, listing
from bayesirt.families import FAMILIES
from bayesirt.families.base import Family
from bayesirt.model.items import Items, parameters_of
from bayesirt.model.quantities import Reported, implied_predictors, reported

REFERENCE = "reference"  # the column for the label of a nominal item's key, or last option
SEVERAL_TRAITS = "main_trait"  # a column that marks a table whose items may be on several
# The columns for the labels along each axis.
LABEL_COLUMNS = {"step": "category", "option": "option"}
_ALONG = range(1, MAX_CATEGORIES)
_QUANTITIES = {(q.name, q.axis is not None) for family in FAMILIES.values() for q in family.quantities()}
_NUMBERS = sorted(
    f"{name}_{k}" if has_axis else name for name, has_axis in _QUANTITIES for k in _ALONG[: None if has_axis else 1]
)
_ERRORS = [f"{name}_sd" for name in _NUMBERS]
_LABELS = ["family", REFERENCE, *(f"{name}_{k}" for name in LABEL_COLUMNS.values() for k in _ALONG)]
_LINEAR = "|".join(
    [*parameters_of(FAMILIES.values()), *(rf"{its.name}_\d+" for family in FAMILIES.values() for its in family.series)]
)
# The columns that hold the items' joint error; see `anchor_errors`.
JOINT_ERROR = re.compile(rf"error_({_LINEAR})(?:_({_LINEAR})|_shared_(\d+))?")
# A typical location or a slope beyond these is in the points of a reporting scale, not in logits.
_MAX_LOCATION, _MIN_SLOPE = 10.0, 0.05
_ROUNDING = 0.02


def anchor_table(anchors: Any, items: pd.Index) -> pd.DataFrame:
    """The columns that matter, indexed by item. Items of the data are spelled as there."""
    if not pd.api.types.is_list_like(anchors):
        raise ModelError(f"anchors= takes an earlier fit, or a table such as its items(), not {anchors!r}.")
    table = _by_item(as_frame(anchors, optional=["item", *_NUMBERS, *_ERRORS, *_LABELS]), items)
    if SEVERAL_TRAITS in table:
        raise ModelError("Items that are on several traits cannot be anchors. Use their fit's score().")
    joint = {name: names.caseless(name) for name in table if JOINT_ERROR.fullmatch(names.caseless(name))}
    table = table.rename(columns=joint)
    _refuse_unread_columns(table.columns)
    try:
        numbers = table[table.columns.intersection([*_NUMBERS, *_ERRORS, *joint.values()])].astype(float)
    except (TypeError, ValueError) as error:
        raise ModelError(f"The anchors' item parameters must be finite numbers: {error}") from error
    if np.isinf(numbers).any(axis=None):
        raise ModelError("The anchors' item parameters must be finite numbers.")
    if (numbers.filter(_ERRORS) < 0).any(axis=None):
        raise ModelError("The anchors' SDs cannot be negative.")
    return _with_unit_slopes(pd.concat([numbers, table[table.columns.intersection(_LABELS)].astype(object)], axis=1))


def _with_unit_slopes(table: pd.DataFrame) -> pd.DataFrame:
    """State the discrimination of 1 that items of a Rasch model have, since it carries their unit to any other model.

    They have no slope in the table, and every one's difficulty is minus its easiness.
    """

    def either(*columns: str) -> pd.Series:
        return table.reindex(columns=columns).bfill(axis=1).iloc[:, 0]

    slope, apart = either("discrimination"), either("easiness", "easiness_1") + either("difficulty", "threshold_1")
    is_rasch = slope.isna() & apart.notna()
    # A difficulty is a median and an easiness a mean.
    if (
        not is_rasch.any()
        or (apart.abs() > _ROUNDING + 0.3 * either("easiness_sd", "easiness_1_sd").fillna(0))[is_rasch].any()
    ):
        return table
    return table.assign(discrimination=slope.mask(is_rasch, 1.0))


def _by_item(table: pd.DataFrame, items: pd.Index) -> pd.DataFrame:
    ids = table.get("item", table.index).tolist()
    if (table.index.nlevels > 1 and "item" not in table) or len(set(map(names.spelling, ids))) < len(ids):
        raise ModelError("anchors= needs one row for each item.")
    matched = names.find(items.tolist(), ids)
    unanchored = items.delete(matched[matched >= 0]).tolist()
    if misses := names.near_misses(unanchored, (name for name, at in zip(ids, matched, strict=True) if at < 0)):
        raise DataError(f"Some anchors nearly match items of the data: {listing(misses)}. Spell them as the items.")
    if (matched < 0).all():
        raise ModelError(
            f"No anchor ({listing(map(repr, ids))}) is an item of the data "
            f"({listing(map(repr, items))}). The anchors' index or column `item` must hold the item ids."
        )
    if "item" not in table and isinstance(table.index, pd.RangeIndex) and table.index.name is None:
        names.refuse_near_columns(["item"], table.columns, typos=True)
    known = items.tolist()
    index = pd.Index([name if at < 0 else known[at] for name, at in zip(ids, matched, strict=True)], name="item")
    return table.drop(columns="item", errors="ignore").set_axis(index)


def _refuse_unread_columns(columns: pd.Index) -> None:
    """Other columns are ignored, unless they seem to hold a parameter that would then be lost."""
    strangers: list[Hashable] = columns.difference([*_NUMBERS, *_ERRORS, *_LABELS], sort=False).tolist()
    names.refuse_near_columns([name for name in _NUMBERS if name not in columns], strangers)
    for parameter in parameters_of(FAMILIES.values()).values():
        foreign = [name for name in strangers if re.fullmatch(parameter.aliases or "$.", names.caseless(name))]
        if foreign and parameter.name not in columns:
            raise DataError(
                f"The anchors' column {foreign[0]!r} seems to hold the {parameter.name}. "
                f"Name it {parameter.name!r} if it does, on the logistic scale, and else remove it."
            )


def anchored_labels(table: pd.DataFrame, families: dict[Hashable, Family]) -> dict[Hashable, tuple[Code | None, ...]]:
    """For each anchored item of several categories, their labels, with None for one that the table does not give."""
    found = {}
    table = table[table.index.isin(list(families))]
    for item, row in zip(table.index.tolist(), table.to_dict("records"), strict=True):
        along = [quantity for quantity in families[item].quantities() if quantity.axis]
        size = max((k for quantity in along for k in _ALONG if pd.notna(row.get(f"{quantity.name}_{k}"))), default=0)
        if not size:
            continue
        columns = [f"{LABEL_COLUMNS[str(along[0].axis)]}_{k}" for k in range(1, size + 1)]
        # A step is named after the category that it leads up to, so the lowest has no column.
        columns = ["", *columns] if along[0].axis == "step" else [*columns, REFERENCE]
        codes = (as_code(row.get(column)) for column in columns)
        found[item] = tuple(None if is_blank(code) else code for code in codes)
    return found


def anchored_quantities(table: pd.DataFrame, items: Items, suffix: str = "") -> dict[str, np.ndarray]:
    """The table's numbers for the model's items, as `ItemValues.get` has them, with NaN where it gives none."""
    table, found = table.reindex(items.ids), {}

    def first_of(columns: Iterable[str]) -> np.ndarray:
        return table.reindex(columns=[name + suffix for name in columns]).astype(float).bfill(axis=1).to_numpy()[:, 0]

    # An item with two categories has one step, so it may be given either way.
    twins = {"difficulty": "threshold", "threshold": "difficulty"}
    has_one_step = (items.categories == 2).to_numpy()
    for what in reported(items):
        single = first_of(
            [what.name, f"{what.name}_1", *(f"{twins[what.name]}{k}" for k in ("", "_1") if what.is_ratio)]
        )
        if what.axis is None:
            found[what.name] = np.where(has_one_step, single, first_of([what.name]))
            continue
        along = table.reindex(columns=[f"{what.name}_{k}{suffix}" for k in range(1, what.width + 1)]).to_numpy(
            float, copy=True
        )
        is_plain = np.array(
            [not any(q.name == what.name and q.axis for q in block.family.quantities()) for block in items.blocks]
        )
        along[:, 0] = np.where(has_one_step | is_plain[items.block_numbers(items.ids)], single, along[:, 0])
        found[what.name] = along
    return found


def check_anchors(table: pd.DataFrame, items: Items) -> None:
    """Refuse anchors of which a part would be lost, that contradict themselves, or that are not in logits."""
    given, errors = anchored_quantities(table, items), anchored_quantities(table, items, "_sd")
    implied = implied_predictors(items, given)
    is_anchored = ~np.isnan(implied.linear("easiness"))
    rows = table.reindex(items.ids)
    _refuse_other_steps(rows.get("family", pd.Series()), items)
    for parameter in parameters_of(FAMILIES.values()).values():
        stated = rows.get(parameter.name, pd.Series(np.nan, items.ids)).drop(items.having(parameter.name))
        if len(bad := stated.index[stated.notna() & (stated != parameter.absent)]):
            plural = "discriminations" if parameter.name == "discrimination" else f"{parameter.name} parameters"
            raise ModelError(
                f"The anchors have {plural} other than {parameter.absent:g} for items {listing(bad)}, "
                "and this model has none to fix."
            )
    locations = rows.columns.intersection(_NUMBERS).difference(list(parameters_of(FAMILIES.values()))[1:])
    sizes = rows[locations].notna().rename(columns=lambda name: name.rpartition("_")[2]).T.groupby(level=0).any().T
    beyond = [sizes[k] & (items.categories <= int(k)) for k in sizes if k.isdigit()]
    if len(bad := items.ids[np.any([sizes.any(axis=1) & ~is_anchored, *beyond], axis=0)]):
        raise ModelError(
            f"The anchors of items {listing(bad)} are not whole. They need an easiness for each step between the "
            "categories of the data, or a difficulty or thresholds together with their discrimination."
        )
    if not is_anchored.any():
        raise ModelError(
            "anchors= needs a column easiness or difficulty; for ordinal items easiness_1, ... or threshold_1, ...; "
            "for nominal ones slope_1, intercept_1, ..."
        )
    slopes = np.nan_to_num(given.get("discrimination", np.ones(len(items.ids))), nan=1.0)
    has_options = np.array([block.family.categories == "options" for block in items.blocks])[
        items.block_numbers(items.ids)
    ]
    with np.errstate(all="ignore"):
        for what in reported(items):
            differs = np.abs(implied.get(what) - given[what.name]) > _room(what, given, errors, slopes, items)
            # A nominal item's difficulty is no plain ratio, and its options' own columns say all.
            differs[has_options & what.is_ratio] = False
            _refuse_contradiction(what, differs, items)
    _refuse_other_units(implied.linear("easiness")[is_anchored], np.abs(slopes[is_anchored]))


def _refuse_other_steps(stated: pd.Series, items: Items) -> None:
    """The steps of graded and of partial credit items have the same names, but not the same meaning."""
    for block in (block for block in items.blocks if block.categories > 2):
        families = stated.reindex(block.items).map(FAMILIES).dropna()
        if len(bad := families[[type(family) is not type(block.family) for family in families]]):
            raise ModelError(
                f"The anchors of items {listing(bad.index)} are of the family {bad.iloc[0].name}, whose steps do not "
                f"mean what they do in {block.family.name}. Give those items the anchors' family."
            )


def _room(
    what: Reported, given: dict[str, np.ndarray], errors: dict[str, np.ndarray], slopes: np.ndarray, items: Items
) -> np.ndarray:
    """How far a quantity may be from what the others imply, as in a fit's own table, perhaps rounded.

    That table holds the means of easiness and discrimination but the median of their ratio. These differ by a
    part of the easiness's SD, and by the discrimination's skew. Without the SDs, a weak fit is allowed for.
    """
    if not what.is_ratio:
        return np.array(_ROUNDING)
    easiness_sd = np.nan_to_num(errors["easiness"].reshape(len(slopes), -1), nan=0.4)[:, : what.width]
    slope_sd = np.nan_to_num(errors.get("discrimination", np.nan * slopes) / slopes, nan=0.5)
    skew = np.where(items.ids.isin(items.having("discrimination")), slope_sd, 0.0)[:, None] ** 2
    location = given[what.name].reshape(len(slopes), -1)
    return ((_ROUNDING + 0.3 * easiness_sd) / np.abs(slopes)[:, None] + np.abs(location) * skew).reshape(
        given[what.name].shape
    )


def _refuse_contradiction(what: Reported, differs: np.ndarray, items: Items) -> None:
    if len(bad := items.ids[differs.reshape(len(items.ids), -1).any(axis=1)]):
        why = f": easiness is minus {what.name} times discrimination" if what.is_ratio else ""
        raise DataError(
            f"The anchors' {what.name} contradicts their other columns for items {listing(bad)}{why}. "
            "Remove the column that is not meant."
        )


def _refuse_other_units(easiness: np.ndarray, slopes: np.ndarray) -> None:
    location = np.median(np.abs(easiness) / np.where(slopes > 0, slopes, 1.0))
    if location > _MAX_LOCATION or 0 < np.median(slopes) < _MIN_SLOPE:
        raise DataError(
            f"The anchors' difficulties are typically {location:.3g} from 0, so they seem to be on a reporting "
            "scale, such as 500/100. Give them in logits: subtract that scale's mean and divide by its unit, and "
            "multiply discriminations by the unit."
        )
