"""`Model`: a checked model on its data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import pymc as pm
import xarray as xr

from bayesirt.api.arguments import changed, require_mixable
from bayesirt.api.fit import Fit
from bayesirt.data.responses import Responses
from bayesirt.errors import ConvergenceWarning, DataError, ModelError, listing, warn
from bayesirt.model.build import build_design
from bayesirt.model.checking import checked_design, warn_of_weaknesses
from bayesirt.model.design import Design
from bayesirt.model.priors import DEFAULTS
from bayesirt.model.simulation import Simulation, simulate
from bayesirt.results import description
from bayesirt.results.booklets import unlike_booklets
from bayesirt.results.draws import Draws
from bayesirt.results.drift import drift_notes, with_anchors_checked
from bayesirt.sampling.extension import Extension
from bayesirt.sampling.foreign import MODEL_ID, from_trace, model_id
from bayesirt.sampling.record import Request
from bayesirt.sampling.run import run
from bayesirt.sampling.textbook import textbook_graph
from bayesirt.sampling.tuned import Tuning, tuned_graph
from bayesirt.summary import Summarised, Summary


@dataclass(frozen=True, eq=False, repr=False)
class Model(Summarised):
    """An immutable, checked model. Make one with `rasch`, `two_pl` or another builder."""

    design: Design
    extension: Extension | None = None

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
        return description.priors(self.design)

    def update(self, data: Responses | None = None, **arguments: Any) -> "Model":
        """A copy with some of its builder's arguments changed.

        Parameters
        ----------
        data : Responses, optional
        **arguments
            Such as ``ability="gender + (1|person)"``, or `classes`, `membership` and `shared` as in
            `mixture`. `priors` are added to those given before, and a prior of None takes one back.

        Returns
        -------
        Model
        """
        data = self.data if data is None else data
        design = checked_design(changed(replace(self.design.spec, defaults=DEFAULTS), data, arguments), data)
        if design.classes > 1:
            require_mixable(design, design.spec.shared)
        if data is not self.data:
            if self.extension is not None:
                raise ModelError("The added variables may hold the old data. Update the model first, then extend it.")
            warn_of_weaknesses(design)
        return self._on(design)

    def extend(self, add: Callable[[pm.Model], object]) -> "Model":
        """A copy with PyMC variables of your own, which is fitted like any model.

        Parameters
        ----------
        add : callable
            It is called with the PyMC model, in its context, once for each graph that is built. It may read
            any variable of `Fit.idata`, as in ``graph["ability"]``, whose persons are in the order of
            ``data.persons``. If it reads the persons, they are sampled and not integrated out.

        Returns
        -------
        Model

        Raises
        ------
        ModelError
            For a mixture, or if a variable is discrete and not observed.
        """
        earlier = () if self.extension is None else self.extension.functions
        return Model(self.design, Extension.of(self.design, (*earlier, add)))

    def to_pymc(self, integrate: bool = True) -> pm.Model:
        """A fresh PyMC model, whose parameters have the names and dimensions of `Fit.idata`.

        Parameters
        ----------
        integrate : bool
            True gives the tuned graph that `fit` samples. False gives the textbook graph, with explicit
            persons and the observed variable `response`, for predictive sampling, ``pm.do`` or to build on.

        Returns
        -------
        pymc.Model
        """
        if integrate:
            if (tuning := Tuning.of(self._answered(), self._needs_persons, is_exported=True)) is None:
                raise ModelError(
                    "Items on several traits have no tuned graph with sampled persons. Give integrate=False."
                )
            graph = tuned_graph(tuning, guarded=True)
        else:
            graph = textbook_graph(self.design)
        pm.Data(MODEL_ID, model_id(self.design), model=graph)
        if self.extension is not None:
            self.extension.add_to(graph)
        return graph

    def from_pymc(self, trace: xr.DataTree, *, seed: int = 0) -> Fit:
        """A fit from your own run of NUTS on either graph of `to_pymc`, checked as `fit` checks its own.

        Parameters
        ----------
        trace : xarray.DataTree
            From `pymc.sample`, with all the graph's variables. Any that the model lacks count as added ones.
        seed : int
            For what a fit draws afterwards, such as the abilities of integrated persons.

        Returns
        -------
        Fit

        Raises
        ------
        ModelError
            If the trace is of another model.
        """
        return self._fit_of(Draws.of(self.design, from_trace(self._answered(), self.extension, trace, seed)))

    def simulate(self, seed: int | None = None, parameters: Mapping[str, Any] | None = None) -> Simulation:
        """Simulate responses in the layout of the model's data.

        Parameters
        ----------
        seed : int, optional
        parameters : dict, optional
            Values under the names of `Fit.idata`: numbers, arrays, or mappings by label. Whatever is left
            out is drawn from its prior, given the rest. Anchors are at their stated values.

        Returns
        -------
        data : Responses
        parameters : xarray.Dataset
            Every value behind the data. In a mixture `person_class` holds each person's class.
        """
        if self.extension is not None:
            raise ModelError(
                "simulate() cannot draw added variables. Simulate from the model without them, or call "
                "pm.sample_prior_predictive on to_pymc(integrate=False)."
            )
        design = self.design
        if design.anchor_errors:
            design = build_design(replace(design.spec.as_stated(), exact_anchors=True), design.data)
        return simulate(design, {} if parameters is None else parameters, seed)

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
        path: str | None = None,
        integrate: bool = True,
        progressbar: bool = True,
    ) -> Fit:
        """Sample the posterior with NUTS, and check it.

        Any anchors are first checked for drift, which takes a short fit of its own.

        Parameters
        ----------
        seed : int, optional
            The same seed gives the same draws. Without one, the fit records the seed that it chose.
        draws : int, optional
            Draws for each chain. Unless it is set, a fit starts with 1,000, or 2,000 if it has over 2,500
            parameters. Where the diagnostics fall short it runs again, with up to 8,000 draws and a
            `target_accept` of up to 0.99.
        tune, chains, cores, target_accept : optional
            As in `pymc.sample`.
        sampler : {"nutpie", "pymc", "numpyro"}
            NumPyro needs the `numpyro` extra, and runs on whatever device JAX has.
        path : {"integrated", "explicit", "textbook"}, optional
            Whether the persons are integrated out, sampled, or sampled in the far slower textbook graph. All have the
            same posterior, and by default the fit takes the one that it expects to be quickest.
        integrate : bool
            False is the same as ``path="textbook"``.
        progressbar : bool

        Returns
        -------
        Fit
            Also where the diagnostics fail, with a `ConvergenceWarning`, and after Ctrl-C, with the draws so far.
        """
        request = Request(draws, tune, chains, cores, target_accept, sampler, integrate, progressbar, seed, path)
        design, drift = with_anchors_checked(self._answered(), cores)
        sampled = run(design, request, self.extension)
        return self._fit_of(Draws.of(design, sampled._replace(record=replace(sampled.record, drift=drift))))

    def _fit_of(self, draws: Draws) -> Fit:
        diagnosis, notes = draws.diagnosis, drift_notes(draws) + unlike_booklets(draws)
        if not diagnosis.ok:
            warn("\n".join([diagnosis.verdict, *diagnosis.problems]), ConvergenceWarning)
        for note in notes:
            warn(note)
        return Fit(replace(draws, diagnosis=replace(diagnosis, notes=diagnosis.notes + notes)), self.extension)

    def _on(self, design: Design) -> "Model":
        """Another design with the same added variables."""
        return Model(design, self.extension and Extension.of(design, self.extension.functions))

    @property
    def _needs_persons(self) -> bool:
        return self.extension is not None and self.extension.depends_on == "persons"

    def _answered(self) -> Design:
        if not self.data.is_answered:
            raise DataError("This is a design without answers. Simulate some with Model.simulate.")
        return self.design

    def _summary(self) -> Summary:
        facts = description.model_facts(self.design)
        if self.extension is not None:
            facts["added"] = listing(self.extension.names, 20)
        facts["path"] = description.planned_path(self.design, self._needs_persons)
        return Summary(description.title(self.design), facts)
