"""Figures over the range of ability."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from bayesirt.errors import ModelError
from bayesirt.plot.style import band, colour, panels, text
from bayesirt.posterior.curves import Curves
from bayesirt.posterior.draws import level
from bayesirt.posterior.tables import chosen_items
from bayesirt.summary import percent

if TYPE_CHECKING:
    from bayesirt.api.fit import Fit

_DEFAULT_PANELS = 24
MAX_PANELS = 100
_NAMED_LINES = 7


def item_curves(fit: "Fit", items: Iterable[Hashable] | None = None, *, ci_prob: float | None = None) -> Figure:
    """Each item's response curves with credible bands, and the observed proportions as dots.

    Parameters
    ----------
    fit : Fit
    items : list, optional
        Which items, at most 100. By default all, or 24 that span the range from hard to easy.
    ci_prob : float, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    design, width = fit.posterior.design, level(ci_prob)
    chosen, note = chosen_items(design, items), ""
    is_binary = design.spec.family == "binary"
    classes = [list(range(design.classes))] if is_binary else [[k] for k in range(design.classes)]
    if items is None and len(chosen) > (shown := _DEFAULT_PANELS // len(classes)):
        order = np.argsort(fit.data.item_statistics()["proportion"].to_numpy())
        chosen, note = (
            order[np.linspace(0, len(order) - 1, shown).round().astype(int)],
            f"\n{shown} of {len(order):,} items, from hard to easy",
        )
    if not 0 < len(chosen) <= MAX_PANELS:
        raise ModelError(f"Choose from 1 to {MAX_PANELS} items for one figure.")

    curves, labels = Curves(fit.posterior), [scale.labels for scale in design.data.scales]
    figure, grid = panels(
        len(chosen) * len(classes), 4 if len(chosen) != 5 else 3, (2.5, 1.9), sharex=True, sharey=True
    )
    for axes, (item, together) in zip(grid, ((item, own) for item in chosen for own in classes), strict=True):
        probabilities = curves.probabilities(item)
        for k in together:
            observed = curves.observed(item, k)
            for category in [1] if is_binary else range(probabilities.shape[-1]):
                shade, name = (
                    (colour(k), f"class {k + 1}") if is_binary else (colour(category), text(labels[item][category]))
                )
                band(axes, curves.grid, probabilities[:, k, :, category], width, shade, name)
                axes.scatter(observed.index, observed[category], s=9, color=shade, zorder=3)
        axes.set_title(
            text(design.data.items[item]) + (f", class {together[0] + 1}" if len(classes) > 1 else ""),
            fontsize=9,
        )
        axes.set_ylim(-0.03, 1.03)
    if len({labels[item] for item in chosen}) > 1 and not is_binary:
        for axes in grid:
            axes.legend(fontsize=6, ncols=3, frameon=False, handlelength=1, columnspacing=0.8, loc="upper center")
    elif design.classes > 1 or not is_binary:
        figure.legend(*grid[0].get_legend_handles_labels(), loc="outside right center", frameon=False, fontsize=9)
    figure.suptitle(f"Item curves with {percent(width)} bands; dots are observed proportions{note}", fontsize=11)
    figure.supxlabel("ability", fontsize=10)
    figure.supylabel("probability", fontsize=10)
    return figure


def information(fit: "Fit", items: Iterable[Hashable] | None = None, *, ci_prob: float | None = None) -> Figure:
    """The information of each item, and of all together with a credible band, for each trait or class.

    Parameters
    ----------
    fit : Fit
    items : list, optional
        The items that make up the test. By default, all.
    ci_prob : float, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    design, width, curves = fit.posterior.design, level(ci_prob), Curves(fit.posterior)
    chosen = chosen_items(design, items)
    parts = [(k, trait) for k in range(design.classes) for trait in np.unique(design.item_traits[chosen])]
    figure, grid = panels(2 * len(parts), 2, (4.6, 3.2 if len(parts) < 3 else 2.3), sharex=True)
    for (k, trait), left, right in zip(parts, grid[::2], grid[1::2], strict=True):
        own, total = chosen[design.item_traits[chosen] == trait], 0.0
        for number, item in enumerate(own):
            draws = curves.information(item)[:, k]
            total = total + draws
            style = (
                {"color": colour(number)}
                if len(own) <= _NAMED_LINES
                else {"color": colour(0), "alpha": 0.35, "linewidth": 0.7}
            )
            left.plot(curves.grid, draws.mean(axis=0), label=text(design.data.items[item]), **style)  # type: ignore[arg-type]
        if len(own) <= _NAMED_LINES:
            left.legend(fontsize=7, frameon=False)
        band(right, curves.grid, np.asarray(total), width, colour(0))
        which = (
            f", class {k + 1}"
            if design.classes > 1
            else f", {text(design.traits.levels[trait])}"
            if design.traits
            else ""
        )
        left.set_title(f"Each item{which}", fontsize=10)
        right.set_title(f"All {len(own):,} items{which} ({percent(width)} band)", fontsize=10)
        for axes in (left, right):
            axes.set_ylim(bottom=0)
    figure.supxlabel("ability", fontsize=10)
    figure.supylabel("information", fontsize=10)
    return figure
