"""The benchmark's models and data. All are simulated but `timss` and `rw_lltm`."""

import numpy as np
import pandas as pd

import bayesirt as irt
from bayesirt import datasets
from benchmarks.common import real_data


def simulated(builder, persons, items: int, categories: int = 2, **formulas: str) -> irt.Model:
    """Items and persons from ordinary populations."""
    rng = np.random.default_rng(0)
    source = builder(irt.Responses.design(persons, items, categories=categories), **formulas)
    steps = np.linspace(1.8, -1.8, categories - 1) if categories > 2 else 0
    truth = {
        "easiness": np.squeeze(rng.normal(size=(items, 1)) + steps),
        "discrimination": rng.lognormal(0.1, 0.3, items),
        "guessing": rng.beta(10, 40, items),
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


def with_schools(persons: int) -> irt.Model:
    return simulated(irt.rasch, pd.DataFrame({"school": np.arange(persons) // 100}), 50, ability="(1|school/person)")


def sparse_bank() -> irt.Model:
    rng = np.random.default_rng(0)
    items = np.concatenate([rng.choice(2000, 20, replace=False) for _ in range(50_000)])
    pairs = pd.DataFrame({"person": np.arange(50_000).repeat(20), "item": items})
    source = irt.rasch(irt.Responses.design(range(50_000), range(2000), pairs=pairs))
    return irt.rasch(source.simulate(1, {"easiness_coef": 0, "easiness_item_sd": 1, "ability_person_sd": 1}).data)


SPEED = {
    "model_4": model_4,
    "2pl": lambda: simulated(irt.two_pl, 2000, 40),
    "3pl": lambda: simulated(irt.three_pl, 2000, 40),
    "graded": lambda: simulated(irt.graded, 2000, 20, 5),
    "mixed_2pl": mixed_2pl,
    "timss": lambda: irt.rasch(real_data("timss2011_math.csv.gz"), "(1|school/person)", "1 + (1|target/item)"),
    "rw_lltm": lambda: irt.rasch(real_data("verbagg.csv"), "(1 + mode|person)", "btype + situ + mode"),
}
SCALE = {
    "schools_1k": lambda: with_schools(1000),
    "schools_10k": lambda: with_schools(10_000),
    "schools_100k": lambda: with_schools(100_000),
    "2pl_100k": lambda: simulated(irt.two_pl, 100_000, 50),
    "long_test": lambda: simulated(irt.rasch, 200, 10_000),
    "sparse_bank": sparse_bank,
}
