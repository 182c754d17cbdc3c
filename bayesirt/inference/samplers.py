"""One run of NUTS on a PyMC model."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor
import xarray as xr

from bayesirt.inference.compiled import POINT, compile_graph, compiler_lock

SAMPLERS = ("nutpie", "pymc", "numpyro")
# nutpie's names for the statistics that ArviZ reads under other names.
_ARVIZ_NAMES = {"maxdepth_reached": "reached_max_treedepth", "depth": "tree_depth", "logp": "lp"}
_NUMPYRO_MAX_DEPTH = 10
_STATISTICS = ("diverging", "energy", "lp", "n_steps", "step_size", "tree_depth", "reached_max_treedepth")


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

    def followed_by(self, other: "Trace") -> "Trace":
        """Each chain with more draws from a later run. If that one was cut short, only these."""
        if not other.finished:
            return replace(self, finished=False)
        draws = {name: np.concatenate([own, other.draws[name]], axis=1) for name, own in self.draws.items()}
        statistics = xr.concat([self.statistics, other.statistics], "draw")
        return Trace(
            draws,
            statistics.assign_coords(draw=np.arange(statistics.sizes["draw"])),
            self.seconds + other.seconds,
            True,
        )


@dataclass(frozen=True)
class Target:
    """A model to sample, and the variables to keep.

    A tuned graph has a `key`, shared by those that differ only in their data, and its `Tuning`'s starts.
    """

    model: pm.Model
    keep: list[str]
    key: Hashable | None = None
    starts: dict[str, np.ndarray] = field(default_factory=dict)
    rivals: list[np.ndarray] = field(default_factory=list)


def sample(target: Target, settings: Settings, seed: int) -> Trace:
    """Run the chains. After Ctrl-C, return the draws so far if there are any."""
    tuned = None
    if settings.sampler != "nutpie":
        runner = partial(_with_pymc, target)
    elif target.key is None:
        # The density is always compiled by Numba. These flags spare the helper functions, which run once.
        with compiler_lock, pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
            runner = partial(_with_nutpie, nutpie.compile_pymc_model(target.model, var_names=target.keep))
    else:
        tuned = compile_graph(target.model, target.keep, target.key)
        runner = partial(_with_nutpie, tuned.for_nutpie(target.model, target.starts, target.rivals))
    start = time.perf_counter()
    tree = runner(settings, seed)
    seconds = time.perf_counter() - start

    if "posterior" not in tree or not tree["posterior"].data_vars:
        raise KeyboardInterrupt
    statistics = tree["sample_stats"].to_dataset()
    statistics = statistics.rename({old: new for old, new in _ARVIZ_NAMES.items() if old in statistics})
    if "reached_max_treedepth" not in statistics:
        statistics["reached_max_treedepth"] = statistics["tree_depth"] >= _NUMPYRO_MAX_DEPTH
    statistics = statistics[[name for name in _STATISTICS if name in statistics]].drop_attrs()

    # Interrupted chains differ in length. Keep the block of chains and draws that is largest.
    lengths = np.isfinite(statistics["energy"].to_numpy()).sum(axis=1)
    length = max(lengths, key=lambda n: n * (lengths >= n).sum())
    if length < min(4, settings.draws):
        raise KeyboardInterrupt
    chains = np.flatnonzero(lengths >= length)
    kept = {"chain": chains if len(chains) < len(lengths) else slice(None), "draw": slice(length)}  # a slice is no copy
    arrays = [tree["posterior"][name].isel(kept).to_numpy() for name in ([POINT] if tuned else target.keep)]
    del tree  # with many parameters it is as large as all that follows
    draws = dict(zip(target.keep, tuned.expand(target.model, *arrays) if tuned else arrays, strict=True))
    statistics = statistics.isel(kept).assign_coords(chain=np.arange(len(chains)))
    return Trace(
        draws,
        statistics,
        seconds,
        finished=bool(length * statistics.sizes["chain"] == settings.draws * settings.chains),
    )


def _with_nutpie(compiled: Any, settings: Settings, seed: int) -> xr.DataTree:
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
    )


def _with_pymc(target: Target, settings: Settings, seed: int) -> xr.DataTree:
    return pm.sample(
        model=target.model,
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
