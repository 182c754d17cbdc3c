"""Each way of fitting a workload. The peers run one chain on each of two cores."""

import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import bayesirt as irt
from bayesirt.sampling.convergence import convergence

CHAINS, TUNE, DRAWS = 2, 400, 1000


@dataclass(frozen=True)
class Run:
    """The worst bulk ESS over all parameters but the persons', and the seconds of warm-up and sampling."""

    ess: float
    seconds: float
    converged: bool

    @classmethod
    def of(cls, draws: dict[str, np.ndarray], divergences: int, seconds: float) -> "Run":
        table = convergence(np.concatenate([value.reshape(*value.shape[:2], -1) for value in draws.values()], axis=2))
        passes = table["r_hat"].max() <= 1.01 and table[["ess_bulk", "ess_tail"]].min(axis=None) >= 400
        return cls(table["ess_bulk"].min(), seconds, bool(passes and not divergences))

    @classmethod
    def of_fit(cls, fit: irt.Fit) -> "Run":
        return cls(fit.diagnose().table["ess_bulk"].min(), fit.draws.record.seconds, fit.diagnose().ok)


def codes(column: pd.Series) -> np.ndarray:
    return pd.factorize(column, sort=True)[0]


def centred_covariates(model: irt.Model, parameter: str) -> tuple[np.ndarray, np.ndarray]:
    """A formula's centred columns for each person or item, and the SDs of our priors on them."""
    variable = model.design.variables.get(f"{parameter}_coef")
    if variable is None:
        return np.zeros((0, 0)), np.zeros(0)
    term = next(term for term in model.design.predictors[parameter] if term.grouping is None)
    matrix = term.slopes(model.data.table("item" if parameter == "easiness" else "person")).toarray()
    return matrix - matrix.mean(axis=0) * ~variable.constant, np.array([p.parameters["sigma"] for p in variable.priors])


def bayesirt(model: irt.Model, seed: int) -> Run:
    return Run.of_fit(model.fit(seed=seed, cores=CHAINS, progressbar=False))


def textbook(model: irt.Model, seed: int) -> Run:
    return Run.of_fit(model.fit(seed=seed, integrate=False, chains=CHAINS, tune=TUNE, draws=DRAWS, progressbar=False))


def numpyro(model: irt.Model, seed: int) -> Run:
    from benchmarks import peer_numpyro

    return peer_numpyro.fit(model, seed)


def bambi(model: irt.Model, seed: int) -> Run:
    import bambi as bmb
    import nutpie

    groups = [f"1|{name}" for name in ("person", "school", "item", "target")]
    priors = {name: bmb.Prior("Normal", mu=0, sigma=3) for name in ("Intercept", "level")}
    scales = centred_covariates(model, "ability")[1]
    priors |= {
        name: bmb.Prior("Normal", mu=0, sigma=sd) for name, sd in zip(("sex", "stayed_down"), scales, strict=True)
    }
    priors |= {name: bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=1.5)) for name in groups}
    formula = "response ~ sex + stayed_down + level + " + " + ".join(f"({name})" for name in groups)
    peer = bmb.Model(formula, model.data.to_frame(), family="bernoulli", priors=priors)
    peer.build()
    names = [*(name for name in priors if name != "1|person"), *(f"{name}_sigma" for name in groups)]
    compiled = nutpie.compile_pymc_model(peer.backend.model, var_names=names)
    start = time.perf_counter()
    tree = nutpie.sample(compiled, chains=CHAINS, tune=TUNE, draws=DRAWS, seed=seed, progress_bar=False)
    seconds = time.perf_counter() - start
    return Run.of(
        {name: tree["posterior"][name].to_numpy() for name in names},
        int(tree["sample_stats"]["diverging"].sum()),
        seconds,
    )


def stan(model: irt.Model, seed: int) -> Run:
    import cmdstanpy

    try:
        cmdstanpy.cmdstan_path()
    except ValueError as error:
        raise ImportError("CmdStan") from error
    data = model.data
    given = {"P": len(data.persons), "I": len(data.items), "y": data.score.reshape(len(data.persons), -1).T.astype(int)}
    given |= {"school": codes(data.person_table["school"]) + 1, "item_target": codes(data.item_table["target"]) + 1}
    for name, parameter in (("pupil", "ability"), ("item", "easiness")):
        given[f"{name}_x"], given[f"{name}_scale"] = centred_covariates(model, parameter)
    with tempfile.TemporaryDirectory() as folder:
        peer = cmdstanpy.CmdStanModel(stan_file=shutil.copy(Path(__file__).with_name("model_4.stan"), folder))
        start = time.perf_counter()
        found = peer.sample(given, chains=CHAINS, seed=seed, iter_warmup=TUNE, iter_sampling=DRAWS, show_progress=False)
        seconds = time.perf_counter() - start
    draws = {
        name: value.reshape(CHAINS, DRAWS, -1) for name, value in found.stan_variables().items() if "_z" not in name
    }
    return Run.of(draws, int(found.divergences.sum()), seconds)
