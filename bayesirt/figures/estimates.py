"""Figures of estimates with their intervals."""

from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesirt.data import names
from bayesirt.errors import ModelError
from bayesirt.figures.style import GUIDE, colour, height_for, intervals, name_rows, panels, text, which
from bayesirt.results import mixture, tables
from bayesirt.results.curves import Curves
from bayesirt.results.draws import Draws
from bayesirt.results.items import chosen_items, items_table
from bayesirt.results.joint import Joint
from bayesirt.results.loadings import loadings as loadings_table
from bayesirt.results.ranking import level_draws
from bayesirt.results.summaries import describe, level
from bayesirt.summary import percent

_REACH = 3  # of the Wright map, in multiples of the persons' own


def caterpillar(
    draws: Draws, group: str, parameter: str | None, items: Iterable[Hashable] | None, ci_prob: float
) -> Figure:
    levels = level_draws(draws, group, parameter)
    table = describe(levels.values, ci_prob, median=levels.is_ratio).set_axis(levels.labels)
    if items is None:
        table = table.sort_values("mean", ascending=False)
    elif draws.design.data.id_names.get(group, group) == "item":
        table = table.iloc[names.require(levels.labels.tolist(), items, f"items that have {levels.name}")]
    else:
        raise ModelError("items= goes with group='item'.")
    figure, (axes,) = panels(1, 1, (6.5, height_for(len(table))))
    intervals(axes, table["mean"], table["lower"], table["upper"], colour(0))
    name_rows(axes, table.index, group)
    axes.axvline(float(table["mean"].mean()), **GUIDE)
    axes.set_xlabel(f"{text(levels.name)} ({percent(ci_prob)} intervals; the line is their mean)")
    return figure


def variances(draws: Draws, ci_prob: float) -> Figure:
    table = tables.variances(draws, ci_prob).query("quantity == 'sd'")
    if table.empty:
        raise ModelError("This model has no random effects.")
    labels = [
        f"{row['parameter']}: {row['group']}"
        + (f", {row['term']}" if row["term"] != "Intercept" else "")
        + (f", class {row['latent_class']}" if pd.notna(row.get("latent_class")) else "")
        for _, row in table.iterrows()
    ]
    figure, (axes,) = panels(1, 1, (7, height_for(len(table))))
    intervals(axes, table["mean"], table["lower"], table["upper"], colour(0))
    name_rows(axes, labels, "")
    axes.set_xlim(left=0)
    axes.set_xlabel(f"standard deviation ({percent(ci_prob)} intervals)")
    return figure


def wright_map(draws: Draws, items: Iterable[Hashable] | None) -> Figure:
    design, joint, chosen = draws.design, Joint.of(draws, 40), chosen_items(draws.design, items)
    table, shape = items_table(draws, None, None, level(None)), (len(design.data.items), design.classes, -1)
    places = table.filter(regex=r"^(difficulty|threshold_\d+)$").to_numpy().reshape(shape)
    # A line is the interval of an item's one difficulty, or joins its thresholds.
    ends = table.filter(regex=r"^(difficulty_(lower|upper)|threshold_\d+)$").to_numpy().reshape(shape)
    if design.latent.loadings is not None:
        seen = Curves(draws).seen_per_ability[..., None]
        places, ends = places / seen, ends / seen
    abilities, traits = joint.abilities(), design.item_traits[chosen]
    parts = [(k, trait) for k in range(design.classes) for trait in np.unique(traits)]
    height = height_for(int(np.bincount(traits).max()))
    figure, grid = panels(
        2 * len(parts),
        len(parts),
        (7 if len(parts) == 1 else 3.4, (height + 1.2) / 2),
        sharex=True,
        height_ratios=[1.2, height],
    )
    for (k, trait), above, below in zip(parts, grid, grid[len(parts) :], strict=False):
        for number, occasion in enumerate(on_scale := np.flatnonzero(design.latent.scales == trait)):
            name = text(design.latent.traits.levels[occasion]) if design.latent.traits else None
            above.hist(abilities[:, occasion][joint.member == k], bins=40, color=colour(number), alpha=0.6, label=name)
        if len(on_scale) > 1:
            above.legend(fontsize=7, frameon=False)
        above.set(yticks=[], ylabel="persons", title=which(design, k, trait))
        shown = chosen[traits == trait]
        shown = shown[np.argsort(-np.nanmean(places[shown, k], axis=1))] if items is None else shown
        for step in places[shown, k].T:
            intervals(below, step, np.nanmin(ends[shown, k], axis=1), np.nanmax(ends[shown, k], axis=1), colour(1))
        name_rows(below, design.data.items[shown], "item")
    kinds = {"difficulty": f"difficulty ({percent(level(None))} intervals)", "threshold_1": "thresholds"}
    what = " or ".join(kind for column, kind in kinds.items() if column in table)
    # An item that hardly discriminates has a difficulty anywhere, and must not squeeze the others into a line.
    reach = _REACH * np.abs(np.nanquantile(abilities, [0.001, 0.999])).max()
    grid[0].set_xlim(*np.clip(grid[0].get_xlim(), -reach, reach))
    figure.supxlabel(f"ability, and item {what}", fontsize=10)
    return figure


def loadings(draws: Draws, items: Iterable[Hashable] | None, ci_prob: float) -> Figure:
    design, table = draws.design, loadings_table(draws, ci_prob)
    pattern, names = design.trait_pattern, design.latent.traits.levels if design.latent.traits else ["ability"]
    # Items that share their traits stand together.
    order = np.lexsort(design.layer_traits.T[::-1]) if items is None else chosen_items(design, items)
    found = np.full((*pattern.shape, design.classes, 3), np.nan)
    found[pattern] = table[["loading", "loading_lower", "loading_upper"]].to_numpy().reshape(-1, design.classes, 3)
    height = height_for(len(order)) * (1 + 0.25 * (design.latent.n_layers - 1))
    figure, grid = panels(design.classes, 4, (7 if design.classes == 1 else 4, height), sharex=True)
    for k, axes in enumerate(grid):
        for trait in np.flatnonzero(pattern[order].any(axis=0)).tolist():
            layer = (design.layer_traits[order] == trait).argmax(axis=1)
            offset = 0.6 * ((layer + 0.5) / design.item_trait_counts[order] - 0.5)
            mean, lower, upper = found[order, trait, k].T
            intervals(axes, mean, lower, upper, colour(trait), offset, text(names[trait]))
        name_rows(axes, design.data.items[order], "item")
        axes.axvline(0, **GUIDE)
        axes.set_title(f"class {k + 1}" * (design.classes > 1), fontsize=10)
    if design.latent.scales.any():
        figure.legend(*grid[0].get_legend_handles_labels(), loc="outside right center", frameon=False, fontsize=9)
    figure.supxlabel(f"standardised loading ({percent(ci_prob)} intervals)", fontsize=10)
    return figure


def class_profiles(draws: Draws, items: Iterable[Hashable] | None, ci_prob: float) -> Figure:
    design = draws.design
    if design.classes == 1:
        raise ModelError("Class profiles need a mixture of two classes or more.")
    by_class = [
        describe(level_draws(draws, "item", f"easiness_{k + 1}").values, ci_prob) for k in range(design.classes)
    ]
    gaps = (by_class[0]["mean"] - by_class[1]["mean"]).to_numpy()
    order = np.argsort(gaps) if items is None else chosen_items(design, items)
    figure, (axes,) = panels(1, 1, (7, 1.2 * height_for(len(order))))
    for k, (table, share) in enumerate(zip(by_class, mixture.class_shares(draws, ci_prob)["share"], strict=True)):
        shown, offset = table.iloc[order], 0.6 * ((k + 0.5) / design.classes - 0.5)
        intervals(
            axes, shown["mean"], shown["lower"], shown["upper"], colour(k), offset, f"class {k + 1} ({share:.0%})"
        )
    name_rows(axes, design.data.items[order], "item")
    axes.set_xlabel(f"easiness for the class's average person ({percent(ci_prob)} intervals)")
    figure.legend(loc="outside upper center", ncols=min(design.classes, 4), frameon=False)
    return figure
