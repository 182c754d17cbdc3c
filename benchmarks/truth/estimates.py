"""Estimates of the model's parameters, of persons, and of what follows from them."""

from types import SimpleNamespace

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import special, stats

import bayesirt as irt
from benchmarks.truth.claims import WIDTH, Claim, Scenario, calibrated, covers, finds, fitted, spares, unbiased
from benchmarks.truth.simulated import answered, crossed, items, persons

NODES = np.linspace(-6, 6, 121)
WEIGHTS = special.softmax(-(NODES**2) / 2)


def schools(rng):
    """Girls are 0.6 above boys, about an average pupil of 0. New pupils come from the same schools."""
    effects, things, sides = rng.normal(0, 0.5, 25), items(rng, 15), []
    for _ in range(2):
        school, girl = np.arange(400) % 25, np.arange(400) // 200
        people = persons(rng, 400, 0.6 * (girl - 0.5) + effects[school], school=school, girl=girl)
        sides.append((answered(rng, crossed(people, things)), people))
    (table, people), (new, new_people) = sides
    return table, SimpleNamespace(people=people, things=things, effects=effects, new=new, new_people=new_people)


def measure_schools(fit, truth):
    theta, effects = truth.people["theta"].to_numpy(), truth.effects
    girl = fit.coefficients(WIDTH).set_index("term").loc["girl"]
    yield covers("coefficients", "a covariate", girl, 0.6)
    yield finds("coefficients", "a gap of 0.6", girl["p_positive"] > 0.975)
    sds = fit.variances(WIDTH).query("quantity == 'sd'").set_index("group")
    yield covers("variances", "three SDs", sds.loc[["person", "school", "item"]], [1, 0.5, 1])
    yield finds("variances", "a school SD of 0.5 is above 0.1", sds.loc["school", "lower"] > 0.1)
    found = fit.effects("school", WIDTH)
    yield covers("effects", "schools", found, effects)
    yield calibrated("effects", "p_positive", found["p_positive"], effects > 0)
    yield covers("items", "Rasch easiness", fit.items(ci_prob=WIDTH), truth.things["easiness"], "easiness")
    for collateral, what in ((True, "with sex and school"), (False, "from the responses alone")):
        scores = fit.persons(collateral=collateral, ci_prob=WIDTH)
        yield covers("persons", what, scores, theta, "ability")
        reliability = fit.reliability(collateral=collateral, ci_prob=WIDTH)
        yield covers("reliability", what, reliability, np.corrcoef(scores["ability"], theta)[0, 1] ** 2, "reliability")
    yield covers("score", "new persons", fit.score(truth.new, ci_prob=WIDTH), truth.new_people["theta"], "ability")
    yield unbiased("plausible_values", "their SD", fit.plausible_values().std(), theta.std())

    pairs = pd.concat([fit.contrast("school", k, k + 1, ci_prob=WIDTH) for k in range(0, 24, 2)])
    yield covers("contrast", "two schools", pairs, effects[:24:2] - effects[1::2])
    yield calibrated("contrast", "p_positive", pairs["p_positive"], effects[:24:2] > effects[1::2])
    yield finds(
        "contrast",
        "the best school and the worst",
        fit.contrast("school", effects.argmax(), effects.argmin())["p_positive"] > 0.975,
    )
    yield covers("ranks", "persons", fit.ranks("person", ci_prob=WIDTH), stats.rankdata(-theta), "rank")
    first = fit.ranks("school")["p_first"]
    yield unbiased("ranks", "p_first of the likeliest school", first.max(), first.argmax() == effects.argmax())

    rows = crossed(truth.people, truth.things).iloc[::7]
    chances = special.expit(rows["theta"] + rows["easiness"])
    yield covers("predict", "known persons", fit.predict(rows[["person", "item"]], ci_prob=WIDTH), chances)
    chances = special.expit(0.3 + truth.things[["easiness"]].to_numpy() + np.hypot(1, 0.5) * NODES) @ WEIGHTS
    yield covers(
        "predict",
        "a girl of an unseen school",
        fit.predict(truth.things[["item"]].assign(girl=1), ci_prob=WIDTH),
        chances,
    )


def slopes(rng):
    things = items(rng, 10, has_slopes=True).assign(slope=rng.lognormal(0.2, 0.5, 10))
    new = answered(rng, crossed(persons(rng, 3000), things))
    return answered(rng, crossed(persons(rng, 600), things)), SimpleNamespace(things=things, new=new)


def band(axes):
    """The abilities and the ends of the first band in a panel."""
    x, y = axes.collections[0].get_paths()[0].vertices.T
    return pd.Series(y).groupby(x).agg(lower="min", upper="max").loc[-2:2]


def measure_slopes(fit, truth):
    slope, easiness, table = (
        truth.things["slope"].to_numpy(),
        truth.things["easiness"].to_numpy(),
        fit.items(ci_prob=WIDTH),
    )
    yield covers("items", "2PL discrimination", table, slope, "discrimination")
    yield covers("items", "2PL difficulty", table, -easiness / slope, "difficulty")
    curves = [band(axes) for axes in irt.plot.item_curves(fit, range(4), ci_prob=WIDTH).axes]
    chances = special.expit(curves[0].index.to_numpy()[:, None] * slope + easiness)
    yield covers("plot.item_curves", "bands", pd.concat(curves), chances[:, :4].T.ravel())
    total = band(irt.plot.information(fit, ci_prob=WIDTH).axes[1])
    yield covers("plot.information", "2PL", total, (chances * (1 - chances)) @ slope**2)
    plt.close("all")

    # What LOO estimates: the log predictive density of new persons.
    draws, new = fit.idata.posterior.isel(draw=slice(None, None, 10)), truth.new["response"].to_numpy().reshape(-1, 10)
    patterns, counts = np.unique(new, axis=0, return_counts=True)
    logits = draws["discrimination"].to_numpy().reshape(-1, 1, 10) * NODES[::2, None] + draws[
        "easiness"
    ].to_numpy().reshape(-1, 1, 10)
    likelihood = np.exp(logits @ patterns.T - np.logaddexp(0, logits).sum(axis=-1, keepdims=True))
    expected = np.log(likelihood.mean(axis=0).T @ WEIGHTS[::2] / WEIGHTS[::2].sum()) @ counts / len(new)
    loo = fit.loo()
    # The new persons are a sample too, five times as large.
    margin = stats.norm.ppf((1 + WIDTH) / 2) * loo.se * np.sqrt(1.2)
    yield covers("loo", "elpd and its SE", {"lower": loo.elpd - margin, "upper": loo.elpd + margin}, 600 * expected)
    rasch = fitted(irt.rasch(fit.data), fit.seed)
    yield finds("compare", "a 2PL over Rasch", irt.compare({"rasch": rasch, "2pl": fit}).index[0] == "2pl")
    tree = fit.to_arviz(log_likelihood=True, predictive=True).isel(
        observation=slice(None, None, 7), missing_dims="ignore"
    )
    pit = az.loo_pit(tree, random_state=0)["response"].to_numpy()
    yield Claim("to_arviz", "az.loo_pit is uniform", "coverage", np.mean(np.abs(pit - 0.5) < WIDTH / 2), WIDTH)


def classes(rng):
    """The smaller class is 0.95 abler, and finds half the items 1.2 easier and the others as much harder."""
    z, things = np.arange(800) % 2, items(rng, 12)
    second = rng.random(800) < np.where(z, 0.6, 0.1)
    people, apart = persons(rng, 800, 0.95 * second, z=z), np.resize([1.2, -1.2], 12)
    rows = crossed(people, things)
    rows["easiness"] += np.outer(second, apart).ravel()
    return answered(rng, rows), SimpleNamespace(
        second=second, theta=people["theta"].to_numpy(), apart=apart, things=things
    )


def measure_classes(fit, truth):
    second, theta = truth.second, truth.theta
    yield calibrated("classes", "class probabilities", fit.classes()["class_2"], second)
    yield covers("class_shares", "the smaller class", fit.class_shares(WIDTH).loc[2], 0.35, "share")
    found = fit.class_differences(WIDTH)
    yield covers("class_differences", "items", found.query("parameter == 'easiness'"), truth.apart)
    yield covers("class_differences", "the shift", found.query("parameter == 'shift'"), 0.95)
    yield finds(
        "class_differences",
        "a difference of 1.2",
        (found.query("parameter == 'easiness'")["p_positive"] - 0.5) * np.sign(truth.apart) > 0.475,
    )
    yield covers("persons", "within their class", fit.persons(ci_prob=WIDTH)[second], theta[second] - 0.95, "ability_2")
    values = fit.plausible_values()
    drawn, member = values.filter(like="pv_").to_numpy(), values.filter(like="class_").to_numpy()
    gap = drawn[member == 2].mean() - drawn[member == 1].mean()
    yield unbiased("plausible_values", "the classes' gap of 0.95", gap, theta[second].mean() - theta[~second].mean())
    says_so = any("empty" in problem or "not separated" in problem for problem in fit.diagnose().problems)
    yield spares("diagnose", "real classes called empty or alike", says_so)


def one_class(rng):
    return answered(rng, crossed(persons(rng, 400, z=np.arange(400) % 2), items(rng, 12))), SimpleNamespace()


def measure_one_class(fit, truth):
    says_so = any("empty" in problem or "not separated" in problem for problem in fit.diagnose().problems)
    yield finds("diagnose", "a class that is not there", says_so)


def fixed_persons(rng):
    people = persons(rng, 300)
    return answered(rng, crossed(people, items(rng, 12))), SimpleNamespace(theta=people["theta"])


def measure_fixed_persons(fit, truth):
    true = fit.persons()["ability"].corr(truth.theta) ** 2
    yield covers("reliability", "fixed persons", fit.reliability(ci_prob=WIDTH), true, "reliability")
    for call in ("item_fit", "raw_scores"):
        yield spares(call, "fixed persons", getattr(fit, call)()["flagged"])


def testlets(rng):
    """Four testlets of five Rasch items, whose effects have an SD of 1."""
    things = items(rng, 20, testlet=np.arange(20) // 5)
    rows = crossed(persons(rng, 250), things)
    rows["theta"] += rng.normal(size=(250, 4)).repeat(5, axis=1).ravel()
    return answered(rng, rows), SimpleNamespace(easiness=things["easiness"].to_numpy().reshape(4, 5))


def information_in_testlet(easiness, sd, abilities, slopes=1.0):
    """Fisher's information about ability in one testlet, by enumerating its patterns."""
    patterns = np.array(list(np.ndindex((2,) * len(easiness))))
    logits = slopes * (abilities[:, None, None] + sd * NODES[:, None]) + easiness
    chances = np.exp(logits @ patterns.T - np.logaddexp(0, logits).sum(axis=-1, keepdims=True))
    marginal, rise = (np.einsum("anp,n->ap", chances, weights) for weights in (WEIGHTS, WEIGHTS * NODES / sd))
    return (rise**2 / marginal).sum(axis=1)


def measure_testlets(fit, truth):
    total = band(irt.plot.information(fit, ci_prob=WIDTH).axes[1])
    plt.close("all")
    true = sum(information_in_testlet(easiness, 1.0, total.index.to_numpy()) for easiness in truth.easiness)
    yield covers("plot.information", "testlets", total, true)
    yield spares("dependence", "testlets that the model has", fit.dependence()["flagged"])


def rasch_with_schools(data):
    return irt.rasch(data, "girl + (1|school/person)")


def mixed_rasch(data):
    return irt.mixture(irt.rasch(data), membership="z")


def rasch_with_fixed_persons(data):
    return irt.rasch(data, "0 + person", "0 + (1|item)")


def rasch_with_testlets(data):
    return irt.rasch(data, "(1|person) + (1|person:testlet)")


OF_SCHOOLS = "coefficients variances effects items persons reliability score plausible_values contrast ranks predict"
OF_CLASSES = "classes class_shares class_differences persons plausible_values diagnose"
SCENARIOS = [
    Scenario("schools", OF_SCHOOLS, schools, rasch_with_schools, measure_schools),
    Scenario(
        "slopes", "items plot.item_curves plot.information loo compare to_arviz", slopes, irt.two_pl, measure_slopes
    ),
    Scenario("classes", OF_CLASSES, classes, mixed_rasch, measure_classes),
    Scenario("one_class", "diagnose", one_class, mixed_rasch, measure_one_class),
    Scenario(
        "fixed_persons",
        "reliability item_fit raw_scores",
        fixed_persons,
        rasch_with_fixed_persons,
        measure_fixed_persons,
    ),
    Scenario("testlets", "plot.information dependence", testlets, rasch_with_testlets, measure_testlets, times=4),
]
