"""The table of item parameters. Anchors are read from the same columns."""

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesirt.data import names
from bayesirt.data.labels import code_ids
from bayesirt.formula.encoding import require_columns
from bayesirt.model import naming
from bayesirt.model.anchor_table import JOINT_ERROR, LABEL_COLUMNS, REFERENCE, SEVERAL_TRAITS
from bayesirt.model.design import Design
from bayesirt.model.quantities import ItemValues, Reported, in_table_order, quantity_of
from bayesirt.model.values import count, flattened
from bayesirt.results.draws import Draws
from bayesirt.results.item_errors import error_columns
from bayesirt.results.summaries import describe, labelled


class ItemGroups(NamedTuple):
    of_response: np.ndarray
    levels: pd.Index


def chosen_items(design: Design, items: Iterable[Hashable] | None) -> np.ndarray:
    """The positions of some items, in the order asked for."""
    known = design.data.items
    return np.arange(len(known)) if items is None else names.require(known.tolist(), items, "items")


def items_table(draws: Draws, items: Iterable[Hashable] | None, by: str | None, ci_prob: float) -> pd.DataFrame:
    """A row for each item, within that for each group of `by`, and within that for each class."""
    design, data, chosen = draws.design, draws.design.data, chosen_items(draws.design, items)
    varies_by_person = any(effects.parameter != "ability" for effects in design.latent.effects)
    values = flattened(draws.complete) if varies_by_person else draws.flat()
    groups = None
    if by is not None:
        require_columns(data, [by], "by=")
        groups = ItemGroups(*code_ids(data.rows([by])[by], by))
    parameters = ItemValues.of(design, values, by=groups and groups.of_response)
    table = described_items(design, parameters, count(values), ci_prob, groups)
    table = table.iloc[np.arange(len(table)).reshape(len(data.items), -1)[chosen].ravel()]
    return table if by is None else table[table["n_responses"] > 0]


def described_items(
    design: Design, parameters: ItemValues, n_samples: int, ci_prob: float, groups: ItemGroups | None = None
) -> pd.DataFrame:
    """The table of all items, from their draws."""
    data, axes = design.data, {"item": design.data.items}
    n_groups = 1 if groups is None else len(groups.levels)
    shape, parts = (n_samples, design.classes, len(data.items) * n_groups), []
    for what in in_table_order(design.items):
        for column, value in _columns(parameters, what):
            by_row = np.swapaxes(np.broadcast_to(value, shape), 1, 2).reshape(shape[0], -1)
            parts.append(describe(by_row, ci_prob, column, median=what.is_ratio))
            if column == "discrimination" and design.spec.signed:
                # On several traits it is a length, and only `loadings` has the signs.
                has_sign = ~np.isnan(by_row[0]) & (design.item_trait_counts == 1).repeat(n_groups * design.classes)
                parts[-1]["p_negative"] = np.where(has_sign, (by_row < 0).mean(axis=0), np.nan)
    row = data.item.astype(np.int64) * n_groups + (0 if groups is None else groups.of_response)
    counts = pd.Series(np.bincount(row, minlength=shape[2]).repeat(design.classes), name="n_responses")
    facts = _facts(design).iloc[np.arange(len(counts)) // (n_groups * design.classes)].reset_index(drop=True)
    table = pd.concat([*parts, counts, facts], axis=1)

    if groups is not None:
        axes[str(groups.levels.name)] = groups.levels
    if design.classes > 1:
        axes[naming.CLASS] = pd.RangeIndex(1, design.classes + 1)
    if len(axes) > 1:
        return labelled(table.set_axis(pd.MultiIndex.from_product(axes.values(), names=list(axes))), ci_prob)
    if design.latent.loadings is None:
        table = table.join(error_columns(parameters, n_samples, design.item_traits))
    return labelled(table.set_axis(data.items), ci_prob)


def for_reading(table: pd.DataFrame) -> pd.DataFrame:
    """A table of items without the columns that only serve anchors."""
    return table.drop(columns=[name for name in table if JOINT_ERROR.fullmatch(name)])


def _columns(parameters: ItemValues, what: Reported) -> Iterator[tuple[str, np.ndarray]]:
    """A quantity's columns: `easiness` for the items that have one, and `easiness_1`, ... for those with several."""
    value = parameters.get(what)
    if what.axis is None:
        yield what.name, value
        return
    quantities = [quantity_of(block, what.name) for block in parameters.rows.items.blocks]
    has_one = np.array([quantity is not None and quantity.axis is None for quantity in quantities])
    has_one = has_one[parameters.rows.block]
    if has_one.any():
        yield what.name, np.where(has_one, value[..., 0], np.nan)
    for k in range(what.width):
        yield f"{what.name}_{k + 1}", np.where(has_one, np.nan, value[..., k])


def _facts(design: Design) -> pd.DataFrame:
    """The labels that go with each item's numbered columns, its family where those hide it, and its trait."""
    families = [design.items.blocks[number].family for number in design.item_blocks]
    axes = {family: {quantity.axis for quantity in family.quantities()} for family in design.items.families}
    rows = []
    for family, scale in zip(families, design.data.scales, strict=True):
        row: dict[str, Hashable] = {}
        if "step" in axes[family]:
            row = {f"{LABEL_COLUMNS['step']}_{k}": label for k, label in enumerate(scale.labels[1:], start=1)}
        elif "option" in axes[family]:
            row = {f"{LABEL_COLUMNS['option']}_{k}": label for k, label in enumerate(scale.labels[:-1], start=1)}
            row[REFERENCE] = scale.labels[-1]
        rows.append(row)
    facts = pd.DataFrame(rows, range(len(rows)), dtype=object)
    facts = facts[sorted(facts, key=lambda name: (str(name).partition("_")[0], len(str(name))))]
    # The steps of graded and of partial credit items have the same columns, so anchors need to know which they are.
    if len(design.items.families) > 1 or any("step" in its for its in axes.values()):
        facts["family"] = [family.name for family in families]
    traits = design.latent.traits
    if traits is not None and traits.label in design.data.item_table:
        facts["trait" if design.latent.loadings is None else SEVERAL_TRAITS] = design.data.item_table[
            traits.label
        ].array
    return facts
