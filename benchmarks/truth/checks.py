"""The checks of a model: on clean data, and with a fault planted for each."""

from functools import partial
from types import SimpleNamespace

import numpy as np

import bayesirt as irt
from benchmarks.truth.claims import Scenario, finds, spares
from benchmarks.truth.simulated import answered, crossed, items, persons

CHECKS = ("item_fit", "person_fit", "dependence", "raw_scores")
SMALL_ALPHA = 0.001  # below what 500 replicates can show by counting


def clean(rng, steps=(0.0,)):
    return answered(rng, crossed(persons(rng, 400), items(rng, 12, has_slopes=True)), steps), SimpleNamespace()


def measure_clean(fit, truth):
    for call in CHECKS:
        table = getattr(fit, call)()
        yield spares(call, "clean data", table["flagged"])
        small = getattr(fit, call)(alpha=SMALL_ALPHA)["flagged"] if call == "item_fit" else table["p"] < SMALL_ALPHA
        yield spares(call, f"clean data, alpha {SMALL_ALPHA}", small, SMALL_ALPHA)
        if call == "item_fit":
            yield spares(call, "clean data, S-X2 alone", table["s_x2_p"] < 0.05)


def faults(rng):
    """Item 0 is reversed, 1 unrelated, and 3 half the time a copy of 2. Five persons get just the hard half right."""
    things = items(rng, 20, has_slopes=True)
    things.loc[:1, "slope"] = -1.2, 0.0
    table = answered(rng, crossed(persons(rng, 600), things))
    wide = table["response"].to_numpy().reshape(600, 20).copy()
    wide[::2, 3] = wide[::2, 2]
    wide[:5] = things["easiness"] < things["easiness"].median()
    return table.assign(response=wide.ravel()), SimpleNamespace()


def measure_faults(fit, truth):
    yield finds("item_fit", f"a reversed item, alpha {SMALL_ALPHA}", fit.item_fit(alpha=SMALL_ALPHA).loc[0, "flagged"])
    yield finds("item_fit", "an unrelated item", fit.item_fit().loc[1, "flagged"])
    yield finds("dependence", "a copied item", fit.dependence(range(6)).loc[(2, 3), "flagged"])
    yield finds("person_fit", "just the hard items right", fit.person_fit()["flagged"][:5])


def two_humps(rng):
    people = persons(rng, 800, np.resize([-1.5, 1.5], 800), 0.3)
    return answered(rng, crossed(people, items(rng, 12))), SimpleNamespace()


def measure_two_humps(fit, truth):
    yield finds("raw_scores", "a population with two humps, alpha 0.01", fit.raw_scores(alpha=0.01)["flagged"].any())


def raters(rng):
    """Each of 150 essays has two of seven raters, on five criteria. Rater 0 scores at random."""
    people = persons(rng, 150, sd=1.5)
    people = people.loc[people.index.repeat(2)].assign(
        rater=np.concatenate([rng.choice(7, 2, replace=False) for _ in range(150)])
    )
    rows = crossed(people, items(rng, 5))
    rows["easiness"] += rng.normal(0, 0.5, 7)[rows["rater"]]
    table = answered(rng, rows, (2, 0, -2))
    at_random = table["response"].mask(table["rater"] == 0, rng.integers(0, 4, len(table)))
    return table, SimpleNamespace(at_random=at_random)


def random_rater(rng):
    table, truth = raters(rng)
    return table.assign(response=truth.at_random), truth


def measure_raters(fit, truth):
    yield spares("item_fit", "sound raters", fit.item_fit(by="rater")["flagged"])
    yield spares("dependence", "repeated responses", fit.dependence()["flagged"])


def measure_random_rater(fit, truth):
    flagged = fit.item_fit(by="rater")["flagged"]
    yield finds("item_fit", "a rater who scores at random", flagged[0])
    yield spares("item_fit", "the other raters", flagged[1:])


def booklets(rng, gap):
    """Two booklets, with 5 common items and 10 of their own."""
    booklet = np.arange(600) % 2
    rows = crossed(persons(rng, 600, gap * booklet, booklet=booklet), items(rng, 25))
    return answered(rng, rows[(rows["item"] < 5) | (rows["item"] % 2 == rows["booklet"])]), SimpleNamespace(gap=gap)


def measure_booklets(fit, truth):
    says_so = any("C(booklet)" in note for note in fit.diagnose().notes)
    if truth.gap:
        yield finds("Model.fit", f"booklets whose groups are {truth.gap} apart", says_so)
    else:
        yield spares("Model.fit", "booklets whose groups are alike", says_so)
        yield spares("item_fit", "booklets", fit.item_fit()["flagged"])


def two_stages(rng):
    """Those with four of the first six items right get the harder six, and the others the easier."""
    things = items(rng, 18)
    things["easiness"] += np.repeat([0, -1, 1], 6)
    table = answered(rng, crossed(persons(rng, 800), things))
    did_well = table["response"].where(table["item"] < 6).groupby(table["person"]).transform("sum") >= 4
    return table[(table["item"] < 6) | ((table["item"] < 12) == did_well)], SimpleNamespace()


def measure_two_stages(fit, truth):
    for call in CHECKS:
        yield spares(call, "a multistage test", getattr(fit, call)()["flagged"])


def with_raters(data):
    return irt.graded(data, easiness="1 + (1|item) + (1|rater)", discrimination="1")


SCENARIOS = [
    Scenario("clean_2pl", " ".join(CHECKS), clean, irt.two_pl, measure_clean),
    Scenario("clean_graded", " ".join(CHECKS), partial(clean, steps=(1.5, 0, -1.5)), irt.graded, measure_clean),
    Scenario("faults", "item_fit dependence person_fit", faults, irt.two_pl, measure_faults),
    Scenario("two_humps", "raw_scores", two_humps, irt.rasch, measure_two_humps),
    Scenario("raters", "item_fit dependence", raters, with_raters, measure_raters),
    Scenario("random_rater", "item_fit", random_rater, with_raters, measure_random_rater),
    Scenario("two_stages", " ".join(CHECKS), two_stages, irt.rasch, measure_two_stages),
    Scenario("like_booklets", "Model.fit item_fit", partial(booklets, gap=0.0), irt.rasch, measure_booklets),
    Scenario("unlike_booklets", "Model.fit", partial(booklets, gap=1.0), irt.rasch, measure_booklets),
]
