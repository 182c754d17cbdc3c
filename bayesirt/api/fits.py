"""The calls that open a fit, or take several."""

from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path

import pandas as pd

from bayesirt.api.fit import Fit
from bayesirt.errors import ModelError
from bayesirt.results import linking, loo
from bayesirt.results.summaries import level
from bayesirt.storage import netcdf


def load(path: str | Path) -> Fit:
    """Open a saved fit, without sampling.

    Parameters
    ----------
    path : str or pathlib.Path

    Returns
    -------
    Fit

    Raises
    ------
    DataError
        If the file is damaged, is not a saved fit, or comes from a newer release.
    """
    return Fit(netcdf.load(path))


def link(
    old: Fit,
    new: Fit,
    method: str = "stocking_lord",
    *,
    items: Iterable[Hashable] | None = None,
    weights: str = "normal",
    ci_prob: float | None = None,
) -> linking.Link:
    """Put a fit on the scale of another that has some of the same items.

    Parameters
    ----------
    old, new : Fit
        Separate fits, each with one trait and no classes.
    method : {"stocking_lord", "haebara", "mean_mean", "mean_sigma"}
        Match the common items' expected total score, their curves one by one, or their parameters' moments.
    items : list, optional
        The items to link by. By default all common ones, less any that have drifted against the others.
    weights : {"normal", "uniform"}
        Of the 81 abilities from -4 to 4 on the old scale at which curves are matched.
    ci_prob : float, optional

    Returns
    -------
    Link
        Without discriminations its slope is 1.
    """
    if not (isinstance(old, Fit) and isinstance(new, Fit)):
        raise ModelError("link() takes two fits. To put new data on the scale of a table of items, use anchors=.")
    return linking.link(old.draws, new.draws, method, items, weights, level(ci_prob))


def compare(fits: Mapping[str, Fit], unit: str = "person") -> pd.DataFrame:
    """Compare fits of the same responses by leave-one-out cross-validation.

    Parameters
    ----------
    fits : dict of str to Fit
    unit : {"person", "response"}
        As in `Fit.loo`.

    Returns
    -------
    pandas.DataFrame
        ArviZ's comparison, best first, with each fit's `max_pareto_k`, whether it `converged`, and a
        `note` where models differ only in what leaving out a person hardly tests.

    Raises
    ------
    DataError
        If the fits are of different responses.
    """
    if not isinstance(fits, Mapping) or len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits.values()):
        raise ModelError("compare() takes two fits or more, by name: {'rasch': fit1, '2pl': fit2}.")
    return loo.compare({name: fit.draws for name, fit in fits.items()}, unit)
