"""Figures of how items differ between two calibrations: those of two groups, or the anchors' and the new one."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from bayesirt.errors import ModelError
from bayesirt.figures.style import GUIDE, colour, height_for, intervals, name_rows, panels, text
from bayesirt.summary import percent


def dif(table: pd.DataFrame) -> Figure:
    """From a table of `Fit.dif`."""
    groups, size = list(table.groupby("groups", sort=False)), table.attrs["size"]
    figure, grid = _panels(table, len(groups))
    for (name, shown), (left, *right) in zip(groups, grid, strict=True):
        _draw(shown, "dif", "flagged", left, *right)
        left.axvspan(-size, size, color="0.93", zorder=0)
        left.set_title(f"{text(table.attrs['by'])}: {text(name)}", fontsize=10)
        left.set_xlabel("how much easier at equal ability, in logits")
    figure.supxlabel(f"{percent(table.attrs['ci_prob'])} intervals; orange is flagged", fontsize=10)
    return figure


def anchor_drift(table: pd.DataFrame) -> Figure:
    """From a table of `Fit.anchor_drift`."""
    if (table := table.dropna(subset="drift")).empty:
        raise ModelError("No two anchors have enough responses to be judged.")
    figure, ((left, *right),) = _panels(table, 1)
    _draw(table, "drift", "freed", left, *right)
    left.set_xlabel("how much easier than given, in logits")
    figure.supxlabel(f"Anchor drift with {percent(table.attrs['ci_prob'])} intervals; orange is freed", fontsize=10)
    return figure


def _panels(table: pd.DataFrame, n_comparisons: int) -> tuple[Figure, list[list[Axes]]]:
    """For each comparison, a panel for easiness and, if there are slopes, one for those."""
    each = 1 + ("slope_ratio" in table)
    size = (6.5 if each * n_comparisons == 1 else 4.2, height_for(table.index.nunique()))
    figure, grid = panels(each * n_comparisons, 3 if each == 1 else 2, size)
    for at in range(each, len(grid)):
        grid[at].sharex(grid[at % each])
    return figure, [grid[at : at + each] for at in range(0, len(grid), each)]


def _draw(table: pd.DataFrame, column: str, mark: str, left: Axes, right: Axes | None = None) -> None:
    table = table.sort_values(column, ascending=False)
    shades = [colour(int(marked)) for marked in table[mark]]
    intervals(left, table[column], table[f"{column}_lower"], table[f"{column}_upper"], shades)
    name_rows(left, table.index, "item")
    left.axvline(0, **GUIDE)
    if right is not None:
        ratios = table[["slope_ratio_lower", "slope_ratio_upper"]].to_numpy()
        intervals(right, table["slope_ratio"], table["slope_ratio_lower"], table["slope_ratio_upper"], shades)
        if (ratios > 0).all():
            right.set_xscale("log", base=2)
            right.set_xlim(min(np.min(ratios), 0.5) / 1.1, max(np.max(ratios), 2) * 1.1)
            right.xaxis.set(major_formatter=FuncFormatter(lambda ratio, _: f"{ratio:.3g}"), minor_locator=NullLocator())
        right.axvline(1, **GUIDE)
        right.set(yticks=[], xlabel="ratio of slopes")
