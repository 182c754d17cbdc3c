"""The tuned and textbook graphs give one posterior, on the cases most likely to break that."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

import bayesirt as irt
from benchmarks.common import Checks

check = Checks()


def schools(builder, person_sd: float | None, n_schools: int = 4) -> irt.Model:
    """Schools with SD 1, and a covariate far from 0."""
    age = np.random.default_rng(0).normal(40, 8, 160)
    layout = irt.Responses.design(pd.DataFrame({"school": np.arange(160) % n_schools, "age": age}), 12)
    truth = {"ability_school_sd": 1, "ability_coef": 0.05, "easiness": np.linspace(-1.5, 1.5, 12)}
    truth |= {"discrimination": np.tile([0.6, 1, 1.8], 4)} if person_sd is None else {"ability_person_sd": person_sd}
    data, _ = builder(layout, ability="age + (1|school/person)").simulate(1, truth)
    return builder(data, ability="age + (1|school/person)")


def long_test(n_items: int) -> irt.Model:
    truth = {"easiness_coef": 0.3, "easiness_item_sd": 1, "ability_person_sd": 1}
    return irt.rasch(irt.rasch(irt.Responses.design(20, n_items)).simulate(1, truth).data)


CASES = {
    "rasch_4_schools": partial(schools, irt.rasch, 1.0),
    "2pl_4_schools": partial(schools, irt.two_pl, None),
    "no_person_variance": partial(schools, irt.rasch, 0.0, 8),
    "20_by_1500": partial(long_test, 1500),
    "20_by_300": partial(long_test, 300),
}


def discrepancies(first: xr.Dataset, second: xr.Dataset) -> pd.Series:
    """Every difference of posterior means and of variances, in Monte Carlo standard errors.

    The errors come from batch means, since an estimate from autocorrelations misses a slow, small drift.
    """
    found = {}
    for name in first.data_vars:
        centre = first[name].mean(("chain", "draw"))
        for statistic, power in (("mean", 1), ("variance", 2)):
            a, b = (
                ((own[name] - centre) ** power).coarsen(draw=200).mean().stack(batch=("chain", "draw"))
                for own in (first, second)
            )
            error = np.sqrt((a.var("batch", ddof=1) + b.var("batch", ddof=1)) / a.sizes["batch"])
            found[name, statistic] = pd.Series(np.ravel((a.mean("batch") - b.mean("batch")) / error))
    return pd.concat(found)


def compare(name: str) -> None:
    model = CASES[name]()
    tuned = model.fit(seed=1, draws=2000, target_accept=0.95, progressbar=False)
    textbook = model.fit(seed=2, draws=2000, target_accept=0.95, integrate=False, progressbar=False)
    z = discrepancies(tuned.idata.posterior.dataset, textbook.idata.posterior.dataset)
    limit = stats.t(39).isf(0.005 / len(z))  # which the largest passes by chance one time in a hundred
    intercepts = (
        fit.coefficients().set_index(["parameter", "term"]).loc["easiness", "Intercept"]["sd"]
        for fit in (tuned, textbook)
    )
    check(
        z.abs().max() < limit,
        f"{name} ({tuned.path}): {len(z)} differences, RMS {np.sqrt((z**2).mean()):.2f} and at most "
        f"{z.abs().max():.1f} Monte Carlo errors {z.abs().idxmax()[:2]}; "
        f"the intercept's SD {' against '.join(f'{sd:.3f}' for sd in intercepts)}",
    )


if __name__ == "__main__":
    check.run({name: partial(compare, name) for name in CASES})
