"""Traits, testlets, anchors and spread recover simulated truth, and the five-trait questionnaire fits."""

import time

import numpy as np
import pandas as pd

import bayesirt as irt
from bayesirt import datasets
from benchmarks.common import Checks

check = Checks()


def recovered(name: str, fit: irt.Fit, truth: dict) -> None:
    check(fit.diagnose().ok, f"{name}: {fit.diagnose().verdict}; {fit.draws.record.seconds:.0f} s")
    for variable, value in truth.items():
        draws = fit.idata.posterior[variable]
        mean, sd = draws.mean(("chain", "draw")).to_numpy(), draws.std(("chain", "draw")).to_numpy()
        check(
            (np.abs(mean - value) < 3 * sd).all(),
            f"  {variable} {mean.round(2)} (SD {sd.round(2)}), truth {np.round(value, 2)}",
        )


def traits() -> None:
    layout = irt.Responses.design(1000, pd.DataFrame({"subscale": np.repeat(list("abc"), 6)}), categories=4)
    truth = {"ability_person_cor": [0.6, -0.3, 0.1]}
    items = {
        "easiness": np.linspace(-1, 1, 18)[:, None] + [1.5, 0, -1.5],
        "discrimination": np.tile([1, 1.4, 2], 6),
    }
    data, _ = irt.graded(layout, "(0 + subscale|person)").simulate(1, truth | items)
    recovered("three graded traits", irt.graded(data, "(0 + subscale|person)").fit(seed=1, progressbar=False), truth)


def testlets() -> None:
    layout = irt.Responses.design(800, pd.DataFrame({"testlet": np.arange(30) // 6}))
    truth, formula = (
        {"ability_person_sd": 1.2, "ability_person_testlet_sd": 0.7},
        "(1|person) + (1|person:testlet)",
    )
    data, _ = irt.rasch(layout, formula).simulate(1, truth | {"easiness": np.tile(np.linspace(-1.5, 1.5, 6), 5)})
    recovered("Rasch testlets", irt.rasch(data, formula).fit(seed=1, progressbar=False), truth)


def cohorts() -> None:
    rng = np.random.default_rng(0)
    bank = pd.DataFrame(
        {"easiness": rng.normal(size=50), "discrimination": rng.lognormal(0.1, 0.3, 50)},
        [f"i{n}" for n in range(50)],
    )

    def cohort(items: pd.DataFrame, mean: float, sd: float, seed: int) -> irt.Responses:
        ability = rng.normal(size=3000)
        ability = mean + sd * (ability - ability.mean()) / ability.std()
        return irt.two_pl(irt.Responses.design(3000, items.index)).simulate(seed, {**items, "ability": ability}).data

    first = irt.two_pl(cohort(bank[:30], 0, 1, 1)).fit(seed=1, progressbar=False)
    second = irt.two_pl(cohort(bank[20:], 0.5, 1.2, 2), anchors=first.items()).fit(seed=1, progressbar=False)
    recovered(
        "a second cohort with 10 of 30 items anchored",
        second,
        {"ability_coef": 0.5, "ability_person_sd": 1.2},
    )
    error = (second.items()[bank.columns] - bank)[30:].dropna()
    check(error.mean().abs().max() < 0.06, f"  new items' mean error {error.mean().round(3).to_dict()}")


def spread() -> None:
    layout = irt.Responses.design(pd.DataFrame({"group": np.arange(1500) % 2}).astype("category"), 20)
    truth, formulas = (
        {"ability_coef": 0.4, "spread_coef": np.log(1.5)},
        {"ability": "group + (1|person)", "spread": "group"},
    )
    data, _ = irt.two_pl(layout, **formulas).simulate(
        1, truth | {"easiness": np.linspace(-2, 2, 20), "discrimination": 1.1}
    )
    recovered("two groups' spread", irt.two_pl(data, **formulas).fit(seed=1, progressbar=False), truth)


def bfi() -> None:
    start = time.perf_counter()
    data = irt.Responses.from_long(datasets.bfi(), reverse=datasets.BFI_REVERSED)
    fit = irt.graded(data, "(0 + subscale|person)").fit(seed=1, progressbar=False)
    check(
        fit.diagnose().ok,
        f"bfi: {fit.diagnose().verdict}; {time.perf_counter() - start:.0f} s in all {fit.diagnose().notes}",
    )


if __name__ == "__main__":
    check.run({part.__name__: part for part in (traits, testlets, cohorts, spread, bfi)})
