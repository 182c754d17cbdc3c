"""Responses simulated without the library, so that they can check it."""

from typing import Any

import numpy as np
import pandas as pd


def persons(rng: np.random.Generator, n: int, mean: Any = 0.0, sd: Any = 1.0, **columns: Any) -> pd.DataFrame:
    return pd.DataFrame({"person": np.arange(n), "theta": mean + sd * rng.normal(size=n), **columns})


def items(rng: np.random.Generator, n: int, has_slopes: bool = False, **columns: Any) -> pd.DataFrame:
    slope = rng.lognormal(0.2, 0.25, n) if has_slopes else 1.0
    return pd.DataFrame({"item": np.arange(n), "easiness": rng.normal(size=n), "slope": slope, **columns})


def crossed(people: pd.DataFrame, things: pd.DataFrame) -> pd.DataFrame:
    return people.merge(things, how="cross")


def answered(rng: np.random.Generator, rows: pd.DataFrame, steps: tuple[float, ...] = (0.0,)) -> pd.DataFrame:
    """The rows with a response in place of their true values. With several steps it is graded."""
    logit = rows["slope"] * rows["theta"] + rows["easiness"] + rng.logistic(size=len(rows))
    response = (logit.to_numpy()[:, None] + np.array(steps) > 0).sum(axis=1)
    return rows.drop(columns=["theta", "easiness", "slope"]).assign(response=response)
