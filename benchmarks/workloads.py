"""The benchmark's models and data. All are simulated but those of TIMSS, `rw_lltm` and `bfi`."""

import numpy as np
import pandas as pd

import bayesirt as irt
from bayesirt import datasets
from benchmarks.common import real_data
from benchmarks.truth.simulated import answered, crossed, items, persons


def simulated(builder, people, n_items: int, categories: int = 2, **formulas: str) -> irt.Model:
    """Items and persons from ordinary populations."""
    rng = np.random.default_rng(0)
    source = builder(irt.Responses.design(people, n_items, categories=categories), **formulas)
    steps = np.linspace(1.8, -1.8, categories - 1) if categories > 2 else 0
    truth = {
        "easiness": np.squeeze(rng.normal(size=(n_items, 1)) + steps),
        "discrimination": rng.lognormal(0.1, 0.3, n_items),
        "guessing": rng.beta(10, 40, n_items),
        "ability_person_sd": 1,
        "ability_school_sd": 0.4,
    }
    known = source.simulate(0).parameters
    return builder(source.simulate(1, {name: truth[name] for name in truth if name in known}).data, **formulas)


def model_4() -> irt.Model:
    data = irt.Responses.from_long(datasets.reading_study(), response="y")
    return irt.rasch(data, "sex + stayed_down + (1|school/person)", "level + (1|target/item)")


def mixed_2pl() -> irt.Model:
    data = irt.Responses.from_wide(datasets.mixed_birnbaum(), [f"i{n}" for n in range(1, 11)], "person")
    return irt.mixture(irt.two_pl(data), membership="z80")


def with_schools(n_persons: int) -> irt.Model:
    return simulated(irt.rasch, pd.DataFrame({"school": np.arange(n_persons) // 100}), 50, ability="(1|school/person)")


def sparse_bank() -> irt.Model:
    rng = np.random.default_rng(0)
    given = np.concatenate([rng.choice(2000, 20, replace=False) for _ in range(50_000)])
    pairs = pd.DataFrame({"person": np.arange(50_000).repeat(20), "item": given})
    source = irt.rasch(irt.Responses.design(range(50_000), range(2000), pairs=pairs))
    return irt.rasch(source.simulate(1, {"easiness_coef": 0, "easiness_item_sd": 1, "ability_person_sd": 1}).data)


def five_traits() -> irt.Model:
    data = irt.Responses.from_long(datasets.bfi(), reverse=datasets.BFI_REVERSED)
    return irt.graded(data, "(0 + subscale|person)")


def with_testlets() -> irt.Model:
    rng, things = np.random.default_rng(0), items(np.random.default_rng(1), 28, True, testlet=np.arange(28) // 4)
    rows = crossed(persons(rng, 1000), things)
    rows["theta"] += rng.normal(0, 0.6, (1000, 7)).repeat(4, axis=1).ravel()
    return irt.two_pl(irt.Responses.from_long(answered(rng, rows)), "(1|person) + (1|person:testlet)")


def with_covariate_by_response() -> irt.Model:
    rng = np.random.default_rng(0)
    rows = crossed(persons(rng, 1200), items(rng, 25, has_slopes=True)).assign(x=rng.normal(size=30_000))
    rows["easiness"] += 0.4 * rows["x"]
    return irt.two_pl(irt.Responses.from_long(answered(rng, rows)), easiness="x + (1|item)")


def half_guessed() -> irt.Model:
    rng = np.random.default_rng(0)
    table = answered(rng, crossed(persons(rng, 1500), items(rng, 36, has_slopes=True)))
    table["response"] |= rng.random(len(table)) < 0.25 * (table["item"] % 2)
    return irt.three_pl(irt.Responses.from_long(table))


def hundred_categories() -> irt.Model:
    rng = np.random.default_rng(0)
    table = answered(rng, crossed(persons(rng, 150), items(rng, 3, has_slopes=True)), tuple(np.linspace(3, -3, 99)))
    return irt.graded(irt.Responses.from_long(table, scores=range(100)))


SPEED = {
    "model_4": model_4,
    "2pl": lambda: simulated(irt.two_pl, 2000, 40),
    "3pl": lambda: simulated(irt.three_pl, 2000, 40),
    "graded": lambda: simulated(irt.graded, 2000, 20, 5),
    "mixed_2pl": mixed_2pl,
    "timss": lambda: irt.rasch(real_data("timss2011_math.csv.gz"), "(1|school/person)", "1 + (1|target/item)"),
    "rw_lltm": lambda: irt.rasch(real_data("verbagg.csv"), "(1 + mode|person)", "btype + situ + mode"),
}
TRAITS = {
    "bfi": five_traits,
    "timss_domains": lambda: irt.two_pl(real_data("timss2011_math.csv.gz"), "(0 + content|person)"),
    "testlets": with_testlets,
    "by_response": with_covariate_by_response,
}
# Shapes that are hard for a sampler or for a grid.
AWKWARD = {
    "timss_3pl": lambda: irt.three_pl(real_data("timss2011_math.csv.gz")),
    "half_guessed": half_guessed,
    "2pl_30x600": lambda: simulated(irt.two_pl, 30, 600),
    "2pl_12x200": lambda: simulated(irt.two_pl, 12, 200),
    "rasch_70x800": lambda: simulated(irt.rasch, 70, 800),
    "100_categories": hundred_categories,
}
SCALE = {
    "schools_1k": lambda: with_schools(1000),
    "schools_10k": lambda: with_schools(10_000),
    "schools_100k": lambda: with_schools(100_000),
    "2pl_100k": lambda: simulated(irt.two_pl, 100_000, 50),
    "long_test": lambda: simulated(irt.rasch, 200, 10_000),
    "sparse_bank": sparse_bank,
}
