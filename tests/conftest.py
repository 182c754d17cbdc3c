"""The few fits that the tests share. All their data is simulated, but for the reference data."""

import os
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import bayesirt as irt
from bayesirt import datasets
from tests.helpers import HOSTILE, fitted, long_table, rated, responses

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SLOW_FILES = ("test_truth", "test_kernels", "test_studies", "test_pymc", "test_graphs", "test_fit", "test_traits")


def pytest_collection_modifyitems(items):
    """Slow files go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.stem not in SLOW_FILES)


@pytest.fixture(scope="session")
def reference_data():
    if not os.environ.get("BAYESIRT_REFERENCE_DATA"):
        pytest.skip("BAYESIRT_REFERENCE_DATA is not set")
    return Path(os.environ["BAYESIRT_REFERENCE_DATA"])


@pytest.fixture
def base():
    return long_table()


@pytest.fixture(scope="session")
def school_table():
    table = long_table(300, 12, schools=10, school_sd=0.8)
    return table.drop(table.index[::17])


@pytest.fixture(scope="session")
def rasch_fit(school_table):
    return fitted(irt.rasch(responses(school_table), "gender + age + (1|school/person)", "kind + (1|item)"))


@pytest.fixture(scope="session")
def two_pl_fit():
    return fitted(irt.two_pl(responses(long_table(500, 10, slopes=np.tile([0.6, 2.0], 5), school_sd=0))))


@pytest.fixture(scope="session")
def traits_fit():
    """Graded items on two traits that correlate 0.5."""
    table = long_table(250, 8, slopes=1.8, school_sd=0)
    other = np.random.default_rng(5).normal(size=250).repeat(8)
    table["theta"] = np.where(table["kind"] == "a", table["theta"], 0.5 * table["theta"] + 0.75**0.5 * other)
    table = rated(table).assign(response=lambda t: t["response"] + 1)
    return fitted(irt.graded(responses(table), "(0 + kind|person)"))


@pytest.fixture(scope="session")
def mixture_table():
    return datasets.mixed_birnbaum(1000, seed=1)


@pytest.fixture(scope="session")
def mixture_fit(mixture_table):
    data = irt.Responses.from_wide(mixture_table, [f"i{n}" for n in range(1, 11)], "person")
    return fitted(irt.mixture(irt.two_pl(data), membership="z90"))


@pytest.fixture(scope="session")
def odd_fit():
    """Labels that are markup, mathematics, formulas and numbers, and covariates of awkward types."""
    table = long_table(100, 10)
    table["item"] = table["item"].replace(dict(zip(["i1", "i2", "i3", "i4", "i5", "i6"], HOSTILE, strict=True)))
    table["person"] = table["person"].str[1:].str.zfill(5) + "-secret"
    table["a/b"] = pd.cut(table["age"], 3)
    table["school"] = table["school"].astype("Int64")
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(table["position"], "D")
    return fitted(irt.rasch(responses(table), "`a/b` + (1|school/person)"))


@pytest.fixture(params=["rasch_fit", "traits_fit", "mixture_fit"])
def any_fit(request):
    return request.getfixturevalue(request.param)
