"""What the figures have in common."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesirt.model.design import Design
from bayesirt.results.summaries import interval

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
GUIDE: dict[str, Any] = {"color": "0.7", "linewidth": 0.8, "zorder": 0}
MAX_LABELS = 60
_MAX_LENGTH = 44


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def text(label: object) -> str:
    """A label that matplotlib will print as it is, its middle cut if it is very long."""
    own = " ".join(str(label).split())
    own = own if len(own) <= _MAX_LENGTH else f"{own[: _MAX_LENGTH // 2]}…{own[1 - _MAX_LENGTH // 2 :]}"
    # A legend leaves out labels that start with an underscore.
    return (" " if own.startswith("_") else "") + own.replace("$", r"\$")


def which(design: Design, latent_class: int, trait: int) -> str:
    """The name of a class's trait, as far as there are several of either."""
    traits, is_one_scale = design.latent.traits, not design.latent.scales.any()
    names = [] if traits is None or is_one_scale else [text(traits.levels[trait])]
    return ", ".join(names + [f"class {latent_class + 1}"] * (design.classes > 1))


def panels(count: int, columns: int, size: tuple[float, float], **options: Any) -> tuple[Figure, list[Axes]]:
    """A figure with `count` panels of a given size, in rows."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figsize = (max(size[0] * columns, 5.5), size[1] * rows + 0.6)
    figure, grid = plt.subplots(rows, columns, figsize=figsize, layout="constrained", squeeze=False, **options)
    for spare in grid.flat[count:]:
        spare.remove()
    for axes in grid.flat[:count]:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9, labelbottom=True)
    return figure, list(grid.flat[:count])


def band(axes: Axes, x: np.ndarray, draws: np.ndarray, ci_prob: float, shade: str, label: str | None = None) -> None:
    """A curve's posterior mean and interval."""
    axes.fill_between(x, *interval(draws, ci_prob), color=shade, alpha=0.22, linewidth=0)
    axes.plot(x, draws.mean(axis=0), color=shade, label=label)


def height_for(n_rows: int) -> float:
    """Inches for a column of intervals."""
    return 0.9 + 0.19 * max(n_rows, 6) if n_rows <= MAX_LABELS else 6.0


def intervals(
    axes: Axes, centre: Any, lower: Any, upper: Any, shade: Any, offset: Any = 0.0, label: str | None = None
) -> None:
    """One interval for each row, from the top down."""
    rows, few = np.arange(len(centre)) + offset, len(centre) <= MAX_LABELS
    axes.hlines(
        rows,
        lower,
        upper,
        color=shade,
        linewidth=1.4 if few else 0.6,
        alpha=1 if few else 0.4,
        rasterized=not few,
    )
    axes.scatter(centre, rows, s=16 if few else 2, color=shade, zorder=3, label=label, rasterized=not few)
    margin = 0.7 if few else 0.02 * len(centre)
    axes.set_ylim(len(centre) - 1 + margin, -margin)


def name_rows(axes: Axes, labels: Sequence[object], what: str) -> None:
    """Name every row, or an even selection where there are too many."""
    shown = (
        np.arange(len(labels)) if len(labels) <= MAX_LABELS else np.linspace(0, len(labels) - 1, 25).round().astype(int)
    )
    axes.set_yticks(shown, [text(labels[row]) for row in shown.tolist()], fontsize=8)
    axes.set_ylabel(
        text(what) if len(shown) == len(labels) else f"{text(what)} ({len(shown)} of {len(labels):,} named)"
    )
