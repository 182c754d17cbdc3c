"""`Fit`: a posterior and everything that can be asked of it."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from bayesirt.api.checks import Checks
from bayesirt.errors import ModelError
from bayesirt.posterior import groups, joint, loo, predict, ranking, scoring
from bayesirt.posterior.draws import level
from bayesirt.storage import netcdf
from bayesirt.storage.atomic import write_file


class Fit(Checks):
    """A fitted model. Make one with `Model.fit` or `load`.

    Tables hold unrounded numbers under the user's labels. `lower` and `upper` bound an equal-tailed
    interval that is `ci_prob` wide: by default ArviZ's ``rcParams["stats.ci_prob"]``. Each table
    keeps that width in ``attrs["ci_prob"]``.
    """

    def to_arviz(
        self, log_likelihood: bool | str = False, log_prior: bool = False, predictive: bool = False
    ) -> xr.DataTree:
        """`idata` with the further groups that some of ArviZ's functions need.

        Parameters
        ----------
        log_likelihood : bool or {"person", "response"}
            True is ``"person"``: each person's, with ability and class integrated out.
        log_prior : bool
            That of the coefficients, SDs and correlations, for prior sensitivity.
        predictive : bool
            Replicated responses of the same persons.

        Returns
        -------
        xarray.DataTree
        """
        tree = self.idata.copy()
        if log_likelihood:
            design = self.posterior.design
            default = "response" if design.fixed_persons or design.own is None else "person"
            tree["log_likelihood"] = groups.log_likelihood(
                self.posterior, default if log_likelihood is True else log_likelihood
            )
        if log_prior:
            tree["log_prior"] = groups.log_prior(self.posterior)
        if predictive:
            tree["posterior_predictive"] = groups.predictive(self.posterior)
        return tree

    def score(self, new_responses: Any, *, collateral: bool = True, ci_prob: float | None = None) -> pd.DataFrame:
        """Score persons without fitting again, carrying the uncertainty of the items.

        Parameters
        ----------
        new_responses : Responses, DataFrame or path
            Answers to any of the fitted items. A table or file is read as the fitted data was, with the
            same key and codes, and so are `Responses` in whatever their own keywords leave open. A known
            school is used; an unseen one is drawn from the population.
        collateral : bool
            False uses the responses alone, and needs no covariates.
        ci_prob : float, optional

        Returns
        -------
        pandas.DataFrame
            The columns of `persons`, and in a mixture those of `classes`.
        """
        return scoring.score(self.posterior, new_responses, collateral, level(ci_prob))

    def plausible_values(self, n: int = 10, *, seed: int | None = None) -> pd.DataFrame:
        """Draws of each person's ability, for secondary analysis.

        They reflect a variable's relation to ability only if the model has that variable.

        Parameters
        ----------
        n : int
        seed : int, optional

        Returns
        -------
        pandas.DataFrame
            `pv_1`, `pv_2`, ..., and in a mixture the class that goes with each. The columns' name and
            ``attrs["conditioned_on"]`` give the variables that they condition on.
        """
        return joint.plausible_values(self.posterior, n, seed)

    def predict(
        self,
        rows: Any = None,
        *,
        effects: str = "average",
        at_sd: Mapping[str, float] | None = None,
        ci_prob: float | None = None,
    ) -> pd.DataFrame:
        """The posterior of the response probability for any rows.

        Parameters
        ----------
        rows : DataFrame or Responses, optional
            By default the fitted responses. Covariates of known persons and items may be left out. A column
            `ability`, on the scale of `persons`, takes the place of the person and their covariates.
        effects : {"average", "zero"}
            What to do where a grouping column is absent or holds an unseen level: average over its
            population, or set its effect to zero.
        at_sd : dict, optional
            Puts a group's effect on ability or easiness at so many SDs, such as ``{"person": -1}``.
        ci_prob : float, optional

        Returns
        -------
        pandas.DataFrame
            `mean`, `sd`, `lower` and `upper` for each row; for ordinal items, for each row and category.
        """
        return predict.predict(
            self.posterior, self.data if rows is None else rows, effects, at_sd or {}, level(ci_prob)
        )

    def contrast(
        self,
        group: str,
        first: Hashable,
        second: Hashable,
        parameter: str | None = None,
        *,
        ci_prob: float | None = None,
    ) -> pd.DataFrame:
        """The difference between two persons, items or schools.

        Parameters
        ----------
        group, parameter : str
            As in `ranks`.
        first, second
            Their ids.
        ci_prob : float, optional

        Returns
        -------
        pandas.DataFrame
            One row for first minus second; `p_positive` is the probability that the first is higher.
        """
        return ranking.contrast(self.posterior, group, first, second, parameter, level(ci_prob))

    def ranks(self, group: str, parameter: str | None = None, *, ci_prob: float | None = None) -> pd.DataFrame:
        """The ranks of persons, items or schools, where 1 is the highest.

        Parameters
        ----------
        group : str
            ``"person"``, ``"item"`` or a grouping factor.
        parameter : str, optional
            By default ability, easiness or the group's first effect.
        ci_prob : float, optional

        Returns
        -------
        pandas.DataFrame
            The mean `rank`, `rank_lower`, `rank_upper` and `p_first`.
        """
        return ranking.ranks(self.posterior, group, parameter, level(ci_prob))

    def loo(self, unit: str = "person") -> Any:
        """Leave-one-out cross-validation by Pareto-smoothed importance sampling.

        Parameters
        ----------
        unit : {"person", "response"}
            Leave out a whole person, with ability and class integrated out, or one response.

        Returns
        -------
        arviz_stats.ELPDData
        """
        return loo.loo(self.posterior, unit)

    def report(self, path: str | Path, *, persons: bool = False, ci_prob: float | None = None) -> Path:
        """Write one self-contained HTML file: verdict, data, model, tables, checks and figures.

        Parameters
        ----------
        path : str or pathlib.Path
        persons : bool
            Whether to list individual persons.
        ci_prob : float, optional

        Returns
        -------
        pathlib.Path
        """
        from bayesirt.present.report import report  # only a report needs matplotlib

        write_file(path, report(self, persons, level(ci_prob)).encode(errors="backslashreplace"))
        return Path(path)

    def save(self, path: str | Path) -> Path:
        """Write one netCDF file that `load` and plain ArviZ open. It holds the responses and every covariate.

        Parameters
        ----------
        path : str or pathlib.Path
            An existing file is replaced only once the new one is whole.

        Returns
        -------
        pathlib.Path

        Raises
        ------
        OSError
            If the file cannot be written. Nothing is left behind, and the fit can be saved elsewhere.
        """
        netcdf.save(self.posterior, self.diagnose(), self.idata, path)
        return Path(path)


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
    return Fit(*netcdf.load(path))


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
    posteriors = {name: fit.posterior for name, fit in fits.items()}
    loo.require_same_data(posteriors)
    results = {name: fit.loo(unit) for name, fit in fits.items()}
    return loo.compare(posteriors, results, {name: fit.diagnose().ok for name, fit in fits.items()}, unit)
