"""Mixtures find the best mode, assign classes nearly as well as is possible, and own up to false classes."""

import warnings

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment, minimize

import bayesirt as irt
from bayesirt import datasets
from bayesirt.marginal.rules import rule_for
from benchmarks.common import Checks, real_data, reference

check = Checks()
ITEMS = [f"i{n}" for n in range(1, 11)]
# The share assigned rightly with the true parameters, by simulation of 200,000 persons.
BEST_POSSIBLE = {70: 0.754, 80: 0.821, 90: 0.904, 100: 1.0}


def accuracy(assigned: pd.Series, truth: np.ndarray) -> float:
    """The share right, under the best matching of labels."""
    counts = pd.crosstab(assigned.to_numpy(), truth).to_numpy()
    return counts[linear_sum_assignment(counts, maximize=True)].sum() / counts.sum()


def best_mode() -> None:
    """Climbing the likelihood from the posterior mean ends at mirt's best maximum, not at a lower one."""
    data, best = real_data("verbagg.csv"), reference("verbagg_mixture_rasch")["log_likelihood"]
    likelihood = rule_for(irt.mixture(irt.rasch(data, easiness="0 + item")).design)
    for seed in range(1, 6):
        fit = irt.mixture(irt.rasch(data)).fit(seed=seed, progressbar=False)
        mean = fit.idata.posterior.mean(("chain", "draw"))
        start = np.concatenate(
            [np.ravel(mean["easiness"]), np.ravel(mean["membership_coef"]), np.log(mean["ability_person_sd"])]
        )
        top = -minimize(lambda x: tuple(-part for part in likelihood(x)), start, jac=True).fun
        check(
            fit.diagnose().ok and abs(top - best) < 0.01,
            f"verbal aggression, seed {seed}: {top:.3f}, mirt's best {best:.3f}",
        )


def assignment() -> None:
    for percent, best in BEST_POSSIBLE.items():
        rows = []
        for seed in range(5):
            table = datasets.mixed_birnbaum(seed=seed)
            base = irt.two_pl(irt.Responses.from_wide(table, ITEMS, "person"))
            fit = irt.mixture(base, membership=f"z{percent}").fit(seed=seed, progressbar=False)
            both, alone = (
                accuracy(fit.classes(collateral=c)["assigned"], table["true_class"].to_numpy()) for c in (True, False)
            )
            rows.append((fit.diagnose().ok, both, alone, fit.draws.record.seconds))
        passed, both, alone, seconds = np.mean(rows, axis=0)
        check(
            passed == 1 and both > best - 0.05 and (percent < 90 or alone >= 0.65),
            f"{percent}/{100 - percent}: {passed:.0%} of 5 pass, {both:.1%} right (best {best:.1%}), "
            f"{alone:.1%} from the responses alone, {seconds:.1f} s",
        )


def three_classes() -> None:
    easiness = np.random.default_rng(0).choice([-1.5, 1.5], (3, 20))
    truth = {"easiness": easiness, "ability_person_sd": 0.8, "class_share": [0.45, 0.33, 0.22]}
    data, values = irt.mixture(irt.rasch(irt.Responses.design(900, 20)), 3).simulate(1, truth)
    fit = irt.mixture(irt.rasch(data), 3).fit(seed=1, progressbar=False)
    right = np.mean(fit.classes()["assigned"].to_numpy() == values["person_class"].to_numpy())
    error = np.sqrt(np.mean((fit.items()["easiness"].to_numpy().reshape(20, 3).T - easiness) ** 2))
    check(
        fit.diagnose().ok and right > 0.95 and error < 0.25,
        f"three classes: {right:.1%} right, easiness RMSE {error:.2f}",
    )


def false_classes() -> None:
    truth = {"easiness_coef": 0, "easiness_item_sd": 1}
    cases = {
        "one Rasch class, 1,000 x 20": (irt.rasch, 1000, 20, truth | {"ability_person_sd": 1}),
        "one Rasch class, 300 x 10": (irt.rasch, 300, 10, truth | {"ability_person_sd": 1}),
        "one 2PL class, 2,000 x 10": (
            irt.two_pl,
            2000,
            10,
            truth | {"discrimination_coef": 0, "discrimination_item_sd": 0.3},
        ),
    }

    def says_so(model: irt.Model, seed: int) -> bool:
        with warnings.catch_warnings(action="ignore", category=irt.ConvergenceWarning):
            problems = " ".join(model.fit(seed=seed, progressbar=False).diagnose().problems)
        return "empty" in problems or "not separated" in problems

    for name, (builder, persons, items, values) in cases.items():
        source = builder(irt.Responses.design(persons, items))
        found = sum(says_so(irt.mixture(builder(source.simulate(100 + seed, values).data)), seed) for seed in range(5))
        check(found == 5, f"{name}, fitted with two: {found} of 5 say empty or not separated")
    tables = (irt.Responses.from_wide(datasets.mixed_birnbaum(400, seed=seed), ITEMS, "person") for seed in range(5))
    found = sum(says_so(irt.mixture(irt.two_pl(data), membership="z50"), seed) for seed, data in enumerate(tables))
    check(found >= 4, f"400 persons and a useless collateral variable: {found} of 5 say empty or not separated")


def comparison() -> None:
    """Among Rasch, 2PL and two to four Rasch classes, LOO puts the true model first or within 2 SE."""
    rng, layout = np.random.default_rng(0), irt.Responses.design(500, 12)
    models = {"Rasch": irt.rasch, "2PL": irt.two_pl}
    models |= {f"{k} classes": lambda data, k=k: irt.mixture(irt.rasch(data), k) for k in (2, 3, 4)}
    truths = {
        "Rasch": {"easiness": np.linspace(-1.5, 1.5, 12), "ability_person_sd": 1},
        "2PL": {"easiness": np.linspace(-1.5, 1.5, 12), "discrimination": np.tile([0.5, 2.0], 6)},
        "3 classes": {"easiness": rng.choice([-1.5, 1.5], (3, 12)), "ability_person_sd": 1, "class_share": 1 / 3},
    }
    for name, truth in truths.items():
        data = models[name](layout).simulate(1, truth).data
        with warnings.catch_warnings(action="ignore"):
            table = irt.compare(
                {key: build(data).fit(seed=1, chains=2, draws=500, progressbar=False) for key, build in models.items()}
            )
        behind, error = abs(table.loc[name, "elpd_diff"]), table.loc[name, "dse"]
        check(
            behind <= 2 * error,
            f"true {name}: {table.index[0]} is first; the truth is {behind:.1f} behind (SE {error:.1f})",
        )


if __name__ == "__main__":
    check.run({part.__name__: part for part in (best_mode, assignment, three_classes, false_classes, comparison)})
