"""Simulated data written without the library, so that it can check the library."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit

import bayesirt as irt
from bayesirt.marginal.rules import obstacle_to_integration
from bayesirt.model import naming
from bayesirt.results.draws import Draws
from bayesirt.sampling.diagnostics import diagnose
from bayesirt.sampling.record import Record, versions
from bayesirt.sampling.run import Sampled

HOSTILE = ["<script>document.title='run'</script>", r"$\nonsense{$", "=1+1", "größe/长度", "_under", "007"]


def long_table(persons=100, items=10, seed=0, slopes=1.0, schools=5, school_sd=0.5):
    """Simulated 2PL responses with covariates at every level. The true ability is in `theta`."""
    rng = np.random.default_rng(seed)
    people = pd.DataFrame(
        {
            "person": [f"p{n + 1}" for n in range(persons)],
            "school": np.arange(persons) % schools,
            "gender": rng.choice(["F", "M"], persons),
            "age": rng.normal(40, 8, persons).round(1),
        }
    )
    people["theta"] = rng.normal(size=persons) + rng.normal(0, school_sd, schools)[people["school"]]
    things = pd.DataFrame(
        {
            "item": [f"i{n + 1}" for n in range(items)],
            "kind": np.resize(["a", "b"], items),
            "target": np.arange(items) * 3 // items,
            "easy": np.linspace(-1.5, 1.5, items),
            "slope": slopes,
        }
    )
    table = people.merge(things, how="cross")
    table["position"] = np.concatenate([rng.permutation(items) for _ in range(persons)])
    table["seconds"] = rng.gamma(4, 5, len(table))
    table["response"] = rng.binomial(1, expit(table["slope"] * table["theta"] + table["easy"]))
    return table


def rated(table, seed=0, cuts=(-1.5, 0, 1.5)):
    """The same design with graded responses."""
    noise = np.random.default_rng(seed).logistic(size=len(table))
    return table.assign(response=np.digitize(table["slope"] * table["theta"] + table["easy"] + noise, cuts))


def widen(table):
    return table.pivot(index="person", columns="item", values="response").rename_axis(columns=None)


def responses(table, **keywords):
    return irt.Responses.from_long(table, **keywords)


def fitted(model, **options):
    return model.fit(**{"seed": 1, "progressbar": False} | options)


def stand_in_fit(model):
    """A `Fit` whose few draws lie near one draw from the prior, for tests that need no posterior."""
    design, rng = model.design, np.random.default_rng(0)
    given = {e.sd_name: 0.6 for e in design.effects if e.estimated.all()}
    given |= {v.name: 0.1 * v.units * (v.basis.diagonal() != 0) for v in design.coefficients if v.name.endswith("coef")}
    values = naming.unnamed(design, model.simulate(0, given).parameters, ())
    values |= {name: rng.normal(size=(1, design.variables[name].size)) for name in design.anchor_errors}
    return _fit_of(
        design,
        {name: value * (1 + [[[[1]]], [[[-1]]]] * rng.uniform(0, 0.1, (8, 1, 1))) for name, value in values.items()},
    )


def fit_at(model, parameters, draws=8):
    """A `Fit` whose draws all have these values."""
    values = naming.unnamed(model.design, model.simulate(0, parameters).parameters, ())
    return _fit_of(model.design, {name: np.tile(value, (2, draws, 1, 1)) for name, value in values.items()})


def _fit_of(design, values):
    shape, rng = next(iter(values.values())).shape[:2], np.random.default_rng(0)
    path = "explicit" if obstacle_to_integration(design) else "integrated"
    values = {
        name: value for name, value in values.items() if name not in design.latent.variables or path == "explicit"
    }
    flags = {name: (("chain", "draw"), np.zeros(shape, bool)) for name in ("diverging", "reached_max_treedepth")}
    statistics = xr.Dataset(flags | {"energy": (("chain", "draw"), rng.normal(size=shape))})
    record = Record(path, "", 1, "nutpie", 0, 0.8, 0.0, True, (), {}, versions("nutpie"))
    return irt.Fit(
        Draws.of(design, Sampled(values, statistics, record, diagnose(design, values, statistics), xr.Dataset()))
    )


def assert_same_responses(first, second):
    assert first.persons.tolist() == second.persons.tolist()
    assert first.items.tolist() == second.items.tolist()
    for name in ("person", "item", "score"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))
