"""Simulation-based calibration (Talts et al., 2018): python -m benchmarks.calibration [CASE ...]

Parameters and responses are drawn from the textbook graph and fitted on the default path. If both are
right, each true value's rank among its posterior draws is uniform. The last case drops the schools' mean on
purpose, and must be caught.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import xarray as xr
from scipy import special, stats

import bayesirt as irt
from bayesirt.families.arrays import NUMPY
from bayesirt.model import naming
from bayesirt.model.predictors import Rows, log_class_priors
from bayesirt.model.values import flattened
from benchmarks.common import Checks

SETTINGS = {"chains": 2, "draws": 400, "cores": 1}
THINNED = 100
# For all of a case's quantities together.
LEVEL = 0.01


@cache
def model(case: str) -> irt.Model:
    n = 640 if case == "large_2pl" else 48  # 640 give enough responses for the steps along orbits
    persons = pd.DataFrame({"school": np.arange(n) % 4, "age": np.linspace(25, 55, n), "z": np.arange(n) % 2})
    items = pd.DataFrame({"target": np.arange(8) // 2}, [f"i{n}" for n in range(1, 9)])
    layout = irt.Responses.design(persons, items, categories=4 if case == "graded" else 2)
    if case == "large_2pl":
        return irt.two_pl(layout)
    if case == "2pl":
        return irt.two_pl(layout, "age + (1|school/person)")
    if case == "mixture":
        return irt.mixture(irt.rasch(layout), membership="z")
    if case in (plain := {"3pl": irt.three_pl, "4pl": irt.four_pl, "graded": irt.graded}):
        return plain[case](layout)
    return irt.rasch(layout, "(1|school/person)", "1 + (1|target/item)")


@cache
def prior_sampler(case: str):
    graph = model(case).to_pymc(integrate=False)
    names = [*naming.variable_dims(model(case).design), "response"]
    with pytensor.config.change_flags(cxx=""):
        return names, pm.compile([], [graph[name] for name in names], mode="FAST_COMPILE")


def from_textbook_graph(case: str, seed: int) -> tuple[irt.Responses, xr.Dataset]:
    design, (names, draw) = model(case).design, prior_sampler(case)
    pm.pytensorf.reseed_rngs(
        [own for own in draw.get_shared() if isinstance(own.get_value(True), np.random.Generator)], seed
    )
    found = dict(zip(names, draw(), strict=True))
    truth = xr.Dataset(naming.named(design, naming.unnamed(design, found, ()), ()))
    return replace(design.data, score=found["response"].astype(np.int8)), truth


def quantities(design, values: dict, lead: tuple) -> dict[str, np.ndarray]:
    """What is ranked. In a mixture none of it depends on the classes' labels."""
    found, data = (
        {name: it.value for name, it in naming.named(design, values, lead, with_ability=True).items()},
        design.data,
    )
    sds = [effects.sd_name for effects in design.effects if effects.sd_name in found]
    if design.classes == 1:
        log_p = Rows.of_responses(design).log_probabilities(values)[..., 0, np.arange(len(data)), data.score]
        coefficients = [name for name in found if name.endswith("_coef")]
        chosen = {name: found[name] for name in sds} | {name: found[name][..., 0] for name in coefficients}
        chosen |= {name: found[name].mean(axis=-1) for name in found if name == "ability_school_effect"}
        chosen |= {f"ability[{person}]": found["ability"][..., person] for person in (0, 1, 47)}
        return chosen | {
            "easiness[i1]": found["easiness"].reshape(*lead, -1)[..., 0],
            "log_likelihood": log_p.sum(axis=-1),
        }

    z, weights = special.roots_hermitenorm(41)
    own = z.reshape(-1, *[1] * (len(lead) + 2)) * values["ability_person_sd"] * np.ones(len(data.persons))
    log_p = Rows.of_responses(design).log_probabilities(values | {"ability_person_effect": own})[
        ..., np.arange(len(data)), data.score
    ]
    joint = log_p.reshape(*own.shape, -1).sum(axis=-1) + log_class_priors(design, values, NUMPY, data.table("person"))
    shares, intercepts = found["class_share"], found["easiness_coef"][..., 0]
    return {
        "easiness_item_sd": found["easiness_item_sd"],
        "smaller person SD": found["ability_person_sd"].min(axis=-1),
        "larger person SD": found["ability_person_sd"].max(axis=-1),
        "larger share": shares.max(axis=-1),
        "size of the collateral effect": np.abs(found["membership_coef"][..., 0, 1]),
        "intercept, by share": (shares * intercepts).sum(axis=-1),
        "easiness[i1], by share": (shares * found["easiness"][..., 0]).sum(axis=-1),
        "log_likelihood": special.logsumexp(np.moveaxis(joint, 0, -1), (-3, -1), weights).sum(axis=-1),
    }


def ranks(fit: irt.Fit, truth: xr.Dataset, drop_school_mean: bool = False) -> pd.DataFrame:
    design, values = fit.draws.design, flattened(fit.draws.complete, THINNED)
    if drop_school_mean:
        mean = values["ability_school_effect"].mean(axis=-1, keepdims=True)
        values |= {
            "ability_school_effect": values["ability_school_effect"] - mean,
            "easiness_coef": values["easiness_coef"] + mean,
        }
    drawn, true = quantities(design, values, (THINNED,)), quantities(design, naming.unnamed(design, truth, ()), ())
    return pd.DataFrame({"quantity": list(true), "rank": [int((drawn[name] < true[name]).sum()) for name in true]})


def study(case: str) -> irt.Study:
    source = "rasch" if case in BROKEN else case
    measure = partial(ranks, drop_school_mean=case == "dropped_mean")
    return irt.Study(model(source), fit=SETTINGS, simulate=partial(from_textbook_graph, source), measure=measure)


def p_values(results) -> pd.Series:
    """For each quantity, the smaller of two tests of uniform ranks, for a shift and for a wrong width, doubled."""

    def test(own: pd.Series) -> float:
        u = (own + np.random.default_rng(0).random(len(own))) / (THINNED + 1)
        width = stats.chi2(len(u)).cdf(np.sum(stats.norm.ppf(u) ** 2))
        return min(2 * min(stats.kstest(u, "uniform").pvalue, 2 * width, 2 * (1 - width)), 1)

    return results.estimates.groupby("quantity", sort=False)["rank"].agg(test)


SOUND, BROKEN = ("rasch", "2pl", "large_2pl", "3pl", "4pl", "graded", "mixture"), ("dropped_mean",)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help=", ".join(SOUND + BROKEN))
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--output", default="results/calibration", help="a rerun resumes from this folder")
    arguments, check = parser.parse_args(), Checks()
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for case in arguments.cases or SOUND + BROKEN:
            results = study(case).run(
                arguments.replications, f"{arguments.output}/{case}", executor=pool, progressbar=False
            )
            p, fitted = p_values(results), (results.runs["status"] != "failed").sum()
            check(
                (p.min() < LEVEL / len(p)) == (case in BROKEN) and fitted == arguments.replications,
                f"{case}: {fitted} data sets, {len(p)} quantities, smallest p {p.min():.2g} ({p.idxmin()}) against "
                f"{LEVEL / len(p):.2g}, failing {p.index[p < LEVEL / len(p)].tolist()}; "
                f"{results.runs['seconds'].sum():.0f} CPU seconds",
            )
    raise SystemExit(check.failed)


if __name__ == "__main__":
    main()
