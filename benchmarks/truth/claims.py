"""What a replication can show of a call, and what all replications together must show."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import bayesirt as irt
from bayesirt.errors import silenced

WIDTH = 0.89
ALPHA = 0.05
MIN_POWER = 0.75
# A result may miss its target by this many standard errors, or by this much, whichever is more.
ERRORS, SLACK = 3.0, 0.02
# Shorter than the default, which changes nothing but the Monte Carlo error. Refits inherit it.
SETTINGS = {"chains": 2, "draws": 500, "cores": 1}


class Claim(NamedTuple):
    call: str
    what: str
    kind: str  # coverage, error, false flags or power
    value: float  # in this replication
    target: float


def covers(call: str, what: str, table: Any, truth: Any, column: str = "") -> Claim:
    """The share of intervals that hold the truth."""
    lower, upper = (np.asarray(table[f"{column}_{end}".lstrip("_")], float) for end in ("lower", "upper"))
    truth = np.asarray(truth, float)
    return Claim(call, what, "coverage", np.mean((lower <= truth) & (truth <= upper)), WIDTH)


def unbiased(call: str, what: str, estimate: Any, truth: Any) -> Claim:
    return Claim(call, what, "error", np.mean(np.asarray(estimate, float) - np.asarray(truth, float)), 0.0)


def calibrated(call: str, what: str, probability: Any, happened: Any) -> Claim:
    """How much surer the probabilities are of their likelier outcome than they turn out to be right."""
    probability, happened = np.asarray(probability, float), np.asarray(happened, bool)
    return unbiased(
        call, f"{what}, overconfidence", np.maximum(probability, 1 - probability), (probability > 0.5) == happened
    )


def spares(call: str, what: str, flagged: Any, alpha: float = ALPHA) -> Claim:
    return Claim(call, what, "false flags", np.mean(np.asarray(flagged, bool)), alpha)


def finds(call: str, what: str, flagged: Any) -> Claim:
    return Claim(call, what, "power", np.mean(np.asarray(flagged, bool)), MIN_POWER)


def fitted(model: irt.Model, seed: int) -> irt.Fit:
    return model.fit(**SETTINGS, seed=seed, progressbar=False)


@dataclass(frozen=True)
class Scenario:
    """Simulated data with its truth, the model for it, and what is measured of the fit."""

    name: str
    calls: str  # those that it judges
    simulate: Callable[[np.random.Generator], tuple[pd.DataFrame, SimpleNamespace]]
    build: Callable[[irt.Responses], irt.Model]
    measure: Callable[[irt.Fit, SimpleNamespace], Iterable[Claim]]
    times: int = 1  # the usual number of replications

    def study(self) -> irt.Study:
        with silenced(irt.DataWarning):
            model = self.build(_simulated(self, 0)[0])
        simulate, measure = partial(_simulated, self), partial(_measured, self)
        return irt.Study(model, fit=SETTINGS, ci_prob=WIDTH, simulate=simulate, measure=measure)


def _simulated(scenario: Scenario, seed: int) -> tuple[irt.Responses, SimpleNamespace]:
    table, truth = scenario.simulate(np.random.default_rng(seed))
    return responses(table), truth


def responses(table: pd.DataFrame) -> irt.Responses:
    return irt.Responses.from_long(table, repeated=True, scores=range(max(table["response"].max(), 1) + 1))


def _measured(scenario: Scenario, fit: irt.Fit, truth: SimpleNamespace) -> pd.DataFrame:
    with silenced(irt.ConvergenceWarning, irt.DataWarning):
        table = pd.DataFrame(scenario.measure(fit, truth))
    assert set(table["call"]) == set(scenario.calls.split()), set(table["call"])
    return table


def judged(claims: pd.DataFrame) -> pd.DataFrame:
    """Each claim's mean over replications, its standard error, and whether it holds."""
    by_claim = claims.groupby(["call", "what", "kind", "target"], sort=False)["value"]
    table = by_claim.agg(value="mean", se="sem", replications="count").reset_index()
    # A share that happens to be 0 or 1 in every replication still has an error.
    is_yes_or_no = by_claim.agg(lambda values: values.isin([0, 1]).all()).to_numpy(bool)
    binomial = np.sqrt(table["target"] * (1 - table["target"]) / table["replications"])
    error = np.where(is_yes_or_no & (table["kind"] != "error"), binomial, table["se"])
    apart = table["value"] - table["target"]
    holds = np.select(
        [table["kind"] == "power", table["kind"] == "false flags"],
        [apart >= 0, apart <= ERRORS * error],
        apart.abs() <= np.maximum(ERRORS * error, SLACK),
    )
    return table.assign(holds=holds.astype(bool))
