"""Several traits against mirt, and integrated persons against sampled ones.

python -m benchmarks.validate_traits [references | sampled]
"""

import time

import arviz_stats as azs
import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

import bayesirt as irt
from bayesirt.sampling.diagnostics import parameter_draws
from benchmarks import trait_references
from benchmarks.common import Checks
from benchmarks.truth.simulated import answered, crossed, items, persons

check = Checks()
# In mirt's standard errors. mirt pools nothing, so only a fit that pools nothing either can come close.
MAX_APART = {"by default": 2.0, "unpooled": 0.5}
UNPOOLED = {
    "discrimination_item_sd": irt.Prior("Constant", value=2),
    "direction_item_sd": irt.Prior("Constant", value=2),
    "easiness_item_sd": irt.Prior("Constant", value=10),
}


def references() -> None:
    for name in trait_references.MODELS:
        start = time.perf_counter()
        fit = trait_references.model(name).fit(seed=1, progressbar=False)
        said = f"{name}: {time.perf_counter() - start:.0f} s; {fit.diagnose().verdict}; {fit.draws.record.reason}"
        check(fit.diagnose().ok and fit.path == "integrated", "; ".join([said, *fit.diagnose().notes]))
        if name in ("verbagg_two_traits", "simulated_bifactor"):
            estimates(name, "by default", fit)
            estimates(name, "unpooled", fit.model.update(priors=UNPOOLED).fit(seed=1, progressbar=False))


def estimates(name: str, how: str, fit: irt.Fit) -> None:
    estimate, error = (
        pd.concat([trait_references.slopes(name, part).stack().dropna(), trait_references.item_table(name, part)["d"]])
        for part in ("estimate", "se")
    )
    apart = (pd.concat([fit.loadings()["discrimination"], fit.items()["easiness"]]) - estimate) / error
    check(
        apart.notna().all() and apart.abs().max() < MAX_APART[how],
        f"{name}, {how}: {len(apart)} estimates are within {apart.abs().max():.2f} of mirt's SEs, "
        f"RMS {np.sqrt(np.mean(apart**2)):.2f}",
    )


def on_traits(n_persons: int, n_traits: int, per_trait: int, correlation: float) -> irt.Responses:
    rng, trait = np.random.default_rng(n_persons + n_traits), np.arange(n_traits).repeat(per_trait)
    theta = rng.multivariate_normal(np.zeros(n_traits), np.where(np.eye(n_traits), 1, correlation), n_persons)
    rows = crossed(persons(rng, n_persons), items(rng, len(trait), has_slopes=True, part=[f"t{k}" for k in trait]))
    steps = (1.0, -1.0) if per_trait < 4 else (0.0,)
    return irt.Responses.from_long(answered(rng, rows.assign(theta=1.3 * theta[:, trait].ravel()), steps))


CASES = {
    "correlations of 0.95": lambda: irt.two_pl(on_traits(300, 3, 8, 0.95), traits="part"),
    "a testlet SD of 0": lambda: irt.two_pl(on_traits(300, 4, 4, 1.0), "(1|person) + (1|person:part)"),
    "two items a trait": lambda: irt.graded(on_traits(300, 3, 2, 0.5), traits="part"),
    "eight traits": lambda: irt.graded(on_traits(200, 8, 3, 0.4), traits="part"),
    "40 persons": lambda: irt.two_pl(on_traits(40, 3, 6, 0.5), traits="part"),
}


def moments(fit: irt.Fit) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of every parameter and ability, and the Monte Carlo error of each."""
    design, shape = fit.draws.design, fit.draws.shape
    parts = [draws for _, draws in parameter_draws(design, fit.draws.values, shape)]
    draws = np.concatenate([*parts, fit.idata.posterior["ability"].to_numpy().reshape(*shape, -1)], axis=-1)
    both = xr.DataArray(
        np.concatenate([draws, (draws - draws.mean(axis=(0, 1))) ** 2], axis=-1), dims=("chain", "draw", "at")
    )
    return both.mean(["chain", "draw"]).to_numpy(), azs.mcse(both, method="mean").to_numpy()


def sampled() -> None:
    for name, make in CASES.items():
        model = make()
        integrated = model.fit(seed=1, progressbar=False)
        explicit = model.fit(path="explicit", seed=2, draws=5000, target_accept=0.95, progressbar=False)
        (ours, error), (theirs, other_error) = moments(integrated), moments(explicit)
        apart = (ours - theirs) / np.hypot(error, other_error)
        limit = stats.norm.isf(0.005 / len(apart))  # which the largest passes by chance one time in a hundred
        check(
            (integrated.path, explicit.path) == ("integrated", "explicit")
            and integrated.diagnose().ok
            and np.abs(apart).max() < limit,
            f"{name}: {len(apart):,} differences, the largest {np.abs(apart).max():.1f} Monte Carlo errors "
            f"(limit {limit:.1f}), "
            f"RMS {np.sqrt(np.mean(apart**2)):.2f}; {integrated.draws.record.reason}; "
            f"sampled persons {explicit.diagnose().verdict}",
        )


if __name__ == "__main__":
    check.run({"references": references, "sampled": sampled})
