"""A whole fit: sample, check, and sample again where the checks fall short."""

import logging
import math
import os
import platform
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from importlib.util import find_spec
from numbers import Integral, Real
from typing import Any

import numpy as np
import psutil
import xarray as xr
from threadpoolctl import threadpool_limits

from bayesirt import __version__, naming
from bayesirt.design.design import OWN, Design
from bayesirt.errors import ModelError
from bayesirt.graph.textbook import textbook_graph
from bayesirt.graph.tuned import VECTOR, Tuning, adequate_grid, structure, tuned_graph
from bayesirt.inference.classes import class_problems
from bayesirt.inference.diagnostics import MAX_R_HAT, MIN_ESS, Diagnosis, diagnose
from bayesirt.inference.relabel import relabel
from bayesirt.inference.samplers import SAMPLERS, Settings, Target, Trace, sample
from bayesirt.kernels.layout import Layout
from bayesirt.kernels.likelihood import obstacle_to_integration

logger = logging.getLogger("bayesirt")

DRAWS = 1000
MAX_DRAWS = 8000
MAX_RUNS = 5
TARGET_ACCEPTS = (0.8, 0.95, 0.99)
_CHECKED_DRAWS = 20
_COPIES = 4
_UNFINISHED = "The fit is unfinished: it was interrupted, and holds only the draws so far. Fit it again."


@dataclass(frozen=True)
class Record:
    """How a fit was made. The settings are those of its last run."""

    path: str
    reason: str
    seed: int
    sampler: str
    tune: int
    target_accept: float
    seconds: float  # of warm-up and sampling, over all runs
    finished: bool
    notes: tuple[str, ...]
    options: dict[str, Any]  # from `Request.options`
    versions: dict[str, str]


@dataclass(frozen=True)
class Sampled:
    """Values ``[chain, draw, class, element]`` on the user's scale, with the classes in order."""

    values: dict[str, np.ndarray]
    statistics: xr.Dataset
    record: Record
    diagnosis: Diagnosis


@dataclass(frozen=True)
class Request:
    """The arguments of `Model.fit`."""

    draws: int | None = None
    tune: int | None = None
    chains: int = 4
    cores: int | None = None
    target_accept: float | None = None
    sampler: str = "nutpie"
    integrate: bool = True
    progressbar: bool = True
    seed: int | None = None

    def __post_init__(self) -> None:
        for name, lowest in (("draws", 1), ("tune", 1), ("chains", 1), ("cores", 1), ("seed", 0)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and int(value) >= lowest):
                raise ModelError(f"{name} must be a whole number of at least {lowest}, not {value!r}.")
        accept: Any = self.target_accept
        if accept is not None and not (isinstance(accept, Real) and 0 < float(accept) < 1):
            raise ModelError(f"target_accept must lie between 0 and 1, not {accept!r}.")
        if self.sampler not in SAMPLERS:
            raise ModelError(f"sampler must be one of {', '.join(SAMPLERS)}, not {self.sampler!r}.")
        if self.sampler == "numpyro" and find_spec("numpyro") is None:
            raise ModelError("sampler='numpyro' needs the `numpyro` extra: pip install numpyro")

    @property
    def options(self) -> dict[str, Any]:
        """The arguments that bear on the draws."""
        return {name: value for name, value in asdict(self).items() if name not in ("cores", "progressbar")}

    def first_settings(self) -> Settings:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return Settings(
            draws=int(self.draws or DRAWS),
            tune=int(self.tune or (300 if self.integrate and self.sampler == "nutpie" else 1000)),
            chains=int(self.chains),
            cores=int(self.cores or min(self.chains, cores)),
            target_accept=self.target_accept or TARGET_ACCEPTS[0],
            sampler=self.sampler,
            progressbar=self.progressbar,
        )


def _memory_needed(design: Design, request: Request, settings: Settings) -> float:
    """Bytes for the draws: the sampler's copies, warm-up included, and the results made from them."""
    integrated = request.integrate and obstacle_to_integration(design) is None
    size = Layout(design, integrated).size + len(design.data.items) * design.classes
    return 8.0 * settings.chains * (settings.draws + settings.tune) * size * _COPIES


def _scale_names(design: Design) -> list[str]:
    return [name for name in naming.variable_dims(design) if name not in design.variables]


def _target(design: Design, tuning: Tuning | None) -> Target:
    if tuning is None:
        return Target(textbook_graph(design), list(naming.variable_dims(design)))
    keep = [VECTOR] * bool(tuning.likelihood.layout.size) + _scale_names(design)
    return Target(tuned_graph(tuning, results=False), keep, structure(tuning), tuning.starts, tuning.rivals)


def _values(design: Design, tuning: Tuning | None, trace: Trace) -> dict[str, np.ndarray]:
    values = naming.unnamed(design, trace.draws, trace.statistics["energy"].shape)
    if tuning is not None and VECTOR in trace.draws:
        values |= tuning.likelihood.layout.values(trace.draws[VECTOR])
    for name in (effects.name for effects in design.effects if effects.personal and effects.name in values):
        # Seven digits are ample for a person, and halve the saved file, which then gives back these very numbers.
        values[name] = values[name].astype(np.float32).astype(float)
    if design.classes > 1:
        # The textbook graph's persons follow their prior in the classes they are not in, so draw them anew.
        values.pop(OWN, None)
    return relabel(design, values, trace.statistics["lp"].to_numpy()) if design.classes > 1 else values


def _regridded(tuning: Tuning | None, trace: Trace) -> Tuning | None:
    """The tuning on a better grid, if draws from across the posterior show that one is needed."""
    if tuning is None or not tuning.likelihood.layout.integrated:
        return None
    layout, n_draws = tuning.likelihood.layout, trace.statistics["energy"].size
    parts = [trace.draws[VECTOR].reshape(n_draws, -1)] if layout.size else []
    checked = np.linspace(0, n_draws - 1, _CHECKED_DRAWS).astype(int)
    if layout.n_log_sds:
        parts.append(np.log(trace.draws["ability_person_sd"]).reshape(n_draws, -1))
        checked = np.concatenate([checked, parts[-1].argmin(axis=0), parts[-1].argmax(axis=0)])
    grid = adequate_grid(tuning.likelihood, np.hstack([part[checked] for part in parts]))
    return None if grid == tuning.likelihood.grid else tuning.on(grid)


def _escalated(
    design: Design, settings: Settings, request: Request, diagnosis: Diagnosis
) -> tuple[Settings, str] | None:
    """The settings of another run and the reason for it, or None if none is needed or allowed."""
    if request.draws is not None or diagnosis.ok:
        return None
    higher = next((accept for accept in TARGET_ACCEPTS if accept > settings.target_accept), None)
    if diagnosis.divergences and higher and request.target_accept is None:
        tune = request.tune or max(settings.tune, 600)
        reason = f"{diagnosis.divergences} draws diverged, so target_accept was raised to {higher}."
        return replace(settings, target_accept=higher, tune=tune), reason
    r_hat, ess = diagnosis.table["r_hat"].max(), diagnosis.table[["ess_bulk", "ess_tail"]].min(axis=None)
    if not (r_hat > MAX_R_HAT or ess < MIN_ESS) or settings.draws >= MAX_DRAWS:
        return None
    # R-hat's excess over 1 falls in proportion to the draws; aim past the mark, as both are noisy.
    factor = 1.5 * np.nanmax([MIN_ESS / ess, (r_hat - 1) / (MAX_R_HAT - 1)])
    draws = min(settings.draws * math.ceil(min(factor, MAX_DRAWS)), MAX_DRAWS)
    reason = f"R-hat was {r_hat:.3f} and ESS {ess:.0f}, so the chains were extended to {draws:,} draws."
    longer = replace(settings, draws=draws)
    return (longer, reason) if _memory_needed(design, request, longer) < psutil.virtual_memory().total / 2 else None


def _check_memory(design: Design, request: Request, settings: Settings) -> None:
    needed, memory = _memory_needed(design, request, settings), psutil.virtual_memory().total
    if needed > memory:
        raise ModelError(
            f"{settings.chains} chains of {settings.draws:,} draws need about {needed / 1e9:,.0f} GB, and this "
            f"machine has {memory / 1e9:,.0f} GB. Ask for fewer draws or chains, or fit a sample of the persons "
            "and score() the rest."
        )


def versions(sampler: str) -> dict[str, str]:
    """Those of everything that bears on the draws."""
    packages = ("pymc", "pytensor", "nutpie", "arviz", "numba", "numpy", *(("numpyro", "jax") * (sampler == "numpyro")))
    return {"bayesirt": __version__, **{name: version(name) for name in packages}, "Python": platform.python_version()}


def run(design: Design, request: Request) -> Sampled:
    """Fit a design. Once a run has ended, neither Ctrl-C nor a failure in a later one loses its draws."""
    seed = int(np.random.SeedSequence().generate_state(1)[0] if request.seed is None else request.seed)
    seeds = np.random.SeedSequence(seed).generate_state(2 * MAX_RUNS).tolist()
    settings, notes, seconds = request.first_settings(), list[str](), 0.0
    _check_memory(design, request, settings)
    obstacle = obstacle_to_integration(design)
    path, why = ("explicit", obstacle) if obstacle else ("integrated", "each person is integrated out")
    if not request.integrate:
        path, why = "textbook", "integrate=False"

    def judged(tuning: Tuning | None, trace: Trace, settings: Settings, problems: list[str]) -> Sampled:
        values = _values(design, tuning, trace)
        diagnosis = diagnose(design, values, trace.statistics)
        how = settings.sampler, settings.tune, settings.target_accept
        made = tuple(notes), request.options, versions(settings.sampler)
        record = Record(path, why, seed, *how, seconds, trace.finished, *made)
        problems = problems + [_UNFINISHED] * (not trace.finished) + diagnosis.problems
        return Sampled(
            values, trace.statistics, record, replace(diagnosis, problems=problems, notes=notes + diagnosis.notes)
        )

    earlier: Trace | None = None  # draws that the next run adds to
    last: tuple[Tuning | None, Trace, Settings] | None = None
    # The chains have a core each, and the small matrices here gain nothing from more threads.
    with threadpool_limits(1, "blas"):
        tuning = Tuning.of(design) if request.integrate else None
        tuning = tuning.in_jax() if tuning and request.sampler == "numpyro" else tuning
        try:
            while True:
                wanted = settings.draws - (earlier.statistics.sizes["draw"] if earlier else 0)
                trace = sample(_target(design, tuning), replace(settings, draws=wanted), seeds[len(notes)])
                seconds += trace.seconds
                trace, earlier = earlier.followed_by(trace) if earlier else trace, None
                if last is not None and not trace.finished:
                    raise KeyboardInterrupt  # the whole run before is worth more than a part of this one
                last = tuning, trace, settings
                if trace.finished and len(notes) + 1 < len(seeds) and (better := _regridded(tuning, trace)):
                    tuning = better
                    reason = "The quadrature grid fell short, so the model was refitted on a better one."
                else:
                    sampled = judged(*last, [])
                    again = _escalated(design, settings, request, sampled.diagnosis)
                    # More draws cannot fill an empty class.
                    is_last = not trace.finished or len(notes) + 1 >= MAX_RUNS or class_problems(design, sampled.values)
                    if again is None or is_last:
                        return sampled
                    earlier = trace if again[0].target_accept == settings.target_accept else None
                    settings, reason = again
                notes.append(reason)
                if request.progressbar:
                    logger.warning(reason)
        except (KeyboardInterrupt, Exception) as error:
            if last is None:
                raise
            if isinstance(error, KeyboardInterrupt):
                return judged(last[0], replace(last[1], finished=False), last[2], [])
            return judged(*last, [f"The fit holds an earlier run, since the next step failed with {error!r}."])
