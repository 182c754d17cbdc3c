"""What is reported of items, gathered over their blocks: easiness, thresholds, guessing and so on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesirt.families.arrays import NUMPY, Backend
from bayesirt.families.base import Item, Quantity
from bayesirt.model.design import Design
from bayesirt.model.items import ItemBlock, Items
from bayesirt.model.predictors import BlockRows, item_predictors
from bayesirt.model.values import Values


@dataclass(frozen=True)
class Reported:
    """One name in the draws. It is NaN for an item whose family lacks it."""

    name: str
    axis: str | None  # if some families give it an axis, the others' value stands first along it
    width: int  # of the axis
    is_ratio: bool


def reported(items: Items) -> list[Reported]:
    """All that the items' families report, in an order in which each can be set given those before it."""
    quantities = [(quantity, block) for block in items.blocks for quantity in block.family.quantities()]
    names = [name for name in items.parameters if name != "easiness"] + [quantity.name for quantity, _ in quantities]
    found = []
    for name in dict.fromkeys(names):
        alike = [quantity for quantity, _ in quantities if quantity.name == name]
        axis = next((quantity.axis for quantity in alike if quantity.axis), None)
        width = max(
            (block.categories - 1 for quantity, block in quantities if axis and quantity.axis == axis), default=1
        )
        found.append(Reported(name, axis, width, alike[0].ratio_of is not None))
    return found


def in_table_order(items: Items) -> list[Reported]:
    """The same with the locations first, as users read them."""
    return sorted(reported(items), key=lambda what: what.name in items.parameters and what.name != "easiness")


def quantity_of(block: ItemBlock, name: str) -> Quantity | None:
    return next((quantity for quantity in block.family.quantities() if quantity.name == name), None)


@dataclass(frozen=True)
class ItemValues:
    """The parameters of some items, block by block."""

    rows: BlockRows
    parts: list[Item]
    xp: Backend

    @classmethod
    def of(cls, design: Design, values: Values, xp: Backend = NUMPY, by: np.ndarray | None = None) -> "ItemValues":
        """Those of each item of the design's data, or of each item and group in `by`."""
        rows = BlockRows(design.items, design.item_blocks.repeat(1 if by is None else int(by.max()) + 1))
        return cls(rows, rows.split(xp, item_predictors(design, values, xp, by).__getitem__), xp)

    def get(self, what: Reported) -> Any:
        """``[..., class, item]``, and the quantity's axis if it has one."""
        parts = []
        for (block, at), item in zip(self.rows.parts, self.parts, strict=True):
            quantity = quantity_of(block, what.name)
            entries = [np.full(len(at), np.nan)] if quantity is None else quantity.get(item)
            entries = entries if isinstance(entries, list) else [entries]
            parts.append(
                self.xp.stack([*entries, *[np.nan] * (what.width - len(entries))]) if what.axis else entries[0]
            )
        return self.rows.joined(self.xp, parts, axis=-2 if what.axis else -1)

    def set(self, what: Reported, value: Any, merge: Callable[[Any, Any], Any] | None = None) -> "ItemValues":
        """With a quantity changed. `merge` makes each linear value from the old one and the new."""
        parts = []
        for (block, at), item in zip(self.rows.parts, self.parts, strict=True):
            if (quantity := quantity_of(block, what.name)) is not None:
                entries = [value[..., k] for k in range(block.categories - 1)] if what.axis else [value]
                entries = [self.rows.pick(entry, at) for entry in entries[: None if quantity.axis else 1]]
                new = quantity.set(item, entries if quantity.axis else entries[0])
                merged = {name: merge(old, new.linear[name]) for name, old in item.linear.items()} if merge else {}
                item = new.changed(merged)
            parts.append(item)
        return ItemValues(self.rows, parts, self.xp)

    def linear(self, predictor: str, absent: Any = np.nan) -> Any:
        """A predictor's value, ``[..., class, item]``, with `absent` for the items that it does not describe."""
        parts = []
        for (block, at), item in zip(self.rows.parts, self.parts, strict=True):
            names = [name for name, known_as in block.predictors.items() if known_as == predictor]
            parts.append(item.linear[names[0]] if names else np.full(len(at), absent))
        return self.rows.joined(self.xp, parts)


def implied_predictors(items: Items, given: Mapping[str, np.ndarray]) -> ItemValues:
    """The linear values that follow from reported ones, and NaN where none does. The first to imply one counts.

    `given` holds arrays as from `ItemValues.get`.
    """
    rows = BlockRows(items, items.block_numbers(items.ids))
    found = ItemValues(rows, rows.split(NUMPY, lambda _: np.full(len(items.ids), np.nan)), NUMPY)
    with np.errstate(all="ignore"):
        for what in (what for what in reported(items) if what.name in given):
            found = found.set(what, given[what.name], lambda old, new: np.where(np.isnan(old), new, old))
    return found
