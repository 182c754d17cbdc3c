"""The part of `Fit` that checks the model against its data."""

from collections.abc import Hashable, Iterable

import pandas as pd

from bayesirt.api.estimates import Estimates
from bayesirt.errors import ConvergenceWarning, ModelError, warn
from bayesirt.inference.run import Request, run
from bayesirt.posterior import checks, dif
from bayesirt.posterior.draws import level
from bayesirt.posterior.posterior import Posterior


class Checks(Estimates):
    """Posterior predictive checks. Where the model holds, each flags at most the share `alpha` of its rows."""

    def item_fit(self, *, alpha: float = 0.05, ci_prob: float | None = None, seed: int | None = None) -> pd.DataFrame:
        """Whether each item's responses are as orderly as the model expects.

        Parameters
        ----------
        alpha : float
            The flagging rate, shared among the three statistics.
        ci_prob : float, optional
        seed : int, optional
            By default the fit's own.

        Returns
        -------
        pandas.DataFrame
            `infit` and `outfit` (1 is as expected), `item_rest` and `item_rest_expected`, a two-sided
            p-value for each, `flagged`, and a `note` where a statistic cannot be computed.
        """
        return checks.item_fit(self.posterior, alpha, level(ci_prob), seed)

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
        return checks.person_fit(self.posterior, alpha, level(ci_prob), seed)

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
        return checks.dependence(self.posterior, items, alpha, level(ci_prob), seed)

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
        return checks.raw_scores(self.posterior, alpha, level(ci_prob), seed)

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
        return checks.reliability(self.posterior, self._persons(collateral), level(ci_prob))

    def dif(
        self,
        by: str,
        *,
        size: float = 0.43,
        probability: float = 0.9,
        ci_prob: float | None = None,
        seed: int | None = None,
        progressbar: bool = True,
    ) -> pd.DataFrame:
        """Differential item functioning between groups of persons, each against the first.

        Unless the model already has them, it is fitted again with the groups' gap in ability and with
        DIF effects pooled over items.

        Parameters
        ----------
        by : str
            A person covariate.
        size, probability : float
            An item is flagged if its DIF exceeds `size` logits, either way, with this probability.
        ci_prob, seed, progressbar : optional

        Returns
        -------
        pandas.DataFrame
            `groups`; `dif`, how much easier the item is at equal ability, which averages 0 over items;
            `p_exceeds`; `flagged`; and `gap`, the groups' difference in mean ability.
        """
        if not (size >= 0 and 0 < probability < 1):
            raise ModelError("size cannot be negative, and probability must lie between 0 and 1.")
        posterior, diagnosis, width = self.posterior, self.diagnose(), level(ci_prob)
        design = dif.with_dif(posterior.design, by)
        if design is not posterior.design:
            sampled = run(design, Request(progressbar=progressbar, seed=self.seed if seed is None else seed))
            posterior, diagnosis = (
                Posterior(design, sampled.values, sampled.statistics, sampled.record),
                sampled.diagnosis,
            )
        if not diagnosis.ok:
            warn("\n".join([f"The DIF model: {diagnosis.verdict}", *diagnosis.problems]), ConvergenceWarning)
        return dif.dif_table(posterior, by, size, probability, width)
