"""A whole fit: sample, check, and sample again where the checks fall short."""

import logging
import math
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import psutil
import xarray as xr
from threadpoolctl import threadpool_limits

from bayesirt.errors import ModelError
from bayesirt.marginal.own_nodes import OwnNodes
from bayesirt.marginal.rule import Rule
from bayesirt.marginal.rules import obstacle_to_integration, reason_to_sample
from bayesirt.marginal.vector import Vector
from bayesirt.model import naming
from bayesirt.model.design import Design
from bayesirt.model.values import Values
from bayesirt.sampling import modes
from bayesirt.sampling.accuracy import INACCURATE, accurate_rule, checked_vectors, is_as_good
from bayesirt.sampling.classes import class_problems
from bayesirt.sampling.diagnostics import MAX_R_HAT, MIN_ESS, Diagnosis, diagnose
from bayesirt.sampling.extension import Extension, labelled_draws
from bayesirt.sampling.record import TARGET_ACCEPTS, Record, Request, versions
from bayesirt.sampling.reflect import upright
from bayesirt.sampling.relabel import relabel
from bayesirt.sampling.samplers import Settings, Target, Trace, sample
from bayesirt.sampling.textbook import textbook_graph
from bayesirt.sampling.tuned import PARAMETERS, Tuning, tuned_graph
from bayesirt.sampling.waiting import say_if_long, saying_if_it_compiles

logger = logging.getLogger("bayesirt")

MAX_DRAWS = 8000
MAX_RUNS = 5  # beside those that only a better integral calls for, of which there may be as many again
# Among so many parameters the largest R-hat of a short run is likely to pass its limit by chance.
_MANY_PARAMETERS = 2500
_COPIES = 4
_UNFINISHED = "The fit is unfinished: it was interrupted, and holds only the draws so far. Fit it again."
_MIN_PILOTED = 2000  # iterations of all chains, below which a pilot would cost more than it saves
_ASKED_FOR = "it was asked for"
_NO_RULE = "no affordable number of nodes would integrate them accurately"


class Sampled(NamedTuple):
    """Values ``[chain, draw, class, element]`` on the user's scale, with the classes in order."""

    values: dict[str, np.ndarray]
    statistics: xr.Dataset
    record: Record
    diagnosis: Diagnosis
    extra: xr.Dataset  # the variables that a user added


class Plan(NamedTuple):
    """How to run, and why, if an earlier run called for it."""

    tuning: Tuning | None  # None for the textbook graph
    settings: Settings
    reason: str = ""


def ordered_values(design: Design, values: Values, statistics: xr.Dataset, is_extended: bool) -> dict[str, np.ndarray]:
    """A sampler's values as a fit keeps them. Added variables could not follow a trait that was turned round."""
    values = dict(values) if is_extended else upright(design, values)
    for name in design.latent.variables & values.keys():
        # Seven digits are ample for a person, and halve the saved file, which then gives back these very numbers.
        values[name] = values[name].astype(np.float32).astype(float)
    if design.classes == 1:
        return values
    # The textbook graph's persons follow their prior in the classes they are not in, so they are drawn anew.
    values = {name: value for name, value in values.items() if name not in design.latent.variables}
    return relabel(design, values, statistics["lp"].to_numpy())


@dataclass(frozen=True, eq=False)
class _Run:
    """One run, judged on its own draws."""

    design: Design
    plan: Plan
    trace: Trace
    extra: xr.Dataset
    is_extended: bool

    @cached_property
    def values(self) -> dict[str, np.ndarray]:
        values = naming.unnamed(self.design, self.trace.draws, self.trace.statistics["energy"].shape)
        if self.plan.tuning is not None and PARAMETERS in self.trace.draws:
            values |= self.plan.tuning.rule.vector.values(self.trace.draws[PARAMETERS])
        return ordered_values(self.design, values, self.trace.statistics, self.is_extended)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return diagnose(self.design, self.values, self.trace.statistics, self.extra)

    @cached_property
    def accurate_rule(self) -> Rule | None:
        return None if self.plan.tuning is None else accurate_rule(self.plan.tuning.rule, self.trace.draws)

    @property
    def is_accurate(self) -> bool:
        return self.plan.tuning is None or is_as_good(self.plan.tuning.rule, self.accurate_rule)


def _finer_rule(run: _Run, request: Request) -> Plan | None:
    if run.plan.tuning is None or run.is_accurate:
        return None
    if run.accurate_rule is not None:
        reason = "The integral over persons fell short, so the model was refitted with more nodes."
        return Plan(replace(run.plan.tuning, rule=run.accurate_rule), run.plan.settings, reason)
    if not isinstance(run.plan.tuning.rule, OwnNodes) or run.design.classes > 1:
        return None
    reason = "The integral over persons fell short, so the model was refitted with the persons sampled."
    return _plan(run.design, request, needs_persons=True)._replace(reason=reason)


def _plan(design: Design, request: Request, needs_persons: bool) -> Plan:
    _require_memory(design, request.is_tuned and not needs_persons, request.first_settings())
    tuning = Tuning.of(design, needs_persons) if request.is_tuned else None
    settings = (replace(request, path="textbook") if tuning is None else request).first_settings()
    _require_memory(design, _is_integrated(tuning), settings)
    longer = replace(settings, draws=2 * settings.draws)
    has_many = request.draws is None and Vector(design, is_integrated=True).n_parameters > _MANY_PARAMETERS
    return Plan(tuning, longer if has_many and _has_room(design, tuning, longer) else settings)


def _is_integrated(tuning: Tuning | None) -> bool:
    return tuning is not None and tuning.rule.vector.is_integrated


def _has_room(design: Design, tuning: Tuning | None, settings: Settings) -> bool:
    """For a longer run than was asked for."""
    return _memory_needed(design, _is_integrated(tuning), settings) <= psutil.virtual_memory().total / 2


def _require_memory(design: Design, is_integrated: bool, settings: Settings) -> None:
    needed, memory = _memory_needed(design, is_integrated, settings), psutil.virtual_memory().total
    if needed > memory:
        raise ModelError(
            f"{settings.chains} chains of {settings.draws:,} draws need about {needed / 1e9:,.0f} GB, and this "
            f"machine has {memory / 1e9:,.0f} GB. Ask for fewer draws or chains, or fit a sample of the persons "
            "and score() the rest."
        )


def _smaller_steps(run: _Run, request: Request) -> Plan | None:
    settings, divergences = run.plan.settings, run.diagnosis.divergences
    higher = next((accept for accept in TARGET_ACCEPTS if accept > settings.target_accept), None)
    if not divergences or higher is None or request.target_accept is not None:
        return None
    careful = replace(settings, target_accept=higher, tune=request.tune or max(settings.tune, 600))
    return Plan(run.plan.tuning, careful, f"{divergences} draws diverged, so target_accept was raised to {higher}.")


def _more_draws(run: _Run) -> Plan | None:
    settings, table = run.plan.settings, run.diagnosis.table
    r_hat, ess = table["r_hat"].max(), table[["ess_bulk", "ess_tail"]].min(axis=None)
    if not (r_hat > MAX_R_HAT or ess < MIN_ESS) or settings.draws >= MAX_DRAWS:
        return None
    # R-hat's excess over 1 falls in proportion to the draws; aim past the mark, as both are noisy.
    factor = 1.5 * np.nanmax([MIN_ESS / ess, (r_hat - 1) / (MAX_R_HAT - 1)])
    longer = replace(settings, draws=min(settings.draws * math.ceil(min(factor, MAX_DRAWS)), MAX_DRAWS))
    if not _has_room(run.design, run.plan.tuning, longer):
        return None
    reason = f"R-hat was {r_hat:.3f} and ESS {ess:.0f}, so the chains were run again with {longer.draws:,} draws."
    return Plan(run.plan.tuning, longer, reason)


def _memory_needed(design: Design, is_integrated: bool, settings: Settings) -> float:
    """Bytes for the draws: the sampler's copies, warm-up included, and the results made from them."""
    size = Vector(design, is_integrated).n_parameters + len(design.data.items) * design.classes
    return 8.0 * settings.chains * (settings.draws + settings.tune) * size * _COPIES


@dataclass
class _Fitting:
    """A fit in the making, from its first run to its last."""

    design: Design
    request: Request
    extension: Extension | None
    seed: int
    last: _Run | None = None
    earlier: list[Values] = field(default_factory=list)  # thinned, of the runs on an accurate rule before the last
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0

    @cached_property
    def obstacle(self) -> str | None:
        """Why the persons are sampled, if they are."""
        if self.extension is not None and self.extension.depends_on == "persons":
            return "the added variables depend on the persons"
        if self.request.path == "explicit":
            return _ASKED_FOR
        return (obstacle_to_integration if self.request.path == "integrated" else reason_to_sample)(self.design)

    def require_path(self) -> None:
        if self.request.path == "integrated" and self.obstacle:
            raise ModelError(f"The persons cannot be integrated out, since {self.obstacle}. Leave path unset.")
        if self.request.path == "explicit" and (self.design.classes > 1 or self.design.latent.loadings is not None):
            raise ModelError("Mixtures and items on several traits have no explicit path. Give path='textbook'.")

    def run(self, plan: Plan) -> _Run:
        design, keep = self.design, list(naming.variable_dims(self.design))
        if plan.tuning is None:
            graph = textbook_graph(design)
        else:
            graph = tuned_graph(plan.tuning, named=self.extension is not None)
            keep = [PARAMETERS] * (PARAMETERS in graph.named_vars) + [
                name for name in keep if name not in design.variables
            ]
        added = [] if self.extension is None else self.extension.add_to(graph)
        seed = int(np.random.SeedSequence(self.seed).generate_state(2 * MAX_RUNS)[len(self.notes)])
        trace = sample(Target(graph, keep + added, plan.tuning, self.extension is not None), plan.settings, seed)
        self.seconds += trace.seconds
        extra = labelled_draws(graph, {name: trace.draws[name] for name in added})
        return _Run(design, plan, trace, extra, is_extended=self.extension is not None)

    def piloted(self, plan: Plan) -> Plan:
        """With the nodes counted at the draws of a short run, since rough draws can ask for too many or too few."""
        tuning, settings = plan.tuning, plan.settings
        if tuning is None or tuning.rule.is_clearly_accurate:
            return plan
        if settings.sampler != "nutpie" or settings.chains * (settings.tune + settings.draws) < _MIN_PILOTED:
            return plan
        pilot = self.run(Plan(tuning, replace(settings, chains=2, tune=100, draws=60, progressbar=False))).trace
        if not pilot.finished:
            raise KeyboardInterrupt
        # If none will do, the whole run decides, since a short one may not have settled.
        rule = tuning.rule.chosen_at(checked_vectors(tuning.rule, pilot.draws)) or tuning.rule
        return Plan(replace(tuning, rule=rule), settings)

    def remedy(self, run: _Run) -> Plan | None:
        """The next run, if this one calls for one and it is allowed."""
        if not run.trace.finished or len(self.notes) + 1 >= 2 * MAX_RUNS:
            return None
        if finer := _finer_rule(run, self.request):
            return finer
        may_rerun = self.request.draws is None and len(self.earlier) + 1 < MAX_RUNS
        # More draws cannot fill an empty class.
        if run.diagnosis.ok or not may_rerun or class_problems(self.design, run.values):
            return None
        return _smaller_steps(run, self.request) or _more_draws(run)

    def sample(self) -> None:
        self.require_path()
        first = _plan(self.design, self.request, self.obstacle is not None)
        if self.request.progressbar:
            say_if_long(first.tuning, first.settings)
        self.last = self.run(self.piloted(first))
        while plan := self.remedy(self.last):
            self.notes.append(plan.reason)
            if self.request.progressbar:
                logger.warning(plan.reason)
            run = self.run(plan)
            if not run.trace.finished:
                raise KeyboardInterrupt  # the whole run before is worth more than a part of this one
            if self.last.is_accurate:
                self.earlier.append(modes.thinned(self.last.values))
            self.last = run

    def result(self, failure: BaseException | None) -> Sampled:
        assert self.last is not None
        run, settings = self.last, self.last.plan.settings
        is_finished = run.trace.finished and not isinstance(failure, KeyboardInterrupt)
        problems = [_UNFINISHED] * (not is_finished) + [INACCURATE] * (not run.is_accurate)
        if isinstance(failure, Exception):
            problems.append(f"The fit holds an earlier run, since the next step failed with {failure!r}.")
        problems += modes.lost_modes(self.design, self.earlier, run.values) + run.diagnosis.problems
        path, reason = "textbook", self.obstacle or _NO_RULE
        if run.plan.tuning is not None:
            rule = run.accurate_rule if run.is_accurate and run.accurate_rule else run.plan.tuning.rule
            path, reason = ("integrated", rule.description) if rule.vector.is_integrated else ("explicit", reason)
        record = Record(
            path=path,
            reason=reason if self.request.is_tuned else _ASKED_FOR,
            seed=self.seed,
            sampler=settings.sampler,
            tune=settings.tune,
            target_accept=settings.target_accept,
            seconds=self.seconds,
            finished=is_finished,
            notes=tuple(self.notes),
            options=self.request.options,
            versions=versions(settings.sampler),
            extension=None if self.extension is None else self.extension.depends_on,
        )
        diagnosis = replace(run.diagnosis, problems=problems, notes=self.notes + run.diagnosis.notes)
        return Sampled(run.values, run.trace.statistics, record, diagnosis, run.extra)


def run(design: Design, request: Request, extension: Extension | None = None) -> Sampled:
    """Fit a design. Once a run has ended, neither Ctrl-C nor a failure in a later one loses its draws."""
    seed = int(np.random.SeedSequence().generate_state(1)[0] if request.seed is None else request.seed)
    fitting = _Fitting(design, request, extension, seed)
    # The chains have a core each, and the small matrices here gain nothing from more threads.
    with threadpool_limits(1, "blas"), saying_if_it_compiles() if request.progressbar else nullcontext():
        try:
            fitting.sample()
            return fitting.result(None)
        except (KeyboardInterrupt, Exception) as failure:
            if fitting.last is None:
                raise
            return fitting.result(failure)
