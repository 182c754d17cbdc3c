"""The part of `Fit` that reports the estimates."""

from collections.abc import Hashable, Iterable
from functools import cached_property

import pandas as pd
import xarray as xr

from bayesirt.data.responses import Responses
from bayesirt.inference.diagnostics import Diagnosis
from bayesirt.posterior import mixture, persons, scoring, tables
from bayesirt.posterior.draws import level
from bayesirt.posterior.posterior import Posterior
from bayesirt.present import describe
from bayesirt.summary import Summarised, Summary, percent


class Estimates(Summarised):
    """A posterior, its diagnosis and its tables."""

    def __init__(self, posterior: Posterior, diagnosis: Diagnosis) -> None:
        self.posterior = posterior
        self._diagnosis = diagnosis
        self._person_tables: dict[tuple[bool, float], pd.DataFrame] = {}

    @property
    def data(self) -> Responses:
        """The responses that were fitted."""
        return self.posterior.design.data

    @property
    def path(self) -> str:
        """How persons were handled: ``"integrated"``, ``"explicit"`` or ``"textbook"``."""
        return self.posterior.record.path

    @property
    def seed(self) -> int:
        """The seed that reproduces the draws."""
        return self.posterior.record.seed

    @property
    def versions(self) -> dict[str, str]:
        """The versions of bayesirt, Python and the libraries that made the draws."""
        return dict(self.posterior.record.versions)

    def priors(self) -> pd.DataFrame:
        """The priors that the fit was made with, whatever the defaults are now.

        Returns
        -------
        pandas.DataFrame
            As from `Model.priors`.
        """
        return describe.priors(self.posterior.design)

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws for ArviZ, in the groups `posterior`, `sample_stats` and `observed_data`."""
        return self.posterior.tree()

    def diagnose(self) -> Diagnosis:
        """Whether the fit can be reported.

        Returns
        -------
        Diagnosis
            `ok` means that every parameter but the persons' has R-hat of at most 1.01 and bulk and tail
            ESS of at least 400, that no draw diverged, and that no class is empty or not separated.
            Otherwise `problems` says why not.
        """
        return self._diagnosis

    def coefficients(self, ci_prob: float | None = None) -> pd.DataFrame:
        """The fixed terms of every formula, in their covariates' own units.

        Parameters
        ----------
        ci_prob : float, optional

        Returns
        -------
        pandas.DataFrame
            `parameter`, `term`, `mean`, `sd`, `lower`, `upper`, `p_positive`, `r_hat`, `ess_bulk`, `ess_tail`.
        """
        return tables.coefficients(self.posterior, level(ci_prob))

    def variances(self, ci_prob: float | None = None) -> pd.DataFrame:
        """The random effects' SDs, variances, correlations and shares of their formula's variance.

        Parameters
        ----------
        ci_prob : float, optional

        Returns
        -------
        pandas.DataFrame
            `parameter`, `group`, `term`, `quantity`, and the statistics of `coefficients`.
        """
        return tables.variances(self.posterior, level(ci_prob))

    def effects(self, group: str, ci_prob: float | None = None) -> pd.DataFrame:
        """The random effects of one grouping factor.

        Parameters
        ----------
        group : str
            Such as ``"school"``.
        ci_prob : float, optional

        Returns
        -------
        pandas.DataFrame
            Indexed by level: `parameter`, `term`, `mean`, `sd`, `lower`, `upper`, `p_positive`.
        """
        return tables.effects(self.posterior, group, level(ci_prob))

    def items(
        self, items: Iterable[Hashable] | None = None, *, by: str | None = None, ci_prob: float | None = None
    ) -> pd.DataFrame:
        """The item parameters. Terms that vary within an item are taken at their mean.

        Parameters
        ----------
        items : list, optional
            Which items, in which order.
        by : str, optional
            A column, to get a row for each item and group.
        ci_prob : float, optional

        Returns
        -------
        pandas.DataFrame
            Each parameter's mean (the median for `difficulty` and thresholds) with `_sd`, `_lower` and
            `_upper`, and `n_responses`. Step k of an ordinal item leads up to `category_k`.
        """
        return tables.items(self.posterior, items, by, level(ci_prob))

    def _persons(self, collateral: bool, ci_prob: float | None = None) -> pd.DataFrame:
        key = collateral, level(ci_prob)
        if key not in self._person_tables:
            self._person_tables[key] = scoring.persons(self.posterior, *key)
        return self._person_tables[key].copy()

    def persons(self, *, collateral: bool = True, ci_prob: float | None = None) -> pd.DataFrame:
        """The persons' abilities, with their covariate and school effects.

        Parameters
        ----------
        collateral : bool
            False uses the responses alone, so that equal answers get equal results.
        ci_prob : float, optional

        Returns
        -------
        pandas.DataFrame
            `ability` with `_sd`, `_lower` and `_upper`, and `n_responses`. With several traits there is
            a set for each, ``ability_<trait>``; in a mixture, for each class, `ability_1`, `ability_2`, ...
        """
        return self._persons(collateral, ci_prob).loc[:, :"n_responses"]  # type: ignore[misc]

    def classes(self, *, collateral: bool = True) -> pd.DataFrame:
        """Each person's posterior probability of each latent class.

        Parameters
        ----------
        collateral : bool
            False uses the responses alone.

        Returns
        -------
        pandas.DataFrame
            `class_1`, `class_2`, ... and `assigned`, the number of the likeliest class.
        """
        if self.posterior.design.classes == 1:
            return pd.DataFrame({"class_1": 1.0, "assigned": 1}, self.data.persons)
        return self._persons(collateral).loc[:, "class_1":]  # type: ignore[misc]

    def class_shares(self, ci_prob: float | None = None) -> pd.DataFrame:
        """The share of persons in each latent class.

        Parameters
        ----------
        ci_prob : float, optional

        Returns
        -------
        pandas.DataFrame
            `share` with `_sd`, `_lower` and `_upper`.
        """
        return persons.class_shares(self.posterior, level(ci_prob))

    def class_differences(self, ci_prob: float | None = None) -> pd.DataFrame:
        """How each item differs between each pair of classes.

        Parameters
        ----------
        ci_prob : float, optional

        Returns
        -------
        pandas.DataFrame
            Easiness is net of the classes' common `shift` in ability, which has a row of its own.
            Discrimination is on the log scale and guessing on the logit scale.
        """
        return mixture.class_differences(self.posterior, level(ci_prob))

    def entropy(self, *, collateral: bool = True) -> float:
        """How sharply persons fall into classes, from 0 (not at all) to 1 (with certainty).

        Parameters
        ----------
        collateral : bool
            False uses the responses alone.

        Returns
        -------
        float
        """
        return mixture.entropy(self.classes(collateral=collateral).drop(columns="assigned").to_numpy())

    def _summary(self, ci_prob: float | None = None) -> Summary:
        width = f"{percent(level(ci_prob))} intervals"
        variances = self.variances(ci_prob).drop(columns="p_positive")
        found = {
            f"Coefficients ({width})": self.coefficients(ci_prob),
            f"Random effects ({width})": variances[variances["quantity"] != "variance"],
        }
        if self.posterior.design.classes > 1:
            found[f"Classes ({width})"] = self.class_shares(ci_prob)
        facts = describe.fit_facts(self.posterior, self._diagnosis)
        return Summary(describe.title(self.posterior.design), facts, found)
