"""Several traits: loadings, signs and growth."""

from types import SimpleNamespace

import numpy as np
import pandas as pd

import bayesirt as irt
from benchmarks.truth.claims import WIDTH, Scenario, calibrated, covers, finds, spares, unbiased
from benchmarks.truth.simulated import answered, crossed, items, persons

BIFACTOR = {"general": range(12), "a": range(4), "b": range(4, 8), "c": range(8, 12)}
OVERLAPPING = {"a": [*range(6), 6], "b": range(6, 12)}
STEPS = (1.2, 0.0, -1.2)


def on_traits(rng, traits, ranges, correlation, n_persons, signs=1.0):
    """Graded responses, and new ones of 200 other persons. Each trait's slopes are uniform over its range."""
    slopes = np.column_stack(
        [
            np.isin(np.arange(12), its) * rng.uniform(*ends, 12)
            for its, ends in zip(traits.values(), ranges, strict=True)
        ]
    )
    slopes, things, sides = slopes * np.reshape(signs, (-1, 1)), items(rng, 12), []
    covariance = np.where(np.eye(len(traits)), 1, correlation)
    for n in (n_persons, 200):
        theta = rng.multivariate_normal(np.zeros(len(traits)), covariance, n)
        sides.append(
            (answered(rng, crossed(persons(rng, n), things).assign(theta=(theta @ slopes.T).ravel()), STEPS), theta)
        )
    (table, theta), (new, new_theta) = sides
    loadings = slopes / np.sqrt(((slopes @ covariance) * slopes).sum(axis=1, keepdims=True) + 1.702**2)
    return table, SimpleNamespace(
        traits=traits,
        slopes=slopes,
        loadings=loadings,
        covariance=covariance,
        theta=theta,
        new=new,
        new_theta=new_theta,
    )


def bifactor(rng):
    return on_traits(rng, BIFACTOR, [(1.0, 2.0), *[(0.6, 1.4)] * 3], 0.0, 600)


def uneven_bifactor(rng):
    """Some items hardly load on their block, so pooling has little to gain."""
    return on_traits(rng, BIFACTOR, [(1.0, 2.0), *[(0.1, 1.5)] * 3], 0.0, 600)


def reversed_items(rng):
    """Two traits that correlate 0.5, with an item on both and three that run against the others."""
    return on_traits(rng, OVERLAPPING, [(0.8, 2.0)] * 2, 0.5, 400, np.where(np.isin(np.arange(12), [0, 3, 9]), -1, 1))


def measure_traits(fit, truth):
    table, is_on, names = fit.loadings(WIDTH), truth.slopes != 0, list(truth.traits)
    yield covers("loadings", "slopes", table, truth.slopes[is_on], "discrimination")
    yield covers("loadings", "standardised", table, truth.loadings[is_on], "loading")
    if "p_negative" in table:
        yield finds("loadings", "a negative slope", table["p_negative"][truth.slopes[is_on] < 0] > 0.975)
        yield spares("loadings", "a positive slope", table["p_negative"][truth.slopes[is_on] > 0] > 0.975)
        yield covers(
            "variances", "the traits' correlation", fit.variances(WIDTH).query("quantity == 'correlation'"), 0.5
        )
    else:
        yield covers(
            "variances", "the items' SD", fit.variances(WIDTH).query("parameter == 'easiness' and quantity == 'sd'"), 1
        )

    found, expected = fit.omega(WIDTH), []
    for trait in range(len(names)):
        its = truth.loadings[is_on[:, trait]]
        its = its * np.sign(its.sum(axis=1, keepdims=True))
        common, with_trait = its @ truth.covariance @ its.T, its @ truth.covariance[trait]
        total = common.sum() + (1 - np.diag(common)).sum()
        expected.append(
            (common.sum() / total, with_trait.sum() ** 2 / total, with_trait @ with_trait / np.trace(common))
        )
    for column, values in zip(("omega", "omega_hierarchical", "ecv"), np.transpose(expected), strict=True):
        yield covers("omega", column, found, values, column)

    for call, scores, theta in (
        ("persons", fit.persons(ci_prob=WIDTH), truth.theta),
        ("score", fit.score(truth.new, ci_prob=WIDTH), truth.new_theta),
    ):
        ends = {end: scores[[f"ability_{name}_{end}" for name in names]] for end in ("lower", "upper")}
        yield covers(call, "each trait", ends, theta)
    yield unbiased(
        "plausible_values", "each trait's SD", fit.plausible_values().std().mean(), truth.theta.std(axis=0).mean()
    )
    for call in ("item_fit", "dependence"):
        yield spares(call, "several traits", getattr(fit, call)()["flagged"])


def growth(rng):
    """400 persons lose 0.8 on average and spread out, and a tenth of them miss the second wave."""
    first, things = persons(rng, 400, wave="t1"), items(rng, 12, has_slopes=True)
    change = rng.normal(-0.8, 1.1, 400)
    second = first.assign(wave="t2", theta=first["theta"] + change)[40:]
    return answered(rng, crossed(pd.concat([first, second]), things)), SimpleNamespace(change=change)


def measure_growth(fit, truth):
    yield covers("coefficients", "the mean change", fit.coefficients(WIDTH).query("parameter == 'ability'"), -0.8)
    sds = fit.variances(WIDTH).query("group == 'person' and quantity == 'sd'")
    yield covers("variances", "the second wave's SD", sds.iloc[1], np.hypot(1, 1.1))
    table = fit.change("wave", ci_prob=WIDTH)
    yield covers("change", "persons", table[40:], truth.change[40:], "change")
    yield covers("change", "persons who missed a wave", table[:40], truth.change[:40], "change")
    yield calibrated("change", "p_positive", table["p_positive"], truth.change > 0)


def growth_hours(rng):
    """400 persons gain 0.3 between two waves, and 0.5 for each unit of a covariate that is measured at each."""
    first, things = persons(rng, 400, wave="t1"), items(rng, 12, has_slopes=True)
    second = first.assign(wave="t2", theta=first["theta"] + rng.normal(0.3, 0.7, 400))
    both = pd.concat([first, second]).assign(hours=rng.normal(size=800))
    both["theta"] += 0.5 * both["hours"]
    average_person = 0.3 / 2 + 0.5 * both["hours"].mean()
    theta = both["theta"].to_numpy().reshape(2, -1) - average_person
    return answered(rng, crossed(both, things)), SimpleNamespace(theta=theta)


def measure_growth_hours(fit, truth):
    yield covers("coefficients", "the covariate", fit.coefficients(WIDTH).query("term == 'hours'"), 0.5)
    yield covers("change", "persons", fit.change("wave", ci_prob=WIDTH), truth.theta[1] - truth.theta[0], "change")
    for wave, theta in zip(("t1", "t2"), truth.theta, strict=True):
        yield covers("persons", f"at {wave}", fit.persons(ci_prob=WIDTH), theta, f"ability_{wave}")


def with_bifactor(data):
    return irt.graded(data, traits=BIFACTOR, correlated=False)


def with_signs(data):
    return irt.graded(data, traits=OVERLAPPING, signed=True)


def with_growth(data):
    return irt.two_pl(data, "wave + (0 + wave|person)")


def with_hours(data):
    return irt.two_pl(data, "wave + hours + (0 + wave|person)")


OF_TRAITS = "loadings variances omega persons score plausible_values item_fit dependence"
SCENARIOS = [
    # One data set's slopes share the error of their pooled SD, so a hundred give their coverage only roughly.
    Scenario("bifactor", OF_TRAITS, bifactor, with_bifactor, measure_traits, times=3),
    Scenario("uneven_bifactor", OF_TRAITS, uneven_bifactor, with_bifactor, measure_traits, times=3),
    Scenario("reversed_items", OF_TRAITS, reversed_items, with_signs, measure_traits),
    Scenario("growth", "coefficients variances change", growth, with_growth, measure_growth),
    Scenario("growth_hours", "coefficients change persons", growth_hours, with_hours, measure_growth_hours),
]
