"""What is measured of each replication, and the summary over them."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr
from scipy.optimize import linear_sum_assignment

from bayesirt.api.fit import Fit
from bayesirt.model.naming import CLASS
from bayesirt.results.summaries import describe, level
from bayesirt.summary import Summarised, Summary

COLUMNS = ["parameter", "truth", "mean", "sd", "lower", "upper"]


def class_order(posterior: xr.Dataset, truth: xr.Dataset) -> np.ndarray:
    """For each true class, the position of the fitted class whose item parameters are nearest to it."""
    costs = 0
    for name in {"easiness", "discrimination", "ability_person_sd", "class_mean"} & set(posterior) & set(truth):
        if CLASS in posterior[name].dims:
            apart = (posterior[name].mean(("chain", "draw")).rename({CLASS: "fitted"}) - truth[name]) ** 2
            costs = costs + apart.sum(set(apart.dims) - {CLASS, "fitted"}).transpose(CLASS, "fitted").to_numpy()
    return linear_sum_assignment(costs)[1]


def recovery(fit: Fit, truth: xr.Dataset, ci_prob: float | None = None) -> pd.DataFrame:
    """Each parameter but the persons' beside its true value, with the classes matched to the true ones.

    Parameters
    ----------
    fit : Fit
    truth : xarray.Dataset
        From `Model.simulate`.
    ci_prob : float, optional

    Returns
    -------
    pandas.DataFrame
        `parameter`, `truth`, `mean`, `sd`, `lower` and `upper`.
    """
    posterior = fit.draws.dataset(fit.draws.named(fit.draws.values))
    if CLASS in posterior.dims and posterior.sizes[CLASS] == truth.sizes.get(CLASS):
        posterior = posterior.isel({CLASS: class_order(posterior, truth)}).assign_coords({CLASS: truth[CLASS]})
    tables = []
    for name, draws in posterior.items():
        one = draws.isel(chain=0, draw=0, drop=True)
        if name in truth and truth[name].dims == one.dims:
            cells = product(*(one[dim].to_numpy() for dim in one.dims))
            labels = [f"{name}[{', '.join(map(str, cell))}]" if cell else name for cell in cells]
            table = describe(draws.to_numpy().reshape(-1, one.size), level(ci_prob))
            tables.append(table.assign(parameter=labels, truth=np.ravel(truth[name].reindex_like(one))))
    return pd.concat(tables, ignore_index=True).dropna().query("sd > 0")[COLUMNS]


@dataclass(frozen=True, eq=False, repr=False)
class Results(Summarised):
    """What a study has found so far.

    Attributes
    ----------
    runs : pandas.DataFrame
        For each replication: `status` (converged, unconverged or failed), `message`, `seconds`, `gradients`.
    estimates : pandas.DataFrame
        The rows that were measured of each fit, with its `replication` and `status`.
    """

    runs: pd.DataFrame
    estimates: pd.DataFrame

    def summary(self, unconverged: bool = True) -> pd.DataFrame:
        """Bias, SD, RMSE and coverage of each parameter's posterior mean and interval.

        Parameters
        ----------
        unconverged : bool
            Whether to count fits that failed their diagnostics. Leaving them out can flatter a design.

        Returns
        -------
        pandas.DataFrame
            `truth` (its mean, where it was drawn anew), `bias`, `sd` of the errors, `rmse`, the mean
            `posterior_sd`, `coverage`, and the number of `replications`.
        """
        rows = self.estimates if unconverged else self.estimates[self.estimates["status"] == "converged"]
        rows = rows.assign(
            error=rows["mean"] - rows["truth"], covered=rows["truth"].between(rows["lower"], rows["upper"])
        )
        return rows.groupby("parameter", sort=False).agg(
            truth=("truth", "mean"),
            bias=("error", "mean"),
            sd=("error", "std"),
            rmse=("error", lambda errors: np.sqrt((errors**2).mean())),
            posterior_sd=("sd", "mean"),
            coverage=("covered", "mean"),
            replications=("error", "size"),
        )

    def _summary(self) -> Summary:
        counts = {status: f"{n:,}" for status, n in self.runs["status"].value_counts().items()}
        tables = {"Recovery": self.summary()} if set(COLUMNS) <= set(self.estimates) else {}
        return Summary(f"Study of {len(self.runs):,} replications", counts, tables)
