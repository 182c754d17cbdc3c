"""One run of NUTS on a PyMC model."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor
import xarray as xr

SAMPLERS = ("nutpie", "pymc")
_MAX_COMPILED = 32
_compiled: dict[Hashable, Any] = {}
# nutpie's names for the statistics that ArviZ reads under other names.
_ARVIZ_NAMES = {"maxdepth_reached": "reached_max_treedepth", "depth": "tree_depth", "logp": "lp"}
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


@dataclass(frozen=True)
class Target:
    """A model to sample, and the variables to keep.

    Models with the same `key` differ only in their data. Chains start at random about the values in
    `starts`, which are of positive variables, and about 0 for the others.
    """

    model: pm.Model
    keep: list[str]
    key: Hashable | None = None
    starts: dict[str, np.ndarray] | None = None


def compile_target(target: Target) -> Any:
    """The model compiled for nutpie, from this process's earlier work where that fits."""
    compiled = _compiled.get(target.key)
    if compiled is None:
        # The density is always compiled by Numba. This flag spares the helper functions, which run once.
        with pytensor.config.change_flags(mode="FAST_COMPILE"):
            compiled = nutpie.compile_pymc_model(target.model, var_names=target.keep)
        if target.key is not None:
            _compiled[target.key] = compiled
            if len(_compiled) > _MAX_COMPILED:
                del _compiled[next(iter(_compiled))]
    if target.starts is None:
        return compiled

    centres, widths = np.zeros(compiled.n_dim), np.full(compiled.n_dim, 0.5)
    for variable, place in zip(target.model.free_RVs, compiled.shape_info[1], strict=False):
        if variable.name in target.starts:
            centres[place] = np.log(target.starts[variable.name])
        elif variable.name == "whitened":
            widths[place] = 2.0
    used = {variable.name for variable in compiled.shared_var_keys}
    data = {variable.name: variable.get_value() for variable in target.model.data_vars if variable.name in used}
    return replace(
        compiled.with_data(**data),
        initial_point_func=lambda seed: centres + np.random.default_rng(seed).uniform(-widths, widths),
    )


def sample(target: Target, settings: Settings, seed: int) -> Trace:
    """Run the chains. After Ctrl-C, return the draws so far if there are any."""
    if settings.sampler == "nutpie":
        tree, seconds = _nutpie(target, settings, seed)
    else:
        tree, seconds = _pymc(target, settings, seed)
    if "posterior" not in tree or not tree["posterior"].data_vars:
        raise KeyboardInterrupt
    statistics = tree["sample_stats"].to_dataset()
    statistics = statistics.rename({old: new for old, new in _ARVIZ_NAMES.items() if old in statistics})
    statistics = statistics[[name for name in _STATISTICS if name in statistics]].drop_attrs()

    # Interrupted chains differ in length. Keep the block of chains and draws that is largest.
    lengths = np.isfinite(statistics["energy"]).sum("draw").to_numpy()
    length = max(lengths, key=lambda n: n * (lengths >= n).sum())
    if length < min(4, settings.draws):
        raise KeyboardInterrupt
    kept = {"chain": np.flatnonzero(lengths >= length), "draw": slice(length)}
    draws = {name: tree["posterior"][name].isel(kept).to_numpy() for name in target.keep}
    statistics = statistics.isel(kept).assign_coords(chain=np.arange(len(kept["chain"])))  # type: ignore[arg-type]
    return Trace(draws, statistics, seconds, finished=bool(length * statistics.sizes["chain"] == settings.draws * settings.chains))


def _nutpie(target: Target, settings: Settings, seed: int) -> tuple[xr.DataTree, float]:
    compiled = compile_target(target)
    start = time.perf_counter()
    tree = nutpie.sample(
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
    return tree, time.perf_counter() - start


def _pymc(target: Target, settings: Settings, seed: int) -> tuple[xr.DataTree, float]:
    start = time.perf_counter()
    tree = pm.sample(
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
    return tree, time.perf_counter() - start
