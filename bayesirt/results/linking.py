"""Linking two separate fits through their common items, draw by draw."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data import names
from bayesirt.errors import ModelError, listing, warn
from bayesirt.families.arrays import NUMPY
from bayesirt.families.base import Item
from bayesirt.model.design import Design
from bayesirt.model.items import ItemBlock
from bayesirt.model.predictors import discrimination_from, item_predictors
from bayesirt.model.quantities import ItemValues
from bayesirt.model.values import Values, count, slices, taken
from bayesirt.results.agreement import Lines, compare
from bayesirt.results.draws import Draws
from bayesirt.results.items import described_items
from bayesirt.results.summaries import describe, labelled
from bayesirt.summary import Summarised, Summary, percent

METHODS = ("stocking_lord", "haebara", "mean_mean", "mean_sigma")
_DRAWS = 1000
_ABILITIES = np.linspace(-4, 4, 81)  # on the old scale
_WEIGHTS = {"normal": np.exp(-(_ABILITIES**2) / 2), "uniform": np.ones(len(_ABILITIES))}
_MAX_STEPS, _LONGEST_STEP, _SETTLED, _NUDGE = 100, 0.5, 1e-6, 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class Link(Summarised):
    """The line that takes abilities of a new fit to an old one's scale: ``slope * ability + intercept``.

    Attributes
    ----------
    slope, intercept : float
        Their posterior means.
    table : pandas.DataFrame
        Both with `mean`, `sd`, `lower` and `upper`. The SDs are the linking error.
    items : pandas.DataFrame
        All the new fit's items on the old scale, as from `Fit.items`, with that error included.
    common : pandas.Index
        The items that made the link.
    method : str
    """

    slope: float
    intercept: float
    table: pd.DataFrame
    items: pd.DataFrame
    common: pd.Index
    method: str

    def _summary(self) -> Summary:
        facts = {"old scale": f"{self.slope:.3f} * ability {self.intercept:+.3f}", "items": listing(self.common, 20)}
        tables = {f"Constants ({percent(self.table.attrs['ci_prob'])} intervals)": self.table}
        return Summary(f"Link by {self.method} through {len(self.common):,} items", facts, tables)


@dataclass(frozen=True)
class _Side:
    """The common items in one fit, in the same order on both sides."""

    design: Design
    positions: np.ndarray
    linear: dict[str, np.ndarray]  # [sample, common item]

    @classmethod
    def of(cls, design: Design, values: Values, positions: np.ndarray) -> "_Side":
        shape = (count(values), 1, len(design.data.items))
        found = item_predictors(design, values).items()
        return cls(design, positions, {name: np.broadcast_to(its, shape)[:, 0, positions] for name, its in found})

    def only(self, samples: slice, items: Any = slice(None)) -> "_Side":
        return _Side(self.design, self.positions[items], {n: its[samples, items] for n, its in self.linear.items()})

    @property
    def lines(self) -> Lines:
        return Lines(discrimination_from(self.design, self.linear["discrimination"]), self.linear["easiness"])

    def parts(self) -> Iterator[tuple[ItemBlock, np.ndarray, Item]]:
        """Each block's items, with parameters ``[sample, 1, item]``."""
        numbers = self.design.item_blocks[self.positions]
        for number in np.unique(numbers):
            block, at = self.design.items.blocks[number], np.flatnonzero(numbers == number)
            yield block, at, block.item(NUMPY, lambda name, at=at: self.linear[name][:, None, at])  # type: ignore[misc]

    def locations(self) -> np.ndarray:
        """All the difficulties and thresholds, ``[sample, location]``."""
        found: list[np.ndarray] = []
        for block, _, item in self.parts():
            (quantity,) = (quantity for quantity in block.family.quantities() if quantity.ratio_of)
            found += quantity.get(item) if quantity.axis else [quantity.get(item)]
        return np.concatenate(found, axis=-1)[:, 0]

    def probabilities(self, ability: np.ndarray) -> np.ndarray:
        """``[sample, ability, item, category]`` at abilities ``[sample, ability]``."""
        found = np.zeros((*ability.shape, len(self.positions), self.design.item_categories[self.positions].max()))
        for block, at, item in self.parts():
            for category, log_p in enumerate(block.family.log_probabilities(item, ability[..., None])):
                found[:, :, at, category] = np.exp(log_p)
        return found

    @property
    def signs(self) -> np.ndarray:
        """An item whose slope is negative counts in reverse."""
        return np.where(self.lines.slope.mean(axis=0) < 0, -1.0, 1.0)

    def expected_score(self, ability: np.ndarray, signs: np.ndarray) -> np.ndarray:
        chances = self.probabilities(ability)
        points = self.design.data.points_table[self.positions, : chances.shape[-1]]
        return np.einsum("saic,ic->sa", chances, signs[:, None] * points)


def link(old: Draws, new: Draws, method: str, items: Iterable[Hashable] | None, weights: str, ci_prob: float) -> Link:
    if method not in METHODS or weights not in _WEIGHTS:
        raise ModelError(f"method must be one of {', '.join(METHODS)}, and weights one of {', '.join(_WEIGHTS)}.")
    in_old, in_new = _common_items(old.design, new.design, items)
    old_values, new_values = old.flat(_DRAWS), new.flat(_DRAWS)
    n_samples = min(count(old_values), count(new_values))
    # Fits with one seed share their random numbers, so their draws are paired at random.
    new_values = taken(new_values, new.rng("link").permutation(count(new_values))[:n_samples])
    first, second = (
        _Side.of(old.design, taken(old_values, slice(n_samples)), in_old),
        _Side.of(new.design, new_values, in_new),
    )
    if second.lines.slope.mean(axis=0) @ first.lines.slope.mean(axis=0) < 0:
        raise ModelError(
            "Ability points opposite ways in the two fits. List the reverse-worded items in reverse= for both."
        )
    has_slope = _has_slopes(new.design)
    if items is None and len(in_new) > 1:
        kept = _without_drifted(first, second, has_slope)
        first, second = first.only(slice(None), kept), second.only(slice(None), kept)

    slope, intercept = _constants(first, second, method, _WEIGHTS[weights], has_slope)
    before, line = ItemValues.of(new.design, new_values), (slope[:, None, None], intercept[:, None, None])
    parts = [
        block.family.rescaled(item, *line) for (block, _), item in zip(before.rows.parts, before.parts, strict=True)
    ]
    table = describe(np.column_stack([slope, intercept]), ci_prob).set_axis(
        pd.Index(["slope", "intercept"], name="constant")
    )
    return Link(
        slope=float(table["mean"]["slope"]),
        intercept=float(table["mean"]["intercept"]),
        table=labelled(table, ci_prob),
        items=described_items(new.design, ItemValues(before.rows, parts, NUMPY), n_samples, ci_prob),
        common=new.design.data.items[second.positions],
        method=method,
    )


def _has_slopes(design: Design) -> bool:
    return all("discrimination" in block.parameters for block in design.items.blocks)


def _common_items(old: Design, new: Design, items: Iterable[Hashable] | None) -> tuple[np.ndarray, np.ndarray]:
    """Their positions in each fit."""
    if any(design.classes > 1 or design.latent.n_traits > 1 for design in (old, new)):
        raise ModelError(
            "A fit with several traits or classes has several scales, which one line cannot link. Use anchors=."
        )
    if _has_slopes(old) and not _has_slopes(new):
        raise ModelError("The new fit's items have no discriminations, so they cannot be put on the old fit's scale.")
    known = new.data.items.tolist()
    in_new = np.arange(len(known)) if items is None else np.unique(names.require(known, items, "items of the new fit"))
    find = names.match if items is None else names.require
    in_old = find(old.data.items.tolist(), [known[at] for at in in_new], "items of the old fit")
    is_common = (in_old >= 0) & (old.data.counts("item")[in_old] > 0) & (new.data.counts("item")[in_new] > 0)
    if not is_common.any():
        raise ModelError("The two fits have no answered item in common.")
    in_old, in_new, old_scales, new_scales = in_old[is_common], in_new[is_common], old.data.scales, new.data.scales
    pairs = ((known[j], old_scales[i], new_scales[j]) for i, j in zip(in_old, in_new, strict=True))
    if unlike := [item for item, one, other in pairs if (one.labels, one.points) != (other.labels, other.points)]:
        raise ModelError(
            f"Items {listing(unlike)} have other categories in the two fits. Give both the same scores=, or name the "
            "other items in items=."
        )
    return in_old, in_new


def _without_drifted(old: _Side, new: _Side, has_slope: bool) -> np.ndarray:
    found, items = compare(old.lines, new.lines, shares_unit=not has_slope), new.design.data.items[new.positions]
    if found.is_unclear:
        warn("The common items disagree so widely that the link is in doubt. Name those that you trust in items=.")
    if found.has_drifted.any():
        warn(
            f"Items {listing(items[found.has_drifted], 10)} have drifted against the other common items, so they were "
            "left out of the link. To choose the items yourself, give items=."
        )
    return ~found.has_drifted


def _constants(
    old: _Side, new: _Side, method: str, weights: np.ndarray, has_slope: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The slope and intercept at each draw."""
    old_lines, new_lines, signs = old.lines, new.lines, old.signs
    slope = (new_lines.slope @ signs) / (old_lines.slope @ signs) if has_slope else np.ones(len(new_lines.slope))
    if method in ("mean_mean", "mean_sigma"):
        old_at, new_at = old.locations(), new.locations()
        if old_at.shape != new_at.shape or (method == "mean_sigma" and new_at.shape[1] < 2):
            raise ModelError(f"{method} needs two difficulties or thresholds, and the same ones in both fits.")
        slope = old_at.std(axis=1) / new_at.std(axis=1) if has_slope and method == "mean_sigma" else slope
        return slope, old_at.mean(axis=1) - slope * new_at.mean(axis=1)

    intercept = ((new_lines.easiness - old_lines.easiness) @ signs) / (old_lines.slope @ signs)
    # The search is for the inverse line, on which the new abilities depend linearly.
    inverse = np.column_stack([-intercept / slope, 1 / slope])
    curves = partial(_Side.expected_score, signs=signs) if method == "stocking_lord" else _Side.probabilities
    for part in slices(len(slope), len(_ABILITIES) * len(new.positions) * new.design.categories.max(), 200_000):
        inverse[part] = _matched(curves, old.only(part), new.only(part), inverse[part], weights, has_slope)
    return 1 / inverse[:, 1], -inverse[:, 0] / inverse[:, 1]


def _matched(
    curves: Callable[[_Side, np.ndarray], np.ndarray],
    old: _Side,
    new: _Side,
    start: np.ndarray,
    weights: np.ndarray,
    has_slope: bool,
) -> np.ndarray:
    """The lines from old abilities to new ones that bring the curves closest, by Gauss-Newton for all draws at once."""
    powers, line = np.vander(_ABILITIES, 2, increasing=True), start.copy()
    free, shape = powers[:, : 1 + has_slope], (len(line), len(_ABILITIES), -1)
    target = curves(old, np.broadcast_to(_ABILITIES, shape[:2])).reshape(shape)
    for _ in range(_MAX_STEPS):
        found = curves(new, line @ powers.T).reshape(shape)
        rise = (curves(new, line @ powers.T + _NUDGE).reshape(shape) - found) / _NUDGE
        pull, stiffness = (weights * np.einsum("sak,sak->sa", rise, other) for other in (target - found, rise))
        step = np.linalg.solve(np.einsum("sa,ai,aj->sij", stiffness, free, free), (pull @ free)[..., None])[..., 0]
        line[:, : free.shape[1]] += np.clip(step, -_LONGEST_STEP, _LONGEST_STEP)
        if np.abs(step).max() < _SETTLED:
            return line
    raise ModelError("The common items are too few or too weakly known to match their curves. Try method='mean_mean'.")
