"""Figures of estimates with their intervals."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesirt.errors import ModelError
from bayesirt.plot.style import colour, height_for, intervals, name_rows, panels, text
from bayesirt.posterior.draws import describe, level
from bayesirt.posterior.joint import Joint
from bayesirt.posterior.ranking import level_draws
from bayesirt.posterior.tables import chosen_items
from bayesirt.summary import percent

if TYPE_CHECKING:
    from bayesirt.api.fit import Fit

_GUIDE: dict[str, Any] = {"color": "0.7", "linewidth": 0.8, "zorder": 0}


def caterpillar(
    fit: "Fit",
    group: str = "item",
    parameter: str | None = None,
    *,
    items: Iterable[Hashable] | None = None,
    ci_prob: float | None = None,
) -> Figure:
    """Persons, items or schools from the highest estimate down, with their intervals.

    Parameters
    ----------
    fit : Fit
    group, parameter : str
        As in `Fit.ranks`.
    items : list, optional
        With ``group="item"``, which items, in which order.
    ci_prob : float, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    name, levels, draws = level_draws(fit.posterior, group, parameter)
    table = describe(draws, level(ci_prob), median=name.startswith(("difficulty", "threshold"))).set_axis(levels)
    if items is not None and levels is not fit.data.items:
        raise ModelError("items= goes with group='item'.")
    table = (
        table.sort_values("mean", ascending=False)
        if items is None
        else table.iloc[chosen_items(fit.posterior.design, items)]
    )
    figure, (axes,) = panels(1, 1, (6.5, height_for(len(table))))
    intervals(axes, table["mean"], table["lower"], table["upper"], colour(0))
    name_rows(axes, table.index, group)
    axes.axvline(float(table["mean"].mean()), **_GUIDE)
    axes.set_xlabel(f"{text(name)} ({percent(level(ci_prob))} intervals; the line is their mean)")
    return figure


def variances(fit: "Fit", *, ci_prob: float | None = None) -> Figure:
    """The SD of every random effect.

    Parameters
    ----------
    fit : Fit
    ci_prob : float, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    table = fit.variances(ci_prob).query("quantity == 'sd'")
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
    axes.set_xlabel(f"standard deviation ({percent(level(ci_prob))} intervals)")
    return figure


def wright_map(fit: "Fit", items: Iterable[Hashable] | None = None) -> Figure:
    """The distribution of ability above the items' difficulties, on one scale, for each trait or class.

    Parameters
    ----------
    fit : Fit
    items : list, optional
        Which items, in which order. By default all, from hard to easy.

    Returns
    -------
    matplotlib.figure.Figure
    """
    design, joint, chosen = (
        fit.posterior.design,
        Joint.of(fit.posterior, 40),
        chosen_items(fit.posterior.design, items),
    )
    table, shape = fit.items(), (len(fit.data.items), design.classes, -1)
    places = table.filter(regex=r"^(difficulty|threshold_\d+)$").to_numpy().reshape(shape)
    # A binary item's line is its interval, and an ordinal item's joins its thresholds.
    ends = table.filter(regex=r"^(difficulty_(lower|upper)|threshold_\d+)$").to_numpy().reshape(shape)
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
        above.hist(abilities[:, trait][joint.member == k], bins=40, color=colour(0), alpha=0.6)
        which = f"class {k + 1}" if design.classes > 1 else text(design.traits.levels[trait]) if design.traits else ""
        above.set(yticks=[], ylabel="persons", title=which)
        own = chosen[traits == trait]
        own = own[np.argsort(-np.nanmean(places[own, k], axis=1))] if items is None else own
        for step in places[own, k].T:
            intervals(below, step, np.nanmin(ends[own, k], axis=1), np.nanmax(ends[own, k], axis=1), colour(1))
        name_rows(below, design.data.items[own], "item")
    what = f"difficulty ({percent(level(None))} intervals)" if design.spec.family == "binary" else "thresholds"
    figure.supxlabel(f"ability, and item {what}", fontsize=10)
    return figure


def dif(fit: "Fit | pd.DataFrame", by: str | None = None, **options: Any) -> Figure:
    """Each item's DIF, the flagged ones in orange.

    Parameters
    ----------
    fit : Fit or pandas.DataFrame
        A fit, or a table from `Fit.dif`, which saves fitting again.
    by, **options
        With a fit, as in `Fit.dif`.

    Returns
    -------
    matplotlib.figure.Figure
    """
    table = fit if isinstance(fit, pd.DataFrame) else fit.dif(str(by), **options)
    groups = list(table.groupby("groups", sort=False))
    figure, grid = panels(
        len(groups), 3, (6.5 if len(groups) == 1 else 4.2, height_for(table.index.nunique())), sharex=True
    )
    for axes, (name, own) in zip(grid, groups, strict=True):
        own = own.sort_values("dif", ascending=False)
        intervals(
            axes,
            own["dif"],
            own["dif_lower"],
            own["dif_upper"],
            [colour(int(flagged)) for flagged in own["flagged"]],
        )
        name_rows(axes, own.index, "item")
        axes.axvspan(-table.attrs["size"], table.attrs["size"], color="0.93", zorder=0)
        axes.axvline(0, **_GUIDE)
        axes.set_title(f"{text(table.attrs['by'])}: {text(name)}", fontsize=10)
    figure.supxlabel(
        f"difference in easiness at equal ability ({percent(table.attrs['ci_prob'])} intervals; orange is flagged)",
        fontsize=10,
    )
    return figure


def class_profiles(fit: "Fit", items: Iterable[Hashable] | None = None, *, ci_prob: float | None = None) -> Figure:
    """Each item's easiness in each latent class; for ordinal items, the mean over its steps.

    Parameters
    ----------
    fit : Fit
    items : list, optional
        Which items, in which order. By default all, by how much the first two classes differ.
    ci_prob : float, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    design, width = fit.posterior.design, level(ci_prob)
    if design.classes == 1:
        raise ModelError("Class profiles need a mixture of two classes or more.")
    tables = [
        describe(level_draws(fit.posterior, "item", f"easiness_{k + 1}")[2], width) for k in range(design.classes)
    ]
    order = (
        np.argsort((tables[0]["mean"] - tables[1]["mean"]).to_numpy()) if items is None else chosen_items(design, items)
    )
    figure, (axes,) = panels(1, 1, (7, 1.2 * height_for(len(order))))
    for k, (table, share) in enumerate(zip(tables, fit.class_shares()["share"], strict=True)):
        own, offset = table.iloc[order], 0.6 * ((k + 0.5) / design.classes - 0.5)
        intervals(axes, own["mean"], own["lower"], own["upper"], colour(k), offset, f"class {k + 1} ({share:.0%})")
    name_rows(axes, design.data.items[order], "item")
    axes.set_xlabel(f"easiness for the class's average person ({percent(width)} intervals)")
    figure.legend(loc="outside upper center", ncols=min(design.classes, 4), frameon=False)
    return figure
