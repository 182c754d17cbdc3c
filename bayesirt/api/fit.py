"""`Fit`: a posterior and everything that can be asked of it. The work is done in `results`."""

from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from bayesirt.data.responses import Responses
from bayesirt.errors import ModelError
from bayesirt.results import (
    change,
    checks,
    description,
    dif,
    drift,
    fit_of_items,
    groups,
    joint,
    loadings,
    loo,
    mixture,
    predict,
    ranking,
    reliability,
    scoring,
    tables,
)
from bayesirt.results.dependence import dependence
from bayesirt.results.draws import Draws
from bayesirt.results.items import items_table
from bayesirt.results.persons import conditioned
from bayesirt.results.replicates import checked
from bayesirt.results.summaries import level
from bayesirt.sampling.diagnostics import Diagnosis
from bayesirt.sampling.extension import Extension
from bayesirt.storage import netcdf
from bayesirt.storage.atomic import write_file
from bayesirt.summary import Summarised, Summary, percent

if TYPE_CHECKING:
    from bayesirt.api.model import Model


class Fit(Summarised):
    """A fitted model. Make one with `Model.fit`, `Model.from_pymc` or `load`.

    Tables hold unrounded numbers under the user's labels. `lower` and `upper` bound an equal-tailed
    interval that is `ci_prob` wide: by default ArviZ's ``rcParams["stats.ci_prob"]``. Each table
    keeps that width in ``attrs["ci_prob"]``. Where the model holds, each posterior predictive check
    flags at most the share `alpha` of its rows.
    """

    def __init__(self, draws: Draws, extension: Extension | None = None) -> None:
        self.draws = draws
        self._extension = extension

    @property
    def model(self) -> "Model":
        """The model that was fitted."""
        from bayesirt.api.model import Model  # which makes fits, and so imports this module

        if self.draws.record.extension is not None and self._extension is None:
            raise ModelError(
                "This fit has added variables, and the code that added them is not kept with it. Build the model "
                "on fit.data, and extend it again."
            )
        return Model(self.draws.design, self._extension)

    @property
    def data(self) -> Responses:
        """The responses that were fitted."""
        return self.draws.design.data

    @property
    def path(self) -> str:
        """How persons were handled: ``"integrated"``, ``"explicit"`` or ``"textbook"``."""
        return self.draws.record.path

    @property
    def seed(self) -> int:
        """The seed that reproduces the draws."""
        return self.draws.record.seed

    @property
    def versions(self) -> dict[str, str]:
        """The versions of bayesirt, Python and the libraries that made the draws."""
        return dict(self.draws.record.versions)

    def priors(self) -> pd.DataFrame:
        """The priors that the fit was made with, whatever the defaults are now.

        Returns
        -------
        pandas.DataFrame
            As from `Model.priors`.
        """
        return description.priors(self.draws.design)

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws for ArviZ, in the groups `posterior`, `sample_stats` and `observed_data`."""
        return self.draws.tree()

    def diagnose(self) -> Diagnosis:
        """Whether the fit can be reported.

        Returns
        -------
        Diagnosis
            `ok` means that every parameter but the persons' has R-hat of at most 1.01 and bulk and tail
            ESS of at least 400, that no draw diverged, and that no class is empty or not separated.
            Otherwise `problems` says why not.
        """
        return self.draws.diagnosis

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
        return tables.coefficients(self.draws, level(ci_prob))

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
        return tables.variances(self.draws, level(ci_prob))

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
        return tables.effects(self.draws, group, level(ci_prob))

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
            `_upper`, and `n_responses`. Step k of an ordinal item leads up to `category_k`, and the slope and
            intercept k of a nominal one are those of `option_k`. What an item's family lacks is blank. The
            columns ``error_...`` hold the items' joint error, for use as anchors. For an item on several traits,
            `discrimination` is the length of its vector of slopes, which are in `loadings`.
        """
        return items_table(self.draws, items, by, level(ci_prob))

    def loadings(self, ci_prob: float | None = None) -> pd.DataFrame:
        """Each item's slope on each of its traits.

        Parameters
        ----------
        ci_prob : float, optional

        Returns
        -------
        pandas.DataFrame
            Indexed by `item` and `trait`: `discrimination`, and `loading`, which is standardised as in factor
            analysis, each with `_sd`, `_lower` and `_upper`; and `p_negative` where slopes may be negative.
        """
        return loadings.loadings(self.draws, level(ci_prob))

    def omega(self, ci_prob: float | None = None) -> pd.DataFrame:
        """How much of the sum of each trait's items is common variance, from the standardised loadings.

        Like those, it is about the continuous responses behind the categories. For that of scores see `reliability`.

        Parameters
        ----------
        ci_prob : float, optional

        Returns
        -------
        pandas.DataFrame
            Indexed by `trait`: `omega`, the share of the sum's variance that is not noise. Where items also have other
            traits or testlets, `omega_hierarchical` is the share that this trait explains, and `ecv` its share of the
            items' common variance. Each has `_sd`, `_lower` and `_upper`.
        """
        return loadings.omega(self.draws, level(ci_prob))

    def change(
        self, by: str, start: Hashable | None = None, end: Hashable | None = None, *, ci_prob: float | None = None
    ) -> pd.DataFrame:
        """Each person's ability on one occasion, less that on another.

        Parameters
        ----------
        by : str
            The column of occasions, such as ``"wave"``.
        start, end : optional
            By default its first value and its last.
        ci_prob : float, optional

        Returns
        -------
        pandas.DataFrame
            `change` with `_sd`, `_lower` and `_upper`; `p_positive`; and the numbers of responses, `n_start` and
            `n_end`. With several traits there is a set for each, ``change_<trait>``.
        """
        return change.change(self.draws, by, start, end, level(ci_prob))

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
            `ability` with `_sd`, `_lower` and `_upper`, and `n_responses`. With several traits or occasions there
            is a set for each, ``ability_<trait>``; in a mixture each name then ends in the class's number.
            The columns' name and ``attrs["conditioned_on"]`` give the variables that the table conditions on.
        """
        return scoring.persons(self.draws, collateral, level(ci_prob)).loc[:, :"n_responses"]  # type: ignore[misc]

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
        if self.draws.design.classes == 1:
            return conditioned(pd.DataFrame({"class_1": 1.0, "assigned": 1}, self.data.persons), self.draws, collateral)
        return scoring.persons(self.draws, collateral, level(None)).loc[:, "class_1":]  # type: ignore[misc]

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
        return mixture.class_shares(self.draws, level(ci_prob))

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
        return mixture.class_differences(self.draws, level(ci_prob))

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

    def item_fit(
        self, *, by: str = "item", alpha: float = 0.05, ci_prob: float | None = None, seed: int | None = None
    ) -> pd.DataFrame:
        """Whether each item's responses are as orderly as the model expects, and go with the person's others.

        Parameters
        ----------
        by : str
            Another column, such as ``"rater"``, to judge its levels in place of the items. They are flagged only
            for being noisier than expected.
        alpha : float
            The flagging rate, shared among the statistics.
        ci_prob : float, optional
        seed : int, optional
            By default the fit's own.

        Returns
        -------
        pandas.DataFrame
            `infit` and `outfit` (1 is as expected), `item_rest` and `item_rest_expected`, and a two-sided p-value
            for each; for items `s_x2` with its `_df` and `_p`; `unrelated`, for what hardly goes with the rest;
            `flagged`; and a `note` where a statistic cannot be computed.
        """
        return checked(self.draws, seed, fit_of_items.item_fit(self.draws, by, alpha, level(ci_prob)))[0]

    def person_fit(self, *, alpha: float = 0.05, ci_prob: float | None = None, seed: int | None = None) -> pd.DataFrame:
        """Whether each person's answers are surprising, given their ability.

        Parameters
        ----------
        alpha, ci_prob, seed
            As in `item_fit`.

        Returns
        -------
        pandas.DataFrame
            `infit`, `outfit`, `p` (how often replicated answers are as unlikely) and `flagged`.
        """
        return checked(self.draws, seed, checks.person_fit(self.draws, alpha, level(ci_prob)))[0]

    def dependence(
        self,
        items: Iterable[Hashable] | None = None,
        *,
        alpha: float = 0.05,
        ci_prob: float | None = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Whether pairs of items go together more, or less, than ability explains.

        Parameters
        ----------
        items : list, optional
            Which items to pair, at most 500. By default, all.
        alpha, ci_prob, seed
            As in `item_fit`.

        Returns
        -------
        pandas.DataFrame
            For each pair that someone answered: `q3`, the correlation of their residuals, `p` and `flagged`.
        """
        return checked(self.draws, seed, dependence(self.draws, items, alpha, level(ci_prob)))[0]

    def raw_scores(self, *, alpha: float = 0.05, ci_prob: float | None = None, seed: int | None = None) -> pd.DataFrame:
        """How many persons have each raw score, beside what the model expects of new persons.

        Parameters
        ----------
        alpha, ci_prob, seed
            As in `item_fit`.

        Returns
        -------
        pandas.DataFrame
            `observed`, `expected`, `lower`, `upper`, `p` and `flagged`.
        """
        return checks.raw_scores(self.draws, alpha, level(ci_prob), seed)

    def reliability(self, *, collateral: bool = True, ci_prob: float | None = None) -> pd.DataFrame:
        """The squared correlation between the scores in `persons` and true ability.

        Parameters
        ----------
        collateral : bool
            False gives that of the scores from the responses alone.
        ci_prob : float, optional

        Returns
        -------
        pandas.DataFrame
            `reliability` with `_sd`, `_lower` and `_upper`, for each trait or class.
        """
        return reliability.reliability(self.draws, collateral, level(ci_prob))

    def dif(
        self,
        by: str,
        *,
        anchors: Iterable[Hashable] | None = None,
        size: float = 0.43,
        probability: float = 0.9,
        ci_prob: float | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Differential item functioning between groups of persons, or between occasions, each against the first.

        It comes from `dif_fit`, in which each group has its own mean, SD and items. The items that agree then put
        the groups on one scale.

        Parameters
        ----------
        by : str
            A person covariate, or a column that varies within persons and items, such as the wave.
        anchors : list, optional
            Items that are known to have no DIF. They then set the scale alone.
        size, probability : float
            An item is flagged if its DIF exceeds `size` logits in one direction with this probability. So is one
            whose slopes differ by more than `size`, and by more than the factor ``exp(size)``.
        ci_prob : float, optional
        **options
            As in `dif_fit`.

        Returns
        -------
        pandas.DataFrame
            `groups`; `dif`, how much easier the item is at equal ability; `p_exceeds` and `flagged`; `ets`, the
            class A, B or C of `dif`; `gap` and `sd_ratio`, which compare the groups' populations; `p_agrees`, how
            far the item set the scale; and the counts `n_reference` and `n_focal`. Where items have slopes there is
            `slope_ratio`, and the `ability` at which `dif` is taken.

        Raises
        ------
        ModelError
            For a mixture, or if a group has fewer than two items in common with the first.
        """
        criterion = dif.Criterion(size, probability, anchors)
        return dif.dif(self.draws, by, criterion, level(ci_prob), self.draws.record.request_with(options))

    def dif_fit(self, by: str, **options: Any) -> "Fit":
        """The refit behind `dif`. It is made once, and its own `dif` needs no other.

        Parameters
        ----------
        by : str
        **options
            Keywords of `Model.fit`. Those left out are this fit's.

        Returns
        -------
        Fit
            Only its priors tell a gap between the groups from a shift of all their items, so take the gap from `dif`.
        """
        refit = dif.refit(self.draws, by, self.draws.record.request_with(options))
        return self if refit is self.draws else Fit(refit)

    def anchor_drift(self, ci_prob: float | None = None) -> pd.DataFrame:
        """How far each anchor is from its given values, on the scale that the anchors which agree set.

        Parameters
        ----------
        ci_prob : float, optional

        Returns
        -------
        pandas.DataFrame
            `drift`, how much easier the item now is in logits, with `_sd`, `_lower` and `_upper`; `slope_ratio`
            where anchors have slopes; `p_agrees`; `freed`; and `n_responses`. An anchor with fewer than 20
            responses is not judged, and is blank.
        """
        return drift.anchor_drift(self.draws, level(ci_prob))

    def to_arviz(
        self, log_likelihood: bool | str = False, log_prior: bool = False, predictive: bool = False
    ) -> xr.DataTree:
        """`idata` with the further groups that some of ArviZ's functions need.

        Parameters
        ----------
        log_likelihood : bool or {"person", "response"}
            True is ``"person"``: each person's, with ability and class integrated out. Beside `predictive` it
            is ``"response"``, as ``az.loo_pit`` needs, unless that would take over 1.5 GB.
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
            unit = groups.default_unit(self.draws, predictive) if log_likelihood is True else log_likelihood
            tree["log_likelihood"] = groups.log_likelihood(self.draws, unit)
        if log_prior:
            tree["log_prior"] = groups.log_prior(self.draws)
        if predictive:
            tree["posterior_predictive"] = groups.predictive(self.draws)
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
        return scoring.score(self.draws, new_responses, collateral, level(ci_prob))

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
            `pv_1`, `pv_2`, ..., and in a mixture the class that goes with each; the classes are then put on one
            scale. The columns' name and ``attrs["conditioned_on"]`` give the variables that they condition on.
        """
        return joint.plausible_values(self.draws, n, seed)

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
        return predict.predict(self.draws, self.data if rows is None else rows, effects, at_sd or {}, level(ci_prob))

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
        return ranking.contrast(self.draws, group, first, second, parameter, level(ci_prob))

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
        return ranking.ranks(self.draws, group, parameter, level(ci_prob))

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
        return loo.loo(self.draws, unit)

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
        from bayesirt.report.page import report  # only a report needs matplotlib

        write_file(path, report(self.draws, persons, level(ci_prob)).encode(errors="backslashreplace"))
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
        netcdf.save(self.draws, self.idata, path)
        return Path(path)

    def _summary(self, ci_prob: float | None = None) -> Summary:
        width = f"{percent(level(ci_prob))} intervals"
        variances = self.variances(ci_prob).drop(columns="p_positive")
        found = {
            f"Coefficients ({width})": self.coefficients(ci_prob),
            f"Random effects ({width})": variances[variances["quantity"] != "variance"],
        }
        if len(self.draws.extra):
            found[f"Added variables ({width})"] = tables.added(self.draws, level(ci_prob))
        if self.draws.design.classes > 1:
            found[f"Classes ({width})"] = self.class_shares(ci_prob)
        facts = description.fit_facts(self.draws)
        return Summary(description.title(self.draws.design), facts, found)
