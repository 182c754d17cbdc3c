"""Figures over the range of ability."""

from collections.abc import Hashable, Iterable

import numpy as np
from matplotlib.figure import Figure

from bayesirt.data.booklets import Booklets, booklets_of
from bayesirt.errors import ModelError
from bayesirt.figures.style import band, colour, panels, text, which
from bayesirt.results.curves import Curves
from bayesirt.results.draws import Draws
from bayesirt.results.items import chosen_items
from bayesirt.summary import percent

_DEFAULT_PANELS = 24
MAX_PANELS = 100
_NAMED_LINES = 7


def item_curves(draws: Draws, items: Iterable[Hashable] | None, ci_prob: float) -> Figure:
    design = draws.design
    chosen, note = chosen_items(design, items), ""
    families = [design.items.blocks[number].family for number in design.item_blocks]
    is_binary = all(families[item].categories == "binary" for item in chosen)
    classes = [list(range(design.classes))] if is_binary else [[k] for k in range(design.classes)]
    if items is None and len(chosen) > (shown := _DEFAULT_PANELS // len(classes)):
        order = np.argsort(draws.design.data.item_statistics()["proportion"].to_numpy())
        chosen, note = (
            order[np.linspace(0, len(order) - 1, shown).round().astype(int)],
            f"\n{shown} of {len(order):,} items, from hard to easy",
        )
    if not 0 < len(chosen) <= MAX_PANELS:
        raise ModelError(f"Choose from 1 to {MAX_PANELS} items for one figure.")

    curves, labels = Curves(draws), [scale.labels for scale in design.data.scales]
    figure, grid = panels(
        len(chosen) * len(classes), 4 if len(chosen) != 5 else 3, (2.5, 1.9), sharex=True, sharey=True
    )
    for axes, (item, together) in zip(grid, ((item, group) for item in chosen for group in classes), strict=True):
        probabilities = curves.probabilities(item)
        for k in together:
            observed = curves.observed(item, k)
            for category in [1] if families[item].categories == "binary" else range(probabilities.shape[-1]):
                shade, name = colour(category), text(labels[item][category])
                if is_binary:
                    shade, name = colour(k), f"class {k + 1}"
                elif families[item].categories == "options":
                    # The reference stands out, and has the same colour in every panel.
                    is_reference = category == probabilities.shape[-1] - 1
                    shade = "black" if is_reference else shade
                band(axes, curves.grid, probabilities[:, k, :, category], ci_prob, shade, name)
                axes.scatter(observed.index, observed[category], s=9, color=shade, zorder=3)
        axes.set_title(
            text(design.data.items[item]) + (f", class {together[0] + 1}" if len(classes) > 1 else ""),
            fontsize=9,
        )
        axes.set_ylim(-0.03, 1.03)
    if len({labels[item] for item in chosen}) > 1 and not is_binary:
        for axes in grid:
            axes.set_ylim(top=1.35)  # room for the legend
            axes.set_yticks([0, 0.5, 1])
            axes.legend(fontsize=6, ncols=3, frameon=False, handlelength=1, columnspacing=0.8, loc="upper center")
    elif design.classes > 1 or not is_binary:
        figure.legend(*grid[0].get_legend_handles_labels(), loc="outside right center", frameon=False, fontsize=9)
    figure.suptitle(f"Item curves with {percent(ci_prob)} bands; dots are observed proportions{note}", fontsize=11)
    figure.supxlabel("ability" + " on the item's main trait" * (design.latent.loadings is not None), fontsize=10)
    figure.supylabel("probability", fontsize=10)
    return figure


def _tests(items: np.ndarray, booklets: Booklets | None) -> dict[str, np.ndarray]:
    """The sets of these items that somebody took, by name."""
    if booklets is None:
        return {"": items}
    named = zip(booklets.labels, booklets.items[:, items], strict=True)
    return {text(f"{booklets.column or 'booklet'} {label}"): items[held] for label, held in named if held.any()}


def information(draws: Draws, items: Iterable[Hashable] | None, ci_prob: float) -> Figure:
    design, curves = draws.design, Curves(draws)
    chosen, booklets = chosen_items(design, items), booklets_of(design.data) if items is None else None
    parts = [(k, trait) for k in range(design.classes) for trait in np.unique(design.item_traits[chosen])]
    figure, grid = panels(2 * len(parts), 2, (4.6, 3.2 if len(parts) < 3 else 2.3), sharex=True)
    for (k, trait), left, right in zip(parts, grid[::2], grid[1::2], strict=True):
        members = chosen[design.item_traits[chosen] == trait]
        for number, item in enumerate(members):
            curve = curves.information(np.array([item]))[:, k]
            style = (
                {"color": colour(number)}
                if len(members) <= _NAMED_LINES
                else {"color": colour(0), "alpha": 0.35, "linewidth": 0.7}
            )
            left.plot(curves.grid, curve.mean(axis=0), label=text(design.data.items[item]), **style)  # type: ignore[arg-type]
        if len(members) <= _NAMED_LINES:
            left.legend(fontsize=7, frameon=False)
        tests = _tests(members, booklets)
        for number, (name, test) in enumerate(tests.items()):
            is_named = 1 < len(tests) <= _NAMED_LINES
            band(right, curves.grid, curves.information(test)[:, k], ci_prob, colour(number * is_named), name)
        if is_named:
            right.legend(fontsize=7, frameon=False)
        whole = f"All {len(members):,} items" if booklets is None else f"Each of {len(tests)} booklets"
        part = f", {part}" if (part := which(design, k, trait)) else ""
        left.set_title(f"Each item{part}", fontsize=10)
        right.set_title(f"{whole}{part} ({percent(ci_prob)} band)", fontsize=10)
        for axes in (left, right):
            axes.set_ylim(bottom=0)
    figure.supxlabel("ability", fontsize=10)
    figure.supylabel("information", fontsize=10)
    return figure
