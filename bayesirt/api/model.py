"""`Model`: a checked model on its data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pymc as pm

from bayesirt.api.fit import Fit
from bayesirt.data.responses import Responses
from bayesirt.design.design import Design
from bayesirt.errors import ConvergenceWarning, DataError, warn
from bayesirt.graph.textbook import textbook_graph
from bayesirt.graph.tuned import Tuning, tuned_graph
from bayesirt.inference.run import Request, run
from bayesirt.posterior.posterior import Posterior
from bayesirt.posterior.simulate import Simulation, simulate
from bayesirt.present import describe
from bayesirt.summary import Summarised, Summary


@dataclass(frozen=True, eq=False, repr=False)
class Model(Summarised):
    """An immutable, checked model. Make one with `rasch`, `two_pl` or another builder."""

    design: Design

    @property
    def data(self) -> Responses:
        """The responses that the model is for."""
        return self.design.data

    def priors(self) -> pd.DataFrame:
        """Every prior in force.

        Returns
        -------
        pandas.DataFrame
            `parameter` is the key under which ``priors=`` would replace it.
        """
        return describe.priors(self.design)

    def to_pymc(self, integrate: bool = True) -> pm.Model:
        """A fresh PyMC model, whose parameters have the names and dimensions of `Fit.idata`.

        Parameters
        ----------
        integrate : bool
            True gives the tuned graph that `fit` samples. False gives the textbook graph, with explicit
            persons and the observed variable `response`, for predictive sampling or to build on.

        Returns
        -------
        pymc.Model
        """
        return tuned_graph(Tuning.of(self._answered()).for_users()) if integrate else textbook_graph(self.design)

    def simulate(self, seed: int | None = None, parameters: Mapping[str, Any] | None = None) -> Simulation:
        """Simulate responses in the layout of the model's data.

        Parameters
        ----------
        seed : int, optional
        parameters : dict, optional
            Values under the names of `Fit.idata`: numbers, arrays, or mappings by label. Whatever is left
            out is drawn from its prior, given the rest.

        Returns
        -------
        data : Responses
        parameters : xarray.Dataset
            Every value behind the data. In a mixture `person_class` holds each person's class.
        """
        return simulate(self.design, {} if parameters is None else parameters, seed)

    def fit(
        self,
        *,
        seed: int | None = None,
        draws: int | None = None,
        tune: int | None = None,
        chains: int = 4,
        cores: int | None = None,
        target_accept: float | None = None,
        sampler: str = "nutpie",
        integrate: bool = True,
        progressbar: bool = True,
    ) -> Fit:
        """Sample the posterior with NUTS, and check it.

        Parameters
        ----------
        seed : int, optional
            The same seed gives the same draws. Without one, the fit records the seed that it chose.
        draws : int, optional
            Draws for each chain. Unless it is set, a fit starts with 1,000, and where the diagnostics fall
            short it runs again, with up to 8,000 draws and a `target_accept` of up to 0.99.
        tune, chains, cores, target_accept : optional
            As in `pymc.sample`.
        sampler : {"nutpie", "pymc", "numpyro"}
            NumPyro needs the `numpyro` extra, and runs on whatever device JAX has.
        integrate : bool
            False samples the textbook graph, which has the same posterior and is far slower.
        progressbar : bool

        Returns
        -------
        Fit
            Also where the diagnostics fail, with a `ConvergenceWarning`, and after Ctrl-C, with the draws so far.
        """
        request = Request(draws, tune, chains, cores, target_accept, sampler, integrate, progressbar, seed)
        sampled = run(self._answered(), request)
        fit = Fit(Posterior(self.design, sampled.values, sampled.statistics, sampled.record), sampled.diagnosis)
        if not sampled.diagnosis.ok:
            warn("\n".join([sampled.diagnosis.verdict, *sampled.diagnosis.problems]), ConvergenceWarning)
        return fit

    def _answered(self) -> Design:
        if not self.data.is_answered:
            raise DataError("This is a design without answers. Simulate some with Model.simulate.")
        return self.design

    def _summary(self) -> Summary:
        facts = describe.model_facts(self.design) | {"path": describe.planned_path(self.design)}
        return Summary(describe.title(self.design), facts)
