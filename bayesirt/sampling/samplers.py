"""One run of NUTS on a PyMC model."""

import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor
import xarray as xr

from bayesirt.errors import ignoring
from bayesirt.marginal.ops import register_in_jax
from bayesirt.sampling.bridge import POINT, UNFUSED, compile_graph, compiler_lock
from bayesirt.sampling.guards import WHITENED_VALUE
from bayesirt.sampling.tuned import Tuning

SAMPLERS = ("nutpie", "pymc", "numpyro")
# nutpie's names for the statistics that ArviZ reads under other names.
_ARVIZ_NAMES = {"maxdepth_reached": "reached_max_treedepth", "depth": "tree_depth", "logp": "lp"}
_NUMPYRO_MAX_DEPTH = 10
_STATISTICS = ("diverging", "energy", "lp", "n_steps", "step_size", "tree_depth", "reached_max_treedepth")
# How far from the mode a chain may start, in whitened coordinates and in the others.
_WHITENED_JITTER, _JITTER = 2.0, 0.5
# From so many responses on, a whitened posterior is nearly normal. With fewer, long steps diverge more than they save.
_NEARLY_NORMAL_FROM = 5000
# Steps that are exact for a normal posterior, and so can be twice as long. Three of them make about half an orbit.
# Longer ones would only mirror the point, and leave its distance from the mean as it was.
_ALONG_ORBITS: dict[str, Any] = {"exact_normal_trajectory": True, "max_step_size": 1.2}


@dataclass(frozen=True)
class Settings:
    """What one run is asked to do."""

    draws: int
    tune: int
    chains: int
    cores: int
    target_accept: float
    sampler: str
    progressbar: bool


@dataclass(frozen=True)
class Trace:
    """The draws of one run, ``[chain, draw, ...]``."""

    draws: dict[str, np.ndarray]
    statistics: xr.Dataset
    seconds: float  # of warm-up and sampling
    finished: bool


@dataclass(frozen=True)
class Target:
    """A graph to sample, the variables to keep, and its tuning if it is a tuned one."""

    graph: pm.Model
    keep: list[str]
    tuning: Tuning | None = None
    is_extended: bool = False


def _centres(target: Target, tuning: Tuning) -> dict[str, np.ndarray]:
    """The middle of where chains start, for each value variable."""
    graph, centres = target.graph, {}
    with compiler_lock, pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        # Only the shapes of a user's variables are not known, and finding them compiles a function.
        initial = graph.initial_point(random_seed=0) if target.is_extended else {}
    for variable in graph.free_RVs:
        name = graph.rvs_to_values[variable].name
        shape = (
            [len(graph.coords[dim]) for dim in graph.named_vars_to_dims.get(variable.name, ())] if not initial else ()
        )
        centres[name] = np.array(initial.get(name, np.zeros(shape)), dtype=float)
        if variable.name in tuning.centres:
            centres[name][...] = tuning.centres[variable.name].reshape(centres[name].shape)
    return centres


def _start(centres: dict[str, np.ndarray], rivals: list[np.ndarray], seed: int) -> np.ndarray:
    """A point at random about the mode, or about one of its rivals."""
    rng = np.random.default_rng(seed)
    is_whitened = np.concatenate([np.full(centre.size, name == WHITENED_VALUE) for name, centre in centres.items()])
    jitter = np.where(is_whitened, _WHITENED_JITTER, _JITTER)
    point = np.concatenate([centre.ravel() for centre in centres.values()]) + rng.uniform(-jitter, jitter)
    point[is_whitened] += [0.0, *rivals][rng.integers(len(rivals) + 1)]
    return point


def statistics_of(tree: xr.DataTree) -> xr.Dataset:
    """The statistics that diagnostics read, under ArviZ's names, whichever sampler made them."""
    statistics = tree["sample_stats"].to_dataset()
    statistics = statistics.rename({old: new for old, new in _ARVIZ_NAMES.items() if old in statistics})
    if "reached_max_treedepth" not in statistics and "tree_depth" in statistics:
        statistics["reached_max_treedepth"] = statistics["tree_depth"] >= _NUMPYRO_MAX_DEPTH
    if tree["posterior"].attrs.get("inference_library") == "numpyro" and "lp" in statistics:
        statistics["lp"] = -statistics["lp"]  # it reports the potential energy under that name
    return statistics[[name for name in _STATISTICS if name in statistics]].drop_attrs()


def sample(target: Target, settings: Settings, seed: int) -> Trace:
    """Run the chains. After Ctrl-C, return the draws so far if there are any."""
    compiled = None
    if settings.sampler != "nutpie":
        runner = partial(_with_pymc, target)
    elif target.tuning is None:
        # The density is always compiled by Numba. These flags spare the helper functions, which run once.
        with compiler_lock, pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""), ignoring(UNFUSED):
            runner = partial(_with_nutpie, nutpie.compile_pymc_model(target.graph, var_names=target.keep))
    else:
        centres = _centres(target, target.tuning)
        compiled = compile_graph(target.graph, target.keep, {name: centre.shape for name, centre in centres.items()})
        for_nutpie = compiled.for_nutpie(target.graph, partial(_start, centres, target.tuning.rivals))
        is_nearly_normal = len(target.tuning.rule.design.data) >= _NEARLY_NORMAL_FROM
        runner = partial(_with_nutpie, for_nutpie, **(_ALONG_ORBITS if is_nearly_normal else {}))
    start = time.perf_counter()
    tree = runner(settings, seed)
    seconds = time.perf_counter() - start

    if "posterior" not in tree or not tree["posterior"].data_vars:
        raise KeyboardInterrupt
    statistics = statistics_of(tree)
    # Interrupted chains differ in length. Keep the block of chains and draws that is largest.
    lengths = np.isfinite(statistics["energy"].to_numpy()).sum(axis=1)
    length = max(lengths, key=lambda n: n * (lengths >= n).sum())
    if length < min(4, settings.draws):
        raise KeyboardInterrupt
    chains = np.flatnonzero(lengths >= length)
    kept = {"chain": chains if len(chains) < len(lengths) else slice(None), "draw": slice(length)}  # a slice is no copy
    arrays = [tree["posterior"][name].isel(kept).to_numpy() for name in ([POINT] if compiled else target.keep)]
    del tree  # with many parameters it is as large as all that follows
    draws = dict(zip(target.keep, compiled.expand(target.graph, *arrays) if compiled else arrays, strict=True))
    statistics = statistics.isel(kept).assign_coords(chain=np.arange(len(chains)))
    return Trace(draws, statistics, seconds, finished=bool(length * len(chains) == settings.draws * settings.chains))


def _with_nutpie(compiled: Any, settings: Settings, seed: int, **options: Any) -> xr.DataTree:
    return nutpie.sample(
        compiled,
        draws=settings.draws,
        tune=settings.tune,
        chains=settings.chains,
        cores=settings.cores,
        target_accept=settings.target_accept,
        seed=seed,
        save_warmup=False,
        progress_bar=settings.progressbar,
        **options,
    )


def _with_pymc(target: Target, settings: Settings, seed: int) -> xr.DataTree:
    if settings.sampler == "numpyro":
        register_in_jax()
    return pm.sample(
        model=target.graph,
        draws=settings.draws,
        tune=settings.tune,
        chains=settings.chains,
        cores=settings.cores,
        target_accept=settings.target_accept,
        random_seed=seed,
        nuts_sampler=settings.sampler,
        var_names=target.keep,
        progressbar=settings.progressbar,
        compute_convergence_checks=False,
    )
