"""Figures of a fit. Each function returns a matplotlib figure."""

from collections.abc import Hashable, Iterable
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from bayesirt.api.fit import Fit
from bayesirt.figures import curves, differences, estimates, sampling
from bayesirt.results.summaries import level

__all__ = [
    "anchor_drift",
    "caterpillar",
    "class_profiles",
    "convergence",
    "dif",
    "information",
    "item_curves",
    "loadings",
    "variances",
    "wright_map",
]


def item_curves(fit: Fit, items: Iterable[Hashable] | None = None, *, ci_prob: float | None = None) -> Figure:
    """Each item's response curves with credible bands, and the observed proportions as dots.

    An item with several categories or options has a curve for each.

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
    return curves.item_curves(fit.draws, items, level(ci_prob))


def information(fit: Fit, items: Iterable[Hashable] | None = None, *, ci_prob: float | None = None) -> Figure:
    """The information of each item, and of all together with a credible band, for each trait or class.

    It is about ability alone, so testlet effects and the like reduce it.

    Parameters
    ----------
    fit : Fit
    items : list, optional
        The items that make up the test. By default all, or each booklet's where there are booklets.
    ci_prob : float, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    return curves.information(fit.draws, items, level(ci_prob))


def caterpillar(
    fit: Fit,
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
    return estimates.caterpillar(fit.draws, group, parameter, items, level(ci_prob))


def variances(fit: Fit, *, ci_prob: float | None = None) -> Figure:
    """The SD of every random effect.

    Parameters
    ----------
    fit : Fit
    ci_prob : float, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    return estimates.variances(fit.draws, level(ci_prob))


def wright_map(fit: Fit, items: Iterable[Hashable] | None = None) -> Figure:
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
    return estimates.wright_map(fit.draws, items)


def loadings(fit: Fit, items: Iterable[Hashable] | None = None, *, ci_prob: float | None = None) -> Figure:
    """Each item's standardised loading on each of its traits.

    Parameters
    ----------
    fit : Fit
    items : list, optional
        Which items, in which order. By default all, trait by trait.
    ci_prob : float, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    return estimates.loadings(fit.draws, items, level(ci_prob))


def dif(fit: Fit | pd.DataFrame, by: str | None = None, **options: Any) -> Figure:
    """Each item's DIF, and its ratio of slopes if it has slopes, the flagged ones in orange.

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
    return differences.dif(fit if isinstance(fit, pd.DataFrame) else fit.dif(str(by), **options))


def anchor_drift(fit: Fit, *, ci_prob: float | None = None) -> Figure:
    """How far each anchor is from its given values, the freed ones in orange.

    Parameters
    ----------
    fit : Fit
    ci_prob : float, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    return differences.anchor_drift(fit.anchor_drift(ci_prob))


def class_profiles(fit: Fit, items: Iterable[Hashable] | None = None, *, ci_prob: float | None = None) -> Figure:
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
    return estimates.class_profiles(fit.draws, items, level(ci_prob))


def convergence(fit: Fit) -> Figure:
    """R-hat against ESS for every parameter but the persons', and the traces of the three least settled.

    Parameters
    ----------
    fit : Fit

    Returns
    -------
    matplotlib.figure.Figure
    """
    return sampling.convergence(fit.draws)
